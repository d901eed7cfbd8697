//! Cordons the Node, takes it out of load balancers, and keeps autoscalers from removing it.

use super::locked_node::{LockedNode, Owner};
use super::step_result::StepResult;
use crate::decide::gates::Gates;
use crate::decide::{node_fields, write};
use crate::snapshot::{LockStep, Needs};

pub(super) fn is_done(node: &LockedNode<'_>) -> bool {
    let fields = &node.node.managed;
    node_fields::cordoned(node.cluster, fields, node.lock) == *fields
}

/// Checks the budget again, since the cache may have missed another node's outage when the lock was
/// taken, and the gates, since the read-back may have taken minutes. The write itself waits until
/// the watch has shown that the cache is current.
pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let gates = Gates::of(node.cluster, owner.rollout, node.now);
    if owner.rollout.budget.check(owner.node).is_err() || gates.is_closed_for(owner.node) {
        return node.goto(LockStep::Withdrawing);
    }
    let (passed, needs) = gates.just_passed(vec![owner.node]);
    if passed.is_empty() {
        return Err(needs);
    }
    let Some(seen) = node.cluster.seen(node.lock) else { return Ok(StepResult::default()) };
    Ok(write::cordon(node.cluster, node.fresh()?, seen).into())
}
