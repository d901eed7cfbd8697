use std::io;
use std::path::Path;

use crate::Refusal;

/// What went wrong. Each message names the file or device, and the fix where there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The slots cannot be found, or it is not sure which one is running.
    #[error("{0}")]
    SlotUnknown(String),
    /// Something else is using the idle slot.
    #[error("{0}")]
    SlotBusy(String),
    /// os-release does not give the version.
    #[error("{0}")]
    VersionUnknown(String),
    /// The bootloader's variables cannot be read or written.
    #[error("{0}")]
    Bootloader(String),
    /// The release and the slots do not go together.
    #[error("{0}")]
    LayoutMismatch(String),
    /// What was staged cannot be booted on this machine.
    #[error("{0}")]
    Image(String),
    /// The partition table cannot be written.
    #[error("{0}")]
    PartitionTable(String),
    /// The change would not be safe, so nothing was written.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Reboot(String),
    /// The host's `/proc` or `/run` is out of reach.
    #[error("{0}")]
    Host(String),
}

impl Error {
    /// The reason to give in a status.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::SlotUnknown(_) => "SlotUnknown",
            Self::SlotBusy(_) | Self::Refused(Refusal::TrialInProgress(_)) => "SlotBusy",
            Self::VersionUnknown(_) => "VersionUnknown",
            Self::Bootloader(_) | Self::Refused(_) => "BootloaderFailed",
            Self::LayoutMismatch(_) => "LayoutMismatch",
            Self::Image(_) => "ImageFormatUnsupported",
            Self::PartitionTable(_) => "WriteFailed",
            Self::Reboot(_) => "RebootFailed",
            Self::Host(_) => "HostUnavailable",
        }
    }
}

/// For `map_err`: "cannot `verb` `path`: cause", as an error of the given kind.
pub(crate) fn cannot(
    kind: fn(String) -> Error,
    verb: &str,
    path: &Path,
) -> impl Fn(io::Error) -> Error {
    move |cause| kind(format!("cannot {verb} {}: {cause}", path.display()))
}
