use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use osupgrade_planner::snapshot::{Pod, PodKind, PodOwner};
use serde::Deserialize;
use serde::de::IgnoredAny;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// How the static pods of a control plane begin their names, where they lack `tier: control-plane`.
const CONTROL_PLANE_PODS: [&str; 4] =
    ["etcd-", "kube-apiserver-", "kube-controller-manager-", "kube-scheduler-"];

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
    tolerations: Vec<core::Toleration>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<core::PersistentVolumeClaimVolumeSource>,
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<core::EmptyDirVolumeSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodStatus {
    phase: String,
    conditions: Vec<core::PodCondition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct ContainerStatus {
    #[serde(default, rename = "containerID")]
    container_id: String,
    ready: bool,
}

impl PodObject {
    pub(crate) fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// `None` for an ordinary pod that has finished. `own_namespace` is the controller's.
    pub(crate) fn trim(self, own_namespace: &str) -> Option<Pod> {
        let Self { metadata, spec, status } = self;
        let mut owners = metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true));
        let (namespace, name) = (metadata.namespace?, metadata.name?);
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let label = |key: &str| labels.get(key).map(String::as_str);

        let kind = match owner {
            Some(owner) if owner.kind == "DaemonSet" => {
                PodKind::Daemon(format!("{namespace}/{}", owner.name))
            }
            _ if annotations.contains_key("kubernetes.io/config.mirror") => PodKind::Static {
                control_plane: label("tier") == Some("control-plane")
                    || CONTROL_PLANE_PODS.iter().any(|prefix| name.starts_with(prefix)),
            },
            _ if namespace == own_namespace
                && label("app.kubernetes.io/name") == Some("osupgrade")
                && label("app.kubernetes.io/component") == Some("controller") =>
            {
                PodKind::Controller
            }
            _ if label(osupgrade_api::label::HOOK).is_some() => PodKind::Hook,
            _ => PodKind::Ordinary,
        };
        let has_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        if has_finished && matches!(kind, PodKind::Ordinary | PodKind::Controller | PodKind::Hook) {
            return None;
        }
        let is_ready = status.conditions.iter().any(|c| c.type_ == "Ready" && c.status == "True");
        let running = status.container_statuses.into_iter().find(|container| container.ready);
        let claims = spec.volumes.iter().filter_map(|volume| volume.claim(&name));
        Some(Pod {
            uid: metadata.uid.unwrap_or_default(),
            kind,
            owner: match owner {
                Some(owner) if owner.kind == "ReplicaSet" => PodOwner::ReplicaSet,
                Some(_) => PodOwner::Other,
                None => PodOwner::None,
            },
            ready: is_ready && !has_finished,
            pending: status.phase == "Pending",
            deleted: metadata.deletion_timestamp.map(|time| time.0),
            claims: claims.map(|claim| format!("{namespace}/{claim}")).collect(),
            empty_dir: empty_dir_on_disk(&spec.volumes, &annotations),
            safe_to_evict: annotations
                .get(SAFE_TO_EVICT)
                .and_then(|v| v.to_lowercase().parse().ok()),
            tolerates_cordon: spec.tolerations.iter().any(tolerates_cordon),
            container_id: running.map(|container| container.container_id).unwrap_or_default(),
            last_absent: None,
            namespace,
            name,
            labels,
        })
    }
}

impl Volume {
    /// The name of its PersistentVolumeClaim. That of an ephemeral volume is made from two names.
    fn claim(&self, pod: &str) -> Option<String> {
        let own = self.ephemeral.map(|_| format!("{pod}-{}", self.name));
        self.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(own)
    }
}

/// One in memory or in huge pages would not outlast the reboot anyway.
fn empty_dir_on_disk(volumes: &[Volume], annotations: &BTreeMap<String, String>) -> Option<String> {
    let safe = annotations.get(SAFE_VOLUMES).map_or("", String::as_str).split(',').map(str::trim);
    let is_at_risk = |volume: &&Volume| {
        volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref().is_none_or(str::is_empty))
            && safe.clone().all(|name| name != volume.name)
    };
    volumes.iter().find(is_at_risk).map(|volume| volume.name.clone())
}

