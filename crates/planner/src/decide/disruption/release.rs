//! Puts the node back in service, with or without a reboot. It takes three plans, in an order that is
//! safe to interrupt: the agent is held again, then the Node is restored, and then the lock is freed.

use super::locked_node::{LockedNode, Owner};
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::rollout::NodeState;
use crate::snapshot::{ControllerState, LockStep, Needs, NodeProgress, SoakBaseline, Unlocked};

pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    let fresh = node.fresh()?;
    let restore = write::restore(fresh, node.lock);
    Ok(match node.progress {
        Some(progress) if is_too_late(node, progress) => node.goto(LockStep::Rebooting)?,
        Some(progress) if !is_held_again(node, progress) => {
            write::forbid_reboot(fresh, progress, released_state(node, progress)).into()
        }
        _ if restore.is_needed() => restore.into(),
        _ => Transition::Unlock(fresh).into(),
    })
}

/// Whether the agent began a reboot before it could be held, so that the node has to see it through.
fn is_too_late(node: &LockedNode<'_>, progress: &NodeProgress) -> bool {
    progress.rebooting || (node.lock.step == LockStep::Withdrawing && progress.has_attempted())
}

fn is_held_again(node: &LockedNode<'_>, progress: &NodeProgress) -> bool {
    let released = progress.state.released.as_ref();
    progress.spec.hold_at.is_some() && released.is_some_and(|r| r.lock_id == node.lock.id)
}

fn released_state(node: &LockedNode<'_>, progress: &NodeProgress) -> ControllerState {
    let released = Some(Unlocked { lock_id: node.lock.id.clone(), at: node.now });
    // A nonce that the lock recorded must outlive the lock.
    let owner = node.owner.filter(|o| o.node.has_seen_nonce(&o.rollout.spec.retry_nonce));
    let nonce = owner.map_or(&progress.state.nonce, |o| &o.rollout.spec.retry_nonce).clone();
    let soaks = node.owner.is_some_and(|Owner { rollout, node, .. }| {
        node.state == NodeState::PostBoot && !rollout.groups[node.group].soak().get().is_zero()
    });
    let soak_baseline = soaks.then(|| SoakBaseline::from(node.node));
    ControllerState {
        released,
        nonce,
        soak_baseline,
        ready_before_reboot: None,
        ..progress.state.clone()
    }
}
