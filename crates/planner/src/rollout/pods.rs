//! Which of a node's pods a drain moves, and what would keep it from moving them.

use jiff::Timestamp;
use osupgrade_api::{Drain, LabelSelector};

use crate::snapshot::{ClusterSnapshot, Pdb, Pod, PodKind, PodOwner, after};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Whether pods are evicted at all. A cluster's only node is not drained: they have nowhere to go.
pub(crate) fn is_drained(cluster: &ClusterSnapshot, spec: &Drain) -> bool {
    spec.enabled && cluster.nodes.len() > 1
}

fn matches_any(one: &Option<LabelSelector>, more: &[LabelSelector], pod: &Pod) -> bool {
    one.iter().chain(more).any(|selector| selector.matches(&pod.labels))
}

fn is_movable(spec: &Drain, pod: &Pod, now: Timestamp) -> bool {
    let patience = spec.skip_wait_for_delete_timeout.get();
    let is_stuck = !patience.is_zero() && pod.deleted.is_some_and(|at| now >= after(at, patience));
    pod.kind == PodKind::Ordinary
        && !is_stuck
        && !matches_any(&spec.skip_pods, &spec.skip_pods_any_of, pod)
}

/// The pods that must be gone before the reboot.
pub(crate) fn leaving<'a>(
    cluster: &ClusterSnapshot,
    spec: &Drain,
    pods: &'a [Pod],
    now: Timestamp,
) -> Vec<&'a Pod> {
    pods.iter().filter(|pod| is_drained(cluster, spec) && is_movable(spec, pod, now)).collect()
}

pub(crate) fn awaits_any(spec: &Drain) -> bool {
    spec.wait_for_pods.is_some() || !spec.wait_for_pods_any_of.is_empty()
}

fn is_awaited(spec: &Drain, pod: &Pod) -> bool {
    matches_any(&spec.wait_for_pods, &spec.wait_for_pods_any_of, pod)
}

/// The pods that are left to finish by themselves, before any pod is evicted.
pub(crate) fn awaited<'a>(spec: &Drain, pods: &'a [Pod], now: Timestamp) -> Vec<&'a Pod> {
    pods.iter().filter(|pod| is_movable(spec, pod, now) && is_awaited(spec, pod)).collect()
}

/// Why a node with these pods may not begin its drain: one line for each pod that forbids it.
pub(crate) fn objections(
    cluster: &ClusterSnapshot,
    spec: &Drain,
    pods: &[Pod],
    now: Timestamp,
) -> Vec<String> {
    let evicted =
        leaving(cluster, spec, pods, now).into_iter().filter(|pod| !is_awaited(spec, pod));
    evicted.filter_map(|pod| objection(spec, pod)).collect()
}

/// Why this pod must not be evicted: it or its data would be gone for good, and nobody has agreed.
pub(crate) fn objection(spec: &Drain, pod: &Pod) -> Option<String> {
    let or_annotate = format!("or annotate the pod {SAFE_TO_EVICT}=true");
    match (pod.safe_to_evict, pod.owner, &pod.empty_dir) {
        _ if pod.is_terminating() => None,
        (Some(true), ..) => None,
        (Some(false), ..) => Some(format!(
            "pod {pod} is annotated {SAFE_TO_EVICT}=false; move it or remove that, or select it \
             in spec.drain.waitForPods or skipPods"
        )),
        (None, PodOwner::None, _) if !spec.evict_unowned_pods => Some(format!(
            "pod {pod} has no owner to create it again; move it, set spec.drain.evictUnownedPods, \
             {or_annotate}"
        )),
        // A ReplicaSet's pod loses its emptyDir at each of its own updates, so it cannot rely on it.
        (None, PodOwner::None | PodOwner::Other, Some(volume)) if !spec.delete_empty_dir_data => {
            Some(format!(
                "pod {pod} would lose the data in its emptyDir {volume}; move it, set \
                 spec.drain.deleteEmptyDirData, {or_annotate}"
            ))
        }
        _ => None,
    }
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
            (pdb, None) => (!allows(pdb, pod)).then(|| {
                format!("PodDisruptionBudget {} allows no eviction of pod {pod}", pdb.name)
            }),
        }
    };
    // The eviction API does not look at budgets for a pod that is Pending or Terminating.
    let guarded = leaving.iter().filter(|pod| !pod.pending && !pod.is_terminating());
    guarded.filter_map(|pod| refusal(pod)).collect()
}

/// The eviction API's rule. A running pod that is not Ready goes for free only if the budget says
/// `AlwaysAllow`, or has all the healthy pods that it wants.
fn allows(pdb: &Pdb, pod: &Pod) -> bool {
    let is_met = pdb.desired_healthy > 0 && pdb.current_healthy >= pdb.desired_healthy;
    pdb.disruptions_allowed > 0 || (!pod.ready && (pdb.always_allows_unhealthy || is_met))
}
