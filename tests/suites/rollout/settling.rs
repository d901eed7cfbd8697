//! A node that is back from its reboot, but not healthy.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use osupgrade_testbed::{Bed, OnReboot, Output, UNREADY_ANNOTATION, catalog, json, status};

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
    bed.wait_for_progress_phase("node-1", "staged").await;
    node.set_daemon_sets_ready(false);
    bed.wait_for_ready_pods("cni", 1).await;
    node.on_reboot(OnReboot::Reboot);

    bed.wait_for_message("fleet", "first is settling: pods are not Ready: default/cni-").await;
    let deadline = |deadline| json!({"rollout": {"progressDeadline": deadline}});
    bed.patch_upgrade("fleet", deadline("1s")).await;
    let halted = status(&bed.wait_for_phase("fleet", "Halted").await);
    assert_eq!(
        (&halted["nodes"]["timedOut"], &halted["disrupted"][0]["node"]),
        (&json!(1), &json!("first"))
    );

    let nodes = bed.record::<Node>().await;
    bed.patch_upgrade("fleet", deadline("30m")).await;
    let rollback = async || {
        let mut plugin = bed.command(&bed.binary("kubectl-osupgrade").await);
        plugin.arg("rollback");
        Output::of(plugin, "").await.success();
    };
    rollback().await;
    node.wait_for_reboots(2).await;
    node.set_daemon_sets_ready(true);
    // The target stays while a control-plane node is in its turn. It can change once that is back.
    bed.wait_for_message("fleet", "rolled back from v2.0.0").await;
    rollback().await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!((node.version(), other.reboots()), ("v1.0.0".into(), 0));
    assert_eq!(cordons(&nodes), [["first"]], "it stays cordoned all through");
}

#[tokio::test]
async fn no_control_plane_node_goes_while_anothers_etcd_is_not_ready() {
    let bed = Bed::new().await;
    let first = bed.machine("cp-1").control_plane().start().await;
    bed.machine("cp-2").control_plane().version("v2.0.0").start().await;
    let annotations = json!({"kubernetes.io/config.mirror": "x", UNREADY_ANNOTATION: ""});
    let metadata = json!({"annotations": annotations, "labels": {"tier": "control-plane"}});
    bed.pod("etcd-cp-2", "cp-2", json!({"metadata": metadata})).await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    bed.wait_for_message("fleet", "pod default/etcd-cp-2 on cp-2 is not Ready").await;
    assert_eq!(first.reboot_requests(), 0);

    bed.patch::<Pod>("etcd-cp-2", json!({"metadata": {"annotations": {UNREADY_ANNOTATION: null}}}))
        .await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn a_daemon_set_whose_pod_is_gone_is_waited_for_until_it_is_deleted() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let pod = bed.daemon_set("cni", 1).await.remove(0);
    node.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;

    // With this taint, the DaemonSet controller creates no other.
    let taints = json!([{"key": "example.com/broken", "effect": "NoSchedule"}]);
    bed.patch::<Node>("node-1", json!({"spec": {"taints": taints}})).await;
    bed.delete::<Pod>(&pod.metadata.name.unwrap()).await;
    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_message("fleet", "DaemonSet default/cni has none here").await;

    bed.delete::<DaemonSet>("cni").await;
    bed.wait_for_phase("fleet", "Completed").await;
}
