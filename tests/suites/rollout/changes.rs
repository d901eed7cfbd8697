//! Edits of the spec in mid-flight.

use osupgrade_testbed::{Bed, Fault, Image, Machine, OnReboot, Slot, condition, json};
use serde_json::Value;

use crate::witness::{verdict, wait_for_rest, wait_until_tidy};

/// Moves the target to v3.0.0, and sees the node there after so many reboots in all.
async fn retarget(bed: &Bed, node: &Machine, spec: Value, reboots: usize) {
    bed.upgrade("fleet", &bed.publish("v3.0.0"), spec).await;
    let done = bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!((node.version(), node.reboots()), ("v3.0.0".into(), reboots));
    let history = done.status.unwrap_or_default().version.history;
    assert_eq!(
        history.iter().map(|entry| &*entry.version).collect::<Vec<_>>(),
        ["v3.0.0", "v2.0.0"]
    );
    assert!(history.iter().all(|entry| entry.completion_time.is_some()));
    wait_until_tidy(bed).await;
}

async fn one_node() -> (Bed, Machine) {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    (bed, node)
}

/// Leaves the node's OSUpgradeProgress `pending`, with its preflight passed.
async fn check_only(bed: &Bed, image: &osupgrade_testbed::Published) {
    bed.upgrade("fleet", image, json!({"paused": true})).await;
    bed.wait_for_progress("node-1", |progress| {
        condition(progress, "Upgradeable").is_some_and(|c| c.status == "True")
    })
    .await;
}

#[tokio::test]
async fn a_retarget_while_downloading_or_writing() {
    for phase in ["downloading", "writing"] {
        let (bed, node) = one_node().await;
        let image = bed.images().publish_bytes("v2.0.0", "raw.img", Image::new("v2.0.0").bytes());
        check_only(&bed, &image).await;
        let offset = if phase == "writing" { image.bytes.len() - 1 } else { 0 };
        bed.images().fault(&image, Fault::PauseAt(offset));
        bed.patch_upgrade("fleet", json!({"paused": false})).await;
        bed.wait_for_progress_phase("node-1", phase).await;

        retarget(&bed, &node, json!({"paused": false}), 1).await;
    }
}

#[tokio::test]
async fn a_retarget_of_a_progress_that_last_reported_verifying() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let approval = json!({"rollout": {"groups": [{"name": "all", "requireApproval": true}]}});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), approval).await;
    bed.wait_for_progress_phase("node-1", "staged").await;
    // The phase lasts a moment, so the agent is stopped, and its report put back to that.
    node.agent().kill();
    let progress = bed.progress("node-1").await.metadata.name.unwrap();
    bed.patch_status::<osupgrade_api::OSUpgradeProgress>(
        &progress,
        json!({"phase": "verifying", "staged": null}),
    )
    .await;

    bed.upgrade("fleet", &bed.publish("v3.0.0"), json!({})).await;
    bed.wait_for_progress("node-1", |progress| progress.spec.target_version == "v3.0.0").await;
    node.agent().start();
    retarget(&bed, &node, json!({}), 1).await;
}

#[tokio::test]
async fn a_retarget_while_staged() {
    let (bed, node) = one_node().await;
    let approval = json!({"rollout": {"groups": [{"name": "all", "requireApproval": true}]}});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), approval).await;
    bed.wait_for_progress_phase("node-1", "staged").await;
    retarget(&bed, &node, json!({}), 1).await;
}

#[tokio::test]
async fn a_retarget_while_rebooting_waits_for_the_outcome() {
    let (bed, node) = one_node().await;
    node.on_reboot(OnReboot::Defer);
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;

    bed.upgrade("fleet", &bed.publish("v3.0.0"), json!({})).await;
    bed.wait_for_message("fleet", "node-1 is rebooting").await;
    assert_eq!(bed.progress("node-1").await.spec.target_version, "v2.0.0");
    node.on_reboot(OnReboot::Reboot);

    retarget(&bed, &node, json!({}), 2).await;
    assert_eq!(node.slot(), Slot::A);
    assert!(
        bed.writes().iter().all(|write| write.code != 422),
        "a write to a rebooting progress was tried"
    );
}

#[tokio::test]
async fn a_retarget_when_failed() {
    let (bed, node) = one_node().await;
    bed.upgrade("fleet", &bed.images().publish(&Image::new("v2.0.0").unbootable()), json!({}))
        .await;
    wait_for_rest(&bed, "Halted").await;
    retarget(&bed, &node, json!({}), 2).await;
}

#[tokio::test]
async fn a_retarget_when_rejected() {
    let (bed, node) = one_node().await;
    let image = bed.publish("v2.0.0");
    let mut entry = image.entry();
    entry["size"] = json!(Machine::SLOT_SIZE + 1);
    bed.upgrade(
        "fleet",
        &image,
        json!({"catalog": {"inline": osupgrade_testbed::catalog([entry])}}),
    )
    .await;
    let halted = wait_for_rest(&bed, "Halted").await;
    assert_eq!(
        [verdict(&halted, "Upgradeable"), verdict(&halted, "Failing")],
        ["False/ImageTooLarge", "True/ImageTooLarge"]
    );
    retarget(&bed, &node, json!({}), 1).await;
}
