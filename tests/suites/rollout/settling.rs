//! A node that is back from its reboot, but not well.

use k8s_openapi::api::core::v1::Node;
use osupgrade_testbed::{Bed, OnReboot, Output, catalog, json, status};

use crate::witness::cordons;

#[tokio::test]
async fn a_node_whose_daemon_set_pods_do_not_recover_halts_the_rollout_until_the_rollback() {
    let bed = Bed::new().await;
    let [other] = bed.machines().await;
    let node = bed.machine("first").control_plane().start().await;
    bed.daemon_set("cni", 2).await;
    node.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    let (old, new) = (bed.publish("v1.0.0"), bed.publish("v2.0.0"));
    let inline = catalog([old.entry(), new.entry()]);
    bed.upgrade("fleet", &new, json!({"catalog": {"inline": inline}})).await;
    node.wait_for_reboot_requests(1).await;
    bed.wait_for_child_phase("node-1", "staged").await;
    node.set_daemon_sets_ready(false);
    bed.wait_for_ready_pods("cni", 1).await;
    node.on_reboot(OnReboot::Reboot);

    bed.wait_for_message("fleet", "first is settling: DaemonSet pods are not ready: default/cni-")
        .await;
    let deadline = |deadline| json!({"rollout": {"progressDeadline": deadline}});
    bed.patch_upgrade("fleet", deadline("1s")).await;
    let halted = status(&bed.wait_for_phase("fleet", "Halted").await);
    assert_eq!(
        (&halted["nodes"]["timedOut"], &halted["disrupted"][0]["node"]),
        (&json!(1), &json!("first"))
    );

    let nodes = bed.record::<Node>().await;
    bed.patch_upgrade("fleet", deadline("30m")).await;
    let mut rollback = bed.command(&bed.binary("kubectl-osupgrade").await);
    rollback.arg("rollback");
    Output::of(rollback, "").await.success();
    node.wait_for_reboots(2).await;
    node.set_daemon_sets_ready(true);
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!((node.version(), other.reboots()), ("v1.0.0".into(), 0));
    assert_eq!(cordons(&nodes), [["first"]], "it stays cordoned all through");
}
