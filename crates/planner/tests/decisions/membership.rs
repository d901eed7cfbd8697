//! Nodes that join, leave, are skipped, or are selected twice.

use osupgrade_api::UpgradePhase::{Completed, Pending};
use osupgrade_planner::snapshot::{CatalogState, Health};
use serde_json::json;

use crate::cluster::{Cluster, SKIP, catalog, having, parse_catalog};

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
fn a_node_belongs_to_the_upgrade_of_highest_priority() {
    let mut cluster = Cluster::new(&["a", "edge"], json!({}));
    cluster.label(&["edge"], "edge");
    let edge = json!({"priority": 1, "desiredVersion": "v3", "nodeSelector": having("edge")});
    cluster.add_upgrade("edge", edge);

    cluster.roll();

    let runs = Vec::from_iter(cluster.machines.values().map(|m| m.version.to_string()));
    assert_eq!((runs, cluster.reboots.len()), (vec!["v2".into(), "v3".into()], 2));
    assert_eq!(
        json!(cluster.status().skipped),
        json!([{"node": "edge", "message": "belongs to the OSUpgrade edge"}])
    );
}

#[test]
fn an_upgrade_keeps_its_nodes_whatever_is_wrong_with_its_catalog() {
    let no_image = catalog(json!({"arch": "riscv64"}));
    let no_version = parse_catalog("images: []");
    for broken in
        [CatalogState::Loading, CatalogState::Unavailable("down".into()), no_image, no_version]
    {
        let mut cluster = Cluster::new(&["a"], json!({}));
        cluster.add_upgrade("guard", json!({"priority": 1})).catalog = broken;
        cluster.roll();
        assert_eq!(
            cluster.message(),
            "every selected node is skipped: a belongs to the OSUpgrade guard"
        );
    }
}

#[test]
fn in_a_tie_neither_upgrade_moves_the_node_and_both_say_so() {
    let mut cluster =
        Cluster::new(&["a", "b"], json!({"paused": true, "nodeSelector": having("x")}));
    cluster.label(&["a"], "x");
    cluster.wait(1);

    cluster.add_upgrade("newer", json!({}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["b"]);
    let tie = |other| {
        format!(
            "a is also selected by the OSUpgrade {other}, at the same priority, so neither moves it; \
         change a nodeSelector or a priority"
        )
    };
    assert_eq!(cluster.status_of("newer").message, tie("fleet"));
    assert_eq!(cluster.message(), format!("paused by spec.paused; {}", tie("newer")));
    assert_eq!(cluster.condition("Upgradeable"), "False/PriorityTie");

    cluster.edit(json!({"paused": false}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["b"]);

    cluster.edit(json!({"priority": 1}));
    cluster.roll();
    assert!(cluster.phase() == Completed && cluster.is_clean());
}

#[test]
fn a_tie_puts_a_draining_node_back_in_service() {
    let mut cluster = Cluster::new(&["a"], json!({"drain": {"loadBalancerDelay": "1m"}}));
    cluster.run();
    cluster.add_upgrade("newer", json!({}));
    cluster.wait(2);
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}

#[test]
fn an_upgrade_that_cannot_be_decoded_keeps_its_nodes_and_no_others() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.label(&["a"], "x");
    let guard = cluster.add_upgrade("guard", json!({"priority": 100, "nodeSelector": having("x")}));
    guard.undecodable = Some("rollout.freezes[0].end: out of range".into());
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.reboots.join(",")), (Completed, "b".into()));
}

#[test]
fn a_windows_node_is_skipped_with_the_reason() {
    let mut cluster = Cluster::new(&["a", "windows"], json!({}));
    cluster.node("windows").labels.insert("kubernetes.io/os".into(), "windows".into());
    cluster.node("windows").health = Health::NotReady;
    cluster.machine("windows").agent_is_down = true;
    cluster.roll();
    assert_eq!((cluster.phase(), &*cluster.status().summary), (Completed, "1/1"));
    assert_eq!(cluster.status().skipped[0].message, "does not run Linux");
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
