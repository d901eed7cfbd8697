//! `delayBetweenNodes`.

use osupgrade_api::UpgradePhase::{Completed, Waiting};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, Cluster, having, parse_catalog};

/// A rollout with a delay of ten minutes, and these further fields.
fn delayed(nodes: &[&str], mut rollout: Value) -> Cluster {
    rollout["delayBetweenNodes"] = json!("10m");
    Cluster::new(nodes, json!({"rollout": rollout}))
}

#[test]
fn the_next_node_waits_and_the_last_one_completes_the_rollout_at_once() {
    let mut cluster = delayed(&["a", "b"], json!({}));
    cluster.roll();
    assert_eq!(cluster.phase(), Waiting);
    assert_eq!(cluster.condition("Reconciling"), "True/DelayBetweenNodes");
    assert_eq!(cluster.message(), "the delayBetweenNodes after a lasts until 2027-01-01T12:10:00Z");
    assert_eq!(cluster.preview().waits, [cluster.message()]);
    assert!(!cluster.node("a").managed.unschedulable && cluster.status().nodes.done == 1);

    cluster.wait(9);
    assert_eq!(cluster.reboots, ["a"]);
    cluster.wait(2);
    cluster.end_reboots();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn it_counts_from_the_stored_release_and_not_from_when_a_leader_first_saw_it() {
    let mut cluster = delayed(&["a", "b"], json!({}));
    cluster.roll();
    // No controller runs for six minutes, and the next one has only the stored objects.
    cluster.now += jiff::SignedDuration::from_mins(6);
    (cluster.snapshot.last_unlock, cluster.upgrade().status) = Default::default();
    cluster.wait(3);
    assert_eq!(cluster.reboots, ["a"]);
    cluster.wait(2);
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn each_released_node_keeps_one_place() {
    let mut cluster = delayed(&["a", "b", "c", "d", "e"], json!({"maxUnavailable": 2}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["a", "b"]);
    cluster.edit(json!({"rollout": {"maxUnavailable": 3, "delayBetweenNodes": "10m"}}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["a", "b", "c"]);
}

#[test]
fn it_spaces_out_the_control_plane_a_group_and_zones_though_the_budget_has_room() {
    let group = json!({"name": "db", "nodeSelector": having("db"), "maxUnavailable": 1});
    for (mut rollout, label, labelled) in [
        (json!({}), CONTROL_PLANE, &["a", "b"][..]),
        (json!({"groups": [group]}), "db", &["a", "b"]),
        (json!({"topologyKey": "zone"}), "zone", &["b"]),
    ] {
        rollout["maxUnavailable"] = json!(5);
        let mut cluster = delayed(&["a", "b"], rollout);
        for name in labelled {
            let value = if label == "zone" { "north" } else { "" };
            cluster.node(name).labels.insert(label.into(), value.into());
        }
        cluster.roll();
        assert_eq!(cluster.reboots, ["a"], "{label}");
        cluster.wait(11);
        assert_eq!(cluster.reboots, ["a", "b"], "{label}");
    }
}

#[test]
fn it_also_holds_nodes_that_an_admin_has_cordoned() {
    let mut cluster = delayed(&["a", "b"], json!({}));
    cluster.snapshot.nodes.values_mut().for_each(|node| node.managed.unschedulable = true);
    cluster.roll();
    assert_eq!(cluster.reboots, ["a"]);
    assert_eq!(cluster.condition("Reconciling"), "True/DelayBetweenNodes");
}

#[test]
fn a_node_that_was_withdrawn_without_a_reboot_delays_nothing() {
    let mut cluster = delayed(&["a", "b"], json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.run();
    cluster.edit(json!({"paused": true}));
    cluster.run();
    assert!(cluster.is_clean() && cluster.cordons == ["a"]);

    cluster.remove_pod("slow");
    cluster.edit(json!({"paused": false}));
    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_node_that_fell_back_delays_the_next_even_if_it_is_retried() {
    let mut cluster = delayed(&["a", "b"], json!({"maxFailures": 1}));
    cluster.run();
    cluster.fail("a", "RolledBack");
    assert_eq!(cluster.condition("Reconciling"), "True/DelayBetweenNodes");
    cluster.edit(json!({"retryNonce": "again"}));
    cluster.wait(9);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn it_lasts_from_one_hop_into_the_next() {
    let mut cluster = delayed(&["a"], json!({}));
    let entry =
        |version| json!({"version": version, "url": "https://h/i", "checksum": "0".repeat(64)});
    let mut v3 = entry("v3");
    v3["minVersion"] = json!("v2");
    cluster.upgrade().catalog = parse_catalog(&json!({"images": [entry("v2"), v3]}).to_string());
    cluster.edit(json!({"desiredVersion": "v3"}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["a"]);
    cluster.wait(11);
    cluster.end_reboots();
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Completed, 2));
}

#[test]
fn it_does_not_hold_a_rollback() {
    let mut cluster = delayed(&["a", "b", "c"], json!({}));
    cluster.roll();
    cluster.wait(11);
    cluster.roll();
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["a", "b", "a", "b"]);
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn allowing_a_downgrade_does_not_hurry_nodes_that_go_forward() {
    let mut cluster = delayed(&["a", "b"], json!({}));
    cluster.edit(json!({"allowDowngradeTo": "v2"}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["a"]);
}
