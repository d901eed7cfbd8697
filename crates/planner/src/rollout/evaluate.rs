//! Puts each OSUpgrade's [`RolloutState`] together.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use jiff::Timestamp;

use super::blocker::Blocker;
use super::budget::Budget;
use super::groups::{self, Group};
use super::node::RolloutNode;
use super::node_state::{self, Inputs, NodeState};
use super::outages::Outages;
use super::schedule::Schedule;
use super::state::RolloutState;
use super::target::{self, Target};
use super::{failures, path, skew};
use crate::snapshot::{ClusterSnapshot, Node, NodeProgress, Upgrade, after};

/// What the rollouts share.
struct Shared<'a> {
    cluster: &'a ClusterSnapshot,
    now: Timestamp,
    /// The OSUpgradeProgresses that the controller made, by the UIDs of their OSUpgrade and their Node.
    progresses: HashMap<(&'a str, &'a str), &'a NodeProgress>,
    /// The name of the OSUpgrade that each node belongs to, by the Node's UID.
    owners: HashMap<&'a str, &'a str>,
    outages: Rc<Outages<'a>>,
}

/// The state of every OSUpgrade, highest priority first.
pub(crate) fn evaluate(cluster: &ClusterSnapshot, now: Timestamp) -> Vec<RolloutState<'_>> {
    let progresses = (cluster.progresses.values())
        .filter_map(|p| Some(((p.owner.as_deref()?, p.spec.node_uid.as_str()), p)))
        .collect();
    let outages = Rc::new(Outages::of(cluster));
    let mut shared = Shared { cluster, now, progresses, owners: HashMap::new(), outages };
    let mut upgrades: Vec<&Upgrade> = cluster.upgrades.values().collect();
    upgrades.sort_by_key(|u| (Reverse(u.spec.priority), Reverse(u.created), &u.name));

    let mut rollouts = Vec::new();
    for upgrade in upgrades {
        let rollout = rollout(&shared, upgrade);
        // A typo in a new OSUpgrade must not take nodes from one that works.
        let has_resolved =
            rollout.target.catalog.is_ok() || !upgrade.status.version.history.is_empty();
        for node in rollout.nodes.iter().filter(|_| has_resolved && !upgrade.deleting) {
            shared.owners.entry(&node.node.uid).or_insert(&upgrade.name);
        }
        rollouts.push(rollout);
    }
    rollouts
}

fn rollout<'a>(shared: &Shared<'a>, upgrade: &'a Upgrade) -> RolloutState<'a> {
    let (cluster, spec) = (shared.cluster, &upgrade.spec);
    let target = target::resolve(upgrade);
    let groups = groups::in_order(spec, skew::takes_control_plane_back(cluster, &target));
    let selected = |node| selected_node(shared, upgrade, &target, &groups, node);
    let mut nodes: Vec<_> = cluster.nodes.values().filter_map(selected).collect();
    let target = target.for_nodes(nodes.iter().filter(|n| n.is_owned()).map(|n| n.node));

    let path = path::find(cluster, spec, &target, &nodes);
    for node in &mut nodes {
        let (goal, next) = (target.version.as_ref(), path.next_hop(node.node));
        node.state = node_state::on_path(&node.state, node.assigned_version(), goal, next);
    }

    let schedule = Schedule::at(&spec.rollout, shared.now);
    let refusal = target.catalog.as_ref().err();
    // The first of these that applies is the one that the status shows.
    let stop = (upgrade.deleting.then_some(Blocker::Deleting))
        .or(schedule.invalid)
        .or(spec.paused.then_some(Blocker::Paused))
        .or_else(|| refusal.filter(|blocker| !blocker.lets_drains_finish()).cloned())
        .or_else(|| failures::halt(&spec.rollout, &groups, &nodes))
        .or_else(|| path.obstacle.clone())
        .or(schedule.freeze)
        .or_else(|| refusal.cloned());

    let timers = nodes.iter().filter_map(|node| match node.state {
        NodeState::Soaking { until } => Some(until),
        _ => Some(after(node.lock?.since, spec.rollout.progress_deadline.get())),
    });
    RolloutState {
        next_change: timers.chain(schedule.next_change).filter(|at| *at > shared.now).min(),
        budget: Budget::new(&spec.rollout, &groups, &nodes, Rc::clone(&shared.outages)),
        closed_window: schedule.closed_window,
        upgrade,
        spec,
        target,
        groups,
        nodes,
        path,
        stop,
    }
}

/// `None` for a node that the OSUpgrade does not select.
fn selected_node<'a>(
    shared: &Shared<'a>,
    upgrade: &'a Upgrade,
    target: &Target<'_>,
    groups: &[Group<'_>],
    node: &'a Node,
) -> Option<RolloutNode<'a>> {
    let spec = &upgrade.spec;
    let progress = shared.progresses.get(&(upgrade.uid.as_str(), node.uid.as_str())).copied();
    let is_selected = match upgrade.undecodable {
        Some(_) => progress.is_some(),
        None => groups::selects(&spec.node_selector, node),
    };
    if !is_selected {
        return None;
    }
    let lock = shared.cluster.locks.by_node.get(&node.uid).filter(|l| l.upgrade == upgrade.name);
    let group = groups::index_of(groups, node);
    let state = node_state::of(&Inputs {
        node,
        progress,
        lock,
        other_owner: shared.owners.get(node.uid.as_str()).copied(),
        spec,
        target,
        soak: groups[group].soak(),
        now: shared.now,
    });
    let domain = node.labels.get(&spec.rollout.topology_key).map_or("", String::as_str);
    Some(RolloutNode { node, group, domain, progress, lock, state })
}
