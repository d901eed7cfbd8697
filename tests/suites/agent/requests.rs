//! An OSUpgradeProgress written by hand, and the OSUpgrade that the agent looks up for it.

use osupgrade_testbed::condition;

use super::*;

async fn conditions(bed: &Bed) -> [String; 5] {
    let progress = bed.get::<OSUpgradeProgress>(NODE).await;
    ["Running", "Completed", "Failing", "ReleaseAccepted", "Upgradeable"]
        .map(|kind| condition(&progress, kind).expect(kind).status)
}

#[tokio::test]
async fn an_object_written_by_hand_goes_all_the_way_with_no_controller() {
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

    edit_spec(&bed, target(&bed.publish("v3.0.0"))).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!((machine.slot(), machine.version()), (Slot::A, "v3.0.0".into()));
}

#[tokio::test]
async fn a_missing_or_unnamed_parent_fails_the_upgrade() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;

    bed.progress_by_hand(NODE, "nobody", target(&bed.publish("v2.0.0"))).await;
    assert_eq!(ends(&bed, "failed", "ParentNotFound").await, "there is no OSUpgrade nobody");

    for name in ["", "../nodes?x"] {
        edit_spec(&bed, json!({"sourceRef": {"name": name}, "retryNonce": format!("n{name}")}))
            .await;
        assert_has(&ends(&bed, "failed", "ParentNotFound").await, "spec.sourceRef.name");
    }
    assert_untouched(&machine);
}

#[tokio::test]
async fn a_finished_object_does_not_follow_its_parent_to_another_version() {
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
