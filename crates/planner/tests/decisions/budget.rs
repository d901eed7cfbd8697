//! Never more nodes out of service than allowed.

use osupgrade_api::UpgradePhase::Completed;
use osupgrade_planner::snapshot::Health;
use serde_json::json;

use crate::cluster::{CONTROL_PLANE, Cluster, SKIP, having};

#[test]
fn a_percentage_is_rounded_down_and_used_in_full() {
    let mut cluster =
        Cluster::new(&["a", "b", "c", "d"], json!({"rollout": {"maxUnavailable": "70%"}}));
    cluster.roll();
    assert_eq!(cluster.cordons, ["a", "a b", "c", "c d"]);
}

#[test]
fn a_node_cordoned_by_an_admin_goes_first_and_stays_cordoned() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.node("b").managed.unschedulable = true;
    cluster.roll();
    assert_eq!(cluster.reboots, ["b"]);
    assert_eq!(cluster.message(), "maxUnavailable is 1, and is taken by b (cordoned)");

    cluster.node("b").managed.unschedulable = false;
    cluster.roll();
    assert!(cluster.phase() == Completed && cluster.is_clean());
}

#[test]
fn no_healthy_control_plane_node_is_taken_while_another_is_down() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 3}}));
    cluster.label(&["a", "b", "c"], CONTROL_PLANE);
    cluster.label(&["c"], SKIP);
    cluster.node("c").health = Health::NotReady;
    cluster.roll();
    assert_eq!(cluster.message(), "control-plane nodes go one at a time, and c (not Ready) is out");

    cluster.node("c").health = Health::Ready;
    cluster.roll();
    assert_eq!(cluster.cordons, ["a", "b"]);
}

#[test]
fn a_node_that_another_upgrade_has_out_counts_against_the_budget() {
    let mut cluster = Cluster::new(&["a", "edge"], json!({}));
    cluster.label(&["edge"], "edge");
    cluster.add_upgrade("edge", json!({"priority": 1, "nodeSelector": having("edge")}));
    cluster.run();
    assert_eq!(cluster.message(), "maxUnavailable is 1, and is taken by edge (being upgraded)");

    cluster.roll();
    assert_eq!(cluster.cordons, ["edge", "a"]);
}

#[test]
fn a_node_that_is_down_keeps_its_lock_though_its_node_still_reads_ready() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.wait(20);
    assert_eq!(cluster.message(), "a is rebooting: the node has not come back from its reboot yet");
    assert_eq!((&cluster.cordons[..], cluster.status().nodes.staged), (&["a".into()][..], 1));
}

#[test]
fn one_topology_domain_goes_at_a_time() {
    let rollout = json!({"maxUnavailable": 4, "topologyKey": "zone"});
    let mut cluster = Cluster::new(&["a", "b", "c", "d"], json!({"rollout": rollout}));
    for (node, zone) in [("a", "east"), ("b", "west"), ("c", "east"), ("d", "west")] {
        cluster.node(node).labels.insert("zone".into(), zone.into());
    }
    cluster.roll();
    assert_eq!(cluster.cordons, ["a", "a c", "b", "b d"]);
}

#[test]
fn no_more_nodes_than_max_staging_download_at_once() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"maxStaging": 2}}));
    cluster.machines.values_mut().for_each(|machine| machine.download_hangs = true);
    cluster.run();
    assert_eq!((cluster.status().nodes.progressing, cluster.status().nodes.pending), (2, 1));

    cluster.machines.values_mut().for_each(|machine| machine.download_hangs = false);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}
