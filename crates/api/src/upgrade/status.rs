use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RollbackStatus, RolledBack};

/// How far the upgrade has come, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OSUpgradeStatus {
    /// The generation of the spec that this status describes; -1 until the controller has seen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Done nodes out of configured ones, as 3/5.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// Pending: nothing can start yet. Progressing: some node is at work. Waiting: for what message
    /// names. Paused. Halted: until you act. Completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<UpgradePhase>,
    /// One line that says why it is in this phase.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The selected nodes, counted by state.
    pub nodes: NodeCounts,
    /// The groups, in the order in which they reboot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStatus>,
    /// The nodes that this upgrade has out of service now; the first 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disrupted: Vec<Disruption>,
    /// The first 20 nodes that failed, were rejected or timed out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The first 100 selected nodes that are left alone, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedNode>,
    /// The versions that the catalog blocks and that nodes still run; the newest 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_versions: Vec<BlockedVersion>,
    /// The target, the way there, and the versions before and after it.
    pub version: VersionStatus,
    /// Present while the catalog's url is down, and a copy serves in its place under maxStale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_catalog: Option<StaleCatalog>,
    /// Present once rollout.onFailure has begun to take nodes back, until the target or retryNonce changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<RollbackStatus>,
    /// The last version that every node completed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_known_good_version: String,
    /// Progressing, Completed, Failing, ReleaseAccepted, Upgradeable and Available; and, while
    /// they are true, Reconciling and Stalled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// An OSUpgrade's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum UpgradePhase {
    Pending,
    Progressing,
    Waiting,
    Paused,
    Halted,
    Completed,
}

impl std::fmt::Display for UpgradePhase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Nodes, counted by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeCounts {
    /// Nodes that the selector matches.
    pub selected: usize,
    /// Selected nodes that are left alone: labelled osupgrade.dev/skip, given to another
    /// OSUpgrade, or on a later version.
    pub skipped: usize,
    /// Selected less skipped: the sum of pending, progressing, done, failed and timedOut.
    pub configured: usize,
    /// Nodes that have not started.
    pub pending: usize,
    /// Of the pending nodes, those that could not get their image, and will try again.
    #[serde(skip_serializing_if = "is_zero")]
    pub awaiting_image: usize,
    /// Nodes between the start of their download and the end of their soak.
    pub progressing: usize,
    /// Of the progressing nodes, those with a verified image that wait for their turn to reboot.
    pub staged: usize,
    /// Nodes that run the target and are back in service.
    pub done: usize,
    /// Nodes that failed or rejected the upgrade.
    pub failed: usize,
    /// Nodes that showed no progress for rollout.progressDeadline.
    pub timed_out: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// How far one group has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupStatus {
    /// The group's name.
    pub name: String,
    /// Its nodes, counted by state.
    pub nodes: NodeCounts,
    /// True while it is this group's turn, and spec.approvals does not have the target for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    /// Progressing: true until every configured node of the group is done.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last version whose rollout to the group came to its end.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_applied_version: String,
    /// The last version that every node of the group completed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_known_good_version: String,
}

/// A node that is out of service for its upgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disruption {
    /// The node's name.
    pub node: String,
    /// Draining, Rebooting, or Settling: coming back into service.
    pub step: DisruptionStep,
    /// When the step began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// What the step waits for.
    #[serde(default)]
    pub message: String,
}

/// Where a node is in its time out of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DisruptionStep {
    #[default]
    Draining,
    Rebooting,
    Settling,
}

impl std::fmt::Display for DisruptionStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Why a node did not reach the target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The node's name.
    pub node: String,
    /// The cause in one word, to look up in the troubleshooting guide.
    pub reason: String,
    /// The cause in full.
    pub message: String,
}

/// A selected node that is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedNode {
    /// The node's name.
    pub node: String,
    /// Why it is left alone.
    pub message: String,
}

/// The age of the copy of a catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaleCatalog {
    /// When the url is last known to have served it.
    pub read_time: Time,
    /// When it will be older than maxStale.
    pub expiry_time: Time,
}

/// A version that the catalog blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlockedVersion {
    /// The version.
    pub version: String,
    /// How many nodes run it.
    pub nodes: usize,
}

/// The target, the way there, and the versions before and after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VersionStatus {
    /// The target: desiredVersion, or where the channel stands.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub desired: String,
    /// The versions that nodes have yet to go through, in order; the last is the target.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
    /// The last 20 targets, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Later versions in the catalog with no unaccepted risk for these nodes; the newest 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub available_updates: Vec<String>,
    /// The target and later versions that are held until spec.acceptRisks names their risks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditional_updates: Vec<ConditionalUpdate>,
}

/// A version that was the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The version.
    pub version: String,
    /// Completed if every node reached it, else Partial.
    pub state: HistoryState,
    /// True if every node already ran it when it became the target, so that none was upgraded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub already_at_version: bool,
    /// The other versions that nodes ran when it became the target; the newest 5.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
    /// The channel that led to it, if the OSUpgrade followed one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub channel: String,
    /// The field manager that had set desiredVersion or channel, such as kustomize-controller.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub set_by: String,
    /// True if nodes went back to it from a later version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// The reason in spec.urgent, if that named this version while it was the target.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub urgent_reason: String,
    /// Present if nodes were later taken back from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<RolledBack>,
    /// When it became the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// When every node had reached it, or another target replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

/// Whether every node reached a version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum HistoryState {
    #[default]
    Partial,
    Completed,
}

/// A version with risks that apply to the selected nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConditionalUpdate {
    /// The version.
    pub version: String,
    /// Its risks that spec.acceptRisks does not name.
    pub risks: Vec<Risk>,
}

/// A known problem of an image, from the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Risk {
    /// The name to put in spec.acceptRisks.
    pub name: String,
    /// What may go wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Where to read more.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
}
