//! Which children the agent takes on, and what it makes of their specs.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use osupgrade_api::{OSUpgrade, Phase};
use osupgrade_testbed::{Fault, Image, catalog, condition};

use super::*;

async fn child_named(bed: &Bed, name: &str, mut spec: Value) {
    spec["nodeName"] = NODE.into();
    spec["sourceRef"] = json!({"name": "fleet"});
    let (version, kind) = ("osupgrade.dev/v1alpha1", "OSUpgradeProgress");
    bed.apply(
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
    )
    .await;
}

async fn conditions(bed: &Bed) -> [String; 5] {
    let child = bed.get::<OSUpgradeProgress>(NODE).await;
    ["Running", "Completed", "Failing", "ReleaseAccepted", "Upgradeable"]
        .map(|kind| condition(&child, kind).expect(kind).status)
}

#[tokio::test]
async fn a_child_written_by_hand_goes_all_the_way_with_no_controller() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let old_system = machine.slot_bytes(Slot::A);

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!((machine.slot(), machine.version()), (Slot::B, "v2.0.0".into()));
    assert_eq!((machine.reboots(), machine.next_slot()), (1, Some(Slot::B)));
    assert!(machine.slot_bytes(Slot::A) == old_system, "the running slot was written");
    assert_eq!(conditions(&bed).await, ["False", "True", "False", "True", "True"]);
    let status = says(&bed, "Upgraded").await;
    assert_eq!((status.current_version, status.boot_id), ("v2.0.0".into(), machine.boot_id()));

    edit_child(&bed, target(&bed.publish("v3.0.0"))).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!((machine.slot(), machine.version()), (Slot::A, "v3.0.0".into()));
}

#[tokio::test]
async fn a_node_at_the_version_downloads_nothing() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("1.0.0");

    ask_for(&bed, &image, json!({})).await;

    ends(&bed, "completed", "AlreadyAtVersion").await;
    assert_eq!(bed.images().requests(&image).len(), 0);
    assert_untouched(&machine);
}

#[tokio::test]
async fn children_of_another_node_or_of_an_earlier_one_of_this_name_are_left_alone() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"nodeUID": "an-earlier-node"})).await;
    bed.child_by_hand("node-2", "fleet", json!({})).await;

    settle(&bed, &machine).await;

    for name in [NODE, "node-2"] {
        assert_eq!(bed.get::<OSUpgradeProgress>(name).await.status, None);
    }
    assert_untouched(&machine);
    edit_child(&bed, json!({"nodeUID": bed.get::<Node>(NODE).await.uid()})).await;
    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn a_missing_or_unnamed_parent_fails_the_child() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;

    bed.child_by_hand(NODE, "nobody", target(&bed.publish("v2.0.0"))).await;
    assert_eq!(ends(&bed, "failed", "ParentNotFound").await, "there is no OSUpgrade nobody");

    for name in ["", "../nodes?x"] {
        edit_child(&bed, json!({"sourceRef": {"name": name}, "retryNonce": format!("n{name}")}))
            .await;
        assert_has(&ends(&bed, "failed", "ParentNotFound").await, "spec.sourceRef.name");
    }
    assert_untouched(&machine);
}

#[tokio::test]
async fn what_the_catalog_does_not_offer_this_node_is_rejected() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    ask_for(&bed, &image, json!({"holdAt": "Download"})).await;

    for (field, value, reason, named) in [
        ("version", json!("v3.0.0"), "ImageNotFound", "no version v2.0.0"),
        ("arch", json!("arm64"), "ImageNotFound", "amd64"),
        ("requires", json!(["verity"]), "FeatureUnsupported", "verity"),
        ("minVersion", json!("v1.5.0"), "VersionTooOld", "v1.5.0"),
    ] {
        let mut entry = image.entry();
        entry[field] = value;
        bed.patch_upgrade("fleet", json!({"catalog": {"inline": catalog([entry])}})).await;
        edit_child(&bed, json!({"retryNonce": field})).await;
        assert_has(&ends(&bed, "rejected", reason).await, named);
    }
    assert_untouched(&machine);
}

#[tokio::test]
async fn a_downgrade_waits_for_permission() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;

    ask_for(&bed, &bed.publish("v0.9.0"), json!({})).await;
    ends(&bed, "rejected", "DowngradeNotAllowed").await;
    assert_untouched(&machine);

    edit_child(&bed, json!({"allowDowngrade": true})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.version(), "v0.9.0");
}

