//! A lock whose Node has been deleted. The machine may only be rebooting, and its kubelet about to
//! register again, so the lock goes on counting against the budget for a short time.

use std::time::Duration;

use jiff::Timestamp;

use super::hook_job::HookJob;
use super::hooks;
use super::step_result::{StepResult, Transition};
use crate::snapshot::{ClusterSnapshot, Needs, NodeLock, NodeProgress, TurnOutcome, after};

const WRITE_OFF_AFTER: Duration = Duration::from_secs(120);

pub(super) fn step<'a>(
    cluster: &'a ClusterSnapshot,
    uid: &'a str,
    lock: &'a NodeLock,
    progress: Option<&NodeProgress>,
    now: Timestamp,
) -> Result<StepResult<'a>, Needs> {
    if let Some(running) = &lock.hooks.running {
        return HookJob { cluster, now, lock, running, node: None }.step();
    }
    let due = after(lock.deleted_since.unwrap_or(now), WRITE_OFF_AFTER);
    let is_back = cluster.nodes.get(&lock.node).is_some_and(|namesake| namesake.is_ready())
        && !progress.is_some_and(|progress| progress.rebooting);
    if now >= due || is_back || lock.hooks.outcome.is_some() {
        let gone = cluster.gone(&lock.node, uid)?;
        let hook = hooks::after_release(cluster, lock, TurnOutcome::WrittenOff, now)?;
        return Ok(hook.unwrap_or_else(|| Transition::WriteOff(gone).into()));
    }
    let transition = match lock.deleted_since {
        Some(_) => None,
        None => Some(Transition::MarkDeleted(cluster.gone(&lock.node, uid)?)),
    };
    let wait = StepResult::waiting(format!("its Node is deleted; it is written off at {due:.0}"));
    Ok(StepResult { transition, ..wait.recheck_at(due) })
}
