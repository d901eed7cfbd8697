//! Nodes that join, leave, are skipped, or are selected twice.

use osupgrade_api::UpgradePhase::{Completed, Pending};
use osupgrade_planner::snapshot::Health;
use serde_json::json;

use crate::cluster::{Cluster, SKIP, having};

#[test]
fn no_nodes_is_never_completed() {
    let mut cluster = Cluster::new(&["a"], json!({"nodeSelector": having("none")}));
    cluster.run();
    assert_eq!(
        (cluster.phase(), cluster.message()),
        (Pending, "spec.nodeSelector matches no node")
    );
    assert_eq!(cluster.condition("Completed"), "False/NoNodes");
    assert_eq!(cluster.condition("Progressing"), "True/Progressing");
    assert!(cluster.status().summary == "0/0" && cluster.snapshot.progresses.is_empty());
}

#[test]
fn of_nodes_that_join_later_an_older_is_upgraded_and_a_newer_is_left() {
    let mut cluster = Cluster::new(&[], json!({}));
    cluster.add_node("current", "v2");
    cluster.roll();

    cluster.add_node("older", "v1");
    cluster.add_node("newer", "v3");
    cluster.roll();

    assert_eq!(cluster.reboots, ["older"]);
    assert_eq!((&*cluster.status().summary, cluster.status().nodes.skipped), ("2/2", 1));
    assert_eq!((cluster.phase(), &*cluster.condition("Failing")), (Completed, "False/NoFailures"));
}

#[test]
fn a_skipped_node_is_left_alone_until_its_label_goes() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.label(&["b"], SKIP);
    cluster.roll();
    assert_eq!((&*cluster.status().summary, cluster.status().nodes.skipped), ("1/1", 1));
    assert_eq!((cluster.phase(), cluster.snapshot.progresses.len()), (Completed, 1));

    cluster.node("b").labels.clear();
    cluster.roll();
    assert_eq!(cluster.status().summary, "2/2");
}

#[test]
fn when_a_locked_node_is_deleted_the_next_starts_and_a_namesake_inherits_nothing() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();
    let old = cluster.progress("a").name.clone();

    cluster.snapshot.nodes.remove("a");
    cluster.wait(5);
    cluster.roll();
    assert_eq!((cluster.phase(), &*cluster.status().summary), (Completed, "1/1"));
    assert!(!cluster.snapshot.progresses.contains_key(&old));

    cluster.add_node("a", "v1");
    cluster.machine("a").agent_is_down = true;
    cluster.run();
    assert!(cluster.progress("a").report.is_none() && cluster.is_clean());
}

#[test]
fn a_node_that_never_comes_back_is_written_off_by_the_skip_label() {
    let mut cluster = Cluster::new(&["dead", "other"], json!({}));
    cluster.run();
    cluster.node("dead").health = Health::Unreachable;

    cluster.label(&["dead"], SKIP);
    cluster.run();
    cluster.roll();

    assert_eq!((cluster.phase(), cluster.snapshot.progresses.len()), (Completed, 1));
    assert!(cluster.reboots == ["dead", "other"] && cluster.is_clean());
}

#[test]
fn a_node_belongs_to_the_upgrade_of_highest_priority_that_has_a_target() {
    let mut cluster = Cluster::new(&["a", "edge"], json!({}));
    cluster.label(&["edge"], "edge");
    let edge = json!({"priority": 1, "desiredVersion": "v3", "nodeSelector": having("edge")});
    cluster.add_upgrade("edge", edge);
    cluster.add_upgrade("typo", json!({"priority": 9, "desiredVersion": "v2.O"}));

    cluster.roll();

    let runs = Vec::from_iter(cluster.machines.values().map(|m| m.version.to_string()));
    assert_eq!((runs, cluster.reboots.len()), (vec!["v2".into(), "v3".into()], 2));
    assert_eq!(cluster.status().nodes.skipped, 1);
    assert!(cluster.status_of("typo").message.contains("no version v2.O"));
}

#[test]
fn an_upgrade_that_loses_a_rebooting_node_lets_go_once_the_reboot_has_ended() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    let rebooting = cluster.progress("a").clone();

    cluster.add_upgrade("new", json!({"priority": 1, "desiredVersion": "v3"}));
    cluster.run();
    assert_eq!(cluster.snapshot.progresses[&rebooting.name], rebooting);
    assert_eq!(cluster.status().nodes.skipped, 1);

    cluster.roll();
    assert_eq!((cluster.status_of("new").phase, cluster.reboots.len()), (Some(Completed), 2));
    assert_eq!(cluster.snapshot.progresses.len(), 1);
}
