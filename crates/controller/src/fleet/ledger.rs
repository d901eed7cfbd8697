use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Which nodes are out of service for an upgrade, in one object for the whole cluster. It is only
/// written by compare-and-swap, so two controllers cannot both spend the last of a budget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub revision: String,
    /// By the Node's UID, so that a new Node of the same name inherits nothing.
    pub claims: BTreeMap<String, Claim>,
}

impl Ledger {
    /// So many claims fit a ConfigMap with room to spare, even with the longest names.
    pub const CAPACITY: usize = 1000;
}

/// The right to take one node out of service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Tells this claim from others on the same node: the ledger's revision before it.
    pub id: String,
    pub node: String,
    pub upgrade: String,
    #[serde(rename = "childUID")]
    pub child_uid: String,
    pub step: Step,
    /// When the step began.
    pub since: Timestamp,
    /// When the claim began.
    pub started: Timestamp,
    /// The node's boot then.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// DaemonSets whose pod was not ready then, and is not waited for afterwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<String>,
    /// A `retryNonce` that came while the child was well, and could not be written to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

/// Where a claim is. It goes down this list, and ends with one of the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// The Node is being marked, then cordoned.
    #[default]
    Claimed,
    /// It is cordoned; load balancers and `waitForPods` get their time.
    Cordoned,
    Draining,
    /// The hold is lifted.
    Rebooting,
    /// The reboot has ended; the Node and its DaemonSet pods have yet to be ready.
    Settling,
    /// The node is being put back in service after its reboot.
    Releasing,
    /// It is being put back without one, unless its agent has already begun.
    Withdrawing,
}
