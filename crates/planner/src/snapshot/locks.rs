use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use osupgrade_api::Hooks;
use serde::{Deserialize, Serialize};

use super::hooks::HookState;
use super::node::DisruptionProtection;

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
    /// How many nodes may be locked at once. With hooks or very long names, [`Self::MAX_BYTES`] allows fewer.
    pub const CAPACITY: usize = 1000;
    /// A ConfigMap holds 1 MiB. The rest is left for locks that have to be rebuilt.
    pub(crate) const MAX_BYTES: usize = 1_000_000;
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
    /// When the node was cordoned, or until then when the lock was taken.
    pub started: Timestamp,
    /// The node's boot id when the lock was taken.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The node's group, topology domain and role at that time. It counts there until it is
    /// released, even if its labels change or its Node is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub control_plane: bool,
    /// The protections that the cordon adds. The Node's annotation says so too, but someone may
    /// remove that.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub adds: BTreeSet<DisruptionProtection>,
    /// When the Node was first found deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_since: Option<Timestamp>,
    /// DaemonSets that are not waited for after the reboot. Only a lock that 0.1 stored has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<String>,
    /// A `retryNonce` that was set while this node was draining or rebooting, or its digest. Kept so
    /// that the old nonce does not retry a later failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
    #[serde(default, skip_serializing_if = "HookState::is_empty")]
    pub hooks: HookState,
}

impl NodeLock {
    /// The most bytes that this lock can come to take in the ConfigMap, with its key, if its
    /// OSUpgrade has these hooks.
    pub(crate) fn largest_size(&self, hooks: Option<&Hooks>) -> usize {
        const KEYS_UIDS_AND_TIMES: usize = 450;
        const HOOK_STATE: usize = 2500;
        const OWED_HOOK: usize = 300;
        let owed = self.hooks.owed.as_ref().map(|owed| owed.after_release.len());
        let to_owe = hooks.filter(|hooks| !hooks.is_empty()).map(|hooks| hooks.after_release.len());
        let of_hooks = owed.max(to_owe).map_or(0, |count| HOOK_STATE + count * OWED_HOOK);
        let texts = [&self.node, &self.upgrade, &self.boot_id].into_iter();
        let texts = texts.chain(&self.group).chain(&self.domain).chain(&self.unready);
        KEYS_UIDS_AND_TIMES + of_hooks + texts.map(String::len).sum::<usize>()
    }
}

/// How far a locked node has come. It goes down this list, and ends with one of the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LockStep {
    /// The Node gets the lock's annotation, its agent reads the slot back, and it is cordoned.
    #[default]
    #[serde(rename = "Claimed")]
    Locked,
    /// The `beforeDrain` hooks run. Load balancers and the pods in `waitForPods` get their time.
    Cordoned,
    Draining,
    /// The agent has been allowed to reboot, and has not reported the outcome.
    Rebooting,
    /// The agent has reported. The Node and its DaemonSet and static pods have yet to be Ready, and
    /// the `afterReboot` hooks to pass.
    #[serde(rename = "Settling")]
    PostBoot,
    /// The node is being put back in service after its reboot.
    Releasing,
    /// It is being put back without a reboot, unless its agent has already begun one.
    Withdrawing,
}
