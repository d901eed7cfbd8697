//! Which staged nodes are locked next, and so begin their disruption.

use super::decisions::Decisions;
use super::disruption::unready_daemon_sets;
use super::gates;
use crate::rollout::{
    Blocker, Budget, KubeletVersions, NodeState, RolloutNode, RolloutState, order, pods,
};
use crate::snapshot::{DisruptionLocks, Health, LockStep, Needs, NodeLock, Pod};

/// How many nodes that cannot be drained now are passed over in search of one that can.
const LOOK_AHEAD: usize = 8;

/// Locks as many nodes as may go now, or records why none may.
pub(super) fn decide<'a>(decisions: &mut Decisions<'a>, rollout: &'a RolloutState<'a>) {
    if let Err(blocker) = admit(decisions, rollout) {
        decisions.blockers.insert(&rollout.upgrade.name, blocker);
    }
}

fn admit<'a>(decisions: &mut Decisions<'a>, rollout: &'a RolloutState<'a>) -> Result<(), Blocker> {
    let Some(group) = order::current_group(rollout)? else { return Ok(()) };
    let budget = remaining_budget(decisions, rollout);
    let candidates = candidates(decisions, rollout, &budget, group)?;
    if candidates.is_empty() {
        return order::waiting_for(rollout, group).map_or(Ok(()), Err);
    }

    // A rollback must stay possible while the bad release's own alerts fire.
    let gates = rollout.spec.rollout.gates.iter().filter(|_| !rollout.target.allows_downgrade);
    let gates = gates::check(decisions.cluster, gates, decisions.now);
    if !gates.is_open() {
        decisions.need(gates.needs);
        gates.recheck.into_iter().for_each(|at| decisions.recheck_at(at));
        return gates.blocker.map_or(Ok(()), Err);
    }

    match choose(decisions, rollout, budget, &candidates) {
        Ok(chosen) => chosen.into_iter().for_each(|(node, pods)| lock(decisions, node, pods)),
        Err(needs) => decisions.need(needs),
    }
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

/// The staged nodes of the group, each of which could go now. If there are staged nodes and none
/// can, `Err` is what keeps the first.
fn candidates<'r, 'a>(
    decisions: &Decisions<'a>,
    rollout: &'r RolloutState<'a>,
    budget: &Budget<'a>,
    group: usize,
) -> Result<Vec<&'r RolloutNode<'a>>, Blocker> {
    let cluster = decisions.cluster;
    let versions = KubeletVersions::of(cluster, &rollout.nodes);
    let unfit = |node: &RolloutNode<'_>| match node.node.health {
        // Its pods could not stop, so its drain would time out and halt the rollout.
        Health::Unreachable => Some(Blocker::Unreachable { node: node.name().into() }),
        _ => versions.blocker(node.node, rollout.path.image(node.node)?),
    };
    let queue = order::queue(cluster, rollout, group);
    let staged = queue.iter().copied().filter(|node| {
        node.state == NodeState::Staged
            && may_be_locked(decisions, node)
            && !order::yields_to_others(cluster, node, &queue)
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

/// Fills the budget, with the nodes that can be drained now before those that a PodDisruptionBudget
/// pins. It chooses none while it lacks the pods of any that it would choose.
fn choose<'r, 'a>(
    decisions: &Decisions<'a>,
    rollout: &RolloutState<'a>,
    mut budget: Budget<'a>,
    candidates: &[&'r RolloutNode<'a>],
) -> Result<Vec<(&'r RolloutNode<'a>, &'a [Pod])>, Needs> {
    let (cluster, now) = (decisions.cluster, decisions.now);
    let inspect = |node: &RolloutNode<'_>| -> Result<(&'a [Pod], bool), Needs> {
        let (list, _) = cluster.pods_on(node.name(), now, now)?;
        let leaving = pods::leaving(cluster, &rollout.spec.drain, &list.items);
        let is_pinned =
            !leaving.is_empty() && !pods::expected_refusals(&leaving, cluster.pdbs()?).is_empty();
        Ok((&list.items, is_pinned))
    };
    let (mut chosen, mut pinned) = (Vec::new(), Vec::new());
    for node in candidates.iter().copied() {
        if budget.check(node).is_err() {
            continue;
        }
        match inspect(node) {
            Ok((pods, true)) => pinned.push((node, pods)),
            inspected => {
                budget.add_lock(node.node, Some(node));
                chosen.push(inspected.map(|(pods, _)| (node, pods)));
            }
        }
        if pinned.len() > LOOK_AHEAD {
            break;
        }
    }
    for (node, pods) in pinned {
        if budget.check(node).is_ok() {
            budget.add_lock(node.node, Some(node));
            chosen.push(Ok((node, pods)));
        }
    }
    chosen.truncate(DisruptionLocks::CAPACITY.saturating_sub(decisions.locks.len()));
    Needs::all(chosen)
}

/// This needs no fresh read: a lock by itself disturbs nothing, and the cordon checks all again.
fn lock(decisions: &mut Decisions<'_>, node: &RolloutNode<'_>, pods: &[Pod]) {
    let lock = decisions.new_lock(node.node, node.progress, LockStep::Locked);
    let lock = NodeLock { unready: unready_daemon_sets(pods), ..lock };
    decisions.locks.insert(node.node.uid.clone(), lock);
}
