//! Why an image was not staged.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use osupgrade_catalog::{Checksum, PartName};
use osupgrade_fetch::Cause;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error(transparent)]
    Download(#[from] osupgrade_fetch::Error),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error("cannot read the image: {0}")]
    Read(io::Error),
    #[error(
        "the {} downloaded have the checksum {actual}, but the catalog says {expected}; the file \
         is truncated, damaged or another one",
        size(*.length)
    )]
    ChecksumMismatch { expected: Checksum, actual: Checksum, length: u64 },
    #[error("the image is damaged: {compression} says: {cause}")]
    Damaged { compression: &'static str, cause: io::Error },
    #[error(
        "the image is truncated: it has {}, but its {file_system} file system has {}; build or \
         copy it again, and publish it whole",
        size(*.length), size(*.needed)
    )]
    CutShort { file_system: &'static str, needed: u64, length: u64 },
    #[error("the image is {0}")]
    Unsupported(&'static str),
    #[error(
        "the image is {0}; publish what `kubectl osupgrade catalog add CATALOG FILE --url URL \
         --out-dir DIR` makes of it"
    )]
    Bundle(crate::Bundle),
    #[error(
        "slot {} holds {}, but the image needs {}{}",
        .slot.display(), size(*.capacity), if *.exact { "" } else { "at least " }, size(*.needed)
    )]
    TooLarge { slot: PathBuf, capacity: u64, needed: u64, exact: bool },
    #[error(
        "there is room for {} as {}, but it needs {}; make room on that partition",
        size(*.room), .file.display(), size(*.needed)
    )]
    NoRoom { file: PathBuf, room: u64, needed: u64 },
    #[error(
        "the release has the parts [{release}], but this node's slots have [{slot}]; they must be \
         the same, so correct the catalog's entry or the agent's `slots`"
    )]
    OtherParts { release: String, slot: String },
    #[error("the part {0} goes to a file, so it needs its `size` in the catalog")]
    SizeUnknown(PartName),
    #[error("part {0}: {1}")]
    InPart(PartName, Box<Error>),
    #[error("slot {} is mounted or in use; unmount it, or stop what holds it", .slot.display())]
    SlotBusy { slot: PathBuf },
    #[error("cannot open slot {}: {cause}", .slot.display())]
    SlotUnusable { slot: PathBuf, cause: io::Error },
    #[error("cannot write slot {}: {cause}", .slot.display())]
    Write { slot: PathBuf, cause: io::Error },
    #[error("cannot read slot {}: {cause}", .slot.display())]
    ReadBack { slot: PathBuf, cause: io::Error },
    #[error(
        "slot {} does not hold what was written to it; something else wrote there, or the disk \
         is failing",
        .slot.display()
    )]
    SlotDiffers { slot: PathBuf },
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// The reason for the status of the node's OSUpgradeProgress.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Signature(_) => "SignatureInvalid",
            Self::Download(error) if matches!(error.cause, Cause::NotInArtifact { .. }) => {
                "ChecksumMismatch"
            }
            Self::Download(_) | Self::Read(_) => "DownloadFailed",
            Self::ChecksumMismatch { .. } | Self::Damaged { .. } | Self::CutShort { .. } => {
                "ChecksumMismatch"
            }
            Self::Index(IndexError::TooNew(_)) => "FeatureUnsupported",
            Self::Index(
                IndexError::NotAnIndex | IndexError::Damaged(_) | IndexError::OtherImage(_),
            ) => "IndexInvalid",
            Self::Index(_) => "ChecksumMismatch",
            Self::Unsupported(_) | Self::Bundle(_) => "ImageFormatUnsupported",
            Self::TooLarge { .. } | Self::NoRoom { .. } => "ImageTooLarge",
            Self::OtherParts { .. } | Self::SizeUnknown(_) => "LayoutMismatch",
            Self::InPart(_, error) => error.reason(),
            Self::SlotBusy { .. } => "SlotBusy",
            Self::SlotUnusable { .. } => "SlotUnknown",
            Self::Write { .. } => "WriteFailed",
            Self::ReadBack { .. } | Self::SlotDiffers { .. } => "VerificationFailed",
            Self::Cancelled => "Cancelled",
        }
    }

    /// Whether the same attempt may well succeed later.
    pub fn is_transient(&self) -> bool {
        self.download().is_some_and(osupgrade_fetch::Error::is_transient)
    }

    /// How long the server asked us to wait before the next attempt.
    pub fn retry_after(&self) -> Option<Duration> {
        self.download()?.retry_after()
    }

    /// Whether another copy of the same file might not have this fault.
    pub(crate) fn is_about_content(&self) -> bool {
        match self {
            Self::Download(error) => matches!(error.cause, Cause::Changed),
            Self::ChecksumMismatch { .. } | Self::Damaged { .. } | Self::CutShort { .. } => true,
            Self::Index(_) | Self::Unsupported(_) | Self::Bundle(_) | Self::TooLarge { .. } => true,
            _ => false,
        }
    }

    fn download(&self) -> Option<&osupgrade_fetch::Error> {
        match self {
            Self::Download(error) => Some(error),
            Self::InPart(_, error) => error.download(),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the image is not signed, and only signed ones are trusted; add its `signature`")]
    Missing,
    #[error("the image's signature is not an ECDSA or RSA signature in base64")]
    Malformed,
    #[error("the image's signature was not made by a trusted key over {0}")]
    Untrusted(Checksum),
}

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("the index is another kind of file; give the .index that `image pack` wrote")]
    NotAnIndex,
    #[error("the index is of format {0}, which this release does not read; upgrade osupgrade")]
    TooNew(u32),
    #[error("the index is damaged: {0}; pack the image again")]
    Damaged(String),
    #[error("the index is that of another image, whose checksum is {0}")]
    OtherImage(Checksum),
    #[error(
        "the index has the checksum {actual}, but the catalog says {expected}; it is truncated, \
         damaged or another one"
    )]
    Checksum { expected: Checksum, actual: Checksum },
    #[error(
        "the image's file has {actual} bytes, but its index says {expected}; it is truncated or \
         another one"
    )]
    Length { expected: u64, actual: u64 },
    #[error("the image differs from its index at byte {0}; its file is damaged or another one")]
    BlockDiffers(u64),
    #[error("the fingerprints in the image's file do not match its index; the file is damaged")]
    ListDiffers,
}

#[derive(Debug, thiserror::Error)]
pub enum StageError<E> {
    #[error(transparent)]
    Image(#[from] Error),
    /// What was to run before the first write failed, so nothing was written.
    #[error(transparent)]
    Hook(E),
}

/// What a trusted key must be, for messages.
pub const KEY_KINDS: &str =
    "a public key in PEM: ECDSA P-256 or P-384, or RSA of at least 2048 bits";

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("download: {0}")]
    Download(#[from] osupgrade_fetch::SettingsError),
    #[error(
        "trustedKeys[{0}] is not {KEY_KINDS}; expected the text of a file such as cosign.pub, from \
         -----BEGIN PUBLIC KEY----- on"
    )]
    Key(usize),
}

/// Exact, since an image may be a single byte too large.
fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        ..1.0 => format!("{bytes} bytes"),
        mib @ ..1024.0 => format!("{bytes} bytes ({mib:.0} MiB)"),
        mib => format!("{bytes} bytes ({:.1} GiB)", mib / 1024.0),
    }
}
