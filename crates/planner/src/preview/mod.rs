//! What the planner would do with an upgrade, for people to read.

mod gates;
mod way_back;

use std::collections::HashSet;

pub use gates::{GatePreview, gate_queries};
use jiff::Timestamp;
use osupgrade_api::{Hook, Hooks};
use serde::Serialize;
pub use way_back::{NodeWayBack, WayBack, ways_back};

use crate::rollout::{
    self, Blocker, KubeletVersions, NodeState, RolloutNode, RolloutState, SkipReason,
    control_plane, order, pods,
};
use crate::snapshot::{ClusterSnapshot, HookPoint};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// Empty if it is a channel that cannot be read.
    pub target: String,
    /// The hops that nodes of known version have yet to take.
    pub path: Vec<String>,
    /// Says that the plan rests on a copy of the catalog, and how old that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_catalog: Option<String>,
    /// Why the rollout cannot go on until someone fixes something.
    pub halted: Option<String>,
    /// What it would wait for, as things stand.
    pub waits: Vec<String>,
    /// In the order in which they reboot.
    pub groups: Vec<GroupPreview>,
    pub skipped: Vec<SkippedNode>,
    pub gates: Vec<GatePreview>,
    /// In the order in which they run for each node.
    pub hooks: Vec<HookPreview>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HookPreview {
    /// The list that it is in, such as `beforeDrain`.
    pub when: String,
    #[serde(flatten)]
    pub hook: Hook,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupPreview {
    pub name: String,
    /// How many of its nodes go at a time.
    pub max_unavailable: usize,
    /// The values of `topologyKey` that its nodes have, in the order in which they go. The empty one
    /// is for nodes that lack the label.
    pub zones: Vec<String>,
    /// Those that have started first, then the rest in the order in which they would.
    pub nodes: Vec<NodePreview>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePreview {
    pub name: String,
    /// What it runs, if its agent has reported that.
    pub version: Option<String>,
    pub state: &'static str,
    /// What would hold up its drain.
    pub blockers: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SkippedNode {
    pub name: String,
    pub reason: String,
}

/// `cluster` should have the pods of every node, the PodDisruptionBudgets, and the answers to
/// [`gate_queries`].
pub fn preview(cluster: &ClusterSnapshot, name: &str, now: Timestamp) -> Preview {
    let rollouts = rollout::evaluate(cluster, now);
    let Some(rollout) = rollouts.iter().find(|rollout| rollout.upgrade.name == name) else {
        return Preview::default();
    };
    let budget = &rollout.budget;
    let mut preview = Preview {
        target: rollout.target.version.as_ref().map(ToString::to_string).unwrap_or_default(),
        path: rollout.path.hops.iter().map(ToString::to_string).collect(),
        stale_catalog: rollout.upgrade.stale_catalog.as_ref().map(ToString::to_string),
        halted: rollout.stop.as_ref().filter(|stop| stop.halts()).map(ToString::to_string),
        gates: gates::describe(cluster, rollout),
        hooks: hooks(&rollout.spec.hooks),
        ..Preview::default()
    };
    let mut waits =
        vec![rollout.stop.clone().filter(|stop| !stop.halts()), rollout.closed_window.clone()];
    waits.push(rollout.missing_image.clone());
    for (index, group) in rollout.groups.iter().enumerate() {
        let mut queue = order::queue(cluster, rollout, index);
        queue.sort_by_cached_key(|node| !blockers(cluster, rollout, node, now).is_empty());
        let excess =
            queue.iter().find_map(|node| Some(budget.explain(budget.check(node).err()?, node)));
        let versions = KubeletVersions::of(cluster, &rollout.nodes);
        let skew = queue.iter().find_map(|n| versions.blocker(n.node, rollout.path.image(n.node)?));
        let unready_peer = queue.iter().find_map(|node| {
            let found = control_plane::unready_peer(cluster, &budget.outages, node.node, now);
            Some(found.ok()??.0)
        });
        // The control plane is upgraded first, so a worker's wait for that is only the usual order.
        let skew =
            skew.filter(|skew| matches!(skew, Blocker::AheadOfApiServer { is_bundled: false, .. }));
        waits.extend([rollout.nodes_of(index).find_map(RolloutNode::tie), skew, unready_peer]);
        waits.extend([rollout.empty_group(index), rollout.missing_approval(index), excess]);

        let started =
            rollout.nodes_of(index).filter(|node| node.is_configured() && !node.awaits_turn());
        let nodes = Vec::from_iter(started.chain(queue).filter(|n| !will_be_skipped(rollout, n)));
        let zones = zones(rollout, &nodes);
        let nodes = Vec::from_iter(nodes.iter().map(|node| describe(cluster, rollout, node, now)));
        if group.spec.is_some() || !nodes.is_empty() {
            let max_unavailable =
                match rollout.nodes_of(index).all(|node| node.node.is_control_plane()) {
                    true => 1,
                    false => budget.allowed_in(index),
                };
            preview.groups.push(GroupPreview {
                name: group.name.into(),
                max_unavailable,
                zones,
                nodes,
            });
        }
    }
    for blocker in waits.into_iter().flatten().map(|blocker| blocker.to_string()) {
        if !preview.waits.contains(&blocker) {
            preview.waits.push(blocker);
        }
    }
    let skipped = |node: &RolloutNode<'_>| {
        let newer = || will_be_skipped(rollout, node).then(|| SkipReason::Newer.to_string());
        Some(SkippedNode { reason: node.skip_reason().or_else(newer)?, name: node.name().into() })
    };
    preview.skipped = rollout.nodes.iter().filter_map(skipped).collect();
    preview
}

/// Whether its agent, once asked, will answer that the node runs a later version than the target.
fn will_be_skipped(rollout: &RolloutState<'_>, node: &RolloutNode<'_>) -> bool {
    let goal = node.direction.goal(&rollout.target);
    let is_newer = node.running_version().zip(goal).is_some_and(|(running, goal)| running > goal);
    node.state == NodeState::Unassigned && is_newer && !node.direction.allows_downgrade
}

fn hooks(hooks: &Hooks) -> Vec<HookPreview> {
    let lists = [
        (HookPoint::BeforeDrain, &hooks.before_drain),
        (HookPoint::AfterReboot, &hooks.after_reboot),
        (HookPoint::AfterRelease, &hooks.after_release),
    ];
    let all = lists.into_iter().flat_map(|(when, list)| list.iter().map(move |hook| (when, hook)));
    all.map(|(when, hook)| HookPreview { when: when.to_string(), hook: hook.clone() }).collect()
}

fn zones(rollout: &RolloutState<'_>, in_order: &[&RolloutNode<'_>]) -> Vec<String> {
    if rollout.spec.rollout.topology_key.is_empty() {
        return Vec::new();
    }
    let mut seen = HashSet::new();
    let left = in_order.iter().filter(|node| !node.is_finished()).map(|node| node.domain);
    left.filter(|zone| seen.insert(*zone)).map(Into::into).collect()
}

fn describe(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    now: Timestamp,
) -> NodePreview {
    let goal = node.direction.goal(&rollout.target);
    let runs_goal = goal.is_some() && node.running_version() == goal;
    let state = match (&node.state, node.lock) {
        (NodeState::Failed(failure), _) if failure.is_timeout() => "timed out",
        (NodeState::Failed(_), _) => "failed",
        (NodeState::Rebooting, _) => "rebooting",
        (NodeState::PostBoot, _) => "settling",
        (NodeState::Staged, Some(_)) => "draining",
        (NodeState::Staged, None) => "staged",
        (NodeState::Staging, _) => "staging",
        (NodeState::Soaking { .. }, _) => "soaking",
        (NodeState::Done, _) => "done",
        (NodeState::Unassigned, _) if runs_goal => "done",
        _ => "pending",
    };
    NodePreview {
        name: node.node.name.clone(),
        version: node.running_version().map(ToString::to_string),
        state,
        blockers: if node.is_finished() || runs_goal {
            Vec::new()
        } else {
            blockers(cluster, rollout, node, now)
        },
    }
}

fn blockers(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    now: Timestamp,
) -> Vec<String> {
    let all = cluster.pods.get(node.name()).map_or(&[][..], |pods| &pods.items);
    let (spec, pdbs) = (&rollout.spec.drain, cluster.pdbs.as_deref().unwrap_or_default());
    let mut blockers = pods::objections(cluster, spec, all, now);
    blockers.extend(pods::expected_refusals(&pods::leaving(cluster, spec, all, now), pdbs));
    blockers
}
