use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use osupgrade_api::label;
use osupgrade_catalog::Platform;
use osupgrade_planner::snapshot::{DisruptionProtection, Health, ManagedNodeFields, Node};
use serde::Deserialize;

pub const LOCK_ANNOTATION: &str = "osupgrade.dev/claim";
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const OUTDATED_TAINT: &str = "osupgrade.dev/outdated";
/// In a kubelet's version, the distributions that ship the API server with it.
const BUNDLING: [&str; 3] = ["+k3s", "+rke2", "+k0s"];

/// Where in a Node's metadata something is, with its key.
pub enum Place {
    Label(&'static str),
    Annotation(&'static str),
}

pub fn place_of(protection: DisruptionProtection) -> Place {
    use DisruptionProtection::{ClusterAutoscaler, Karpenter, LoadBalancer};
    match protection {
        LoadBalancer => Place::Label(LOAD_BALANCER_LABEL),
        ClusterAutoscaler => {
            Place::Annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled")
        }
        Karpenter => Place::Annotation("karpenter.sh/do-not-disrupt"),
    }
}

/// A Node without its images, addresses and resources.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = core::Node)]
pub struct NodeObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<core::Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
    node_info: NodeInfo,
    volumes_attached: Vec<core::AttachedVolume>,
    volumes_in_use: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeCondition {
    last_transition_time: Option<Timestamp>,
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    kubelet_version: String,
}

impl From<NodeObject> for Node {
    fn from(NodeObject { metadata, spec, status }: NodeObject) -> Self {
        let labels = metadata.labels.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        let (ours, taints): (Vec<_>, _) =
            spec.taints.into_iter().partition(|taint| taint.key == OUTDATED_TAINT);
        let with_value = |protection: DisruptionProtection| {
            let value = match place_of(protection) {
                Place::Label(key) => labels.get(key),
                Place::Annotation(key) => annotations.get(key),
            };
            Some((protection, value?.clone()))
        };
        let managed = ManagedNodeFields {
            protections: DisruptionProtection::ALL.into_iter().filter_map(with_value).collect(),
            // An annotation that someone has garbled still has to be taken off.
            lock: annotations
                .get(LOCK_ANNOTATION)
                .map(|text| serde_json::from_str(text).unwrap_or_default()),
            unschedulable: spec.unschedulable,
            cordoned_by: annotations.remove(label::CORDONED_BY),
            outdated: !ours.is_empty(),
        };
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let label = |key| labels.get(key).map(String::as_str);
        let attached = &status.volumes_attached;
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            platform: Platform::new(label("kubernetes.io/arch"), label(label::VARIANT)),
            labels,
            health: match ready.map(|condition| condition.status.as_str()) {
                Some("True") => Health::Ready,
                Some("False") => Health::NotReady,
                _ => Health::Unreachable,
            },
            health_since: ready.and_then(|condition| condition.last_transition_time),
            bundles_api_server: BUNDLING
                .iter()
                .any(|d| status.node_info.kubelet_version.contains(d)),
            boot_id: status.node_info.boot_id,
            kubelet: status.node_info.kubelet_version.parse().ok(),
            managed,
            taints,
            volumes_attached: attached.len(),
            volumes_detaching: attached
                .iter()
                .filter(|volume| !status.volumes_in_use.contains(&volume.name))
                .count(),
        }
    }
}
