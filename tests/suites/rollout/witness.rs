//! What the tests look at.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, Recording, condition, cordoned, json, status, wait_until};
use serde_json::Value;

/// `True/Completed`
pub(crate) fn verdict(upgrade: &OSUpgrade, kind: &str) -> String {
    condition(upgrade, kind).map_or("absent".into(), |c| format!("{}/{}", c.status, c.reason))
}

pub(crate) fn message(upgrade: &OSUpgrade) -> String {
    upgrade.status.clone().unwrap_or_default().message
}

pub(crate) async fn wait_for_count(bed: &Bed, state: &str, count: usize) -> OSUpgrade {
    bed.wait_for("fleet", |upgrade: &OSUpgrade| {
        let status = status(upgrade);
        status["nodes"][state] == count
            && status["observedGeneration"] == json!(upgrade.metadata.generation)
    })
    .await
}

/// Waits until the upgrade is in this phase with no node out of service.
pub(crate) async fn wait_for_rest(bed: &Bed, phase: &str) -> OSUpgrade {
    bed.wait_for("fleet", |upgrade: &OSUpgrade| {
        let status = status(upgrade);
        status["phase"] == phase
            && status["disrupted"].is_null()
            && status["observedGeneration"] == json!(upgrade.metadata.generation)
    })
    .await
}

/// Waits until no Node has a cordon or anything else that the controller adds, and none is locked.
pub(crate) async fn wait_until_tidy(bed: &Bed) {
    wait_until("the Nodes and the locks to be clear", async || {
        let locks = bed.find::<ConfigMap>("osupgrade-claims").await;
        locks.and_then(|locks| locks.data).is_none()
            && bed.list::<Node>().await.iter().all(|node| !cordoned(node) && marks(node).is_empty())
    })
    .await;
}

/// The keys of a Node's labels, annotations and taints that the controller may add.
pub(crate) fn marks(node: &Node) -> Vec<String> {
    let metadata = [&node.metadata.labels, &node.metadata.annotations];
    let keys = metadata.into_iter().flatten().flat_map(|map| map.keys());
    let taints =
        node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| &taint.key);
    let ours =
        ["osupgrade.dev/c", "osupgrade.dev/outdated", "load-balancers", "autoscaler", "karpenter"];
    keys.chain(taints).filter(|key| ours.iter().any(|part| key.contains(part))).cloned().collect()
}

/// The set of cordoned Nodes, each time that it grew.
pub(crate) fn cordons(nodes: &Recording<Node>) -> Vec<Vec<String>> {
    let (mut now, mut history) = (BTreeSet::new(), Vec::new());
    for node in nodes.states() {
        let name = node.metadata.name.clone().unwrap_or_default();
        if !cordoned(&node) {
            now.remove(&name);
        } else if now.insert(name) {
            history.push(now.iter().cloned().collect());
        }
    }
    history
}

pub(crate) async fn label_node(bed: &Bed, node: &str, key: &str, value: Value) {
    bed.patch::<Node>(node, json!({"metadata": {"labels": {key: value}}})).await;
}

pub(crate) async fn cordon(bed: &Bed, node: &str, unschedulable: bool) {
    bed.patch::<Node>(node, json!({"spec": {"unschedulable": unschedulable}})).await;
}

/// A pod on the node that no drain can evict, until its PodDisruptionBudget, named as it is, goes.
pub(crate) async fn pin(bed: &Bed, name: &str, node: &str) {
    bed.pod(name, node, json!({})).await;
    bed.wait_for_ready_pods(name, 1).await;
    bed.disruption_budget(name, name, 1).await;
}
