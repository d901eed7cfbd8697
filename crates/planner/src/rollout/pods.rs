//! Which of a node's pods a drain moves, and what would keep it from moving them.

use osupgrade_api::Drain;

use crate::snapshot::{ClusterSnapshot, Pdb, Pod, PodKind};

/// Whether pods are evicted at all. A cluster's only node is not drained: they have nowhere to go.
pub(crate) fn is_drained(cluster: &ClusterSnapshot, spec: &Drain) -> bool {
    spec.enabled && cluster.nodes.len() > 1
}

fn is_movable(spec: &Drain, pod: &Pod) -> bool {
    pod.kind == PodKind::Ordinary
        && !spec.skip_pods.as_ref().is_some_and(|s| s.matches(&pod.labels))
}

/// The pods that must be gone before the reboot.
pub(crate) fn leaving<'a>(
    cluster: &ClusterSnapshot,
    spec: &Drain,
    pods: &'a [Pod],
) -> Vec<&'a Pod> {
    pods.iter().filter(|pod| is_drained(cluster, spec) && is_movable(spec, pod)).collect()
}

/// The pods that are left to finish by themselves, before any pod is evicted.
pub(crate) fn awaited<'a>(spec: &Drain, pods: &'a [Pod]) -> Vec<&'a Pod> {
    let selected = |pod: &Pod| spec.wait_for_pods.as_ref().is_some_and(|s| s.matches(&pod.labels));
    pods.iter().filter(|pod| is_movable(spec, pod) && selected(pod)).collect()
}

/// Why the API server would refuse to evict these pods, going by the budgets' status.
pub(crate) fn expected_refusals(leaving: &[&Pod], pdbs: &[Pdb]) -> Vec<String> {
    let refusal = |pod: &Pod| {
        let mut covering = pdbs.iter().filter(|pdb| pdb.covers(pod));
        match (covering.next()?, covering.next()) {
            (one, Some(other)) => Some(format!(
                "pod {pod} is under two PodDisruptionBudgets, {} and {}, so it cannot be evicted",
                one.name, other.name
            )),
            (pdb, None) => (pdb.disruptions_allowed < 1 && pod.ready).then(|| {
                format!("PodDisruptionBudget {} allows no eviction of pod {pod}", pdb.name)
            }),
        }
    };
    leaving.iter().filter(|pod| !pod.terminating).filter_map(|pod| refusal(pod)).collect()
}
