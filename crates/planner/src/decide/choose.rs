//! Which of the nodes that may go do go, judged by their pods and by the budget.

use super::decisions::Decisions;
use crate::rollout::{Blocker, Budget, RolloutNode, RolloutState, control_plane, pods};
use crate::snapshot::{Needs, Pod, Query};

/// How many nodes that a PodDisruptionBudget pins are passed over in search of one that it does not.
const LOOK_AHEAD: usize = 8;

pub(super) type Nodes<'a> = Vec<&'a RolloutNode<'a>>;

/// Why no node is locked in this plan.
pub(super) enum NotNow {
    Blocked(Blocker),
    /// Something has to be read first.
    Needs(Needs),
}

impl From<Blocker> for NotNow {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked(blocker)
    }
}

impl From<Needs> for NotNow {
    fn from(needs: Needs) -> Self {
        Self::Needs(needs)
    }
}

/// What the pods in the cluster say about a node's turn.
enum Outlook {
    Clear,
    /// A PodDisruptionBudget would refuse an eviction now. That may pass during the drain.
    Pinned,
    Blocked(Blocker),
}

fn outlook(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
) -> Result<Outlook, Needs> {
    let (cluster, now, spec) = (decisions.cluster, decisions.now, &rollout.spec.drain);
    let objection = |all: &[Pod]| {
        let objection = pods::objections(cluster, spec, all, now).into_iter().next()?;
        Some(Blocker::PodNotEvictable { node: node.name().into(), objection })
    };
    let own = cluster.find_in_pods(node.name(), now, objection);
    if own.is_err()
        && let Some(blocker) = cluster.pods.get(node.name()).and_then(|old| objection(&old.items))
    {
        // It stays passed over while its pods are listed again, or it would hold up those behind it.
        decisions.need(Query::Pods(node.name().into()).into());
        return Ok(Outlook::Blocked(blocker));
    }
    let findings = Needs::all([
        own,
        control_plane::unready_peer(cluster, &rollout.budget.outages, node.node, now),
    ])?;
    if let Some((blocker, expires)) = findings.into_iter().flatten().next() {
        decisions.recheck_at(expires);
        return Ok(Outlook::Blocked(blocker));
    }
    let (list, _) = cluster.pods_on(node.name(), now, now)?;
    let leaving = pods::leaving(cluster, spec, &list.items, now);
    let is_pinned =
        !leaving.is_empty() && !pods::expected_refusals(&leaving, cluster.pdbs()?).is_empty();
    Ok(if is_pinned { Outlook::Pinned } else { Outlook::Clear })
}

/// Fills the budget, with the nodes that can be drained now before those that are pinned. It chooses
/// none while it lacks the pods of any that it would choose.
pub(super) fn choose<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &RolloutState<'a>,
    mut budget: Budget<'a>,
    candidates: Nodes<'a>,
) -> Result<Nodes<'a>, NotNow> {
    let (mut chosen, mut pinned, mut first_blocker) = (Vec::new(), Vec::new(), None);
    let (mut held, mut passed_over) = (0, Vec::new());
    for node in candidates {
        if pinned.len() > LOOK_AHEAD || budget.check(node).is_err() {
            passed_over.push(node.name());
            continue;
        }
        match outlook(decisions, rollout, node) {
            Ok(Outlook::Blocked(blocker)) => {
                (held, first_blocker) = (held + 1, first_blocker.or(Some(blocker)));
            }
            Ok(Outlook::Pinned) => pinned.push(node),
            clear_or_unknown => {
                budget.add_lock(node.node, Some(node));
                chosen.push(clear_or_unknown.map(|_| node));
            }
        }
    }
    if chosen.iter().any(Result::is_err) {
        // For each node that is held, one more is listed ahead, so a long run of them takes few rounds.
        let cluster = decisions.cluster;
        let unlisted =
            passed_over.into_iter().take(held).filter(|n| !cluster.pods.contains_key(*n));
        unlisted.for_each(|node| decisions.need(Query::Pods(node.into()).into()));
    }
    for node in pinned {
        if budget.check(node).is_ok() {
            budget.add_lock(node.node, Some(node));
            chosen.push(Ok(node));
        }
    }
    match first_blocker {
        Some(blocker) if chosen.is_empty() => Err(blocker.into()),
        _ => Ok(Needs::all(chosen)?),
    }
}
