//! The `PreferNoSchedule` taint on the nodes that have yet to be drained. It sends evicted pods to
//! nodes that are already upgraded, so that most pods move only once.

use std::collections::HashSet;

use super::decisions::Decisions;
use super::{node_fields, write};
use crate::rollout::{Blocker, NodeState, RolloutNode, RolloutState, order};
use crate::snapshot::Node;

/// Sets or removes up to `batch` taints. Returns whether any Node has the taint and should not.
pub(super) fn decide(
    decisions: &mut Decisions<'_>,
    rollouts: &[RolloutState<'_>],
    batch: usize,
) -> bool {
    let cluster = decisions.cluster;
    let wanted: HashSet<&str> = rollouts.iter().flat_map(tainted).map(|n| n.uid.as_str()).collect();
    let is_unlocked = |node: &&Node| {
        !cluster.locks.by_node.contains_key(&node.uid) && !node_fields::looks_locked(&node.managed)
    };
    let is_wrong = |node: &&Node| node.managed.outdated != wanted.contains(node.uid.as_str());
    let mut has_unwanted = false;
    for (index, node) in cluster.nodes.values().filter(is_unlocked).filter(is_wrong).enumerate() {
        has_unwanted |= node.managed.outdated;
        if index < batch {
            decisions.write(write::set_outdated_taint(node, !node.managed.outdated));
        }
    }
    has_unwanted
}

/// The nodes that should have the taint. That is only while nodes may be drained: through a soak or
/// a wait for approval, the taint would send every new pod to the canary.
fn tainted<'a>(rollout: &'a RolloutState<'a>) -> impl Iterator<Item = &'a Node> {
    let is_waiting = |node: &&RolloutNode<'_>| {
        node.may_be_moved()
            && matches!(node.state, NodeState::Checked | NodeState::Staging | NodeState::Staged)
    };
    let group = order::current_group(rollout).ok().flatten().filter(|_| rollout.spec.drain.enabled);
    let mut next = group.into_iter().flat_map(|group| rollout.nodes_of(group)).filter(is_waiting);
    // While the next node downloads, or the catalog is away for a moment, existing taints stay.
    // Removing them and setting them again would be two writes to every Node.
    let keeps_taints = next.clone().next().is_some()
        || rollout.stop.as_ref().is_some_and(Blocker::lets_drains_finish);
    let has_upgraded_node = rollout.nodes.iter().any(|node| node.state == NodeState::Done);
    let sets_taints = has_upgraded_node && next.any(|node| node.state == NodeState::Staged);
    (rollout.nodes.iter().filter(is_waiting))
        .map(|node| node.node)
        .filter(move |node| sets_taints || (keeps_taints && node.managed.outdated))
}
