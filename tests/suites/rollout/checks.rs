//! A group's checks, against a real API server and a real Prometheus.

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, Prometheus, json};
use serde_json::Value;

fn group(soak: &str, check: Value) -> Value {
    json!({"rollout": {"groups": [{"name": "default", "soak": soak, "checks": [check]}]}})
}

#[tokio::test]
async fn a_check_holds_the_soak_without_data_and_fails_the_node_only_on_its_own_errors() {
    let (bed, prometheus) = (Bed::new().await, Prometheus::start().await);
    let [node] = bed.machines().await;
    prometheus.expose(r#"errors{node="other"} 9"#).await;
    bed.controller().args(&["--prometheus-url", &prometheus.url()]).start().await;
    let (data, errors) = (r#"errors{node=~"$node"}"#, "errors{node=$node} > 0 # a comment");
    let check = json!({"name": "shop", "promQL": data, "failWhen": errors, "for": "2s"});

    bed.upgrade("fleet", &bed.publish("v2.0.0"), group("1s", check.clone())).await;
    bed.wait_for_message("fleet", "its promQL query returns nothing").await;
    prometheus.expose(&format!(r#"errors{{node="{}"}} 3"#, node.name())).await;
    bed.wait_for_message("fleet", "SoakFailed: check shop failed for 2s").await;

    let pods = json!({"apiVersion": "v1", "kind": "Pod"});
    let mixed = json!({"name": "c", "object": pods, "expression": "true", "failWhen": "up"});
    for (spec, expected) in [
        (group("0s", check), "give the group a soak"),
        (group("1m", json!({"name": "c"})), "exactly one of promQL and object"),
        (group("1m", mixed), "failWhen goes with promQL"),
    ] {
        let error = bed.try_patch::<OSUpgrade>("fleet", json!({"spec": spec})).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
