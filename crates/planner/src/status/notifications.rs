//! The changes of a status that people want to hear of in a chat. Both statuses are stored ones, so a
//! restart or a new leader finds nothing to repeat.

use osupgrade_api::{
    GroupStatus, HistoryEntry, HistoryState, NodeCounts, OSUpgradeStatus, UpgradePhase, condition,
};
use osupgrade_catalog::Version;
use serde::Serialize;

/// Its JSON is what a webhook receives. Slack and Mattermost read the keys `channel`, `type`,
/// `username` and `priority` as instructions, so no field may have one of those names.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    #[serde(flatten)]
    pub milestone: Milestone,
    pub upgrade: String,
    /// The target. It is empty for a channel that has never been read.
    pub version: String,
    pub phase: Option<UpgradePhase>,
    pub reason: String,
    pub message: String,
    pub nodes: NodeCounts,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub urgent_reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event")]
pub enum Milestone {
    Started,
    ApprovalRequired { group: String },
    Halted,
    Completed,
}

pub fn of_status(upgrade: &str, old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> Vec<Notification> {
    let notification = |milestone| Notification {
        milestone,
        upgrade: upgrade.into(),
        version: new.version.desired.clone(),
        phase: new.phase,
        reason: reason(new).into(),
        message: new.message.clone(),
        nodes: new.nodes,
        urgent_reason: entry_of_target(new).map(|e| e.urgent_reason.clone()).unwrap_or_default(),
    };
    milestones(old, new).map(notification).collect()
}

fn milestones(old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> impl Iterator<Item = Milestone> {
    let has_same_target = is_same_version(&old.version.desired, &new.version.desired);

    // The history has one entry for each rollout, and completes it once. A node that joins later
    // changes the phase twice, but is no new rollout. Another try after a rollback is one.
    let is_rolled_back = |entry: &HistoryEntry| entry.rolled_back.is_some();
    let before = old.version.history.first().filter(|entry| is_for_target(entry, new));
    let before = before
        .filter(|entry| !is_rolled_back(entry) || entry_of_target(new).is_some_and(is_rolled_back));
    let states = (before.map(|entry| entry.state), entry_of_target(new).map(|entry| entry.state));
    let starts = states == (None, Some(HistoryState::Partial));
    let completes = states.0 != states.1 && states.1 == Some(HistoryState::Completed);

    let was_asked = |group: &GroupStatus| {
        has_same_target && old.groups.iter().any(|old| old.name == group.name && old.needs_approval)
    };
    let approval = new.groups.iter().find(|group| group.needs_approval && !was_asked(group));

    let is_halted = |status: &OSUpgradeStatus| status.phase == Some(UpgradePhase::Halted);
    let is_same_halt = is_halted(old) && has_same_target && reason(old) == reason(new);

    [
        starts.then_some(Milestone::Started),
        approval.map(|group| Milestone::ApprovalRequired { group: group.name.clone() }),
        (is_halted(new) && !is_same_halt).then_some(Milestone::Halted),
        completes.then_some(Milestone::Completed),
    ]
    .into_iter()
    .flatten()
}

/// A target gets its entry only once the catalog offers it.
fn entry_of_target(status: &OSUpgradeStatus) -> Option<&HistoryEntry> {
    status.version.history.first().filter(|entry| is_for_target(entry, status))
}

fn is_for_target(entry: &HistoryEntry, status: &OSUpgradeStatus) -> bool {
    is_same_version(&entry.version, &status.version.desired)
}

fn is_same_version(one: &str, other: &str) -> bool {
    one.parse::<Version>().ok() == other.parse().ok()
}

fn reason(status: &OSUpgradeStatus) -> &str {
    condition::find(&status.conditions, condition::COMPLETED).map_or("", |found| &found.reason)
}
