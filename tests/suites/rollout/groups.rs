//! Groups, approvals and soak times.

use k8s_openapi::api::core::v1::Node;
use osupgrade_testbed::{Bed, Machine, json, status};
use serde_json::Value;

use crate::witness::{cordons, message, verdict, wait_for_count, wait_for_rest};

/// `node-1`, and a canary that comes after it by name.
async fn node_and_canary() -> (Bed, Machine, Machine) {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let canary = bed.machine("yellow").label("canary", "yes").start().await;
    bed.controller().start().await;
    (bed, node, canary)
}

fn canary(soak: &str) -> Value {
    json!({"name": "canary", "nodeSelector": {"matchLabels": {"canary": "yes"}}, "soak": soak})
}

#[tokio::test]
async fn the_rest_wait_for_the_canarys_soak_and_then_for_their_approval() {
    let (bed, node, _canary) = node_and_canary().await;
    let nodes = bed.record::<Node>().await;
    let groups = |soak| json!([canary(soak), {"name": "rest", "requireApproval": true}]);
    let rollout = json!({"maxUnavailable": 2, "groups": groups("1h")});
    bed.upgrade(
        "fleet",
        &bed.publish("v2.0.0"),
        json!({"rollout": rollout, "approvals": {"rest": "v1.9.0"}}),
    )
    .await;

    bed.wait_for_message("fleet", "group canary soaks until").await;
    let soaking = wait_for_count(&bed, "staged", 1).await;
    assert_eq!((&status(&soaking)["summary"], node.reboots()), (&json!("0/2"), 0));

    bed.patch_upgrade("fleet", json!({"rollout": {"groups": groups("2s")}})).await;
    let waiting = bed.wait_for_message("fleet", "set spec.approvals.rest to v2.0.0").await;
    let groups = waiting.status.unwrap().groups;
    let groups: Vec<_> = groups
        .iter()
        .map(|g| (&*g.name, &*g.conditions[0].status, &*g.last_applied_version))
        .collect();
    assert_eq!(groups, [("canary", "False", "v2.0.0"), ("rest", "True", "")]);

    bed.patch_upgrade("fleet", json!({"approvals": {"rest": "2.0.0"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(cordons(&nodes), [["yellow"], ["node-1"]]);
}

#[tokio::test]
async fn a_canary_that_turns_unhealthy_in_its_soak_has_failed_for_good() {
    let (bed, node, yellow) = node_and_canary().await;
    let rollout = json!({"maxFailures": 5, "groups": [canary("1h")]});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": rollout})).await;
    bed.wait_for_message("fleet", "group canary soaks until").await;

    yellow.set_node_ready(false);
    wait_for_rest(&bed, "Halted").await;
    yellow.set_node_ready(true);
    yellow.wait_until_node_ready().await;
    bed.wait_for_child_phase("yellow", "failed").await;

    let halted = wait_for_count(&bed, "staged", 1).await;
    assert_eq!((verdict(&halted, "Failing"), node.reboots()), ("True/SoakFailed".into(), 0));
    assert!(message(&halted).contains("no node of group canary succeeded"), "{}", message(&halted));
}

#[tokio::test]
async fn a_mistyped_canary_selector_holds_up_the_rest() {
    let (bed, node, yellow) = node_and_canary().await;
    let typo = json!({"name": "canary", "nodeSelector": {"matchLabels": {"cannary": "yes"}}});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"groups": [typo]}})).await;

    let waiting = wait_for_count(&bed, "staged", 2).await;

    assert_eq!(verdict(&waiting, "Reconciling"), "True/EmptyGroup");
    assert!(message(&waiting).starts_with("group canary has no node"), "{}", message(&waiting));
    assert_eq!(node.reboot_requests() + yellow.reboot_requests(), 0);
}
