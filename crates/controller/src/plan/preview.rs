//! What the planner would do with an upgrade, for people to read.

use jiff::Timestamp;
use serde::Serialize;

use super::budget::{Budget, Outages};
use super::clock::Clock;
use super::member::{Member, State};
use super::roster::{self, Roster};
use super::{drain, order};
use crate::fleet::Fleet;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// Empty if it is a channel that cannot be read.
    pub target: String,
    /// The hops that nodes of known version have yet to take.
    pub path: Vec<String>,
    /// Why the rollout cannot go on until someone mends something.
    pub halted: Option<String>,
    /// What it would wait for, as things stand.
    pub waits: Vec<String>,
    /// In the order in which they reboot.
    pub groups: Vec<GroupPreview>,
    pub skipped: Vec<SkippedNode>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupPreview {
    pub name: String,
    /// How many of its nodes go at a time.
    pub max_unavailable: usize,
    /// Those that have started first, then the rest in the order in which they would.
    pub nodes: Vec<NodePreview>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePreview {
    pub name: String,
    /// What it runs, if an agent has reported that to any upgrade.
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

pub(crate) fn preview(fleet: &Fleet, name: &str, now: Timestamp) -> Preview {
    let rosters = roster::assemble(fleet, &Clock::new(now));
    let Some(roster) = rosters.iter().find(|roster| roster.upgrade.name == name) else {
        return Preview::default();
    };
    let outages = Outages::of(fleet);
    let budget = Budget::new(roster, &outages);
    let mut preview = Preview {
        target: roster.target.version.as_ref().map(ToString::to_string).unwrap_or_default(),
        path: roster.route.path.iter().map(ToString::to_string).collect(),
        halted: roster.stop.as_ref().filter(|stop| stop.halts()).map(ToString::to_string),
        ..Preview::default()
    };
    let mut waits = vec![roster.stop.clone().filter(|stop| !stop.halts()), roster.closed.clone()];
    for (index, group) in roster.groups.iter().enumerate() {
        let mut queue = order::queue(fleet, roster, &outages, index);
        queue.sort_by_cached_key(|member| !blockers(fleet, roster, member).is_empty());
        let excess = queue.iter().find_map(|m| Some(budget.explain(budget.check(m).err()?, m)));
        waits.extend([roster.lacks_nodes(index), roster.lacks_approval(index), excess]);

        let started = roster.members_of(index).filter(|m| m.is_configured() && !m.is_queued());
        let nodes: Vec<_> =
            started.chain(queue).map(|member| describe(fleet, roster, member)).collect();
        if group.spec.is_some() || !nodes.is_empty() {
            let max_unavailable = match roster.members_of(index).all(|m| m.node.is_control_plane())
            {
                true => 1,
                false => budget.allowed_in(index),
            };
            preview.groups.push(GroupPreview { name: group.name.into(), max_unavailable, nodes });
        }
    }
    for wait in waits.into_iter().flatten().map(|wait| wait.to_string()) {
        if !preview.waits.contains(&wait) {
            preview.waits.push(wait);
        }
    }
    for member in &roster.members {
        if let State::Skipped(skip) = &member.state {
            preview
                .skipped
                .push(SkippedNode { name: member.node.name.clone(), reason: skip.to_string() });
        }
    }
    preview
}

fn describe(fleet: &Fleet, roster: &Roster<'_>, member: &Member<'_>) -> NodePreview {
    let state = match (&member.state, member.claim) {
        (State::Failed(fault), _) if fault.is_timeout() => "timed out",
        (State::Failed(_), _) => "failed",
        (State::Rebooting, _) => "rebooting",
        (State::Settling, _) => "settling",
        (State::Staged, Some(_)) => "draining",
        (State::Staged, None) => "staged",
        (State::Staging, _) => "staging",
        (State::Soaking { .. }, _) => "soaking",
        (State::Done, _) => "done",
        _ => "pending",
    };
    let mut children =
        fleet.children.values().filter(|child| child.spec.node_name == member.node.name);
    let version =
        member.version().or_else(|| children.find_map(|child| child.current_version.as_ref()));
    NodePreview {
        name: member.node.name.clone(),
        version: version.map(ToString::to_string),
        state,
        blockers: if member.is_through() { Vec::new() } else { blockers(fleet, roster, member) },
    }
}

fn blockers(fleet: &Fleet, roster: &Roster<'_>, member: &Member<'_>) -> Vec<String> {
    let pods = fleet.pods.get(&member.node.name).map_or(&[][..], |pods| &pods.items);
    let leaving = drain::leaving(fleet, &roster.spec.drain, pods);
    drain::blockers(&leaving, fleet.disruption_budgets.as_deref().unwrap_or_default())
}
