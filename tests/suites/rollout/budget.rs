//! Never more nodes out of service than allowed.

use k8s_openapi::api::core::v1::Node;
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, OnReboot, cordoned, json, status, wait_until};

use crate::witness::{cordon, cordons, label_node, marks, verdict, wait_for_count};

#[tokio::test]
async fn a_percentage_is_rounded_down_and_used_in_full() {
    let bed = Bed::new().await;
    let machines: [_; 4] = bed.machines().await;
    machines.iter().for_each(|machine| machine.on_reboot(OnReboot::Defer));
    let nodes = bed.record::<Node>().await;
    bed.controller().start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"maxUnavailable": "70%"}}))
        .await;
    wait_until("two reboots", async || {
        machines.iter().map(|m| m.reboot_requests()).sum::<usize>() == 2
    })
    .await;
    wait_for_count(&bed, "staged", 2).await;
    machines.iter().for_each(|machine| machine.on_reboot(OnReboot::Reboot));
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(cordons(&nodes).iter().map(Vec::len).max(), Some(2));
}

#[tokio::test]
async fn a_node_cordoned_by_an_admin_costs_no_budget_and_stays_cordoned() {
    let bed = Bed::new().await;
    let [first, second] = bed.machines().await;
    cordon(&bed, "node-2", true).await;
    bed.controller().start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_message("fleet", "maxUnavailable is 1, and is taken by node-2 (cordoned)").await;
    wait_for_count(&bed, "done", 1).await;

    let node: Node = bed.get("node-2").await;
    assert!(cordoned(&node) && marks(&node).is_empty());
    assert_eq!((first.reboots(), second.version()), (0, "v2.0.0".into()));
    cordon(&bed, "node-2", false).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn no_healthy_control_plane_node_is_taken_while_another_is_down() {
    let bed = Bed::new().await;
    let mut masters = Vec::new();
    for name in ["cp-1", "cp-2", "cp-3"] {
        masters.push(bed.machine(name).control_plane().start().await);
    }
    masters[2].power_off();
    bed.wait_for("cp-3", |node: &Node| status(node)["conditions"][0]["status"] != "True").await;
    label_node(&bed, "cp-3", "osupgrade.dev/skip", json!("true")).await;
    let nodes = bed.record::<Node>().await;
    bed.controller().start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"maxUnavailable": 3}})).await;
    wait_for_count(&bed, "staged", 2).await;
    bed.wait_for_message(
        "fleet",
        "control-plane nodes go one at a time, and cp-3 (not Ready) is out",
    )
    .await;
    assert_eq!(cordons(&nodes).len(), 0);

    masters[2].power_on();
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(cordons(&nodes), [["cp-1"], ["cp-2"]]);
}

#[tokio::test]
async fn a_control_plane_node_does_not_reboot_if_another_fails_during_its_drain() {
    let bed = Bed::new().await;
    let first = bed.machine("cp-1").control_plane().start().await;
    let second =
        bed.machine("cp-2").control_plane().label("osupgrade.dev/skip", "true").start().await;
    bed.pod("slow", "cp-1", json!({})).await;
    first.set_pod_stop_delay(std::time::Duration::from_secs(3600));
    let proxy = bed.proxy().await;
    bed.controller().via(&proxy).start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_message("fleet", "waiting for pod default/slow to stop").await;

    proxy.freeze_watches(true);
    second.set_node_ready(false);
    bed.wait_for("cp-2", |node: &Node| status(node)["conditions"][0]["status"] != "True").await;
    first.set_pod_stop_delay(std::time::Duration::ZERO);

    bed.wait_for_cordon("cp-1", false).await;
    assert_eq!(
        (first.reboot_requests(), json!(bed.child("cp-1").await.spec.hold_at)),
        (0, json!("Reboot"))
    );
}

