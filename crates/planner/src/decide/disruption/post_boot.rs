//! Waits for the Node to be Ready on its new boot, and for its DaemonSet pods. There is no way out
//! but health: a node that takes too long counts as timed out, and stays cordoned.

use super::locked_node::LockedNode;
use super::step_result::StepResult;
use crate::decide::write;
use crate::rollout::{boot, listing};
use crate::snapshot::{LockStep, Needs, Pod, PodKind};

/// How many unready DaemonSets a lock remembers, which bounds the size of the ConfigMap.
const REMEMBERED: usize = 4;

pub(super) fn step<'a>(node: &LockedNode<'a>) -> Result<StepResult<'a>, Needs> {
    match pending(node)? {
        Some(wait) => Ok(wait.writing([write::disown_lifted_cordon(node.node)])),
        None => node.goto(LockStep::Releasing),
    }
}

fn pending<'a>(node: &LockedNode<'a>) -> Result<Option<StepResult<'a>>, Needs> {
    let shows_new_boot = boot::shows_new_boot(node.lock, node.node, node.progress);
    if node.owner.is_none() {
        // No rollout waits for this node's health any more. But while the machine is down and its
        // Node still reads as Ready, only the lock keeps it counted as unavailable.
        let is_node_current =
            shows_new_boot || !node.node.is_ready() || node.now >= node.deadline();
        let wait = StepResult::waiting("waiting for the Node to show its new boot");
        return Ok((!is_node_current).then_some(wait.recheck_at(node.deadline())));
    }
    if !shows_new_boot || !node.node.is_ready() {
        return Ok(Some(StepResult::waiting("waiting for the Node to be Ready on its new boot")));
    }
    let (list, expires) = node.pods()?;
    let unready =
        unready_daemon_pods(&list.items).filter(|(_, set)| !node.lock.unready.contains(set));
    let unready: Vec<&Pod> = unready.map(|(pod, _)| pod).collect();
    let message = format!("DaemonSet pods are not ready: {}", listing(&unready));
    Ok((!unready.is_empty()).then(|| StepResult::waiting(message).recheck_at(expires)))
}

/// The DaemonSets that a new lock records as broken, so that they are not waited for later.
pub(in crate::decide) fn unready_daemon_sets(pods: &[Pod]) -> Vec<String> {
    unready_daemon_pods(pods).map(|(_, set)| set.clone()).take(REMEMBERED).collect()
}

fn unready_daemon_pods(pods: &[Pod]) -> impl Iterator<Item = (&Pod, &String)> {
    pods.iter().filter(|pod| !pod.ready).filter_map(|pod| match &pod.kind {
        PodKind::Daemon(set) => Some((pod, set)),
        _ => None,
    })
}
