//! Gates, against a real Prometheus.

use axum::http::{Request, Response};
use osupgrade_testbed::{Bed, NAMESPACE, Prometheus, http, json, tools};
use serde_json::Value;

use crate::witness::{message, verdict};

fn gate(query: &str, span: &str) -> Value {
    json!({"rollout": {"gates": [{"name": "calm", "promQL": query, "for": span}]}})
}

#[tokio::test]
async fn a_gate_passes_only_on_a_result_that_has_lasted_and_holds_on_the_way_back() {
    let (bed, prometheus) = (Bed::new().await, Prometheus::start().await);
    let [node] = bed.machines().await;
    prometheus.expose("errors{team=\"a&b=c\"} 3").await;
    bed.controller().args(&["--prometheus-url", &prometheus.url()]).start().await;
    let calm = r#"errors{team="a&b=c"} == 0"#;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), gate(calm, "0s")).await;
    bed.wait_for_message("fleet", "gate calm is closed: its query returns nothing").await;

    bed.patch_upgrade("fleet", gate("errors ==", "0s")).await;
    let broken = bed.wait_for_message("fleet", "gate calm cannot be evaluated").await;
    assert!(message(&broken).contains("parse error"), "{}", message(&broken));

    prometheus.expose("errors{team=\"a&b=c\"} 0").await;
    bed.patch_upgrade("fleet", gate(calm, "1h")).await;
    bed.wait_for_message("fleet", "its query has not held for 1h").await;
    assert_eq!(node.reboot_requests(), 0);

    bed.patch_upgrade("fleet", gate(calm, "2s")).await;
    bed.wait_for_phase("fleet", "Completed").await;

    prometheus.expose("errors{team=\"a&b=c\"} 9").await;
    let mut back = gate(calm, "0s");
    back["allowDowngradeTo"] = json!("v1.0.0");
    bed.upgrade("fleet", &bed.publish("v1.0.0"), back).await;
    bed.wait_for_message("fleet", "gate calm is closed").await;
    bed.patch_upgrade("fleet", json!({"skipGatesOnRollbackTo": "v1.0.0"})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v1.0.0");
}

#[tokio::test]
async fn a_gate_with_no_prometheus_blocks_and_says_so() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), gate("vector(1)", "0s")).await;
    let blocked = bed.wait_for_message("fleet", "the controller has no --prometheus-url").await;

    assert_eq!(
        (verdict(&blocked, "Reconciling"), node.reboot_requests()),
        ("True/GateUnknown".into(), 0)
    );
}

#[tokio::test]
async fn the_manuals_gate_on_alerts_needs_data_for_all_of_its_time() {
    let manual = std::fs::read_to_string(tools::repository().join("docs/guides/gates.md")).unwrap();
    let query = manual.split_once("promQL: '").unwrap().1.split_once('\'').unwrap().0;
    let (bed, prometheus) = (Bed::new().await, Prometheus::start().await);
    let [_node] = bed.machines().await;
    prometheus.expose("anything 1").await;
    bed.controller().args(&["--prometheus-url", &prometheus.url()]).start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), gate(query, "10m")).await;
    bed.wait_for_message("fleet", "its query has not held for 10m").await;

    bed.patch_upgrade("fleet", gate(query, "0s")).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn prometheus_gets_the_token_and_the_tenant_from_a_secret() {
    let (bed, prometheus) = (Bed::new().await, Prometheus::start().await);
    let behind = prometheus.url();
    // As Mimir's gateway does, this one passes on only what has both.
    let (gateway, _task) = http::serve(move |request: Request<_>| {
        let has = |name, value| request.headers().get(name).is_some_and(|found| found == value);
        let is_allowed = has("authorization", "Bearer hunter2") && has("x-scope-orgid", "edge");
        let url = format!("{behind}{}", request.uri());
        async move {
            match is_allowed {
                true => Some(Response::new(http::get(&url).await.ok()?.into())),
                false => Response::builder().status(401).body("who?".into()).ok(),
            }
        }
    })
    .await;
    let secret = |headers: &str| {
        let metadata = json!({"name": "mimir", "namespace": NAMESPACE});
        let keys = json!({"token": "hunter2\n", "headers": headers});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})
    };
    bed.apply(secret("X-Scope-OrgID: other\n")).await;
    let [_node] = bed.machines().await;
    let url = format!("--prometheus-url=http://{gateway}");
    let controller = bed.controller().args(&[&url, "--prometheus-secret=mimir"]).start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), gate("vector(1)", "0s")).await;
    bed.wait_for_message("fleet", "answered 401 Unauthorized to what the Secret mimir has").await;

    bed.apply(secret("X-Scope-OrgID: edge\n")).await;
    bed.patch_upgrade("fleet", gate("vector(2)", "0s")).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert!(!controller.logs().contains("hunter2"));
}