#[tokio::test]
async fn a_stale_cache_takes_no_second_node() {
    let bed = Bed::new().await;
    let [first] = bed.machines().await;
    let other = bed.machine("other").version("v2.0.0").start().await;
    let (proxy, nodes) = (bed.proxy().await, bed.record::<Node>().await);
    bed.controller().via(&proxy).start().await;
    let group = json!({"name": "all", "requireApproval": true});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"groups": [group]}})).await;
    wait_for_count(&bed, "staged", 1).await;

    // The claim is held on its way while the other node fails, unseen.
    proxy.intercept(|request| match request.is_write() && request.path.contains("configmaps") {
        true => osupgrade_testbed::Verdict::Hold,
        false => osupgrade_testbed::Verdict::Pass,
    });
    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2.0.0"}})).await;
    proxy.wait_until_held().await;
    proxy.freeze_watches(true);
    other.set_node_ready(false);
    bed.wait_for("other", |node: &Node| status(node)["conditions"][0]["status"] != "True").await;
    proxy.restore();
    proxy.release();
    bed.wait_for("node-1", |node: &Node| !marks(node).is_empty()).await;
    bed.wait_for_message("fleet", "cordoning the node").await;

    proxy.freeze_watches(false);
    let waiting = bed.wait_for_message("fleet", "is taken by other (not Ready)").await;
    assert_eq!((cordons(&nodes).len(), first.reboot_requests()), (0, 0));
    assert_eq!(verdict(&waiting, "Available"), "True/WithinBudget");
}

#[tokio::test]
async fn a_node_that_another_upgrade_has_out_counts_against_the_budget() {
    let bed = Bed::new().await;
    let [plain] = bed.machines().await;
    let edge = bed.machine("edge").label("tier", "edge").start().await;
    edge.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    let image = bed.publish("v2.0.0");
    bed.upgrade(
        "edge",
        &image,
        json!({"priority": 1, "nodeSelector": {"matchLabels": {"tier": "edge"}}}),
    )
    .await;
    edge.wait_for_reboot_requests(1).await;

    bed.upgrade("fleet", &image, json!({})).await;
    bed.wait_for_message("fleet", "is taken by edge (being upgraded)").await;
    assert!(!bed.is_cordoned("node-1").await);

    edge.on_reboot(OnReboot::Reboot);
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(plain.version(), "v2.0.0");
}

#[tokio::test]
async fn a_node_that_is_down_keeps_its_claim_though_its_node_still_reads_ready() {
    let bed = Bed::new().await;
    let machines: [_; 2] = bed.machines().await;
    for machine in &machines {
        machine.set_stays_ready_while_down(true);
        machine.on_reboot(OnReboot::StayOff);
    }
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    let down = bed.wait_for_message("fleet", "has not come back from its reboot yet").await;
    let waiting: OSUpgrade = wait_for_count(&bed, "staged", 1).await;

    assert_eq!(status(&waiting)["disrupted"], status(&down)["disrupted"]);
    assert_eq!(status(&waiting)["disrupted"][0]["step"], "Rebooting");
}

#[tokio::test]
async fn one_topology_domain_goes_at_a_time() {
    let bed = Bed::new().await;
    let mut machines = Vec::new();
    for (name, zone) in [("a-1", "a"), ("b-1", "b"), ("a-2", "a"), ("b-2", "b")] {
        machines.push(bed.machine(name).label("zone", zone).start().await);
    }
    let nodes = bed.record::<Node>().await;
    bed.controller().start().await;
    let group = json!({"name": "all", "requireApproval": true});
    let rollout = json!({"maxUnavailable": 4, "topologyKey": "zone", "groups": [group]});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": rollout})).await;
    wait_for_count(&bed, "staged", 4).await;

    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2.0.0"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;

    let pairs: Vec<_> = cordons(&nodes).into_iter().filter(|set| set.len() > 1).collect();
    assert_eq!(pairs, [["a-1", "a-2"], ["b-1", "b-2"]]);
}
