//! Evicts the node's pods and waits for their volumes to be detached. Then it allows the reboot.

use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{Drain, OnTimeout};

use super::locked_node::{LockedNode, Owner};
use super::step_result::{DRAIN_BLOCKED, StepResult, Transition};
use super::{post_boot, volumes};
use crate::decide::write;
use crate::rollout::{control_plane, listing, pods};
use crate::snapshot::{LockStep, Needs, Pod, Reason, ReasonAndMessage, after};

/// How soon a refused eviction is tried again.
const RETRY: Duration = Duration::from_secs(3);
/// For how long the scheduler may still place a pod, because it has not yet seen the cordon.
const SCHEDULER_LAG: Duration = Duration::from_secs(5);
/// The longest that a drain goes on after an eviction that was accepted past its timeout.
const LATE_GRACE: Duration = Duration::from_secs(300);

pub(super) fn step<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let (cluster, spec) = (node.cluster, &owner.rollout.spec.drain);
    let (list, expires) = node.pods()?;
    let mut leaving = pods::leaving(cluster, spec, &list.items, node.now);
    leaving.retain(|pod| !came_despite_cordon(node, pod));
    // A pod that must not be evicted has come since the node was chosen. The status names it once
    // the node is released.
    if leaving.iter().any(|pod| pods::objection(spec, pod).is_some()) {
        return node.goto(LockStep::Withdrawing);
    }

    let refusal = refusal(node, &leaving);
    let is_refused = refusal.is_some();
    let remaining = match leaving[..] {
        _ if is_refused => refusal,
        [] if pods::is_drained(cluster, spec) => volumes::remaining(node, &list.items)?,
        [] => None,
        [pod] => Some(format!("waiting for pod {pod} to stop")),
        _ => Some(format!("waiting for pods {} to stop", listing(&leaving))),
    };
    let Some(message) = remaining else { return allow_reboot(node, owner) };

    match spec.on_timeout {
        OnTimeout::Reboot if has_timed_out(node, spec, &leaving) => allow_reboot(node, owner),
        // A node that gave up on its way back would stay on the bad version, so it keeps trying.
        OnTimeout::Fail
            if owner.rollout.target.rollback.is_none() && has_timed_out(node, spec, &leaving) =>
        {
            let message = format!("after {}, {message}", spec.timeout);
            let why = ReasonAndMessage::new(Reason::DrainTimeout, message);
            Ok(Transition::Fail(node.fresh()?, owner.progress, why).into())
        }
        _ => {
            let due = leaving.iter().filter(|pod| is_due(node, spec, pod));
            let wait = if is_refused {
                StepResult::blocked(DRAIN_BLOCKED, message)
            } else {
                StepResult::waiting(message)
            };
            Ok(wait.writing(due.map(|pod| write::evict(node.node, pod))).recheck_at(expires))
        }
    }
}

/// Whether the pod was put on the node after the drain began, because it tolerates the cordon or
/// names its node. Evicting it would only bring its next replacement here. A new leader does not know
/// which pods are new, and evicts them once more.
fn came_despite_cordon(node: &LockedNode<'_>, pod: &Pod) -> bool {
    let lag = if pod.tolerates_cordon { Duration::ZERO } else { SCHEDULER_LAG };
    pod.last_absent.is_some_and(|absent| absent >= after(node.lock.since, lag))
}

fn timeout_end(node: &LockedNode<'_>, spec: &Drain) -> Timestamp {
    after(node.lock.since, spec.timeout.get())
}

/// The timeout may have passed while no controller was leading. So each pod gets one more attempt
/// after it, and if one of those is accepted, the pod gets time to stop.
fn has_timed_out(node: &LockedNode<'_>, spec: &Drain, leaving: &[&Pod]) -> bool {
    let (end, evictions) = (timeout_end(node, spec), &node.cluster.evictions);
    let was_tried =
        |pod: &&Pod| pod.is_terminating() || evictions.get(&pod.uid).is_some_and(|e| e.at >= end);
    let grace = spec.timeout.get().min(LATE_GRACE);
    let mut late = evictions.values().filter(|e| e.node == node.node.name && e.at >= end);
    node.now >= end
        && leaving.iter().all(was_tried)
        && !late.any(|late| late.refusal.is_none() && node.now < after(late.at, grace))
}

fn is_due(node: &LockedNode<'_>, spec: &Drain, pod: &Pod) -> bool {
    let end = timeout_end(node, spec);
    let is_due =
        |last: Timestamp| node.now >= after(last, RETRY) || (last < end && end <= node.now);
    !pod.is_terminating() && node.cluster.evictions.get(&pod.uid).is_none_or(|last| is_due(last.at))
}

/// The first eviction that the API server has refused.
fn refusal(node: &LockedNode<'_>, leaving: &[&Pod]) -> Option<String> {
    leaving.iter().filter(|pod| !pod.is_terminating()).find_map(|pod| {
        let refusal = node.cluster.evictions.get(&pod.uid)?.refusal.as_ref()?;
        Some(format!("pod {pod} cannot be evicted: {refusal}"))
    })
}

/// Another control-plane node may have failed during the drain. Rebooting this one could then cost
/// etcd its quorum, so all of them are read from the API server first, and then their pods.
fn allow_reboot<'a>(node: &LockedNode<'a>, owner: Owner<'a>) -> Result<StepResult<'a>, Needs> {
    let (cluster, budget) = (node.cluster, &owner.rollout.budget);
    let peers = budget.outages.control_plane.iter().filter(|_| node.node.is_control_plane());
    let control_plane = Needs::all(peers.map(|peer| cluster.fresh(peer)))?;
    let fresh = node.fresh()?;
    if budget.has_control_plane_outage(node.node)
        || control_plane::unready_peer(cluster, &budget.outages, node.node, node.now)?.is_some()
    {
        return node.goto(LockStep::Withdrawing);
    }
    let ready = post_boot::ready_pods(owner.progress, &node.pods()?.0.items);
    Ok(write::allow_reboot(fresh, &control_plane, owner.progress, ready).into())
}
