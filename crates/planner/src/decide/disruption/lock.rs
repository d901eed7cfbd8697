//! Puts the lock's annotation on the Node. The node's pods notice nothing yet.

use super::locked_node::LockedNode;
use super::step_result::StepResult;
use crate::decide::write;
use crate::snapshot::Needs;

/// This runs even for a lock that is no longer wanted. An old leader may have this same write on its
/// way, and ours changes the Node's `resourceVersion`, so that the late one fails with 409.
pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    Ok(write::annotate(node.fresh()?, node.lock).into())
}
