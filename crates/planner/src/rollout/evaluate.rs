//! Puts each OSUpgrade's [`RolloutState`] together.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use jiff::Timestamp;

use super::blocker::Blocker;
use super::budget::Budget;
use super::delay::Delays;
use super::direction::Direction;
use super::groups::{self, Group};
use super::node::RolloutNode;
use super::node_state::{self, Inputs, NodeState};
use super::outages::Outages;
use super::ownership::{self, Ownership};
use super::path::{self, UpgradePath};
use super::schedule::Schedule;
use super::state::RolloutState;
use super::target::{self, Target};
use super::way_back::{Past, Rollback};
use super::{failures, missing_image, skew};
use crate::snapshot::{ClusterSnapshot, Node, NodeProgress, Upgrade, after};

/// What the rollouts share.
struct Shared<'a> {
    cluster: &'a ClusterSnapshot,
    now: Timestamp,
    /// The OSUpgradeProgresses that the controller made, by the UIDs of their OSUpgrade and their Node.
    progresses: HashMap<(&'a str, &'a str), &'a NodeProgress>,
    outages: Rc<Outages<'a>>,
}

/// The state of every OSUpgrade, highest priority first.
pub(crate) fn evaluate(cluster: &ClusterSnapshot, now: Timestamp) -> Vec<RolloutState<'_>> {
    let progresses = (cluster.progresses.values())
        .filter_map(|p| Some(((p.owner.as_deref()?, p.spec.node_uid.as_str()), p)))
        .collect();
    let outages = Rc::new(Outages::of(cluster));
    let shared = Shared { cluster, now, progresses, outages };
    let mut upgrades: Vec<&Upgrade> = cluster.upgrades.values().collect();
    upgrades.sort_by_key(|upgrade| Reverse(upgrade.spec.priority));
    upgrades.into_iter().map(|upgrade| rollout(&shared, upgrade)).collect()
}

fn rollout<'a>(shared: &Shared<'a>, upgrade: &'a Upgrade) -> RolloutState<'a> {
    let (cluster, spec) = (shared.cluster, &upgrade.spec);
    let target = target::resolve(upgrade);
    let mut groups = groups::in_order(spec, skew::takes_control_plane_back(cluster, &target));
    groups.iter_mut().for_each(|group| group.is_going_back = target.rollback.is_some());
    let selected = |node| selected_node(shared, upgrade, &target, &groups, node);
    let mut nodes: Vec<_> = cluster.nodes.values().filter_map(selected).collect();
    let mut target = target.for_nodes(nodes.iter().filter(|n| n.is_owned()).map(|n| n.node));
    target.is_in_slots = path::is_in_slots(upgrade, &target, &nodes);

    let path = path::find(cluster, upgrade, &target, &nodes);
    compare_with_others(&mut nodes, &target, &path, &groups, shared.now);

    let skew = skew::reported(cluster, &nodes).filter(|_| target.rollback.is_none());
    let schedule = Schedule::at(&spec.rollout, shared.now);
    let is_urgent =
        target.urgent.is_some() || matches!(target.rollback, Some(Rollback::Automatic(_)));
    let schedule = if is_urgent { schedule.lifted() } else { schedule };
    let delays = Delays::at(&spec.rollout, &nodes, shared.now);
    let refusal = target.catalog.as_ref().err().filter(|_| !target.needs_no_catalog());
    // The first of these that applies is the one that the status shows.
    let stop = (upgrade.deleting.then_some(Blocker::Deleting))
        .or(schedule.invalid)
        .or(spec.paused.then_some(Blocker::Paused))
        .or_else(|| refusal.filter(|blocker| !blocker.lets_drains_finish()).cloned())
        .or_else(|| failures::halt(&spec.rollout, &target, &groups, &nodes))
        .or_else(|| skew.clone())
        .or_else(|| path.obstacle.clone())
        .or(schedule.freeze)
        .or_else(|| refusal.cloned());

    let timers = nodes.iter().filter_map(|node| match node.state {
        NodeState::Soaking { until } | NodeState::AwaitingImage { until } => Some(until),
        _ => Some(after(node.lock?.since, spec.rollout.progress_deadline.get())),
    });
    let copy_expires = upgrade.stale_catalog.as_ref().map(|copy| copy.expires);
    let timers = timers.chain(schedule.next_change).chain(delays.next_end()).chain(copy_expires);
    RolloutState {
        next_change: timers.filter(|at| *at > shared.now).min(),
        budget: Budget::new(upgrade, &groups, &nodes, delays, Rc::clone(&shared.outages)),
        closed_window: schedule.closed_window,
        missing_image: missing_image::blocker(&nodes).filter(|_| stop.is_none()),
        upgrade,
        spec,
        target,
        groups,
        nodes,
        path,
        stop,
        skew,
    }
}

