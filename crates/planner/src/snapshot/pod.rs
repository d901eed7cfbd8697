use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use osupgrade_api::LabelSelector;
use serde::{Deserialize, Serialize};

/// The pods of one node. Finished ones are left out, except those of a [`Workload`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodList {
    /// When they were listed.
    pub at: Timestamp,
    pub items: Vec<Pod>,
    /// Whether the node has been freshly read since, so that it has to be listed again.
    pub is_outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub kind: PodKind,
    pub owner: PodOwner,
    pub ready: bool,
    /// Whether its phase is `Pending`.
    pub pending: bool,
    /// Its `deletionTimestamp`.
    pub deleted: Option<Timestamp>,
    /// Its PersistentVolumeClaims, each as `namespace/name`.
    pub claims: Vec<String>,
    /// The name of an `emptyDir` volume on disk that its annotations do not declare safe to lose.
    pub empty_dir: Option<String>,
    /// The cluster autoscaler's annotation `safe-to-evict`.
    pub safe_to_evict: Option<bool>,
    pub tolerates_cordon: bool,
    /// The id of its first running container, or empty. A reboot always changes it.
    pub container_id: String,
    /// When this controller last listed the node's pods and did not find this one, if it ever did.
    pub last_absent: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodKind {
    #[default]
    Ordinary,
    /// A pod of this DaemonSet, given as `namespace/name`.
    Daemon(String),
    /// `control_plane` is for etcd, the API server, the controller manager and the scheduler.
    Static { control_plane: bool },
    /// A replica of this controller.
    Controller,
    /// The pod of a hook's Job, for this node or another.
    Hook,
}

/// What would create the pod again after its eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodOwner {
    #[default]
    ReplicaSet,
    Other,
    None,
}

/// Something that keeps a pod on one node through its reboot, as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    DaemonSet(String),
    StaticPod(String),
}

impl Pod {
    pub fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    pub(crate) fn workload(&self) -> Option<Workload> {
        match &self.kind {
            PodKind::Daemon(set) => Some(Workload::DaemonSet(set.clone())),
            PodKind::Static { .. } => Some(Workload::StaticPod(self.to_string())),
            PodKind::Ordinary | PodKind::Controller | PodKind::Hook => None,
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An attempt to evict a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub node: String,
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
    pub current_healthy: i32,
    pub desired_healthy: i32,
    /// Whether `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_allows_unhealthy: bool,
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
