use std::collections::BTreeMap;

use osupgrade_api::OSUpgradeProgressSpec;

use crate::fleet::{Claim, GateQuery, Marks, Notes};

/// One write. It must fail if the object is no longer at `revision`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    SetUpgradeFinalizer {
        name: String,
        revision: String,
        present: bool,
    },
    /// With our finalizer, and owned by the upgrade in `spec.sourceRef`, whose UID is `owner`.
    CreateChild {
        name: String,
        owner: String,
        spec: OSUpgradeProgressSpec,
        notes: Notes,
    },
    WriteChild {
        name: String,
        revision: String,
        spec: OSUpgradeProgressSpec,
        notes: Notes,
    },
    DeleteChild {
        name: String,
        revision: String,
    },
    RemoveChildFinalizer {
        name: String,
        revision: String,
    },
    WriteLedger {
        revision: String,
        claims: BTreeMap<String, Claim>,
    },
    MarkNode {
        name: String,
        revision: String,
        marks: Marks,
    },
    Evict {
        namespace: String,
        name: String,
        uid: String,
    },
}

/// Something to ask the API server or Prometheus, for the field of [`crate::fleet::Fleet`] named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    /// `live`: this Node, its children and their upgrades, and after them the ledger. If the
    /// ledger has changed, no node is live.
    Node(String),
    /// `pods` of this node.
    Pods(String),
    /// `disruption_budgets`
    DisruptionBudgets,
    /// `gates`
    Gate(GateQuery),
}
