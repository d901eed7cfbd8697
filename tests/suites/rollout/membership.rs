//! Nodes that join, leave, are skipped, or are selected twice.

use osupgrade_api::OSUpgradeProgress;
use osupgrade_testbed::{Bed, OnReboot, json};

use crate::witness::{label_node, wait_for_count, wait_until_tidy};

#[tokio::test]
async fn a_node_goes_back_only_to_the_version_that_is_allowed() {
    let bed = Bed::new().await;
    let node = bed.machine("node-1").version("v3.0.0").start().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"allowDowngradeTo": "v1.0.0"})).await;
    bed.wait_for_message("fleet", "node-1 runs a later version").await;

    bed.patch_upgrade("fleet", json!({"allowDowngradeTo": "2.0.0"})).await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(node.version(), "v2.0.0");
}

#[tokio::test]
async fn a_node_that_never_comes_back_is_written_off_by_the_skip_label() {
    let bed = Bed::new().await;
    let dead = bed.machine("dead").label("canary", "yes").start().await;
    let [other] = bed.machines().await;
    dead.on_reboot(OnReboot::StayOff);
    bed.controller().start().await;
    let image = bed.publish("v2.0.0");
    bed.upgrade("fleet", &image, json!({"nodeSelector": {"matchLabels": {"canary": "yes"}}})).await;
    dead.wait_until_down().await;
    bed.patch_upgrade("fleet", json!({"nodeSelector": null})).await;
    wait_for_count(&bed, "staged", 1).await;

    label_node(&bed, "dead", "osupgrade.dev/skip", json!("true")).await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(other.version(), "v2.0.0");
    assert_eq!(bed.list::<OSUpgradeProgress>().await.len(), 1);
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_progress_written_by_hand_is_not_adopted() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.progress_by_hand("node-1", "fleet", json!({"holdAt": "Download"})).await;

    bed.controller().start().await;
    bed.wait_for_phase("fleet", "Completed").await;

    let own: OSUpgradeProgress = bed.get("node-1").await;
    assert_eq!(
        (own.metadata.generation, own.metadata.owner_references, own.metadata.finalizers),
        (Some(1), None, None)
    );
}
