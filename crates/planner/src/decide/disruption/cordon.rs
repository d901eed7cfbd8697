//! Cordons the Node, takes it out of load balancers, and keeps autoscalers from removing it.

use super::locked_node::{LockedNode, Owner};
use super::step_result::StepResult;
use crate::decide::{node_fields, write};
use crate::snapshot::{LockStep, Needs};

pub(super) fn is_done(node: &LockedNode<'_>) -> bool {
    let fields = &node.node.managed;
    node_fields::cordoned(node.cluster, fields, node.lock) == *fields
}

/// The lock was taken on the word of a cache that may have missed another node's outage. So the
/// budget is checked again here, once the watch has shown that the cache is current.
pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    if owner.rollout.budget.check(owner.node).is_err() {
        return node.goto(LockStep::Withdrawing);
    }
    let Some(seen) = node.cluster.seen(node.lock) else { return Ok(StepResult::default()) };
    Ok(write::cordon(node.cluster, node.fresh()?, seen).into())
}