fn tolerates_cordon(toleration: &core::Toleration) -> bool {
    let is =
        |field: &Option<String>, value| field.as_deref().is_none_or(|v| v.is_empty() || v == value);
    is(&toleration.key, "node.kubernetes.io/unschedulable") && is(&toleration.effect, "NoSchedule")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(mut object: Value) -> Option<Pod> {
        object["metadata"]["namespace"] = "ns".into();
        object["metadata"]["name"] = object["metadata"]["name"].as_str().unwrap_or("p").into();
        serde_json::from_value::<PodObject>(object).unwrap().trim("osupgrade-system")
    }

    fn owned_by(kind: &str, controller: bool) -> Value {
        json!([{"apiVersion": "v1", "kind": kind, "name": "o", "uid": "1", "controller": controller}])
    }

    #[test]
    fn only_a_controlling_owner_creates_a_pod_again() {
        for (kind, controller, owner) in [
            ("ReplicaSet", true, PodOwner::ReplicaSet),
            ("Job", true, PodOwner::Other),
            ("ConfigMap", false, PodOwner::None),
        ] {
            let object = json!({"metadata": {"ownerReferences": owned_by(kind, controller)}});
            assert_eq!(pod(object).unwrap().owner, owner);
        }
    }

    #[test]
    fn an_empty_dir_counts_if_it_is_on_disk_and_not_declared_safe() {
        let volumes = json!([
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            {"name": "cache", "emptyDir": {}},
            {"name": "data", "emptyDir": {"sizeLimit": "1Gi"}},
            {"name": "db", "persistentVolumeClaim": {"claimName": "db-0"}},
            {"name": "scratch", "ephemeral": {}},
        ]);
        for (safe, at_risk) in [("", Some("cache")), ("cache", Some("data")), ("cache, data", None)]
        {
            let annotations = json!({SAFE_VOLUMES: safe, SAFE_TO_EVICT: "False"});
            let object =
                json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}});
            let pod = pod(object).unwrap();
            assert_eq!((pod.empty_dir.as_deref(), pod.safe_to_evict), (at_risk, Some(false)));
            assert_eq!(pod.claims, ["ns/db-0", "ns/p-scratch"]);
        }
    }

    #[test]
    fn the_default_tolerations_do_not_cover_a_cordon() {
        for (toleration, tolerates) in [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}), true),
            (
                json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}),
                false,
            ),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            let object = json!({"spec": {"tolerations": [toleration]}});
            assert_eq!(pod(object).unwrap().tolerates_cordon, tolerates, "{toleration}");
        }
    }

    #[test]
    fn a_failed_pod_is_kept_as_not_ready_only_if_it_belongs_to_its_node() {
        let status =
            json!({"phase": "Failed", "conditions": [{"type": "Ready", "status": "True"}]});
        let of =
            |kind| json!({"metadata": {"ownerReferences": owned_by(kind, true)}, "status": status});
        assert_eq!(pod(of("DaemonSet")).map(|pod| pod.ready), Some(false));
        assert_eq!(pod(of("ReplicaSet")), None);
    }

    #[test]
    fn the_control_planes_static_pods_are_known_by_label_or_name() {
        for (name, tier, control_plane) in [
            ("cloud-controller-manager-a", "control-plane", true),
            ("etcd-manager-main-a", "", true),
            ("kube-vip-a", "", false),
        ] {
            let annotations = json!({"kubernetes.io/config.mirror": "x"});
            let metadata =
                json!({"name": name, "labels": {"tier": tier}, "annotations": annotations});
            assert_eq!(
                pod(json!({"metadata": metadata})).unwrap().kind,
                PodKind::Static { control_plane }
            );
        }
    }
}
