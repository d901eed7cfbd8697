//! Whether a node is back from its reboot.

use osupgrade_api::{Duration, reason};

use super::clock::Clock;
use super::wait::listing;
use crate::fleet::{Child, Claim, Node, Pod, PodKind, Step, Verdict};

/// How many DaemonSets a claim remembers, which bounds the ledger.
const REMEMBERED: usize = 4;

/// Whether the Node's status is from the boot that the reboot ended on. For a while after a node
/// goes down, it still reads as Ready.
pub(super) fn shows_new_boot(claim: &Claim, node: &Node, child: Option<&Child>) -> bool {
    match child {
        Some(child) => node.boot_id == child.boot_id,
        None => node.boot_id != claim.boot_id,
    }
}

pub(super) fn unready_daemon_sets(pods: &[Pod]) -> Vec<String> {
    unready(pods).map(|(_, set)| set.clone()).take(REMEMBERED).collect()
}

/// The DaemonSet pods that were well before the reboot and are not now.
pub(super) fn ailing(claim: &Claim, pods: &[Pod]) -> Option<String> {
    let ailing = unready(pods).filter(|(_, set)| !claim.unready.contains(set));
    let ailing: Vec<&Pod> = ailing.map(|(pod, _)| pod).collect();
    (!ailing.is_empty()).then(|| format!("DaemonSet pods are not ready: {}", listing(&ailing)))
}

fn unready(pods: &[Pod]) -> impl Iterator<Item = (&Pod, &String)> {
    pods.iter().filter(|pod| !pod.ready).filter_map(|pod| match &pod.kind {
        PodKind::Daemon(set) => Some((pod, set)),
        _ => None,
    })
}

/// What a node whose child is `rebooting` has yet to do, as far as its Node tells.
pub(super) fn whereabouts(claim: &Claim, node: &Node) -> &'static str {
    match (node.is_ready(), node.boot_id == claim.boot_id) {
        (true, false) => "the node is back and Ready, but its agent has not reported the outcome",
        (false, false) => "the node has booted, but is not Ready",
        (_, true) => "the node has not come back from its reboot yet",
    }
}

/// The verdict on a node that is late. It is never written to the child, so that the status ends up
/// true to what the node does.
pub(super) fn overdue(
    claim: &Claim,
    node: &Node,
    child: &Child,
    deadline: Duration,
    clock: &Clock,
) -> Option<Verdict> {
    let cause = match claim.step {
        Step::Rebooting if child.rebooting => whereabouts(claim, node),
        Step::Settling if node.is_ready() && shows_new_boot(claim, node, Some(child)) => {
            "the node is back, but its DaemonSet pods are not ready"
        }
        Step::Settling => "the node is not Ready on its new boot",
        _ => return None,
    };
    clock.has_elapsed(deadline.get(), claim.since).then(|| {
        Verdict::new(reason::PROGRESS_DEADLINE_EXCEEDED, format!("after {deadline}, {cause}"))
    })
}
