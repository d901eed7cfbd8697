//! Waits for the Node to be Ready on its new boot, and for each DaemonSet and static pod that was
//! Ready before. Then the `afterReboot` hooks run. There is no way out but health: a node that takes
//! too long counts as timed out, and stays cordoned.

use super::hooks;
use super::locked_node::{LockedNode, Owner};
use super::step_result::StepResult;
use crate::decide::write;
use crate::rollout::{boot, listing};
use crate::snapshot::{LockStep, Needs, NodeProgress, Pod, Query, ReadyPod, Workload};

/// How many Ready pods are remembered, which keeps the annotation that holds them within its limit.
const REMEMBERED: usize = 256;

pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    match pending(node)? {
        Some(wait) => Ok(wait.writing([write::disown_lifted_cordon(node.node)])),
        None => node.goto(LockStep::Releasing),
    }
}

fn pending<'a>(node: &LockedNode<'a>) -> Result<Option<StepResult<'a>>, Needs> {
    if let Some(hold) = hooks::hold_after_failure(node)? {
        return Ok(Some(hold));
    }
    let shows_new_boot = boot::shows_new_boot(node.lock, node.node, node.progress);
    let Some(owner) = node.owner else {
        // No rollout waits for this node's health any more. But while the machine is down and its
        // Node still reads as Ready, only the lock keeps it counted as unavailable.
        let is_node_current =
            shows_new_boot || !node.node.is_ready() || node.now >= node.deadline();
        let wait = StepResult::waiting("waiting for the Node to show its new boot");
        return Ok((!is_node_current).then_some(wait.recheck_at(node.deadline())));
    };
    if !shows_new_boot || !node.node.is_ready() {
        return Ok(Some(StepResult::waiting("waiting for the Node to be Ready on its new boot")));
    }
    let (list, expires) = node.pods()?;
    let unready = unready_pods(node, owner, &list.items)?;
    if unready.is_empty() {
        return hooks::after_reboot(node);
    }
    let message = format!("pods are not Ready: {}", listing(&unready));
    Ok(Some(StepResult::waiting(message).recheck_at(expires)))
}

fn unready_pods(
    node: &LockedNode<'_>,
    owner: Owner<'_>,
    pods: &[Pod],
) -> Result<Vec<String>, Needs> {
    let Some(before) = &owner.progress.state.ready_before_reboot else {
        // The reboot was allowed by hand, or by 0.1, so it is not known what was Ready.
        let is_awaited = |pod: &&Pod| match pod.workload() {
            Some(Workload::DaemonSet(set)) => !node.lock.unready.contains(&set),
            other => other.is_some(),
        };
        return Ok(pods
            .iter()
            .filter(|p| !p.ready)
            .filter(is_awaited)
            .map(Pod::to_string)
            .collect());
    };
    let all = Needs::all(before.iter().map(|before| why_not_back(node, before, pods)))?;
    Ok(all.into_iter().flatten().collect())
}

fn why_not_back(
    node: &LockedNode<'_>,
    before: &ReadyPod,
    pods: &[Pod],
) -> Result<Option<String>, Needs> {
    // For some seconds after a quick reboot, a pod's status is still the one from before.
    let has_rebooted = node.node.boot_id != node.lock.boot_id;
    let is_stale = |pod: &Pod| {
        has_rebooted && !pod.container_id.is_empty() && pod.container_id == before.container_id
    };
    let own: Vec<&Pod> =
        pods.iter().filter(|pod| pod.workload().as_ref() == Some(&before.of)).collect();
    Ok(match (own.first(), &before.of) {
        _ if own.iter().any(|pod| pod.ready && !is_stale(pod)) => None,
        (Some(pod), _) => Some(pod.to_string()),
        (None, Workload::StaticPod(name)) => Some(format!("static pod {name} is missing")),
        (None, Workload::DaemonSet(set)) => {
            wants_a_pod_here(node, set)?.then(|| format!("DaemonSet {set} has none here"))
        }
    })
}

/// A DaemonSet may have been deleted, or may select nodes by a label that the new image changes,
/// such as the kernel's version. One that cannot be read is taken to want its pod.
fn wants_a_pod_here(node: &LockedNode<'_>, set: &str) -> Result<bool, Needs> {
    let query = Query::DaemonSet(set.into());
    match node.cluster.daemon_sets.get(set) {
        Some(selectors) => Ok(selectors.iter().any(|selector| selector.matches(&node.node.labels))),
        None if node.cluster.failed_queries.contains_key(&query) => Ok(true),
        None => Err(query.into()),
    }
}

/// What has to be Ready again after the reboot. For a node that goes again without having been
/// released, as in a rollback, that includes what was Ready before its first reboot.
pub(super) fn ready_pods(progress: &NodeProgress, pods: &[Pod]) -> Vec<ReadyPod> {
    let earlier = progress.state.ready_before_reboot.iter().flatten().cloned();
    let ready = pods.iter().filter(|pod| pod.ready).filter_map(|pod| {
        Some(ReadyPod { of: pod.workload()?, container_id: pod.container_id.clone() })
    });
    let mut all: Vec<ReadyPod> = Vec::new();
    for pod in ready.chain(earlier) {
        if all.len() < REMEMBERED && all.iter().all(|known| known.of != pod.of) {
            all.push(pod);
        }
    }
    all
}
