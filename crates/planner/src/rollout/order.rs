//! Whose turn it is: which group, and which of its nodes.

use jiff::Timestamp;

use super::blocker::Blocker;
use super::node::RolloutNode;
use super::node_state::NodeState;
use super::state::RolloutState;
use super::{missing_image, pods};
use crate::snapshot::{ClusterSnapshot, Health};

/// The group whose nodes may be disrupted now. It is `None` when all groups are finished.
pub(crate) fn current_group(rollout: &RolloutState<'_>) -> Result<Option<usize>, Blocker> {
    if let Some(stop) = &rollout.stop {
        return Err(stop.clone());
    }
    // Of those, one that is locked may hold the budget that the others need.
    let failed = rollout.nodes.iter().filter(|node| goes_back_first(node));
    let of_failed =
        failed.min_by_key(|node| (node.lock.is_none(), node.group)).map(|node| node.group);
    let Some(group) = of_failed.or_else(|| first_unfinished_group(rollout)) else {
        return Ok(None);
    };
    if let Some(empty) = (0..group).find_map(|earlier| rollout.empty_group(earlier)) {
        return Err(empty);
    }
    // With no reboot left in the group, its approval and the windows no longer matter.
    let has_rebooted =
        |n: &RolloutNode<'_>| matches!(n.state, NodeState::PostBoot | NodeState::Soaking { .. });
    if rollout.nodes_of(group).all(|node| node.is_finished() || has_rebooted(node)) {
        return Ok(Some(group));
    }
    (rollout.path.unknown_start(&rollout.nodes))
        .or_else(|| rollout.missing_approval(group))
        .or_else(|| rollout.closed_window.clone())
        .map_or(Ok(Some(group)), Err)
}

/// On the way back, the nodes that failed go before all others, whatever their groups. They may hold
/// the whole budget, and are the ones that do harm where they are.
pub(crate) fn goes_back_first(node: &RolloutNode<'_>) -> bool {
    node.direction.is_back
        && node.awaits_turn()
        && node.may_be_moved()
        && node.node.health != Health::Unreachable
        && node.is_unhealthy_on_its_version()
}

fn first_unfinished_group(rollout: &RolloutState<'_>) -> Option<usize> {
    rollout.nodes.iter().filter(|node| !node.is_finished()).map(|node| node.group).min()
}

/// Whether people should be asked to approve this group: its turn has come, and it has a node to
/// reboot. Once it `was_asked` for, other waits that come and go do not change that. A halt does:
/// nobody should be asked to approve a version that has just failed its canary.
pub(crate) fn needs_approval(rollout: &RolloutState<'_>, group: usize, was_asked: bool) -> bool {
    use NodeState::{Checked, Staged, Staging};
    let is_its_turn = || {
        // A pause, or a catalog that cannot be read, may hide a halt.
        rollout.stop != Some(Blocker::Paused)
            && rollout.target.catalog.is_ok()
            && first_unfinished_group(rollout) == Some(group)
            && (0..group).all(|earlier| rollout.empty_group(earlier).is_none())
    };
    rollout.missing_approval(group).is_some()
        && !rollout.stop.as_ref().is_some_and(Blocker::halts)
        && rollout.nodes_of(group).any(|node| {
            matches!(node.state, Checked | Staging | Staged) || missing_image::lacks_image(node)
        })
        && (was_asked || is_its_turn())
}

/// The nodes of a group whose turn is still to come, in order: first those that are unavailable
/// anyway, then the control plane, then by topology domain. The controller's own node is last.
pub(crate) fn queue<'r, 'a>(
    cluster: &ClusterSnapshot,
    rollout: &'r RolloutState<'a>,
    group: usize,
) -> Vec<&'r RolloutNode<'a>> {
    let mut queue: Vec<_> = rollout.nodes_of(group).filter(|node| node.awaits_turn()).collect();
    queue.sort_by_cached_key(|RolloutNode { node, domain, .. }| {
        let is_own = cluster.own_node.as_ref() == Some(&node.name);
        let is_available = rollout.budget.outages.of_node(node).is_none();
        (is_available, !node.is_control_plane(), is_own, *domain)
    });
    queue
}

/// Whether this is the controller's own node, and another in the queue can go before it. Rebooting
/// the controller's node stalls all others until a new leader takes over.
pub(crate) fn yields_to_others(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    RolloutNode { node, .. }: &RolloutNode<'_>,
    queue: &[&RolloutNode<'_>],
    now: Timestamp,
) -> bool {
    let is_held_by_a_pod = |other: &RolloutNode<'_>| {
        let listed = cluster.pods.get(other.name());
        listed.is_some_and(|l| {
            !pods::objections(cluster, &rollout.spec.drain, &l.items, now).is_empty()
        })
    };
    let can_go_first = |other: &&RolloutNode<'_>| {
        other.node.uid != node.uid
            && other.node.health != Health::Unreachable
            && other.node.is_control_plane() == node.is_control_plane()
            && other.may_be_moved()
            && !missing_image::lacks_image(other)
            && !is_held_by_a_pod(other)
    };
    cluster.own_node.as_ref() == Some(&node.name)
        && node.is_ready()
        && !node.managed.unschedulable
        && queue.iter().any(can_go_first)
}
