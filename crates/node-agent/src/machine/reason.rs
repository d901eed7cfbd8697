//! The reasons that the agent gives in a status. Those of a bad image come from `osupgrade-image`.

pub use osupgrade_api::reason::{ALREADY_AT_VERSION, DOWNGRADE_NOT_ALLOWED, SIGNATURE_INVALID};

// Work and waits.
pub const CHECKING: &str = "Checking";
pub const HELD: &str = "Held";
pub const ORPHANED: &str = "Orphaned";
pub const QUEUED: &str = "Queued";
pub const TRIAL_IN_PROGRESS: &str = "TrialInProgress";
pub const URL_UNAVAILABLE: &str = "URLUnavailable";
pub const DOWNLOADING: &str = "Downloading";
pub const WRITING: &str = "Writing";
pub const VERIFYING: &str = "Verifying";
pub const REBOOTING: &str = "Rebooting";
pub const NODE_NOT_READY: &str = "NodeNotReady";
pub const HEALTH_CHECK_FAILED: &str = "HealthCheckFailed";
pub const ROLLING_BACK: &str = "RollingBack";
pub const UPGRADED: &str = "Upgraded";

// Refusals and failures.
pub const PARENT_NOT_FOUND: &str = "ParentNotFound";
pub const IMAGE_NOT_FOUND: &str = "ImageNotFound";
pub const FEATURE_UNSUPPORTED: &str = "FeatureUnsupported";
pub const VERSION_TOO_OLD: &str = "VersionTooOld";
pub const VERSION_UNKNOWN: &str = "VersionUnknown";
pub const CONFIG_INVALID: &str = "ConfigInvalid";
pub const SLOT_UNKNOWN: &str = "SlotUnknown";
pub const SLOT_BUSY: &str = "SlotBusy";
pub const DOWNLOAD_FAILED: &str = "DownloadFailed";
pub const VERIFICATION_FAILED: &str = "VerificationFailed";
pub const REBOOT_FAILED: &str = "RebootFailed";
pub const ROLLED_BACK: &str = "RolledBack";
pub const ROLLBACK_FAILED: &str = "RollbackFailed";
pub const REVERTED: &str = "Reverted";
