//! The last check of a staged slot. It may have waited for days, and been damaged meanwhile.

use osupgrade_api::Hold;

use super::{
    job::{Job, JobResult},
    memory::Memory,
    progress::NodeProgress,
};
use crate::failure::Reason;

/// `Some` while the slot has to be read back before the node goes any further. The text is
/// different for each time that this happens.
pub(super) fn request(progress: &NodeProgress) -> Option<String> {
    let (object, spec) = (&progress.object, &progress.object.spec);
    let status = progress.status();
    if !spec.verify_nonce.is_empty() {
        let is_new = status.is_none_or(|status| status.observed_verify_nonce != spec.verify_nonce);
        return (is_new && spec.hold_at != Some(Hold::Download)).then(|| spec.verify_nonce.clone());
    }
    // The controller asks with `verifyNonce`, while the node still serves. A person may not think
    // of that, so their node reads the slot back when they lift the hold.
    let was_held = status.is_some_and(|status| status.staged.is_some());
    (was_held && spec.hold_at.is_none() && !object.is_made_by_controller())
        .then(|| format!("generation {}", object.metadata.generation.unwrap_or_default()))
}

/// Whether the image that is now recorded as staged has been read back since `job` was asked for.
///
/// A read-back that finds damage erases that record. So if there is one after such a failure, the
/// image has been staged again, and staging ends by reading the slot back.
pub(super) fn is_done(memory: &Memory, job: &Job) -> bool {
    match memory.result(job) {
        Some(JobResult::Done) => true,
        Some(JobResult::Failed(failure)) => failure.reason == Reason::VerificationFailed,
        Some(JobResult::Retry(..)) | None => false,
    }
}
