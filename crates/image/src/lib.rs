//! Gets an OS image into a slot: checks its signature, downloads, decodes, writes and reads back.
//! With an index it downloads only what is new; [`pack`] makes one.
//!
//! Internal to osupgrade.

mod blocking;
mod bundle;
mod decode;
mod delta;
mod destination;
mod error;
mod feed;
mod format;
mod hash;
mod key;
mod measure;
mod members;
mod pack;
mod progress;
mod release;
mod retry;
mod section;
mod sharing;
mod signature;
mod slot;
mod sniff;
mod stage;
mod superblock;
mod transfers;
mod verify;
mod workers;
mod write;

pub use bundle::Bundle;
pub use decode::decompressed;
pub use destination::{Destination, Destinations, FileSpace};
pub use error::{Error, IndexError, KEY_KINDS, SetupError, SignatureError, StageError};
pub use format::MAX_IMAGE;
#[cfg(any(test, fuzzing))]
pub use format::fuzz::{fuzz_deflate, fuzz_index, fuzz_patch};
pub use hash::sha256;
pub use measure::{MeasuredIndex, checksum_of, decoded_size, measure_index};
pub use osupgrade_fetch::Settings as DownloadSettings;
pub use osupgrade_fetch::peers;
pub use pack::{ImageFile, PackError, PackProgress, PackStep, Packed, PackedFile, Unsaved, pack};
pub use progress::{Phase, Progress, Totals};
pub use release::{Stager, verify};
pub use retry::RETRY_DELAYS;
pub use sharing::{SharedIndex, SharedIndexes};
pub use signature::{Trust, TrustedKeys, is_signature};
pub use sniff::check_kind;
pub use superblock::{FileSystem, check_length};
