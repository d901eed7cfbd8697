use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use osupgrade_planner::snapshot::{Pod, PodKind};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// A Pod without its containers.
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
