//! Nodes that join, leave, are skipped, or are selected twice.

use k8s_openapi::api::core::v1::Node;
use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Bed, OnReboot, json, status, wait_until};

use crate::witness::{label_node, message, verdict, wait_for_count, wait_until_tidy};

#[tokio::test]
async fn of_nodes_that_join_later_an_older_is_upgraded_and_a_newer_is_left() {
    let bed = Bed::new().await;
    let current = bed.machine("current").version("v2.0.0").start().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;

    let older = bed.machine("older").start().await;
    let newer = bed.machine("newer").version("v3.0.0").start().await;
    let done = bed
        .wait_for("fleet", |u: &OSUpgrade| {
            status(u)["summary"] == "2/2" && status(u)["nodes"]["skipped"] == 1
        })
        .await;

    assert_eq!((older.version(), newer.version()), ("v2.0.0".into(), "v3.0.0".into()));
    assert_eq!((current.reboots(), newer.reboots()), (0, 0));
    assert_eq!(
        [verdict(&done, "Completed"), verdict(&done, "Failing")],
        ["True/Completed", "False/NoFailures"]
    );
}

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
async fn a_skipped_node_is_left_alone_until_its_label_goes() {
    let bed = Bed::new().await;
    let [_other] = bed.machines().await;
    let skipped = bed.machine("skipped").start().await;
    label_node(&bed, "skipped", "osupgrade.dev/skip", json!("")).await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    let done = bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(
        (&status(&done)["summary"], &status(&done)["nodes"]["skipped"]),
        (&json!("1/1"), &json!(1))
    );
    assert_eq!(bed.list::<OSUpgradeProgress>().await.len(), 1);

    label_node(&bed, "skipped", "osupgrade.dev/skip", json!(null)).await;
    wait_for_count(&bed, "done", 2).await;
    assert_eq!(skipped.version(), "v2.0.0");
}

#[tokio::test]
async fn when_the_claimed_node_is_deleted_the_next_starts_and_a_namesake_inherits_nothing() {
    let bed = Bed::new().await;
    let first = bed.machine("first").control_plane().start().await;
    let [second] = bed.machines().await;
    first.on_reboot(OnReboot::StayOff);
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    first.wait_until_down().await;
    let old_child = bed.child("first").await.metadata.name.unwrap();

    bed.delete::<Node>("first").await;
    let done = bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((second.version(), &status(&done)["summary"]), ("v2.0.0".into(), &json!("1/1")));
    bed.wait_until_gone::<OSUpgradeProgress>(&old_child).await;

    bed.machine("first").bare_node().await;
    let child = bed.wait_for_child("first", |_| true).await;
    assert_eq!(Some(child.spec.node_uid), bed.get::<Node>("first").await.metadata.uid);
    assert_eq!((json!(child.spec.hold_at), child.status), (json!("Download"), None));
    wait_until_tidy(&bed).await;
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
async fn a_node_belongs_to_the_upgrade_of_highest_priority_that_has_a_target() {
    let bed = Bed::new().await;
    let [plain] = bed.machines().await;
    let special = bed.machine("special").label("tier", "edge").start().await;
    let edge = json!({"priority": 1, "nodeSelector": {"matchLabels": {"tier": "edge"}}});
    bed.upgrade("edge", &bed.publish("v3.0.0"), edge).await;
    let image = bed.publish("v2.0.0");
    bed.upgrade("fleet", &image, json!({})).await;
    bed.upgrade("typo", &image, json!({"priority": 9, "desiredVersion": "v2.0.O"})).await;
    bed.controller().start().await;

    bed.wait_for_phase("edge", "Completed").await;
    let fleet = bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(
        (plain.version(), special.version(), special.reboots()),
        ("v2.0.0".into(), "v3.0.0".into(), 1)
    );
    assert_eq!(status(&fleet)["nodes"]["skipped"], 1);
    assert!(message(&bed.get("typo").await).contains("no version v2.0.O"));
}

#[tokio::test]
async fn an_upgrade_that_loses_a_rebooting_node_lets_go_once_the_reboot_has_ended() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    bed.upgrade("old", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;
    let rebooting = bed.child("node-1").await;

    bed.upgrade("fleet", &bed.publish("v3.0.0"), json!({"priority": 1})).await;
    bed.wait_for("old", |old: &OSUpgrade| status(old)["nodes"]["skipped"] == 1).await;
    let untouched: OSUpgradeProgress = bed.get(rebooting.metadata.name.as_ref().unwrap()).await;
    assert_eq!((untouched.spec, untouched.metadata.deletion_timestamp), (rebooting.spec, None));

    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((node.version(), node.reboots()), ("v3.0.0".into(), 2));
    wait_until("the old child to go", async || bed.list::<OSUpgradeProgress>().await.len() == 1)
        .await;
}

#[tokio::test]
async fn a_child_written_by_hand_is_not_adopted() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.child_by_hand("node-1", "fleet", json!({"holdAt": "Download"})).await;

    bed.controller().start().await;
    bed.wait_for_phase("fleet", "Completed").await;

    let own: OSUpgradeProgress = bed.get("node-1").await;
    assert_eq!(
        (own.metadata.generation, own.metadata.owner_references, own.metadata.finalizers),
        (Some(1), None, None)
    );
}
