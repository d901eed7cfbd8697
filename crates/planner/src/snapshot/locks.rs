use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The nodes that are out of service for an upgrade. They are in one ConfigMap for the whole
/// cluster, which is only written by compare-and-swap, so two controllers cannot both take the last
/// place in a budget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DisruptionLocks {
    /// Empty until the ConfigMap has been read.
    pub resource_version: String,
    /// By the Node's UID, so that a new Node of the same name inherits nothing.
    pub by_node: BTreeMap<String, NodeLock>,
}

impl DisruptionLocks {
    /// How many locks fit in a ConfigMap, even with the longest names.
    pub const CAPACITY: usize = 1000;
}

/// The right to take one node out of service. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeLock {
    /// Tells this lock from earlier ones on the same node. It is the `resourceVersion` that the
    /// ConfigMap had before the lock was added.
    pub id: String,
    pub node: String,
    pub upgrade: String,
    /// The UID of the node's OSUpgradeProgress.
    #[serde(rename = "childUID")]
    pub progress_uid: String,
    pub step: LockStep,
    /// When the step began. Deadlines count from here, so a new leader does not restart them.
    pub since: Timestamp,
    /// When the lock was taken.
    pub started: Timestamp,
    /// The node's boot id at that time.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The DaemonSets whose pod was not Ready at that time, and is not waited for after the reboot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<String>,
    /// A `retryNonce` that was set while this node was draining or rebooting. Kept so that the old
    /// nonce does not retry a later failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

/// How far a locked node has come. It goes down this list, and ends with one of the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LockStep {
    /// The Node gets the lock's annotation, and then its cordon.
    #[default]
    #[serde(rename = "Claimed")]
    Locked,
    /// Load balancers and the pods in `waitForPods` get their time, before any eviction.
    Cordoned,
    Draining,
    /// The agent has been allowed to reboot, and has not reported the outcome.
    Rebooting,
    /// The agent has reported. The Node and its DaemonSet pods have yet to be Ready.
    #[serde(rename = "Settling")]
    PostBoot,
    /// The node is being put back in service after its reboot.
    Releasing,
    /// It is being put back without a reboot, unless its agent has already begun one.
    Withdrawing,
}
