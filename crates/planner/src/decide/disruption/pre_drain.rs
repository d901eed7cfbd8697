//! The wait between the cordon and the first eviction: for the `beforeDrain` hooks, for load
//! balancers, and then for the pods in `waitForPods`. `drain.timeout` does not run yet.

use super::hooks;
use super::locked_node::{LockedNode, Owner};
use super::step_result::{DRAIN_BLOCKED, StepResult, Transition};
use crate::rollout::{listing, pods};
use crate::snapshot::{LockStep, Needs, after};

pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    if let Some(hook) = hooks::before_drain(node, owner)? {
        return Ok(hook);
    }
    let spec = &owner.rollout.spec.drain;
    let delay = spec.load_balancer_delay;
    if delay.get().is_zero() && !pods::awaits_any(spec) {
        return Ok(Transition::Advance(LockStep::Draining).into());
    }
    if node.lock.step == LockStep::Locked {
        // This stores the time of the cordon, from which the delay counts.
        return Ok(Transition::Advance(LockStep::Cordoned).into());
    }
    let end = after(node.lock.since, delay.get());
    if node.now < end {
        let message = format!("giving load balancers {delay} to let go");
        return Ok(StepResult::waiting(message).recheck_at(end));
    }
    let (list, expires) = node.pods()?;
    Ok(match &pods::awaited(spec, &list.items, node.now)[..] {
        [] => Transition::Advance(LockStep::Draining).into(),
        awaited => {
            let message = format!("waiting for {} to finish", listing(awaited));
            StepResult::blocked(DRAIN_BLOCKED, message).recheck_at(expires)
        }
    })
}
