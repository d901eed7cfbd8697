//! Gets an OS image into a slot: checks its signature, downloads, decodes, writes and reads back.
//! With an index it downloads only what is new; [`pack`] makes one.
//!
//! Internal to osupgrade.

mod decode;
mod delta;
mod error;
mod feed;
mod format;
mod hash;
mod measure;
mod pack;
mod progress;
mod retry;
mod signature;
mod slot;
mod sniff;
mod stage;
mod superblock;
mod verify;
mod write;

pub use error::{Error, IndexError, SetupError, StageError};
pub use measure::{MeasuredIndex, checksum_of, decoded_size, measure_index};
pub use osupgrade_fetch::Settings as DownloadSettings;
pub use pack::{PackError, Packed, PackedFile, Unsaved, pack};
pub use progress::{Phase, Progress};
pub use retry::RETRY_DELAYS;
pub use signature::{SignatureError, Trust, TrustedKeys, is_signature};
pub use stage::{SlotContent, SlotPaths, Source, Stager};
pub use superblock::{FileSystem, check_length};
pub use verify::verify;

/// Starts blocking work at once. The future gives its result.
fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let task = tokio::task::spawn_blocking(work);
    async {
        task.await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::Cancelled),
        })
    }
}
