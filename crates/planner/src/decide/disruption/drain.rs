//! Evicts the node's pods and waits for their volumes to be detached. Then it allows the reboot.

use std::time::Duration;

use osupgrade_api::{Drain, OnTimeout, reason};

use super::locked_node::{LockedNode, Owner};
use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::rollout::{listing, pods};
use crate::snapshot::{LockStep, Needs, Pod, ReasonAndMessage, after};

/// How soon a refused eviction is tried again.
const RETRY: Duration = Duration::from_secs(3);

pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let spec = &owner.rollout.spec.drain;
    let (list, expires) = node.pods()?;
    let leaving = pods::leaving(node.cluster, spec, &list.items);
    let refusal = refusal(node, &leaving);
    let is_refused = refusal.is_some();
    let Some(message) = refusal.or_else(|| remaining(node, spec, &list.items, &leaving)) else {
        return allow_reboot(node, owner);
    };

    let timed_out = node.now >= after(node.lock.since, spec.timeout.get());
    match spec.on_timeout {
        OnTimeout::Reboot if timed_out => allow_reboot(node, owner),
        OnTimeout::Fail if timed_out => {
            let message = format!("after {}, {message}", spec.timeout);
            let why = ReasonAndMessage::new(reason::DRAIN_TIMEOUT, message);
            Ok(Transition::Fail(node.fresh()?, owner.progress, why).into())
        }
        _ => {
            let evictions = leaving.iter().filter(|pod| is_due(node, pod)).map(|p| write::evict(p));
            let wait = if is_refused {
                StepResult::blocked(message)
            } else {
                StepResult::waiting(message)
            };
            Ok(wait.writing(evictions).recheck_at(expires))
        }
    }
}

fn is_due(node: &LockedNode<'_>, pod: &Pod) -> bool {
    let last = node.cluster.evictions.get(&pod.uid);
    !pod.terminating && last.is_none_or(|last| node.now >= after(last.at, RETRY))
}

/// The first eviction that the API server has refused.
fn refusal(node: &LockedNode<'_>, leaving: &[&Pod]) -> Option<String> {
    leaving.iter().filter(|pod| !pod.terminating).find_map(|pod| {
        let refusal = node.cluster.evictions.get(&pod.uid)?.refusal.as_ref()?;
        Some(format!("pod {pod} cannot be evicted: {refusal}"))
    })
}

/// The pods or volumes that the node still has to get rid of.
fn remaining(node: &LockedNode<'_>, spec: &Drain, all: &[Pod], leaving: &[&Pod]) -> Option<String> {
    // A Node does not say whose its volumes are, so those of the pods that stay are only counted.
    let staying: usize = all.iter().map(|pod| pod.volumes).sum();
    let detaching =
        node.node.volumes_detaching.max(node.node.volumes_attached.saturating_sub(staying));
    match leaving {
        [] if detaching == 0 || !pods::is_drained(node.cluster, spec) => None,
        [] => Some(format!("waiting for volumes to be detached: {detaching} left")),
        [pod] => Some(format!("waiting for pod {pod} to stop")),
        _ => Some(format!("waiting for pods {} to stop", listing(leaving))),
    }
}

/// Another control-plane node may have failed during the drain. Rebooting this one could then cost
/// etcd its quorum, so all of them are read from the API server first.
fn allow_reboot<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let budget = &owner.rollout.budget;
    let peers = budget.outages.control_plane.iter().filter(|_| node.node.is_control_plane());
    let control_plane = Needs::all(peers.map(|peer| node.cluster.fresh(peer)))?;
    if budget.has_control_plane_outage(node.node) {
        return node.goto(LockStep::Withdrawing);
    }
    Ok(write::allow_reboot(node.fresh()?, &control_plane, owner.progress).into())
}