#[tokio::test]
async fn a_failure_stands_until_the_nonce_changes_and_failing_until_the_outcome() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    bed.images().fault(&image, Fault::Status(404));
    ask_for(&bed, &image, json!({})).await;
    assert_has(&ends(&bed, "failed", "DownloadFailed").await, "404");
    bed.images().heal(&image);

    machine.agent().restart();
    edit_child(&bed, json!({"holdAt": "Reboot", "abort": {"reason": "DrainTimeout"}})).await;
    ends(&bed, "failed", "DownloadFailed").await;
    assert_eq!(bed.images().requests(&image).len(), 1);

    edit_child(&bed, json!({"retryNonce": "again", "abort": null})).await;
    bed.wait_for_child_phase(NODE, "staged").await;
    assert_eq!(conditions(&bed).await, ["True", "False", "True", "True", "True"]);
    edit_child(&bed, json!({"holdAt": null})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(conditions(&bed).await, ["False", "True", "False", "True", "True"]);
}

#[tokio::test]
async fn an_abort_stops_the_work_but_only_a_failed_soak_undoes_a_completion() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_child_phase(NODE, "staged").await;

    let abort = json!({"reason": "DrainTimeout", "message": "pod db-0 stayed"});
    edit_child(&bed, json!({"holdAt": null, "abort": abort})).await;
    assert_eq!(ends(&bed, "failed", "DrainTimeout").await, "pod db-0 stayed");
    assert_undisturbed(&machine);

    edit_child(&bed, target(&bed.publish("v1.0.0"))).await;
    ends(&bed, "completed", "AlreadyAtVersion").await;
    edit_child(&bed, json!({"abort": {"reason": "SoakFailed"}})).await;
    ends(&bed, "failed", "SoakFailed").await;
}

#[tokio::test]
async fn a_child_that_is_being_deleted_never_reboots() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_child_phase(NODE, "staged").await;
    let keep = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    bed.patch::<OSUpgradeProgress>(NODE, keep).await;

    bed.delete::<OSUpgradeProgress>(NODE).await;
    edit_child(&bed, json!({"holdAt": null})).await;
    settle(&bed, &machine).await;

    assert!(!bed.get::<OSUpgradeProgress>(NODE).await.is_rebooting());
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_finished_child_does_not_follow_its_parent_to_another_version() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v1.0.0"), json!({})).await;
    ends(&bed, "completed", "AlreadyAtVersion").await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    machine.agent().restart();
    settle(&bed, &machine).await;

    ends(&bed, "completed", "AlreadyAtVersion").await;
    assert_untouched(&machine);
}

#[tokio::test]
async fn held_children_block_nobody_and_do_not_fight_over_the_slot() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let (second, third) = (bed.publish("v2.0.0"), bed.publish("v3.0.0"));
    ask_for(&bed, &second, json!({"holdAt": "Reboot"})).await;
    bed.wait_for_child_phase(NODE, "staged").await;
    let mut other = target(&third);
    other["holdAt"] = "Reboot".into();

    child_named(&bed, "other", other).await;
    status_of(&bed, "other", |status| status.phase == Phase::Staged).await;
    settle(&bed, &machine).await;
    assert_eq!(machine.version_in(Slot::B).as_deref(), Some("v3.0.0"));

    edit_child(&bed, json!({"holdAt": null})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!((machine.version(), machine.reboots()), ("v2.0.0".into(), 1));
}

#[tokio::test]
async fn a_later_upgrade_does_not_count_as_a_reversion_but_a_return_does() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    ends(&bed, "completed", "Upgraded").await;

    child_named(&bed, "later", target(&bed.images().publish(&Image::new("v3.0.0")))).await;
    status_of(&bed, "later", |status| status.phase == Phase::Completed).await;
    let earlier = status_of(&bed, NODE, |status| status.current_version == "v3.0.0").await;
    assert_eq!(earlier.phase, Phase::Completed);

    bed.delete::<OSUpgrade>("fleet").await;
    machine.edit_grubenv(|variables| drop(variables.insert("ORDER".into(), "B A".into())));
    machine.power_cycle();
    let later = status_of(&bed, "later", |status| status.phase == Phase::Failed).await;
    assert_eq!(later.reason, "Reverted");
    assert_eq!(later.message, "the node had reached v3.0.0, but now runs v2.0.0");
}
