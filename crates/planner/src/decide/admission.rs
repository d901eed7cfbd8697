//! Which staged nodes are locked next, and so begin their disruption.

use super::decisions::Decisions;
use super::{gates, node_fields};
use crate::rollout::{
    Blocker, Budget, KubeletVersions, NodeState, RolloutNode, RolloutState, control_plane, order,
    pods, waiting,
};
use crate::snapshot::{DisruptionLocks, Health, LockStep, Needs, NodeLock, Pod};

/// How many nodes that a PodDisruptionBudget pins are passed over in search of one that it does not.
const LOOK_AHEAD: usize = 8;

type Nodes<'a> = Vec<&'a RolloutNode<'a>>;

/// Why no node is locked in this plan.
enum NotNow {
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

/// Locks as many nodes as may go now, or records why none may.
pub(super) fn decide<'a>(decisions: &mut Decisions<'a>, rollout: &'a RolloutState<'a>) {
    match admit(decisions, rollout) {
        Ok(()) => {}
        Err(NotNow::Needs(needs)) => decisions.need(needs),
        Err(NotNow::Blocked(blocker)) => {
            if blocker.depends_on_api_server() {
                match decisions.cluster.recent_api_server(decisions.now) {
                    Ok(expires) => decisions.recheck_at(expires),
                    Err(needs) => decisions.need(needs),
                }
            }
            decisions.blockers.entry(&rollout.upgrade.name).or_insert(blocker);
        }
    }
}

/// The conditions of a node's turn, cheapest first.
fn admit<'a>(decisions: &mut Decisions<'a>, rollout: &'a RolloutState<'a>) -> Result<(), NotNow> {
    let Some(group) = order::current_group(rollout)? else { return Ok(()) };
    let budget = remaining_budget(decisions, rollout);
    let nodes = candidates(decisions, rollout, &budget, group)?;
    if nodes.is_empty() {
        let blocker = waiting::of_group(decisions.cluster, rollout, group);
        return blocker.map_or(Ok(()), |blocker| Err(blocker.into()));
    }
    if let Some((blocker, until)) = waiting::first_reports(rollout, decisions.now) {
        decisions.recheck_at(until);
        return Err(blocker.into());
    }
    let nodes = past_gates(decisions, rollout, nodes)?;
    let nodes = choose(decisions, rollout, budget, nodes)?;
    // The publisher may have blocked the target since the catalog was last read.
    rollout.upgrade.require_recent_catalog(None, decisions.now)?;
    lock_all(decisions, rollout, nodes);
    Ok(())
}

/// The rollout's budget, less the nodes that this plan has already locked for any OSUpgrade.
fn remaining_budget<'a>(decisions: &Decisions<'a>, rollout: &RolloutState<'a>) -> Budget<'a> {
    let (cluster, mut budget) = (decisions.cluster, rollout.budget.clone());
    let new = decisions.locks.iter().filter(|(uid, _)| !cluster.locks.by_node.contains_key(*uid));
    for node in new.filter_map(|(_, lock)| cluster.nodes.get(&lock.node)) {
        budget.add_lock(node, rollout.node(node));
    }
    budget
}

/// The staged nodes of the group, each of which fits the budget by itself. If there are staged nodes
/// and none does, `Err` is what keeps the first.
fn candidates<'a>(
    decisions: &Decisions<'a>,
    rollout: &'a RolloutState<'a>,
    budget: &Budget<'a>,
    group: usize,
) -> Result<Nodes<'a>, Blocker> {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let versions = KubeletVersions::of(cluster, &rollout.nodes);
    let unfit = |node: &RolloutNode<'_>| match node.node.health {
        // Its pods could not stop, so its drain would time out and halt the rollout.
        Health::Unreachable => Some(Blocker::Unreachable { node: node.name().into() }),
        _ => versions.blocker(node.node, rollout.path.image(node.node)?),
    };
    let queue = order::queue(cluster, rollout, group);
    let staged = queue.iter().copied().filter(|node| {
        node.state == NodeState::Staged
            && node.may_be_moved()
            && may_be_locked(decisions, node)
            && !order::yields_to_others(cluster, rollout, node, &queue, now)
    });
    let (mut candidates, mut first_blocker) = (Vec::new(), None);
    for node in staged {
        match (unfit(node), budget.check(node)) {
            (None, Ok(())) => candidates.push(node),
            _ if first_blocker.is_some() => {}
            (Some(blocker), _) => first_blocker = Some(blocker),
            (None, Err(limit)) => first_blocker = Some(budget.explain(limit, node)),
        }
    }
    first_blocker.filter(|_| candidates.is_empty()).map_or(Ok(candidates), Err)
}

