use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, Client};
use osupgrade_planner::snapshot::Pdb;
use osupgrade_service::deadline;
use serde_json::json;

use crate::error::Error;

pub(crate) async fn list(client: &Client) -> Result<Vec<Pdb>, Error> {
    // They only decide the order of the nodes, so the API server's cache will do.
    let cached = ListParams::default().match_any();
    let listed = deadline(Api::<PodDisruptionBudget>::all(client.clone()).list(&cached)).await;
    let listed = listed.map_err(Error::cannot("list the PodDisruptionBudgets"))?;
    Ok(listed.into_iter().map(trim).collect())
}

fn trim(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Pdb {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    Pdb {
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        // Our own selector has the same JSON as Kubernetes' one.
        selector: spec.selector.and_then(|selector| serde_json::from_value(json!(selector)).ok()),
        disruptions_allowed: status.disruptions_allowed,
        current_healthy: status.current_healthy,
        desired_healthy: status.desired_healthy,
        always_allows_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref()
            == Some("AlwaysAllow"),
    }
}
