use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, LabelSelector};

/// How pods are moved off a node before it reboots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.timeout) >= duration('1s')",
    "message": "timeout must be at least 1s; to wait for ever, set onTimeout: Wait",
}]))]
pub struct Drain {
    /// Evict pods before the reboot, honouring their PodDisruptionBudgets. DaemonSet, static and
    /// finished pods stay. If false, the node is only cordoned.
    pub enabled: bool,
    /// How long pods have to leave, and their volumes to be detached.
    pub timeout: Duration,
    /// What happens at the timeout. Fail: uncordon the node and count a failure. Reboot: go on,
    /// with the pods that are left. Wait: keep trying.
    pub on_timeout: OnTimeout,
    /// How long to wait between taking a node out of external load balancers and the first
    /// eviction.
    pub load_balancer_delay: Duration,
    /// Evict pods that have no controller, which nothing creates again. If false, a node with such
    /// a pod waits. This is kubectl drain's --force.
    pub evict_unowned_pods: bool,
    /// Evict pods that have an emptyDir volume on disk, whose data is then lost. If false, a node
    /// with such a pod waits. The pods of a ReplicaSet go either way.
    pub delete_empty_dir_data: bool,
    /// Pods that are neither evicted nor waited for, as a label selector. Absent selects none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_pods: Option<LabelSelector>,
    /// Several selectors, for pods that no single one describes. A pod that matches any of them is
    /// treated as one in skipPods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub skip_pods_any_of: Vec<LabelSelector>,
    /// Pods that may finish before any pod is evicted, as a label selector. Absent selects none.
    /// The timeout does not run meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_pods: Option<LabelSelector>,
    /// Several selectors, for pods that no single one describes. A pod that matches any of them is
    /// treated as one in waitForPods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub wait_for_pods_any_of: Vec<LabelSelector>,
    /// Do not wait for a pod whose deletionTimestamp is longer ago than this, as when a finalizer
    /// holds it. 0s waits for every pod. This is kubectl drain's --skip-wait-for-delete-timeout.
    pub skip_wait_for_delete_timeout: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            enabled: true,
            timeout: Duration::from_secs(15 * 60),
            on_timeout: OnTimeout::Fail,
            load_balancer_delay: Duration::default(),
            evict_unowned_pods: false,
            delete_empty_dir_data: false,
            skip_pods: None,
            skip_pods_any_of: Vec::new(),
            wait_for_pods: None,
            wait_for_pods_any_of: Vec::new(),
            skip_wait_for_delete_timeout: Duration::default(),
        }
    }
}

/// What happens when a drain outlasts its timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnTimeout {
    #[default]
    Fail,
    Reboot,
    Wait,
}