/// Whether no other OSUpgrade has a lock on the node, and this plan has not changed ours.
fn may_be_locked(decisions: &Decisions<'_>, node: &RolloutNode<'_>) -> bool {
    let uid = &node.node.uid;
    decisions.cluster.locks.by_node.get(uid) == node.lock && decisions.locks.get(uid) == node.lock
}

/// The nodes whose gates are all open. Which gates hold a node depends on where it is going.
fn past_gates<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &RolloutState<'a>,
    mut nodes: Nodes<'a>,
) -> Result<Nodes<'a>, NotNow> {
    let (mut first_blocker, mut is_waiting) = (None, false);
    for scope in gates::Scope::ALL {
        let is_in_scope = |node: &&RolloutNode<'_>| gates::Scope::of(rollout, node) == scope;
        let check = gates::check(decisions.cluster, scope.gates(rollout), decisions.now);
        if !check.is_open() && nodes.iter().any(is_in_scope) {
            nodes.retain(|node| !is_in_scope(node));
            is_waiting |= check.blocker.is_none();
            first_blocker = first_blocker.or(check.blocker);
            check.recheck.into_iter().for_each(|at| decisions.recheck_at(at));
            decisions.need(check.needs);
        }
    }
    match first_blocker.filter(|_| nodes.is_empty() && !is_waiting) {
        Some(blocker) => Err(blocker.into()),
        None if nodes.is_empty() => Err(Needs::default().into()),
        None => Ok(nodes),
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
    let findings = Needs::all([
        cluster.find_in_pods(node.name(), now, objection),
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
fn choose<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &RolloutState<'a>,
    mut budget: Budget<'a>,
    candidates: Nodes<'a>,
) -> Result<Nodes<'a>, NotNow> {
    let (mut chosen, mut pinned, mut first_blocker) = (Vec::new(), Vec::new(), None);
    for node in candidates {
        if pinned.len() > LOOK_AHEAD || budget.check(node).is_err() {
            continue;
        }
        match outlook(decisions, rollout, node) {
            Ok(Outlook::Blocked(blocker)) => first_blocker = first_blocker.or(Some(blocker)),
            Ok(Outlook::Pinned) => pinned.push(node),
            clear_or_unknown => {
                budget.add_lock(node.node, Some(node));
                chosen.push(clear_or_unknown.map(|_| node));
            }
        }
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

/// This needs no fresh read: a lock by itself disturbs nothing, and the cordon checks the budget again.
fn lock_all(decisions: &mut Decisions<'_>, rollout: &RolloutState<'_>, nodes: Nodes<'_>) {
    let mut used: usize = decisions.locks.values().map(NodeLock::largest_size).sum();
    for node in nodes {
        let mut adds = node_fields::missing_protections(decisions.cluster, &node.node.managed);
        adds.extend(node.lock.iter().flat_map(|earlier| &earlier.adds));
        let lock = NodeLock {
            group: Some(rollout.groups[node.group].name.into()),
            domain: (!rollout.spec.rollout.topology_key.is_empty()).then(|| node.domain.into()),
            adds,
            ..decisions.new_lock(node.node, node.progress, LockStep::Locked)
        };
        used += lock.largest_size();
        if used <= DisruptionLocks::MAX_BYTES && decisions.locks.len() < DisruptionLocks::CAPACITY {
            decisions.locks.insert(node.node.uid.clone(), lock);
        }
    }
}
