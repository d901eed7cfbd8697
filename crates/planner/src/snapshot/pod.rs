use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use osupgrade_api::LabelSelector;

/// The pods of one node that have not finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodList {
    /// When they were listed.
    pub at: Timestamp,
    pub items: Vec<Pod>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub kind: PodKind,
    pub ready: bool,
    pub terminating: bool,
    /// How many persistent volumes it uses.
    pub volumes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodKind {
    #[default]
    Ordinary,
    /// A pod of this DaemonSet, given as `namespace/name`.
    Daemon(String),
    Static,
    /// A replica of this controller.
    Controller,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An attempt to evict a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub at: Timestamp,
    /// Why the API server refused, if it did.
    pub refusal: Option<String>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default)]
pub struct Pdb {
    pub namespace: String,
    pub name: String,
    /// `None` selects no pod.
    pub selector: Option<LabelSelector>,
    pub disruptions_allowed: i32,
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
