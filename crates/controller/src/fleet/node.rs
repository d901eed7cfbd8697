use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use osupgrade_api::label;
use osupgrade_catalog::{KubernetesVersion, Platform};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const CLAIM_ANNOTATION: &str = "osupgrade.dev/claim";
const OUTDATED_TAINT: &str = "osupgrade.dev/outdated";
const CONTROL_PLANE_LABELS: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

/// A Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub revision: String,
    pub labels: BTreeMap<String, String>,
    pub platform: Platform,
    pub health: Health,
    pub boot_id: String,
    pub kubelet: Option<KubernetesVersion>,
    pub marks: Marks,
    /// All but ours.
    pub taints: Vec<core::Taint>,
    pub volumes_attached: usize,
    /// Of those, the ones that no pod has mounted.
    pub volumes_detaching: usize,
}

/// A Node's `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Health {
    Ready,
    NotReady,
    /// Its kubelet is silent.
    #[default]
    Unreachable,
}

/// Everything on a Node that the controller may write. It changes in one patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub claim: Option<ClaimMark>,
    pub unschedulable: bool,
    /// The upgrade that set `unschedulable`, if one did.
    pub cordoned_by: Option<String>,
    /// The shields that the Node has, from anyone.
    pub shields: BTreeSet<Shield>,
    /// A `PreferNoSchedule` taint, which steers evicted pods to nodes that are done.
    pub outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimMark {
    pub id: String,
    /// The shields that we added, and so may remove.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub added: BTreeSet<Shield>,
}

/// A label or annotation that keeps others off a node while it is out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Shield {
    LoadBalancer,
    ClusterAutoscaler,
    Karpenter,
}

impl Shield {
    pub const ALL: [Self; 3] = [Self::LoadBalancer, Self::ClusterAutoscaler, Self::Karpenter];

    fn key(self) -> &'static str {
        match self {
            Self::LoadBalancer => "node.kubernetes.io/exclude-from-external-load-balancers",
            Self::ClusterAutoscaler => "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            Self::Karpenter => "karpenter.sh/do-not-disrupt",
        }
    }

    fn is_label(self) -> bool {
        self == Self::LoadBalancer
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.health == Health::Ready
    }

    pub fn is_control_plane(&self) -> bool {
        CONTROL_PLANE_LABELS.iter().any(|key| self.has_label(key))
    }

    pub fn is_skipped(&self) -> bool {
        self.has_label(label::SKIP)
    }

    fn has_label(&self, key: &str) -> bool {
        self.labels.get(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }
}

/// A Node as served, less its bulk: images, addresses and resources are never decoded.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = core::Node)]
pub(crate) struct NodeObject {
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
#[serde(default)]
struct NodeCondition {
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
        let has = |shield: &Shield| {
            if shield.is_label() { &labels } else { &annotations }.contains_key(shield.key())
        };
        let marks = Marks {
            shields: Shield::ALL.into_iter().filter(has).collect(),
            // A mark that was garbled is still a mark, to be taken off.
            claim: annotations
                .get(CLAIM_ANNOTATION)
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
            revision: metadata.resource_version.unwrap_or_default(),
            platform: Platform::new(label("kubernetes.io/arch"), label(label::VARIANT)),
            labels,
            health: match ready.map(|condition| condition.status.as_str()) {
                Some("True") => Health::Ready,
                Some("False") => Health::NotReady,
                _ => Health::Unreachable,
            },
            boot_id: status.node_info.boot_id,
            kubelet: status.node_info.kubelet_version.parse().ok(),
            marks,
            taints,
            volumes_attached: attached.len(),
            volumes_detaching: attached
                .iter()
                .filter(|volume| !status.volumes_in_use.contains(&volume.name))
                .count(),
        }
    }
}

/// The merge patch that gives `node` these marks, and touches nothing else.
pub(crate) fn patch(node: &Node, marks: &Marks) -> Value {
    let old = &node.marks;
    let mut patch = json!({"metadata": {"annotations": {
        CLAIM_ANNOTATION: marks.claim.as_ref().map(|mark| json!(mark).to_string()),
        label::CORDONED_BY: marks.cordoned_by,
    }}});
    for shield in marks.shields.symmetric_difference(&old.shields) {
        let map = if shield.is_label() { "labels" } else { "annotations" };
        patch["metadata"][map][shield.key()] =
            json!(marks.shields.contains(shield).then_some("true"));
    }
    if marks.unschedulable != old.unschedulable {
        patch["spec"]["unschedulable"] = json!(marks.unschedulable.then_some(true));
    }
    if marks.outdated != old.outdated {
        let ours = marks.outdated.then(|| core::Taint {
            key: OUTDATED_TAINT.into(),
            effect: "PreferNoSchedule".into(),
            ..core::Taint::default()
        });
        patch["spec"]["taints"] = json!(node.taints.iter().chain(&ours).collect::<Vec<_>>());
    }
    patch
}
