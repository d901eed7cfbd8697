//! What goes wrong, how it shows, and the way out.

use k8s_openapi::api::core::v1::Node;
use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Bed, Fault, Image, OnReboot, catalog, json, status, wait_until};

use crate::witness::{
    cordons, label_node, message, verdict, wait_for_count, wait_for_rest, wait_until_tidy,
};

#[tokio::test]
async fn a_bad_catalog_or_image_shows_its_cause_and_no_node_is_cordoned() {
    let bed = Bed::new().await;
    let _nodes: [_; 2] = bed.machines().await;
    let nodes = bed.record::<Node>().await;
    bed.controller().start().await;
    let image = bed.publish("v2.0.0");

    bed.upgrade(
        "fleet",
        &image,
        json!({"catalog": {"inline": "images:\n  - version: v2.0.0\n    url: 7\n"}}),
    )
    .await;
    let invalid = bed.wait_for_phase("fleet", "Halted").await;
    assert_eq!(
        [verdict(&invalid, "ReleaseAccepted"), verdict(&invalid, "Stalled")],
        ["False/CatalogInvalid", "True/CatalogInvalid"]
    );
    assert!(
        message(&invalid).starts_with("the inline catalog is invalid: line "),
        "{}",
        message(&invalid)
    );

    bed.upgrade("fleet", &image, json!({"desiredVersion": "v2.0.1"})).await;
    let missing =
        bed.wait_for_message("fleet", "the catalog has no version v2.0.1; it has v2.0.0").await;
    assert_eq!(verdict(&missing, "ReleaseAccepted"), "False/VersionNotFound");
    assert!(bed.list::<OSUpgradeProgress>().await.is_empty());

    bed.images().fault(&image, Fault::Status(503));
    bed.upgrade("fleet", &image, json!({"rollout": {"stagingRetryInterval": "0s"}})).await;
    let unreachable = bed.wait_for_message("fleet", "503").await;
    assert_eq!(status(&unreachable)["phase"], "Pending");

    bed.images().fault(&image, Fault::Status(404));
    let gone = wait_for_count(&bed, "failed", 2).await;
    assert_eq!(
        [verdict(&gone, "Failing"), verdict(&gone, "Stalled")],
        ["True/DownloadFailed", "True/TooManyFailures"]
    );
    assert!(
        message(&gone).contains("404") && message(&gone).contains("maxStagingFailures allows 1"),
        "{}",
        message(&gone)
    );
    assert_eq!(cordons(&nodes), Vec::<Vec<String>>::new());
}

#[tokio::test]
async fn an_image_that_does_not_boot_costs_one_node_one_reboot() {
    let bed = Bed::new().await;
    let machines: [_; 3] = bed.machines().await;
    let controller = bed.controller().start().await;

    bed.upgrade("fleet", &bed.images().publish(&Image::new("v2.0.0").unbootable()), json!({}))
        .await;
    let halted = wait_for_rest(&bed, "Halted").await;

    assert_eq!(verdict(&halted, "Failing"), "True/RolledBack");
    assert!(
        message(&halted).contains("1 node failed, maxFailures allows 0"),
        "{}",
        message(&halted)
    );
    assert_eq!(status(&halted)["failures"][0]["reason"], "RolledBack");
    assert!(machines.iter().all(|machine| machine.version() == "v1.0.0"));
    assert_eq!(machines.iter().map(|machine| machine.reboots()).sum::<usize>(), 1);
    assert_eq!(
        controller.metric("osupgrade_node_failures_total", &[("reason", "RolledBack")]).await,
        Some(1.0)
    );
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_failed_node_is_tried_again_for_a_new_nonce_and_for_nothing_else() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let controller = bed.controller().start().await;
    let image = bed.publish("v2.0.0");
    let mut entry = image.entry();
    entry["checksum"] = json!(bed.publish("v2.0.1").checksum);
    bed.upgrade("fleet", &image, json!({"catalog": {"inline": catalog([entry])}})).await;
    let halted = wait_for_rest(&bed, "Halted").await;
    assert_eq!(
        [verdict(&halted, "Failing"), verdict(&halted, "Stalled")],
        ["True/ChecksumMismatch", "True/NodesFailed"]
    );
    let failed = bed.progress("node-1").await;

    // A mended catalog, a restart, and a spell outside the rollout change nothing.
    bed.upgrade("fleet", &image, json!({})).await;
    controller.stop().await;
    controller.start();
    label_node(&bed, "node-1", "osupgrade.dev/skip", json!("true")).await;
    wait_for_count(&bed, "skipped", 1).await;
    label_node(&bed, "node-1", "osupgrade.dev/skip", json!(null)).await;
    wait_for_count(&bed, "failed", 1).await;
    assert_eq!(bed.progress("node-1").await, failed);

    let upgrades = bed.record::<OSUpgrade>().await;
    bed.patch_upgrade("fleet", json!({"retryNonce": "again"})).await;
    let done = bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(
        (node.version(), verdict(&done, "Failing")),
        ("v2.0.0".into(), "False/NoFailures".into())
    );
    let staging =
        |u: &OSUpgrade| message(u).starts_with("staging") || message(u).contains("draining");
    let under_way: Vec<_> =
        upgrades.states().into_iter().filter(staging).map(|u| verdict(&u, "Failing")).collect();
    assert!(
        !under_way.is_empty() && under_way.iter().all(|v| v == "True/ChecksumMismatch"),
        "{under_way:?}"
    );
}

#[tokio::test]
async fn deleting_a_failed_progress_tries_its_node_again() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let image = bed.publish("v2.0.0");
    bed.images().fault(&image, Fault::Status(404));
    bed.upgrade("fleet", &image, json!({"rollout": {"stagingRetryInterval": "0s"}})).await;
    wait_for_rest(&bed, "Halted").await;

    bed.images().heal(&image);
    bed.delete::<OSUpgradeProgress>(&bed.progress("node-1").await.metadata.name.unwrap()).await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(node.version(), "v2.0.0");
}

#[tokio::test]
async fn a_node_that_is_stuck_is_told_of_once() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::StayOff);
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_until_down().await;
    bed.patch_upgrade("fleet", json!({"rollout": {"progressDeadline": "1s"}})).await;
    bed.wait_for_phase("fleet", "Halted").await;
    let is_halt = |reason: &Option<String>| reason.as_deref() == Some("Halted");
    wait_until("the event", async || bed.events().await.iter().any(|event| is_halt(&event.reason)))
        .await;
    let (logs, events) = (controller.logs(), bed.events().await.len());

    let passes = async || {
        controller.metric("osupgrade_reconcile_duration_seconds_count", &[]).await.unwrap()
    };
    let (start, mut nudges) = (passes().await, 0);
    wait_until("twenty passes", async || {
        nudges += 1;
        label_node(&bed, "node-1", "nudge", json!(nudges.to_string())).await;
        passes().await >= start + 20.0
    })
    .await;

    assert_eq!((controller.logs(), bed.events().await.len()), (logs.clone(), events));
    assert!(logs.lines().all(|line| line.len() < 400), "{logs}");
}
