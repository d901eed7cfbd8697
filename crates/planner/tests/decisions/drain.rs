//! Between the cordon and the reboot.

use osupgrade_api::UpgradePhase::{Completed, Halted, Waiting};
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// `a`, which is to be upgraded, and a spare node that already runs the target.
pub(crate) fn node_and_spare(drain: Value) -> Cluster {
    let mut cluster = Cluster::new(&["a"], json!({"drain": drain}));
    cluster.add_node("spare", "v2");
    cluster
}

#[test]
fn a_refused_eviction_is_named_and_fails_the_node_at_the_timeout() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(14);
    let refused = "a is draining: pod default/db cannot be evicted: the budget db forbids it";
    assert_eq!((cluster.phase(), cluster.message()), (Waiting, refused));

    cluster.wait(2);
    assert_eq!((cluster.phase(), &*cluster.condition("Failing")), (Halted, "True/DrainTimeout"));
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}

#[test]
fn on_timeout_wait_keeps_trying() {
    let mut cluster = node_and_spare(json!({"timeout": "1m", "onTimeout": "Wait"}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(5);
    assert!(cluster.node("a").managed.unschedulable && cluster.reboots.is_empty());

    cluster.pdbs.clear();
    cluster.wait(1);
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (1, 1));
}

#[test]
fn on_timeout_reboot_goes_on_with_the_pod() {
    let mut cluster = node_and_spare(json!({"timeout": "1m", "onTimeout": "Reboot"}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(2);
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (0, 1));
}

#[test]
fn awaited_pods_finish_before_any_eviction_and_outside_the_timeout() {
    let awaited = json!({"matchLabels": {"app": "job"}});
    let mut cluster =
        node_and_spare(json!({"waitForPods": awaited, "timeout": "1s", "loadBalancerDelay": "2m"}));
    cluster.add_pod("job", "a");
    cluster.add_pod("web", "a");
    cluster.wait(1);
    assert_eq!(cluster.message(), "a is draining: giving load balancers 2m to let go");
    cluster.wait(5);
    assert_eq!(cluster.message(), "a is draining: waiting for default/job to finish");
    assert!(cluster.evicted.is_empty());

    cluster.remove_pod("job");
    cluster.roll();
    assert_eq!((cluster.phase(), &cluster.evicted[..]), (Completed, &["web".into()][..]));
}

#[test]
fn the_reboot_waits_for_a_pod_that_is_slow_to_stop() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.wait(1);
    assert_eq!(cluster.message(), "a is draining: waiting for pod default/slow to stop");

    cluster.remove_pod("slow");
    cluster.run();
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (1, 1));
}

#[test]
fn nodes_that_can_be_drained_go_before_one_that_cannot() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.roll();
    assert_eq!(cluster.cordons, ["b", "c", "a"]);
}

#[test]
fn the_only_node_of_a_cluster_is_not_drained() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.evicted.len()), (Completed, 0));
}
