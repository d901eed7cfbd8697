//! A Ready Node does not show that its etcd member or its API server is up.

use osupgrade_api::UpgradePhase::Completed;
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, Cluster};

fn three_with_etcd(spec: Value) -> Cluster {
    let mut cluster = Cluster::new(&["a", "b", "c"], spec);
    cluster.label(&["a", "b", "c"], CONTROL_PLANE);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|node| _ = cluster.add_static_pod(&format!("etcd-{node}"), node));
    cluster
}

#[test]
fn a_node_settles_on_its_static_pods() {
    let mut cluster = three_with_etcd(json!({}));
    cluster.run();
    cluster.pod("etcd-a").ready = false;
    cluster.roll();
    assert_eq!(cluster.message(), "a is settling: pods are not Ready: default/etcd-a");

    cluster.pod("etcd-a").ready = true;
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn no_node_is_locked_while_another_has_a_control_plane_pod_that_is_not_ready() {
    let mut cluster = three_with_etcd(json!({}));
    cluster.machine("c").version = "v2".parse().unwrap();
    cluster.pod("etcd-c").ready = false;
    let message = "control-plane nodes go one at a time, and pod default/etcd-c on c is not Ready";
    assert!(cluster.preview().waits.contains(&message.into()));
    cluster.roll();
    assert_eq!((cluster.message(), cluster.cordons.len()), (message, 0));

    cluster.pod("etcd-c").ready = true;
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_node_whose_own_pod_is_the_broken_one_may_go() {
    let mut cluster = three_with_etcd(json!({}));
    cluster.pod("etcd-c").ready = false;
    cluster.run();
    assert_eq!(cluster.reboots, ["c"]);
}

#[test]
fn a_node_does_not_reboot_if_such_a_pod_fails_during_its_drain() {
    let mut cluster = three_with_etcd(json!({"drain": {"loadBalancerDelay": "1m"}}));
    cluster.machine("c").version = "v2".parse().unwrap();
    cluster.run();
    cluster.pod("etcd-c").ready = false;
    cluster.wait(2);
    assert!(cluster.reboots.is_empty() && !cluster.node("a").managed.unschedulable);
    assert!(cluster.message().contains("default/etcd-c"));
}

#[test]
fn microk8s_has_a_control_plane_too() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"maxUnavailable": 2}}));
    cluster.label(&["a", "b"], "node.kubernetes.io/microk8s-controlplane");
    cluster.roll();
    assert_eq!(cluster.cordons, ["a", "b"]);
}
