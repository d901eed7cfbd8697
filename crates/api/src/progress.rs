//! The OSUpgradeProgress kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ImageRef, Staged, label};

/// What one node should install, and how far it may go. The controller writes it; so can you, to
/// upgrade one node with no drain and no budget.
#[derive(
    CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema,
)]
#[kube(
    group = "osupgrade.dev",
    version = "v1alpha1",
    kind = "OSUpgradeProgress",
    plural = "osupgradeprogresses",
    shortname = "osup",
    status = "OSUpgradeProgressStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "OSUpgradeProgress is one node's part in an OSUpgrade. The controller writes its spec, \
           and the agent on the node its status.",
    selectable = ".spec.nodeName",
    validation = Rule::new(
        "oldSelf.?status.?phase.orValue('') != 'rebooting' || self.spec == oldSelf.spec"
    ).message("the spec cannot change while the node is rebooting; wait for completed or failed"),
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Current", type_ = "string", json_path = ".status.currentVersion"),
    printcolumn(name = "Target", type_ = "string", json_path = ".status.observedTargetVersion"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Progress", type_ = "string", json_path = ".status.progress"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.image) || has(self.targetVersion) && self.targetVersion != ''",
    "message": "image needs targetVersion",
}, {
    "rule": "!has(self.switchSlot) || !self.switchSlot || has(self.targetVersion) && self.targetVersion != ''",
    "message": "switchSlot needs targetVersion",
}]))]
pub struct OSUpgradeProgressSpec {
    /// The node to upgrade. It cannot be changed.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot be changed",
    }]))]
    pub node_name: String,
    /// The Node's UID. If set, a later Node of the same name ignores this object.
    #[serde(default, rename = "nodeUID", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub node_uid: String,
    /// The OSUpgrade that this is a part of.
    pub source_ref: SourceRef,
    /// The version to reach. If absent, the OSUpgrade's desiredVersion.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub target_version: String,
    /// The image of that version. If absent, it is looked up in the OSUpgrade's inline catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageRef>,
    /// Go on even if the node runs a later version than the target.
    #[serde(default)]
    pub allow_downgrade: bool,
    /// If the idle slot holds targetVersion and is marked good in the bootloader, boot it as it is.
    /// If not, image is installed; and without an image, the node is rejected with NoWayBack.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub switch_slot: bool,
    /// Where the agent stops and waits: before the Download, or before the Reboot. If absent, it
    /// goes all the way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_at: Option<Hold>,
    /// A failure that the controller saw. The agent stops and reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abort: Option<Abort>,
    /// Change this to try again after a failure.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub retry_nonce: String,
    /// Change this to have the agent read its staged slot back once more. The controller does so
    /// when the node's turn comes, before it cordons the node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub verify_nonce: String,
    /// The agents to ask for the image before its URL, in this order. Each is the peerAddress of an
    /// OSNode, such as 10.0.0.7:9848.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 64)))]
    pub peers: Vec<String>,
}

/// An OSUpgrade, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SourceRef {
    /// The OSUpgrade's name.
    #[serde(default)]
    #[schemars(length(max = 253))]
    pub name: String,
}

/// The step before which the agent waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Hold {
    Download,
    Reboot,
}

/// A failure that the controller saw.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Abort {
    /// The cause in one word, such as DrainTimeout.
    #[schemars(length(max = 128), pattern("^[A-Za-z][A-Za-z0-9]*$"))]
    pub reason: String,
    /// The cause in full.
    #[serde(default)]
    pub message: String,
}

impl Abort {
    /// Whether the node has failed even though it runs the target. Any other verdict yields to that.
    pub fn overrides_completion(&self) -> bool {
        [crate::reason::SOAK_FAILED, crate::reason::HOOK_FAILED].contains(&self.reason.as_str())
    }
}

/// What the node's agent reports. Times are by the node's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OSUpgradeProgressStatus {
    /// pending, downloading, writing, verifying, staged, rebooting; and at the end completed,
    /// failed, or rejected (nothing was touched).
    pub phase: Phase,
    /// Why it is in this phase, in one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why it is in this phase, in full.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The version that the node runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub current_version: String,
    /// The boot of the node on which the agent last reported.
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// The generation of the spec that the agent last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The target that this status is about.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_target_version: String,
    /// The checksum of the image that this status is about.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_checksum: String,
    /// The retryNonce that this status is about.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_retry_nonce: String,
    /// The last verifyNonce for which the staged slot was read back.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_verify_nonce: String,
    /// How much of the step in hand is done, for people: 45%.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub progress: String,
    /// How many bytes of the step in hand are done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_done: Option<u64>,
    /// How many bytes the step in hand has, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_total: Option<u64>,
    /// What was written to the idle slot and verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<Staged>,
    /// The reboot into the new slot, once it has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// When work on this target and nonce began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// When it ended, well or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Running, Completed, Failing, ReleaseAccepted and Upgradeable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Where a node is in its upgrade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    #[default]
    Pending,
    Downloading,
    Writing,
    Verifying,
    Staged,
    Rebooting,
    Completed,
    Failed,
    Rejected,
}

impl Phase {
    /// Whether this is an outcome: completed, failed or rejected.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Rejected)
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One trial boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Names this attempt in the bootloader's variables.
    pub id: String,
    /// The slot on trial: a or b.
    pub slot: String,
    /// The version that the slot must turn out to hold.
    pub target_version: String,
    /// The boot from which the node left.
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

impl OSUpgradeProgress {
    /// The status, if it is about the target, image and nonce that the spec now has. The agent
    /// copies those into the status letter for letter.
    pub fn current_status(&self) -> Option<&OSUpgradeProgressStatus> {
        let spec = &self.spec;
        self.status.as_ref().filter(|status| {
            status.observed_generation.is_some()
                && status.observed_retry_nonce == spec.retry_nonce
                && (spec.target_version.is_empty()
                    || status.observed_target_version == spec.target_version)
                && spec.image.as_ref().is_none_or(|i| i.checksum == status.observed_checksum)
        })
    }

    /// Whether the controller made this object, and not a person. That stays true of a copy that
    /// was restored from a backup, which has no owner.
    pub fn is_made_by_controller(&self) -> bool {
        let metadata = &self.metadata;
        metadata.annotations.as_ref().is_some_and(|all| all.contains_key(label::CONTROLLER_NOTES))
            || metadata.finalizers.iter().flatten().any(|name| name == label::FINALIZER)
    }

    /// The UID of the OSUpgrade that controls this object, if one does.
    pub fn owner_uid(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.as_str())
    }

    /// Whether the node is past the point of no return. Only its agent may change the object then.
    pub fn is_rebooting(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase == Phase::Rebooting)
    }
}
