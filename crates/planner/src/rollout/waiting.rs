//! Why a group goes no further, when it has no node that is ready for its turn.

use std::time::Duration;

use jiff::Timestamp;

use super::blocker::Blocker;
use super::node::RolloutNode;
use super::node_state::NodeState;
use super::state::RolloutState;
use super::{missing_image, names};
use crate::snapshot::{ClusterSnapshot, after};

/// How long an agent has for its first report before other nodes go on without it.
const FIRST_REPORT: Duration = Duration::from_secs(10);
/// The same for a node whose OSUpgradeProgress has not even been created, from the rollout's start.
const CREATION: Duration = Duration::from_secs(120);

pub(crate) fn of_group(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    group: usize,
) -> Option<Blocker> {
    let nodes = rollout.nodes_of(group);
    let unfinished = nodes.clone().filter(|node| !node.is_finished());
    let tied = unfinished.clone().filter(|node| node.awaits_turn()).find_map(RolloutNode::tie);
    let lacks_image = unfinished.clone().any(missing_image::lacks_image);
    let missing_image = || rollout.missing_image.clone().filter(|_| lacks_image);
    let busy = || {
        unfinished.clone().find_map(|node| match node.state {
            NodeState::Checking | NodeState::Staging => Some(on(node, node.agent_message().into())),
            _ => None,
        })
    };
    let soaks = nodes.filter_map(|node| match node.state {
        NodeState::Soaking { until } => Some(until),
        _ => None,
    });
    let soak =
        || Some(Blocker::Soak { group: rollout.groups[group].name.into(), until: soaks.max()? });
    let stuck = || unfinished.clone().find_map(|n| Some(on(n, why_stuck(cluster, rollout, n)?)));
    tied.or_else(missing_image).or_else(busy).or_else(soak).or_else(stuck)
}

/// What keeps the controller itself from moving a node on.
fn why_stuck(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
) -> Option<String> {
    let others_lock = cluster.locks.by_node.get(&node.node.uid).filter(|_| node.lock.is_none());
    if let Some(lock) = others_lock.filter(|lock| !lock.upgrade.is_empty()) {
        return Some(format!("the OSUpgrade {} has not released it yet", lock.upgrade));
    }
    if node.state != NodeState::Unassigned {
        return None;
    }
    let name = names::progress_name(rollout.upgrade, node.node);
    Some(match node.progress {
        None if cluster.progresses.contains_key(&name) => {
            format!("the OSUpgradeProgress {name} is not this OSUpgrade's; delete it")
        }
        None => format!("its OSUpgradeProgress {name} has yet to be created"),
        Some(progress) if progress.deleting => format!(
            "its OSUpgradeProgress {name} is being deleted, and waits for the finalizer {}",
            progress.finalizers.join(", ")
        ),
        Some(progress) if progress.state.generation > rollout.upgrade.generation => format!(
            "its OSUpgradeProgress {name} was made for a later generation of this OSUpgrade; \
             delete it if this lasts"
        ),
        Some(_) => format!("its OSUpgradeProgress {name} has yet to get the target"),
    })
}

/// Holds a rollout's first reboot, briefly, for the nodes that have not reported at all. If the
/// OSUpgrade was restored from a backup, one of them may be about to say that it has already tried
/// this image and fallen back. Also returns when the wait ends.
pub(crate) fn first_reports(
    rollout: &RolloutState<'_>,
    now: Timestamp,
) -> Option<(Blocker, Timestamp)> {
    if rollout.nodes.iter().any(|node| node.progress.is_some_and(|p| p.has_attempted())) {
        return None;
    }
    let entry = rollout.upgrade.status.version.history.first();
    let started = entry.and_then(|entry| entry.started_time.as_ref()).map_or(now, |time| time.0);
    let awaited = rollout.nodes.iter().filter(|n| n.may_be_moved() && !n.is_finished());
    awaited.filter(|node| node.node.is_ready()).find_map(|node| {
        let until = match node.progress {
            None => after(started, CREATION),
            Some(p) if p.report.is_none() && p.current_version.is_none() => {
                after(p.progressed, FIRST_REPORT)
            }
            Some(_) => return None,
        };
        (now < until).then(|| (on(node, node.agent_message().into()), until))
    })
}

fn on(node: &RolloutNode<'_>, cause: String) -> Blocker {
    Blocker::NodeNotStaged { node: node.name().into(), cause }
}
