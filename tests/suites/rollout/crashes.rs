//! A controller that dies, is cut off, or is replaced.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use osupgrade_testbed::{Bed, OnReboot, Setup, Verdict, condition, cordoned, json, wait_until};

use crate::witness::{cordons, marks, verdict, wait_until_tidy};

#[tokio::test]
async fn a_controller_killed_after_every_write_orphans_no_cordon() {
    let bed = Bed::new().await;
    let machines: [_; 2] = bed.machines().await;
    bed.pod("app", "node-1", json!({})).await;
    let (proxy, nodes) = (bed.proxy().await, bed.record::<Node>().await);
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    proxy.on_write(1, Verdict::CutAfter);
    let controller = bed.controller().via(&proxy).start().await;

    let mut kills = 0;
    let mut completed = std::pin::pin!(bed.wait_for_phase("fleet", "Completed"));
    loop {
        tokio::select! {
            _ = &mut completed => break,
            () = proxy.until_cut() => kills += 1,
        }
        controller.kill();
        bed.delete::<Lease>("osupgrade-controller").await;
        proxy.restore();
        proxy.on_write(1, Verdict::CutAfter);
        controller.start();
    }

    assert!(kills >= 25, "only {kills} writes");
    assert!(machines.iter().all(|machine| machine.version() == "v2.0.0" && machine.reboots() == 1));
    assert_eq!(cordons(&nodes).iter().map(Vec::len).collect::<Vec<_>>(), [1, 1]);
    for node in nodes.states() {
        assert_eq!(cordoned(&node), marks(&node).contains(&"osupgrade.dev/cordoned-by".into()));
    }
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_single_node_is_upgraded_though_its_api_server_is_away_for_five_minutes() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let node = bed.machine("only").control_plane().via(&proxy).start().await;
    bed.pod("app", "only", json!({})).await;
    node.on_reboot(OnReboot::StayOff);
    let controller = bed.controller().via(&proxy).args(&["--lease-duration=4s"]).start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_until_down().await;
    assert!(bed.is_cordoned("only").await);

    proxy.cut();
    node.power_on();
    node.advance_uptime(Duration::from_secs(300));
    controller.wait_for_log("lost the lease").await;
    proxy.restore();

    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((node.version(), node.reboots()), ("v2.0.0".into(), 1));
    assert!(bed.writes().iter().all(|write| write.resource != "pods/eviction"));
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn one_replica_leads_and_on_sigterm_the_other_carries_on() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::Defer);
    // Longer than any wait here: only a lease that is given up passes on in time.
    let leader = bed.controller().args(&["--lease-duration=10m"]).start().await;
    leader.wait_for_log("leading").await;
    let follower = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;
    follower.wait_until_ready().await;
    assert_eq!(follower.metric("osupgrade_leader", &[]).await, Some(0.0));
    assert_eq!(follower.metric("osupgrade_nodes", &[]).await, None);

    assert!(leader.stop().await.success());
    node.on_reboot(OnReboot::Reboot);

    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(follower.metric("osupgrade_nodes", &[("state", "done")]).await, Some(1.0));
}

#[tokio::test]
async fn a_permission_to_reboot_from_a_deposed_leader_reboots_no_node_that_is_back_in_service() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let proxy = bed.proxy().await;
    proxy.intercept(|request| {
        if request.body.contains(r#""holdAt":null"#) { Verdict::Hold } else { Verdict::Pass }
    });
    let deposed = bed.controller().via(&proxy).start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    proxy.wait_until_held().await;
    deposed.kill();
    bed.delete::<Lease>("osupgrade-controller").await;

    bed.patch_upgrade("fleet", json!({"paused": true})).await;
    bed.controller().start().await;
    wait_until_tidy(&bed).await;
    let conflicts = || {
        bed.writes().iter().filter(|w| w.resource == "osupgradeprogresses" && w.code == 409).count()
    };
    let before = conflicts();
    proxy.release();

    wait_until("the late write to conflict", async || conflicts() > before).await;
    assert_eq!(
        (json!(bed.progress("node-1").await.spec.hold_at), node.reboot_requests()),
        (json!("Reboot"), 0)
    );
}

#[tokio::test]
async fn locks_that_are_lost_in_mid_reboot_are_rebuilt() {
    let bed = Bed::new().await;
    let machines: [_; 2] = bed.machines().await;
    machines.iter().for_each(|machine| machine.on_reboot(OnReboot::Defer));
    let nodes = bed.record::<Node>().await;
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    wait_until("a reboot", async || machines.iter().any(|machine| machine.reboot_requests() == 1))
        .await;

    controller.stop().await;
    bed.delete::<ConfigMap>("osupgrade-claims").await;
    controller.start();
    bed.wait_for("osupgrade-claims", |locks: &ConfigMap| locks.data.is_some()).await;
    machines.iter().for_each(|machine| machine.on_reboot(OnReboot::Reboot));

    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(cordons(&nodes).iter().map(Vec::len).collect::<Vec<_>>(), [1, 1]);
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_cordon_of_ours_with_no_lock_is_lifted() {
    let bed = Bed::new().await;
    bed.machine("stray").bare_node().await;
    let annotations = json!({"osupgrade.dev/cordoned-by": "long-gone"});
    bed.patch::<Node>(
        "stray",
        json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
    )
    .await;

    bed.controller().start().await;

    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_write_that_keeps_failing_shows_on_its_upgrade_alone() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let proxy = bed.proxy().await;
    proxy.intercept(|request| match request.is_write() && request.path.contains("/nodes/") {
        true => Verdict::Refuse(403),
        false => Verdict::Pass,
    });
    let controller = bed.controller().via(&proxy).start().await;
    let elsewhere = json!({"nodeSelector": {"matchLabels": {"site": "none"}}});
    bed.upgrade("other", &bed.publish("v2.0.0"), elsewhere).await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    let stuck = bed.wait_for_message("fleet", "cannot patch Node node-1").await;
    assert_eq!(verdict(&stuck, "Failing"), "True/SyncFailed");
    let expected =
        concat!("osupgrade-controller ", env!("CARGO_PKG_VERSION"), " cannot sync generation 1: ");
    assert!(condition(&stuck, "Failing").unwrap().message.starts_with(expected));
    assert!(controller.metric("osupgrade_reconcile_errors_total", &[]).await >= Some(2.0));
    assert_eq!(verdict(&bed.get("other").await, "Failing"), "False/NoFailures");

    proxy.restore();
    assert_eq!(
        verdict(&bed.wait_for_phase("fleet", "Completed").await, "Failing"),
        "False/NoFailures"
    );
}

#[tokio::test]
async fn without_the_crds_the_controller_says_how_to_install_them() {
    let bed = Bed::private(Setup::Empty).await;

    let controller = bed.controller().as_admin().start().await;

    assert!(!controller.wait_for_exit().await.success());
    assert!(
        controller.logs().contains("kubectl apply --server-side -f crds/"),
        "{}",
        controller.logs()
    );
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let bed = Bed::new().await;
    let controller = bed.controller().args(&["--log-format=json"]).start().await;
    controller.wait_for_log("leading").await;
    assert!(controller.stop().await.success());

    for line in controller.logs().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].is_string());
    }
}
