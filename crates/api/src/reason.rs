//! Reasons that the controller and the agent must agree on. The set is open: a program that reads
//! a status must expect others.

/// The node ran the target already.
pub const ALREADY_AT_VERSION: &str = "AlreadyAtVersion";
/// A delta is taking blocks from the slots. `bytesDone` counts those, and not a download.
pub const REUSING_BLOCKS: &str = "ReusingBlocks";
/// The node runs a later version than the target. Its OSUpgrade counts it as skipped.
pub const DOWNGRADE_NOT_ALLOWED: &str = "DowngradeNotAllowed";
/// The node did not boot the image at all.
pub const REBOOT_FAILED: &str = "RebootFailed";
/// The node tried the image and fell back to its old slot.
pub const ROLLED_BACK: &str = "RolledBack";
/// The node's boot script did not spend the try of a trial, so a kernel panic would not fall back.
pub const NO_FALLBACK: &str = "NoFallback";
/// The node was to switch slots, but its idle slot does not hold the target, and it has no image.
pub const NO_WAY_BACK: &str = "NoWayBack";
/// The node could not get its image. `rollout.stagingRetryInterval` tries such a node again.
pub const DOWNLOAD_FAILED: &str = "DownloadFailed";
/// No trusted key signed the image.
pub const SIGNATURE_INVALID: &str = "SignatureInvalid";
/// The node's pods did not leave within `drain.timeout`.
pub const DRAIN_TIMEOUT: &str = "DrainTimeout";
/// The node showed no progress for `rollout.progressDeadline`.
pub const PROGRESS_DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";
/// The node was upgraded, then restarted, stopped being Ready or failed a check within its soak.
pub const SOAK_FAILED: &str = "SoakFailed";
/// The Job of a hook failed, timed out, or could not be created.
pub const HOOK_FAILED: &str = "HookFailed";
/// What a condition rests on is missing or cannot be read.
pub const STATUS_UNKNOWN: &str = "StatusUnknown";
