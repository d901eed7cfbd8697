//! Has the agent read its staged slot back once more, while the node still serves. The slot may have
//! been damaged, or the agent may have died, while the node waited for its turn.

use osupgrade_api::Phase;

use super::locked_node::{LockedNode, Owner};
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::snapshot::{Needs, Reason, ReasonAndMessage, after};

pub(super) fn is_done(node: &LockedNode<'_>) -> bool {
    let Some(progress) = node.progress else { return false };
    let report = progress.report.as_ref();
    progress.spec.verify_nonce == node.lock.id
        && report.is_some_and(|r| r.phase == Phase::Staged && r.generation == progress.generation)
}

pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let deadline = owner.rollout.spec.rollout.progress_deadline;
    let due = node.deadline().max(after(owner.progress.progressed, deadline.get()));
    if node.now >= due {
        let message = format!("after {deadline}, its agent has not read the staged image back");
        let why = ReasonAndMessage::new(Reason::ProgressDeadlineExceeded, message);
        return Ok(Transition::Fail(node.fresh()?, owner.progress, why).into());
    }
    let wait = StepResult::waiting("checking its staged image once more, before the cordon");
    Ok(wait.writing([write::request_read_back(owner.progress, node.lock)]).recheck_at(due))
}
