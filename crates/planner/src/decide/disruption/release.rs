//! Puts the node back in service, with or without a reboot. It takes several plans, in an order that
//! is safe to interrupt: the agent is held again, the Node is uncordoned, the `afterRelease` hooks run,
//! the Node loses the lock's annotation, and the lock is freed. With no hooks, the Node is written once.

use super::hooks;
use super::locked_node::{LockedNode, Owner};
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::rollout::NodeState;
use crate::snapshot::{
    ControllerState, LockStep, Needs, NodeProgress, SoakBaseline, TurnOutcome, Unlocked,
};

pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    let fresh = node.fresh()?;
    let restore = match hooks::next_after_release(node.lock, node.now) {
        Some(_) => write::uncordon(fresh, node.lock),
        None => write::restore(fresh, node.lock),
    };
    Ok(match node.progress {
        Some(progress) if is_too_late(node, progress) => node.goto(LockStep::Rebooting)?,
        Some(progress) if !is_held_again(node, progress) => {
            write::forbid_reboot(fresh, progress, released_state(node, progress)).into()
        }
        Some(progress) if *seen_nonce(node, progress) != progress.state.nonce => {
            let nonce = seen_nonce(node, progress).clone();
            write::remember(progress, ControllerState { nonce, ..progress.state.clone() }).into()
        }
        _ if must_stay_cordoned(node) => node.goto(LockStep::PostBoot)?,
        _ if restore.is_needed() => restore.into(),
        _ => hooks::after_release(node.cluster, node.lock, outcome(node), node.now)?
            .unwrap_or_else(|| Transition::Unlock(fresh).into()),
    })
}

/// Whether the node was being taken away from a system that failed its hooks, and still runs that.
fn must_stay_cordoned(node: &LockedNode<'_>) -> bool {
    let hooks = &node.lock.hooks;
    let is_cordoned = node.node.managed.unschedulable && hooks.outcome.is_none();
    hooks.failed_after_reboot && is_cordoned && node.owner.is_some()
}

fn outcome(node: &LockedNode<'_>) -> TurnOutcome {
    match node.progress {
        _ if node.node.has_skip_label() && !node.node.is_ready() => TurnOutcome::WrittenOff,
        None => TurnOutcome::Unknown,
        Some(progress) if hooks::has_arrived(node.lock, progress) => TurnOutcome::Completed,
        Some(progress)
            if progress.failure().is_none() && node.lock.step == LockStep::Withdrawing =>
        {
            TurnOutcome::Withdrawn
        }
        Some(_) => TurnOutcome::Failed,
    }
}

/// Whether the agent began a reboot before it could be held, so that the node has to see it through.
fn is_too_late(node: &LockedNode<'_>, progress: &NodeProgress) -> bool {
    progress.rebooting || (node.lock.step == LockStep::Withdrawing && progress.has_attempted())
}

fn is_held_again(node: &LockedNode<'_>, progress: &NodeProgress) -> bool {
    let released = progress.state.released.as_ref();
    progress.spec.hold_at.is_some() && released.is_some_and(|r| r.lock_id == node.lock.id)
}

/// A nonce that the lock recorded must outlive the lock.
fn seen_nonce<'a>(node: &LockedNode<'a>, progress: &'a NodeProgress) -> &'a String {
    let owner = node.owner.filter(|o| o.node.has_seen_nonce(&o.rollout.spec.retry_nonce));
    owner.map_or(&progress.state.nonce, |o| &o.rollout.spec.retry_nonce)
}

fn released_state(node: &LockedNode<'_>, progress: &NodeProgress) -> ControllerState {
    let released = Some(Unlocked { lock_id: node.lock.id.clone(), at: node.now });
    let soaks = node.owner.is_some_and(|Owner { rollout, node, .. }| {
        node.state == NodeState::PostBoot && !rollout.groups[node.group].soak().get().is_zero()
    });
    let soak_baseline = soaks.then(|| SoakBaseline::from(node.node));
    // After a retry of its `afterReboot` hooks, its agent reports no reboot to count the soak from.
    let soaks_from =
        (soaks && !progress.has_attempted()).then_some(node.now).or(progress.state.soaks_from);
    ControllerState {
        released,
        nonce: seen_nonce(node, progress).clone(),
        soak_baseline,
        soaks_from,
        ready_before_reboot: None,
        ..progress.state.clone()
    }
}
