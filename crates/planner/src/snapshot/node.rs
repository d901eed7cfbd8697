use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use osupgrade_api::label;
use osupgrade_catalog::{KubernetesVersion, Platform};
use serde::{Deserialize, Serialize};

use super::hooks::OwedHooks;

const CONTROL_PLANE_LABELS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "node.kubernetes.io/microk8s-controlplane",
];

/// A Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub platform: Platform,
    pub health: Health,
    /// When `health` last changed. It may be by the node's clock, so it is only compared with itself.
    pub health_since: Option<Timestamp>,
    pub boot_id: String,
    pub kubelet: Option<KubernetesVersion>,
    /// Whether its kubelet comes from a distribution that has the API server in the same program or
    /// package, as k3s, RKE2 and k0s do. A new image then brings a new API server too.
    pub bundles_api_server: bool,
    pub managed: ManagedNodeFields,
    /// The taints that others have set. A patch replaces the whole list, so it must repeat them.
    pub taints: Vec<Taint>,
    pub volumes_attached: usize,
    /// How many of the attached volumes no pod has mounted.
    pub volumes_detaching: usize,
}

/// A Node's `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Health {
    Ready,
    NotReady,
    /// Its kubelet has stopped reporting.
    #[default]
    Unreachable,
}

/// Everything on a Node that the controller may write. It changes in one patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ManagedNodeFields {
    pub lock: Option<LockAnnotation>,
    pub unschedulable: bool,
    /// The OSUpgrade that set `unschedulable`, if one did.
    pub cordoned_by: Option<String>,
    /// The value of each such label or annotation that the Node has, whoever set it.
    pub protections: BTreeMap<DisruptionProtection, String>,
    /// Whether it has the `PreferNoSchedule` taint that sends evicted pods to upgraded nodes.
    pub outdated: bool,
}

/// The annotation on a locked Node. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockAnnotation {
    pub id: String,
    /// The protections that the controller added, and so has to remove.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub added: BTreeSet<DisruptionProtection>,
    /// Where one of those replaced a value such as "false", that value, to be put back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced: BTreeMap<DisruptionProtection, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owed: Option<OwedHooks>,
}

/// A label or annotation that keeps a load balancer or an autoscaler away from a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DisruptionProtection {
    LoadBalancer,
    ClusterAutoscaler,
    Karpenter,
}

impl DisruptionProtection {
    pub const ALL: [Self; 3] = [Self::LoadBalancer, Self::ClusterAutoscaler, Self::Karpenter];
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.health == Health::Ready
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        CONTROL_PLANE_LABELS.iter().any(|key| self.has_label(key))
    }

    pub(crate) fn has_skip_label(&self) -> bool {
        self.has_label(label::SKIP)
    }

    pub(crate) fn runs_linux(&self) -> bool {
        self.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux")
    }

    fn has_label(&self, key: &str) -> bool {
        self.labels.get(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }
}
