//! The OSUpgrade kind.

pub(crate) mod check;
pub(crate) mod drain;
pub(crate) mod gate;
pub(crate) mod hooks;
pub(crate) mod rollback;
pub(crate) mod rollout;
pub(crate) mod status;
pub(crate) mod urgent;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Drain, Duration, Hooks, LabelSelector, OSUpgradeStatus, Rollout, Urgent};

/// Which version the nodes should run, where its images are, and how carefully to get there.
#[expect(clippy::duplicated_attributes, reason = "clippy takes the columns for copies")]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "osupgrade.dev",
    version = "v1alpha1",
    kind = "OSUpgrade",
    plural = "osupgrades",
    shortname = "osu",
    status = "OSUpgradeStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "OSUpgrade keeps the selected nodes on one version of their operating system. Each node \
           writes the image to its idle slot while it still serves; then, a few at a time, nodes \
           are drained and rebooted into it. A node that does not come up healthy falls back.",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version.desired"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Done", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.nodes.failed"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.desiredVersion) && self.desiredVersion != '') != (has(self.channel) && self.channel != '')",
    "message": "set exactly one of desiredVersion and channel",
}]))]
pub struct OSUpgradeSpec {
    /// The version that the nodes should run, as the catalog and the image's os-release name it.
    /// Quote one that looks like a number. Set this or channel.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub desired_version: String,
    /// Follow this channel of the catalog: when the channel moves, so do the nodes. Set this or
    /// desiredVersion.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub channel: String,
    /// Where to find the list of images, with their URLs and checksums.
    pub catalog: CatalogSource,
    /// Which nodes to upgrade, as a label selector. Absent selects all. A node with the
    /// label osupgrade.dev/skip is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Which OSUpgrade gets a node that several select: the one with the highest priority. In a
    /// tie none of them moves the node.
    #[serde(default)]
    #[schemars(range(min = -2_147_483_648_i32, max = 2_147_483_647))]
    pub priority: i32,
    /// Start nothing new, and put nodes that have not begun to reboot back in service.
    #[serde(default)]
    pub paused: bool,
    /// Change this to any new text to try failed, rejected and timed-out nodes again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub retry_nonce: String,
    /// The one version that nodes may go back to. Without it, a node that runs a later version
    /// than the target is skipped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub allow_downgrade_to: String,
    /// Let nodes that run a version which the catalog blocks go back to the target. A publisher can
    /// then recall a release, by blocking it and moving the channel back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_downgrade_from_blocked: bool,
    /// While this version is the target, each node that was moved to it goes back to what it ran
    /// before, and no other node moves. `kubectl osupgrade rollback` sets it where nodes differ.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub rollback_from: String,
    /// While this version is the target, nodes that go back pass every gate. `kubectl
    /// osupgrade rollback --skip-gates` sets it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub skip_gates_on_rollback_to: String,
    /// While this version is the target, no window or freeze holds the rollout. The budget,
    /// groups, approvals, gates and hooks still do. `kubectl osupgrade start --urgent` sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urgent: Option<Urgent>,
    /// Names of the catalog's risks that you accept. An image with another risk that applies to
    /// a selected node is held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub accept_risks: Vec<String>,
    /// For each group with requireApproval: its name, and the version approved for it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub approvals: BTreeMap<String, String>,
    /// How many nodes go at a time, in which order, when, and what halts the rollout.
    #[serde(default)]
    pub rollout: Rollout,
    /// How pods are moved off a node before it reboots.
    #[serde(default)]
    pub drain: Drain,
    /// Jobs that run for each node: before its drain, after its reboot and after its release.
    #[serde(default, skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

/// Exactly one of inline, configMapRef and url.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.inline) && self.inline != '', has(self.configMapRef) && self.configMapRef.name != '', has(self.url) && self.url != ''].exists_one(set, set)",
    "message": "set exactly one of inline, configMapRef and url",
}, {
    "rule": "!has(self.secretRef) || has(self.url) && self.url != ''",
    "message": "secretRef goes with url",
}, {
    "rule": "duration(self.refreshInterval) >= duration('1s')",
    "message": "refreshInterval must be at least 1s",
}, {
    // A URL that is already stored passes, so that its OSUpgrade can still be paused or deleted.
    "rule": r"!has(self.url) || !self.url.matches('^(?i)http:') || self.insecure || self.url.matches(r'^(?i)http://([^/?#@\\]*@)?(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?([/?#]|$)') || oldSelf.hasValue() && !oldSelf.value().insecure && has(oldSelf.value().url) && oldSelf.value().url == self.url",
    "optionalOldSelf": true,
    "message": "over plain http, anyone on the network path can choose the nodes' OS: use an https url, or set insecure: true",
}]))]
pub struct CatalogSource {
    /// The catalog itself, as YAML or JSON text: under "images", a list of version, url and
    /// checksum (the SHA-256 of the file as downloaded).
    #[serde(skip_serializing_if = "String::is_empty")]
    pub inline: String,
    /// A ConfigMap in the operator's namespace that holds the catalog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<ConfigMapRef>,
    /// The https URL of the catalog. Plain http needs insecure, except on loopback.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 4096), pattern("^([Hh][Tt][Tt][Pp][Ss]?://.+)?$"))]
    pub url: String,
    /// Allow a plain http url. Anyone on the network path can then choose the nodes' operating
    /// system, unless the agents have trustedKeys.
    pub insecure: bool,
    /// A Secret in the operator's namespace with credentials for url: the key "token", or the
    /// keys "username" and "password". Its annotation osupgrade.dev/hosts must list the url's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// How often a catalog at a url is read again. A ConfigMap is read at least every 10 seconds,
    /// and so is a url while nodes are being taken out of service.
    pub refresh_interval: Duration,
    /// While url is down, the last catalog that it served is used until it is this old. A version
    /// that is blocked meanwhile may still be installed. With 0s, nothing starts until url is back.
    pub max_stale: Duration,
}

impl Default for CatalogSource {
    fn default() -> Self {
        Self {
            inline: String::new(),
            config_map_ref: None,
            url: String::new(),
            insecure: false,
            secret_ref: None,
            refresh_interval: Duration::from_secs(600),
            max_stale: Duration::default(),
        }
    }
}

/// One key of a ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapRef {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), pattern("^([a-z0-9][a-z0-9.-]*)?$"))]
    pub name: String,
    /// The key that holds the catalog.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_key() -> String {
    "catalog.yaml".into()
}

impl Default for ConfigMapRef {
    fn default() -> Self {
        Self { name: String::new(), key: default_key() }
    }
}

/// A Secret, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern("^[a-z0-9][a-z0-9.-]*$"))]
    pub name: String,
}
