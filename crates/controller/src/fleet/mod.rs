//! What the controller knows of the cluster, as plain values with only the fields it needs.

mod child;
mod ledger;
mod node;
mod pod;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};

pub use child::{Child, Notes, Release, Report, Verdict};
use jiff::Timestamp;
pub use ledger::{Claim, Ledger, Step};
pub use node::{ClaimMark, Health, Marks, Node, Shield};
pub(crate) use node::{NodeObject, patch as node_patch};
use osupgrade_api::Duration;
use osupgrade_catalog::KubernetesVersion;
pub(crate) use pod::PodObject;
pub use pod::{DisruptionBudget, Eviction, Pod, PodKind, Pods};
pub(crate) use upgrade::UpgradeObject;
pub use upgrade::{Source, Upgrade};

/// Holds an OSUpgrade or a child until its reboot has ended and its node is released.
pub const FINALIZER: &str = "osupgrade.dev/release";

/// A snapshot. Any of it may be out of date, except as `live` and `echoes` say.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// By name, as are `nodes` and `children`.
    pub upgrades: BTreeMap<String, Upgrade>,
    pub nodes: BTreeMap<String, Node>,
    pub children: BTreeMap<String, Child>,
    pub ledger: Ledger,
    /// Nodes whose Node, children and upgrades were read from the API server while the ledger
    /// stood at `ledger.revision`. A name that is here and not in `nodes` is really gone.
    pub live: BTreeSet<String>,
    /// By node: the id in its claim mark, as the watch of Nodes last delivered it. Once the watch
    /// has echoed our own write, `nodes` has everything that happened to any Node before it.
    pub echoes: BTreeMap<String, String>,
    /// By node, for those that the planner asked about. A list is never older than the live read
    /// of its node.
    pub pods: BTreeMap<String, Pods>,
    /// The last attempt to evict each pod, by its UID.
    pub evictions: BTreeMap<String, Eviction>,
    /// Every PodDisruptionBudget, if the planner asked.
    pub disruption_budgets: Option<Vec<DisruptionBudget>>,
    /// The gates that the planner asked about.
    pub gates: BTreeMap<GateQuery, GateAnswer>,
    pub api_server: Option<KubernetesVersion>,
    /// The node that this controller runs on.
    pub own_node: Option<String>,
    /// Why passes keep failing, if they do.
    pub sync_error: Option<String>,
}

/// Whether `promql` has returned something all through the last `span`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GateQuery {
    pub promql: String,
    pub span: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateAnswer {
    pub at: Timestamp,
    /// Or why Prometheus could not say.
    pub passes: Result<bool, String>,
}
