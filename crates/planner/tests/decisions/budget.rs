//! Never more nodes out of service than allowed.

use osupgrade_api::UpgradePhase::Completed;
use osupgrade_planner::snapshot::{DisruptionLocks, Health};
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

#[test]
fn nodes_that_are_unavailable_anyway_go_first_but_within_the_limit() {
    let slow = json!({"name": "slow", "maxUnavailable": 1});
    for rollout in [json!({"maxUnavailable": 1}), json!({"maxUnavailable": 9, "groups": [slow]})] {
        let mut cluster = Cluster::new(&["a", "b", "c", "d", "e"], json!({"rollout": rollout}));
        ["b", "c"].into_iter().for_each(|name| cluster.node(name).health = Health::NotReady);
        ["d", "e"].into_iter().for_each(|name| cluster.node(name).managed.unschedulable = true);
        cluster.run();
        assert_eq!(cluster.reboots, ["b"]);

        cluster.node("b").health = Health::Ready;
        cluster.end_reboots();
        assert_eq!(cluster.reboots, ["b", "c"]);
    }
}

#[test]
fn a_rebooting_node_counts_until_it_is_released_though_it_is_no_longer_selected() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"nodeSelector": having("x")}));
    cluster.label(&["a", "b"], "x");
    cluster.run();

    cluster.node("a").labels.clear();
    cluster.node("a").health = Health::NotReady;
    cluster.end_reboots();
    assert_eq!(cluster.reboots, ["a"]);

    cluster.node("a").health = Health::Ready;
    cluster.roll();
    assert_eq!((cluster.reboots.len(), &*cluster.status().summary), (2, "1/1"));
}

#[test]
fn a_rebooting_node_counts_in_the_group_the_zone_and_the_role_that_it_had() {
    let group = json!({"name": "x", "nodeSelector": having("x"), "maxUnavailable": 1});
    for (label, rollout) in [
        ("x", json!({"maxUnavailable": 3, "groups": [group]})),
        (CONTROL_PLANE, json!({"maxUnavailable": 3})),
    ] {
        let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": rollout}));
        cluster.label(&["a", "b"], label);
        cluster.run();
        cluster.node("a").labels.clear();
        cluster.run();
        assert_eq!(cluster.reboots, ["a"], "{label}");
    }

    let rollout = json!({"maxUnavailable": 3, "topologyKey": "zone"});
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": rollout}));
    cluster.node("b").labels.insert("zone".into(), "west".into());
    cluster.run();
    cluster.node("a").labels.insert("zone".into(), "west".into());
    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_node_whose_node_is_deleted_in_its_reboot_counts_for_two_minutes_more() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();

    cluster.snapshot.nodes.remove("a");
    cluster.wait_seconds(119);
    assert_eq!(cluster.reboots, ["a"]);
    assert!(
        cluster
            .message()
            .ends_with("its Node is deleted; it is written off at 2027-01-01T12:02:00Z")
    );

    cluster.wait_seconds(2);
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn a_node_that_registers_anew_after_its_reboot_is_waited_for_only_until_it_is_ready() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();
    (cluster.node("a").uid, cluster.node("a").managed) = ("new".into(), Default::default());
    cluster.machine("a").agent_is_down = true;
    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);

    cluster.machine("a").agent_is_down = false;
    cluster.end_reboots();
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn the_largest_locks_fit_their_config_map() {
    let long = |stem: String, length: usize| format!("{stem:x<length$}");
    let names: Vec<_> = (0..DisruptionLocks::CAPACITY).map(|n| long(n.to_string(), 253)).collect();
    let mut cluster = Cluster::new(&Vec::from_iter(names.iter().map(String::as_str)), json!({}));
    for node in cluster.snapshot.nodes.values_mut() {
        node.labels.insert("zone".into(), long("z".into(), 63));
        (node.uid, node.boot_id) = (node.name[..36].into(), long("b".into(), 36));
    }
    let group = json!({"name": long("g".into(), 63)});
    let rollout = json!({"maxUnavailable": "100%", "maxStaging": 1000, "topologyKey": "zone", "groups": [group]});
    cluster.snapshot.upgrades.clear();
    let name = long("u".into(), 253);
    cluster.add_upgrade(&name, json!({"rollout": rollout}));
    cluster.run();
    cluster.snapshot.upgrades.get_mut(&name).unwrap().spec.retry_nonce = "\u{1}".repeat(128);
    cluster.run();
    cluster.snapshot.nodes.clear();
    cluster.run();

    let locks = &cluster.snapshot.locks.by_node;
    let size: usize =
        locks.iter().map(|(uid, lock)| uid.len() + json!(lock).to_string().len()).sum();
    assert!(locks.len() > 800 && size < 1 << 20, "{} locks take {size} bytes", locks.len());
}
