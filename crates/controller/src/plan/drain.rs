//! Moving the pods off a cordoned node.

use std::time::Duration;

use osupgrade_api::Drain;

use super::Action;
use super::draft::Draft;
use super::wait::listing;
use crate::fleet::{DisruptionBudget, Fleet, Node, Pod, PodKind};

/// How soon a refused eviction is tried again.
const RETRY: Duration = Duration::from_secs(3);

/// What keeps a drain from ending.
pub(super) struct Remaining {
    pub(super) message: String,
    /// Whether an eviction is being refused.
    pub(super) refused: bool,
}

fn is_movable(spec: &Drain, pod: &Pod) -> bool {
    pod.kind == PodKind::Ordinary
        && !spec.skip_pods.as_ref().is_some_and(|s| s.matches(&pod.labels))
}

/// A cluster's only node is not drained: its pods would have nowhere to go.
fn applies(fleet: &Fleet, spec: &Drain) -> bool {
    spec.enabled && fleet.nodes.len() > 1
}

/// The pods that must be gone before the reboot.
pub(super) fn leaving<'a>(fleet: &Fleet, spec: &Drain, pods: &'a [Pod]) -> Vec<&'a Pod> {
    pods.iter().filter(|pod| applies(fleet, spec) && is_movable(spec, pod)).collect()
}

/// The pods that may finish before any is evicted.
pub(super) fn awaited<'a>(spec: &Drain, pods: &'a [Pod]) -> Vec<&'a Pod> {
    let selected = |pod: &Pod| spec.wait_for_pods.as_ref().is_some_and(|s| s.matches(&pod.labels));
    pods.iter().filter(|pod| is_movable(spec, pod) && selected(pod)).collect()
}

/// Why evicting these pods would be refused, going by the budgets' status.
pub(super) fn blockers(leaving: &[&Pod], budgets: &[DisruptionBudget]) -> Vec<String> {
    let blocker = |pod: &Pod| {
        let mut covering = budgets.iter().filter(|budget| budget.covers(pod));
        match (covering.next()?, covering.next()) {
            (one, Some(other)) => Some(format!(
                "pod {pod} is under two PodDisruptionBudgets, {} and {}, so it cannot be evicted",
                one.name, other.name
            )),
            (budget, None) => (budget.allowed < 1 && pod.ready).then(|| {
                format!("PodDisruptionBudget {} allows no eviction of pod {pod}", budget.name)
            }),
        }
    };
    leaving.iter().filter(|pod| !pod.terminating).filter_map(|pod| blocker(pod)).collect()
}

pub(super) fn remaining(
    fleet: &Fleet,
    spec: &Drain,
    node: &Node,
    pods: &[Pod],
) -> Option<Remaining> {
    let leaving = leaving(fleet, spec, pods);
    let refusal = leaving.iter().filter(|pod| !pod.terminating).find_map(|pod| {
        let refusal = fleet.evictions.get(&pod.uid)?.refusal.as_ref()?;
        Some(format!("pod {pod} cannot be evicted: {refusal}"))
    });
    if let Some(message) = refusal {
        return Some(Remaining { message, refused: true });
    }
    // A Node does not say whose its volumes are, so those of the pods that stay are only counted.
    let staying: usize = pods.iter().map(|pod| pod.volumes).sum();
    let detaching = node.volumes_detaching.max(node.volumes_attached.saturating_sub(staying));
    let message = match leaving[..] {
        [] if detaching == 0 || !applies(fleet, spec) => return None,
        [] => format!("waiting for volumes to be detached: {detaching} left"),
        [pod] => format!("waiting for pod {pod} to stop"),
        _ => format!("waiting for pods {} to stop", listing(&leaving)),
    };
    Some(Remaining { message, refused: false })
}

pub(super) fn evict(draft: &mut Draft<'_>, spec: &Drain, pods: &[Pod]) {
    for pod in leaving(draft.fleet, spec, pods).into_iter().filter(|pod| !pod.terminating) {
        let last = draft.fleet.evictions.get(&pod.uid);
        if last.is_none_or(|last| draft.clock.has_elapsed(RETRY, last.at)) {
            let Pod { namespace, name, uid, .. } = pod.clone();
            draft.act(Action::Evict { namespace, name, uid });
        }
    }
}
