//! Workloads for a drain to meet. Each is in `default`, and its pods have the label `app: NAME`.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};

use crate::{Bed, objects, status, wait_for};

/// With `true`, a drain may evict a pod that has no owner.
pub const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

impl Bed {
    /// Runs a pod with no owner on the node, annotated as safe to evict. `patch` is merged over the Pod.
    pub async fn pod(&self, name: &str, node: &str, patch: Value) -> Pod {
        let mut pod = template(name);
        let metadata = json!({"name": name, "annotations": {SAFE_TO_EVICT_ANNOTATION: "true"}});
        let identity = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
        for patch in [identity, json!({"spec": {"nodeName": node}}), patch] {
            objects::merge(&mut pod, &patch);
        }
        self.apply(pod).await;
        self.wait_for(name, |pod: &Pod| status(pod)["phase"] == "Running").await
    }

    /// Runs a Deployment, and returns its pods once they are Ready.
    pub async fn deployment(&self, name: &str, replicas: usize) -> Vec<Pod> {
        self.workload("Deployment", name, json!({"replicas": replicas})).await;
        self.wait_for_ready_pods(name, replicas).await
    }

    pub async fn stateful_set(&self, name: &str, replicas: usize) -> Vec<Pod> {
        self.workload("StatefulSet", name, json!({"replicas": replicas})).await;
        self.wait_for_ready_pods(name, replicas).await
    }

    /// Runs a DaemonSet, and returns its pods once `nodes` of them are Ready.
    pub async fn daemon_set(&self, name: &str, nodes: usize) -> Vec<Pod> {
        self.workload("DaemonSet", name, json!({})).await;
        self.wait_for_ready_pods(name, nodes).await
    }

    /// Applies a workload of the `apps` group, and does not wait. `spec` is merged over its spec.
    pub async fn workload(&self, kind: &str, name: &str, spec: Value) {
        let mut full =
            json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
        objects::merge(&mut full, &spec);
        self.apply(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": full}))
            .await;
    }

    /// Applies a PodDisruptionBudget for an app's pods, and waits until Kubernetes has seen it.
    pub async fn disruption_budget(&self, name: &str, app: &str, min_available: usize) {
        self.apply(json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": name},
            "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
        }))
        .await;
        self.wait_for(name, |budget: &PodDisruptionBudget| {
            status(budget)["observedGeneration"].as_i64() == budget.metadata.generation
        })
        .await;
    }

    /// Waits until the app has exactly `count` Ready pods that are not terminating.
    pub async fn wait_for_ready_pods(&self, app: &str, count: usize) -> Vec<Pod> {
        let selector = kube::api::ListParams::default().labels(&format!("app={app}"));
        wait_for(&format!("{count} Ready pods of {app}"), async || {
            let mut pods = self.api::<Pod>().list(&selector).await.ok()?.items;
            pods.retain(|pod| pod.metadata.deletion_timestamp.is_none() && is_ready(pod));
            (pods.len() == count).then_some(pods)
        })
        .await
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn template(app: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [{"name": "app", "image": "app.invalid/app"}]},
    })
}