/// Corrects each node's state for where the other nodes of the rollout are.
fn compare_with_others(
    nodes: &mut [RolloutNode<'_>],
    target: &Target<'_>,
    path: &UpgradePath<'_>,
    groups: &[Group<'_>],
    now: Timestamp,
) {
    for node in nodes.iter_mut() {
        let (goal, next) = (node.direction.goal(target), path.next_hop(node.node));
        node.state = node_state::on_path(&node.state, node.assigned_version(), goal, next);
    }
    let is_to_follow = |node: &&RolloutNode<'_>| {
        matches!(node.state, NodeState::Checked | NodeState::Staging | NodeState::Staged)
            || missing_image::lacks_image(node)
    };
    let last_group_to_follow = nodes.iter().filter(is_to_follow).map(|node| node.group).max();
    let hop = path.hops.first().or(target.version.as_ref());
    for node in nodes.iter_mut().filter(|node| node.running_version() == hop) {
        let Some(progress) = node.progress else { continue };
        let (soak, is_followed) =
            (groups[node.group].soak(), last_group_to_follow > Some(node.group));
        node.state = node_state::with_owed_soak(&node.state, progress, soak, is_followed, now);
    }
}

/// `None` for a node that the OSUpgrade neither selects nor has locked.
fn selected_node<'a>(
    shared: &Shared<'a>,
    upgrade: &'a Upgrade,
    target: &Target<'_>,
    groups: &[Group<'_>],
    node: &'a Node,
) -> Option<RolloutNode<'a>> {
    let (cluster, spec) = (shared.cluster, &upgrade.spec);
    let lock = cluster.locks.by_node.get(&node.uid).filter(|lock| lock.upgrade == upgrade.name);
    if lock.is_none() && !groups::selects(&spec.node_selector, &node.labels) {
        return None;
    }
    // One that is being deleted gives way to every other, but keeps its nodes in its own counts.
    let rivals = cluster.upgrades.values().filter(|u| !u.deleting || u.uid == upgrade.uid);
    let owners = ownership::owners(rivals.map(|u| (u.name.as_str(), &u.spec)), &node.labels);
    let ownership = Ownership::of(&upgrade.name, &owners);

    let progress = shared.progresses.get(&(upgrade.uid.as_str(), node.uid.as_str())).copied();
    let locked_in = lock.and_then(|lock| groups::index_in_lock(groups, lock));
    let group = locked_in.unwrap_or_else(|| groups::index_of(groups, node));
    let domain = lock.and_then(|lock| lock.domain.as_ref());
    let domain = domain.or(node.labels.get(&spec.rollout.topology_key)).map_or("", String::as_str);
    let inventory = cluster.inventory(node);
    let direction = Direction::of(&Past { upgrade, node, progress, inventory }, target);
    let state = node_state::of(&Inputs {
        node,
        progress,
        lock,
        ownership,
        is_upgrade_deleting: upgrade.deleting,
        spec,
        target,
        direction: &direction,
        soak: groups[group].soak(),
        now: shared.now,
    });
    Some(RolloutNode {
        node,
        group,
        domain,
        progress,
        lock,
        ownership,
        inventory,
        direction,
        state,
    })
}
