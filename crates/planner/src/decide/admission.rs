//! Which staged nodes are locked next, and so begin their disruption.

use super::choose::{Nodes, NotNow, choose};
use super::decisions::Decisions;
use super::gates::Gates;
use super::sites::Sites;
use super::{hook_templates, node_fields};
use crate::rollout::{
    Blocker, Budget, KubeletVersions, NodeState, RolloutNode, RolloutState, order, waiting,
};
use crate::snapshot::{DisruptionLocks, Health, HookState, LockStep, NodeLock};

/// Locks as many nodes as may go now, or records why none may.
pub(super) fn decide<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &'a RolloutState<'a>,
    sites: &Sites<'a>,
) {
    match admit(decisions, rollout, sites) {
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
fn admit<'a>(
    decisions: &mut Decisions<'a>,
    rollout: &'a RolloutState<'a>,
    sites: &Sites<'a>,
) -> Result<(), NotNow> {
    let Some(group) = order::current_group(rollout)? else { return Ok(()) };
    let gates = Gates::of(decisions.cluster, rollout, decisions.now);
    gates.keep_sampling(decisions);
    let budget = remaining_budget(decisions, rollout);
    let nodes = candidates(decisions, rollout, &budget, &gates, sites, group)?;
    if nodes.is_empty() {
        let for_site = || rollout.nodes_of(group).find_map(|node| sites.awaited_by(node));
        let blocker = waiting::of_group(decisions.cluster, rollout, group).or_else(for_site);
        return blocker.map_or(Ok(()), |blocker| Err(blocker.into()));
    }
    if let Some((blocker, until)) = waiting::first_reports(rollout, decisions.now) {
        decisions.recheck_at(until);
        return Err(blocker.into());
    }
    let nodes = gates.without_closed(decisions, nodes)?;
    hook_templates::require_all(decisions, rollout)?;
    let nodes = choose(decisions, rollout, budget, nodes)?;
    // A pass lasts only seconds, so the gates are asked last, when nothing else holds a node.
    let (nodes, needs) = gates.just_passed(nodes);
    if nodes.is_empty() {
        return Err(needs.into());
    }
    decisions.need(needs);
    // The publisher may have blocked the target since the catalog was last read.
    rollout.require_recent_catalog(None, decisions.now)?;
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
    gates: &Gates<'a>,
    sites: &Sites<'a>,
    group: usize,
) -> Result<Nodes<'a>, Blocker> {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let versions = KubeletVersions::of(cluster, &rollout.nodes);
    let unfit = |node: &RolloutNode<'a>| match node.node.health {
        // Its pods could not stop, so its drain would time out and halt the rollout.
        Health::Unreachable => Some(Blocker::Unreachable { node: node.name().into() }),
        _ => (rollout.path.image(node.node))
            .and_then(|image| versions.blocker(node.node, image))
            .or_else(|| sites.served_by(node)),
    };
    let mut queue = order::queue(cluster, rollout, group);
    if queue.iter().any(|node| order::goes_back_first(node)) {
        queue.retain(|node| order::goes_back_first(node));
    }
    // The controller's own node goes last, but does not wait for a node that a gate holds.
    let unheld: Vec<_> = queue.iter().copied().filter(|node| !gates.is_closed_for(node)).collect();
    let staged = queue.iter().copied().filter(|node| {
        node.state == NodeState::Staged
            && node.may_be_moved()
            && may_be_locked(decisions, node)
            && !budget.outages.owes_hooks_for(node.name())
            && !order::yields_to_others(cluster, rollout, node, &unheld, now)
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

/// Whether no other OSUpgrade has a lock on the node, and ours runs no hook and is not being changed.
fn may_be_locked(decisions: &Decisions<'_>, node: &RolloutNode<'_>) -> bool {
    let uid = &node.node.uid;
    decisions.cluster.locks.by_node.get(uid) == node.lock
        && decisions.locks.get(uid) == node.lock
        && node.lock.is_none_or(|lock| lock.hooks.running.is_none())
}

/// This needs no fresh read: a lock by itself disturbs nothing, and the cordon checks the budget again.
fn lock_all(decisions: &mut Decisions<'_>, rollout: &RolloutState<'_>, nodes: Nodes<'_>) {
    let upgrades = &decisions.cluster.upgrades;
    let size =
        |lock: &NodeLock| lock.largest_size(upgrades.get(&lock.upgrade).map(|u| &u.spec.hooks));
    let mut used: usize = decisions.locks.values().map(size).sum();
    for node in nodes {
        let mut adds = node_fields::missing_protections(decisions.cluster, &node.node.managed);
        adds.extend(node.lock.iter().flat_map(|earlier| &earlier.adds));
        let HookState { owed, failed_after_reboot, .. } =
            node.lock.map(|earlier| earlier.hooks.clone()).unwrap_or_default();
        let lock = NodeLock {
            group: Some(rollout.groups[node.group].name.into()),
            domain: (!rollout.spec.rollout.topology_key.is_empty()).then(|| node.domain.into()),
            adds,
            hooks: HookState { owed, failed_after_reboot, ..HookState::default() },
            ..decisions.new_lock(node.node, node.progress, LockStep::Locked)
        };
        used += size(&lock);
        if used <= DisruptionLocks::MAX_BYTES && decisions.locks.len() < DisruptionLocks::CAPACITY {
            decisions.locks.insert(node.node.uid.clone(), lock);
        }
    }
}
