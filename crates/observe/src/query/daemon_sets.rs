//! Which nodes a DaemonSet wants a pod on.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{NodeSelectorTerm, PodSpec};
use kube::{Api, Client};
use osupgrade_api::LabelSelector;
use osupgrade_service::deadline;
use serde_json::json;

use crate::error::Error;

/// Selectors of which a node must match one. There are none if the DaemonSet is gone or going.
pub(super) async fn node_selectors(
    client: &Client,
    set: &str,
) -> Result<Vec<LabelSelector>, Error> {
    let (namespace, name) = set.split_once('/').unwrap_or_default();
    let found =
        deadline(Api::<DaemonSet>::namespaced(client.clone(), namespace).get_opt(name)).await;
    let found = found.map_err(Error::cannot(format!("read the DaemonSet {set}")))?;
    let found = found.filter(|set| set.metadata.deletion_timestamp.is_none());
    Ok(found.and_then(|set| set.spec?.template.spec).map(selectors_of).unwrap_or_default())
}

/// What a label selector cannot say, such as `Gt` or `matchFields`, is left out. The result may then
/// select more nodes than the DaemonSet does, which errs towards waiting for its pod.
fn selectors_of(pod: PodSpec) -> Vec<LabelSelector> {
    let required = pod
        .affinity
        .and_then(|all| all.node_affinity?.required_during_scheduling_ignored_during_execution);
    let terms = required.map_or(vec![NodeSelectorTerm::default()], |r| r.node_selector_terms);
    let selector = |term: NodeSelectorTerm| LabelSelector {
        match_labels: pod.node_selector.clone().unwrap_or_default(),
        match_expressions: (term.match_expressions.into_iter().flatten())
            .filter_map(|requirement| serde_json::from_value(json!(requirement)).ok())
            .collect(),
    };
    terms.into_iter().map(selector).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_selector_holds_with_each_term_of_the_affinity() {
        let terms = json!([
            {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]},
            {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["4"]}]},
        ]);
        let affinity =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let pod = json!({"nodeSelector": {"os": "linux"}, "affinity": {"nodeAffinity": affinity}});
        assert_eq!(
            json!(selectors_of(serde_json::from_value(pod).unwrap())),
            json!([
                {"matchLabels": {"os": "linux"}, "matchExpressions": [{"key": "gpu", "operator": "Exists"}]},
                {"matchLabels": {"os": "linux"}},
            ])
        );
        assert_eq!(selectors_of(PodSpec::default()), [LabelSelector::default()]);
    }
}
