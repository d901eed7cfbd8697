//! Gates on objects, read from a real API server with the chart's roles.

use k8s_openapi::api::core::v1::Node;
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, NAMESPACE, json};
use serde_json::Value;

fn gate(object: Value, expression: &str) -> Value {
    json!({"rollout": {"gates": [{"name": "db", "object": object, "expression": expression}]}})
}

/// Any kind would do that the controller may not read by default.
fn lease(name: &str, app: &str, holder: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app": app}});
    let spec = json!({"holderIdentity": holder});
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn a_gate_names_the_rule_that_it_lacks_and_then_holds_only_the_node_that_it_is_closed_for() {
    let bed = Bed::new().await;
    let [first, second] = bed.machines().await;
    bed.apply(lease("primary", "db", first.name())).await;
    bed.apply(lease("unrelated", "web", second.name())).await;
    bed.controller().start().await;
    let selector = json!({"matchLabels": {"app": "db"}});
    let leases =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "selector": selector});

    let spec = gate(leases, "object.spec.holderIdentity != node.metadata.name");
    bed.upgrade("fleet", &bed.publish("v2.0.0"), spec).await;
    let rule = r#"{apiGroups: ["coordination.k8s.io"], resources: [leases]}"#;
    bed.wait_for_message("fleet", &format!("may not list leases; add {rule} to")).await;

    let rules = osupgrade_testbed::parse_yaml(&format!("readRules: [{rule}]")).unwrap();
    bed.allow_gates(&rules[0]).await;
    bed.wait_for_progress_phase(second.name(), "completed").await;
    bed.wait_for_message("fleet", "its expression is false for Lease default/primary").await;
    assert_eq!(first.reboot_requests(), 0);

    bed.apply(lease("primary", "db", second.name())).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn a_gate_that_cannot_be_evaluated_blocks_and_says_why() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let own = |kind, name| json!({"apiVersion": "v1", "kind": kind, "namespace": NAMESPACE, "name": name});
    let locks = || own("ConfigMap", "osupgrade-claims");
    let forever = format!("{}true{}", "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(12), ")".repeat(12));
    let no_pods = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "default"});

    bed.upgrade("fleet", &bed.publish("v2.0.0"), gate(locks(), "false")).await;
    for (object, expression, expected) in [
        (own("Secret", "osupgrade-image-urls"), "true", "a gate may not read Secrets"),
        (own("Configmap", "a"), "true", "no kind Configmap in v1"),
        (json!({"apiVersion": "db.example.com/v1", "kind": "Db"}), "true", "no kind Db in"),
        (own("ConfigMap", "absent"), "true", "ConfigMap osupgrade-system/absent does not exist"),
        (no_pods, "true", "no Pod in the namespace default matches"),
        (own("Node", "a"), "true", "leave object.namespace out"),
        (locks(), "object.status.ready", "the field status is missing"),
        (locks(), "object.status ==", "the expression is not valid: line 1"),
        (locks(), &forever, "the expression took more than 2s"),
    ] {
        bed.patch_upgrade("fleet", gate(object, expression)).await;
        bed.wait_for_message("fleet", expected).await;
    }
    assert_eq!(node.reboot_requests(), 0);

    let annotation = json!({"metadata": {"annotations": {"example.com/go": "yes"}}});
    bed.patch::<Node>(node.name(), annotation).await;
    bed.patch_upgrade(
        "fleet",
        gate(locks(), "node.metadata.annotations['example.com/go'] == 'yes'"),
    )
    .await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn the_api_server_refuses_a_gate_of_both_kinds_or_of_neither() {
    let bed = Bed::new().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    let pods = json!({"apiVersion": "v1", "kind": "Pod"});
    let twice = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "selector": {"matchLabels": {"a": "b"}}});
    for (gate, expected) in [
        (json!({"name": "g"}), "exactly one of promQL and object"),
        (json!({"name": "g", "promQL": "up", "object": pods, "expression": "true"}), "exactly one"),
        (json!({"name": "g", "object": pods}), "object and expression go together"),
        (json!({"name": "g", "promQL": "up", "expression": "true"}), "go together"),
        (json!({"name": "g", "object": twice, "expression": "true"}), "not both"),
    ] {
        let patch = json!({"spec": {"rollout": {"gates": [gate]}}});
        let error = bed.try_patch::<OSUpgrade>("fleet", patch).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
