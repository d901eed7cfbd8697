use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// Jobs that run around each node's reboot. Those of one list run in order, one at a time. A Job
/// that fails or times out fails the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Hooks {
    /// After the cordon, before any pod is evicted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub before_drain: Vec<Hook>,
    /// Once the node is Ready on the new system, before the uncordon. If one fails, the node stays
    /// cordoned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub after_reboot: Vec<Hook>,
    /// After the uncordon, however the node's turn ended. Undo here what beforeDrain did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub after_release: Vec<Hook>,
}

impl Hooks {
    /// Whether there is no hook at all.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// One Job for each node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.timeout) >= duration('1s')",
    "message": "timeout must be at least 1s",
}]))]
pub struct Hook {
    /// Names the hook in the status, and begins the names of its Jobs.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"))]
    pub name: String,
    /// The CronJob whose jobTemplate is run. Suspend it, so that it does not also run by its
    /// schedule. Its namespace must be in the chart's hooks.namespaces.
    pub cron_job_ref: CronJobRef,
    /// How long the Job may take, with its wait for a node and an image.
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(600)
}

impl Default for Hook {
    fn default() -> Self {
        Self {
            name: String::new(),
            cron_job_ref: CronJobRef::default(),
            timeout: default_timeout(),
        }
    }
}

/// A CronJob, by namespace and name.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct CronJobRef {
    /// The CronJob's namespace, in which the Jobs run.
    #[schemars(length(max = 63), pattern("^[a-z0-9][a-z0-9-]*$"))]
    pub namespace: String,
    /// The CronJob's name.
    #[schemars(length(max = 63), pattern("^[a-z0-9][a-z0-9.-]*$"))]
    pub name: String,
}

impl fmt::Display for CronJobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
