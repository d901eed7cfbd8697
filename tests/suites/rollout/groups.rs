//! Groups, approvals and soak times.

use osupgrade_testbed::{Bed, Machine, json};
use serde_json::Value;

use crate::witness::{message, verdict, wait_for_count, wait_for_rest};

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
async fn a_canary_that_restarts_in_its_soak_without_showing_not_ready_has_failed_for_good() {
    let (bed, node, yellow) = node_and_canary().await;
    let rollout = json!({"maxFailures": 5, "groups": [canary("1h")]});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": rollout})).await;
    bed.wait_for_message("fleet", "group canary soaks until").await;

    yellow.set_stays_ready_while_down(true);
    yellow.power_cycle();
    wait_for_rest(&bed, "Halted").await;
    bed.wait_for_progress_phase("yellow", "failed").await;

    let halted = wait_for_count(&bed, "staged", 1).await;
    assert_eq!((verdict(&halted, "Failing"), node.reboots()), ("True/SoakFailed".into(), 0));
    assert!(message(&halted).contains("no node of group canary succeeded"), "{}", message(&halted));
}
