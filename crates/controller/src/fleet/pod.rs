use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The pods of one node that have not finished, as listed at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pods {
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
    /// Of this DaemonSet, as `namespace/name`.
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
    /// Why the API server would not.
    pub refusal: Option<String>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct DisruptionBudget {
    pub namespace: String,
    pub name: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub allowed: i32,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl From<PodDisruptionBudget> for DisruptionBudget {
    fn from(budget: PodDisruptionBudget) -> Self {
        Self {
            namespace: budget.metadata.namespace.unwrap_or_default(),
            name: budget.metadata.name.unwrap_or_default(),
            selector: budget.spec.and_then(|spec| spec.selector?.try_into().ok()),
            allowed: budget.status.map_or(0, |status| status.disruptions_allowed),
        }
    }
}

/// A Pod as served, less its containers.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = core::Pod)]
pub(crate) struct PodObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    node_name: String,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<core::PodCondition>,
}

impl PodObject {
    pub(crate) fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// `None` for a pod that has finished. `own_namespace` is the controller's.
    pub(crate) fn trim(self, own_namespace: &str) -> Option<Pod> {
        let Self { metadata, spec, status } = self;
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return None;
        }
        let namespace = metadata.namespace.unwrap_or_default();
        let labels = metadata.labels.unwrap_or_default();
        let label = |key: &str| labels.get(key).map(String::as_str);
        let mut owners = metadata.owner_references.iter().flatten();
        let kind = match owners.find(|owner| owner.controller == Some(true)) {
            Some(owner) if owner.kind == "DaemonSet" => {
                PodKind::Daemon(format!("{namespace}/{}", owner.name))
            }
            _ if metadata
                .annotations
                .is_some_and(|a| a.contains_key("kubernetes.io/config.mirror")) =>
            {
                PodKind::Static
            }
            _ if namespace == own_namespace
                && label("app.kubernetes.io/name") == Some("osupgrade")
                && label("app.kubernetes.io/component") == Some("controller") =>
            {
                PodKind::Controller
            }
            _ => PodKind::Ordinary,
        };
        let is_persistent =
            |v: &&Volume| v.persistent_volume_claim.is_some() || v.ephemeral.is_some();
        Some(Pod {
            namespace,
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            labels,
            kind,
            ready: status.conditions.iter().any(|c| c.type_ == "Ready" && c.status == "True"),
            terminating: metadata.deletion_timestamp.is_some(),
            volumes: spec.volumes.iter().filter(is_persistent).count(),
        })
    }
}
