//! Waits for the agent to begin the reboot, and then for it to report the outcome.

use super::locked_node::LockedNode;
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::rollout::boot;
use crate::snapshot::{LockStep, Needs, NodeProgress, Reason, ReasonAndMessage};

pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    let result = match node.progress {
        Some(progress) if progress.rebooting => await_outcome(node, progress)?,
        Some(progress) if !progress.has_attempted() => await_start(node, progress)?,
        // If the OSUpgradeProgress is gone, the node may be anywhere in its reboot.
        _ => node.goto(LockStep::PostBoot)?,
    };
    Ok(result.writing([write::disown_lifted_cordon(node.node)]))
}

/// Until the agent has written the phase `rebooting`, the reboot can still be called off.
fn await_start<'a>(
    node: &LockedNode<'a>,
    progress: &'a NodeProgress,
) -> Result<StepResult<'a>, Needs> {
    let is_cordoned = node.node.managed.unschedulable;
    if !progress.may_reboot_now() || !is_cordoned || node.owner_wanting_reboot().is_none() {
        return node.goto(LockStep::Withdrawing);
    }
    if node.now < node.deadline() {
        let message = "drained; waiting for its agent to start the reboot";
        return Ok(StepResult::waiting(message).recheck_at(node.deadline()));
    }
    let message = "the node is drained, but its agent has not reported a reboot";
    let why = ReasonAndMessage::new(Reason::ProgressDeadlineExceeded, message);
    Ok(Transition::Fail(node.fresh()?, progress, why).into())
}

/// Only the agent ends the phase `rebooting`, unless an admin writes a dead node off with the skip label.
fn await_outcome<'a>(
    node: &LockedNode<'a>,
    progress: &NodeProgress,
) -> Result<StepResult<'a>, Needs> {
    let wait = StepResult::waiting(boot::reboot_wait_message(node.lock, node.node));
    if node.node.has_skip_label() && !node.node.is_ready() {
        return Ok(wait.writing([write::write_off(node.fresh()?, progress)]));
    }
    Ok(wait)
}
