//! An upgrade from its start to its end.

use k8s_openapi::api::core::v1::Node;
use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Bed, OnReboot, Slot, condition, json, status, wait_until};

use crate::witness::{cordons, message, verdict, wait_until_tidy};

#[tokio::test]
async fn a_fleet_is_upgraded_one_node_at_a_time_with_the_control_plane_first() {
    let bed = Bed::new().await;
    let [first, second] = bed.machines().await;
    let master = bed.machine("node-3").control_plane().start().await;
    let (nodes, upgrades) = (bed.record::<Node>().await, bed.record::<OSUpgrade>().await);
    bed.controller().start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    let done = bed.wait_for_phase("fleet", "Completed").await;

    for machine in [first, second, master] {
        assert_eq!(
            (machine.slot(), machine.version(), machine.reboots()),
            (Slot::B, "v2.0.0".into(), 1)
        );
    }
    assert_eq!(cordons(&nodes)[0], ["node-3"]);
    assert_eq!(cordons(&nodes).iter().map(Vec::len).collect::<Vec<_>>(), [1, 1, 1]);
    wait_until_tidy(&bed).await;

    let verdicts =
        ["Completed", "Progressing", "Failing", "ReleaseAccepted", "Upgradeable", "Available"];
    assert_eq!(
        verdicts.map(|kind| verdict(&done, kind)),
        [
            "True/Completed",
            "False/Completed",
            "False/NoFailures",
            "True/Accepted",
            "True/NoObjection",
            "True/WithinBudget"
        ]
    );
    assert_eq!([verdict(&done, "Reconciling"), verdict(&done, "Stalled")], ["absent", "absent"]);
    assert_eq!(
        condition(&done, "Progressing").unwrap().message,
        "3 selected, 3/3 done, 0 failed, 0 timed out"
    );
    let done = done.status.unwrap();
    let groups: Vec<_> =
        done.groups.iter().map(|g| (&*g.name, g.nodes.done, &*g.last_known_good_version)).collect();
    assert_eq!(groups, [("control-plane", 1, "v2.0.0"), ("default", 2, "v2.0.0")]);
    assert_eq!(done.last_known_good_version, "v2.0.0");
    assert_eq!(json!(done.version.history[0].state), "Completed");

    let reported = upgrades.states().into_iter().filter(|state| status(state)["phase"].is_string());
    for state in reported {
        assert!(!message(&state).is_empty(), "a phase with no reason: {state:?}");
    }
    wait_until("an event for each transition", async || {
        let reasons: Vec<_> =
            bed.events().await.into_iter().filter_map(|event| event.reason).collect();
        let count = |reason| reasons.iter().filter(|found| *found == reason).count();
        ["NewTarget", "NodeDraining", "NodeRebooting", "NodeReleased", "Completed"].map(count)
            == [1, 3, 3, 3, 1]
    })
    .await;
}

#[tokio::test]
async fn nothing_is_written_when_nothing_changes() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    bed.wait_for_progress_phase("node-1", "completed").await;
    controller.stop().await;
    let written = || bed.writes().into_iter().filter(|call| call.resource != "events").count();
    let before = written();

    // A new leader, and changes that do not concern it, make for passes with nothing to do.
    controller.start();
    controller.wait_until_ready().await;
    let mut nudges = 0;
    wait_until("ten passes", async || {
        nudges += 1;
        bed.patch::<Node>("node-1", json!({"metadata": {"labels": {"nudge": nudges.to_string()}}}))
            .await;
        controller.metric("osupgrade_reconcile_duration_seconds_count", &[]).await >= Some(10.0)
    })
    .await;

    assert_eq!(written(), before, "{:#?}", bed.writes());
}

#[tokio::test]
async fn a_deleted_upgrade_stays_until_its_reboot_has_ended() {
    for cascade in ["--cascade=background", "--cascade=foreground"] {
        let bed = Bed::new().await;
        let [node] = bed.machines().await;
        node.on_reboot(OnReboot::Defer);
        bed.controller().start().await;
        bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
        node.wait_for_reboot_requests(1).await;

        bed.kubectl(&["delete", "osupgrade/fleet", "--wait=false", cascade]).await.success();
        bed.wait_for_message("fleet", "node-1 is rebooting").await;
        assert!(bed.is_cordoned("node-1").await && bed.progress("node-1").await.is_rebooting());

        node.on_reboot(OnReboot::Reboot);
        bed.wait_until_gone::<OSUpgrade>("fleet").await;
        assert_eq!((node.version(), node.next_slot()), ("v2.0.0".into(), Some(Slot::B)));
        assert!(!bed.is_cordoned("node-1").await);
    }
}

#[tokio::test]
async fn the_longest_names_give_valid_and_distinct_progresses() {
    let bed = Bed::new().await;
    let stem = ["n".repeat(60), "m".repeat(60), "o".repeat(60), "p".repeat(60)].join(".");
    for node in [format!("{stem}.a"), format!("{stem}.b")] {
        bed.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})).await;
    }
    bed.controller().start().await;

    bed.upgrade(&stem, &bed.publish("v2.0.0"), json!({})).await;

    wait_until("two progresses", async || bed.list::<OSUpgradeProgress>().await.len() == 2).await;
    wait_until("an event", async || !bed.events().await.is_empty()).await;
    let owner = bed.get::<OSUpgrade>(&stem).await.metadata.uid;
    for progress in bed.list::<OSUpgradeProgress>().await {
        assert_eq!(Some(progress.metadata.owner_references.unwrap()[0].uid.clone()), owner);
        assert!(progress.metadata.labels.unwrap()["osupgrade.dev/upgrade"].starts_with("nnn"));
    }
}
