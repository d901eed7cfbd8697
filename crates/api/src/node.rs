//! The OSNode kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An OSNode has nothing to set.
#[expect(clippy::duplicated_attributes, reason = "clippy takes the columns for copies")]
#[derive(
    CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema,
)]
#[kube(
    group = "osupgrade.dev",
    version = "v1alpha1",
    kind = "OSNode",
    plural = "osnodes",
    shortname = "osn",
    status = "OSNodeStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "OSNode says what one node runs and what its idle slot holds. It has the name of its \
           Node, which owns it. The agent on the node creates it and writes its status.",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Slot", type_ = "string", json_path = ".status.slot"),
    printcolumn(name = "Idle", type_ = "string", json_path = ".status.idleSlot.version"),
    printcolumn(
        name = "Idle-State",
        type_ = "string",
        json_path = ".status.idleSlot.state",
        priority = 1
    ),
    printcolumn(
        name = "Upgradeable",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Upgradeable\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Upgradeable\")].reason",
        priority = 1
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct OSNodeSpec {}

/// What the node's agent reports. Times are by the node's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OSNodeStatus {
    /// The version that the node runs. It is absent if os-release does not say.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub version: String,
    /// The slot that runs: a or b. It is absent if the agent cannot tell.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub slot: String,
    /// What the other slot holds. It is absent if the slots or the bootloader cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_slot: Option<IdleSlot>,
    /// The kind of bootloader that the agent is configured for.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub bootloader: String,
    /// The version of the agent.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub agent_version: String,
    /// The IP address and port at which the agent serves images to its peers, if it does.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub peer_address: String,
    /// Upgradeable: whether the node can be upgraded, and if not, why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The node's last attempts to reach another version, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_HISTORY))]
    pub history: Vec<NodeAttempt>,
}

impl OSNodeStatus {
    /// How many attempts `history` keeps.
    pub const MAX_HISTORY: usize = 10;
    /// How many characters a version or a reason may have.
    pub const MAX_WORD: usize = 128;
    /// How many characters a condition's message may have.
    pub const MAX_MESSAGE: usize = 1024;
}

/// The slot that does not run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct IdleSlot {
    /// The version in it. It is absent if that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub version: String,
    /// Bootable: the bootloader has it marked good, so the node can go back to it. Staged: an
    /// upgrade has taken the slot for this version, which has not been booted yet. Disabled: it is
    /// empty, half written, or failed its trial.
    pub state: IdleSlotState,
}

/// Whether a node can switch to its idle slot. Only a `Bootable` one qualifies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum IdleSlotState {
    Bootable,
    Staged,
    #[default]
    Disabled,
}

/// One attempt of a node to reach another version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeAttempt {
    /// The version that the node ran before. It is absent if that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub from: String,
    /// The version that it was to reach.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub to: String,
    /// Completed or Failed.
    pub outcome: AttemptOutcome,
    /// Why it ended so, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = OSNodeStatus::MAX_WORD))]
    pub reason: String,
    /// The name of the OSUpgrade that asked for it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub upgrade: String,
    /// When it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// When it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum AttemptOutcome {
    #[default]
    Completed,
    Failed,
}
