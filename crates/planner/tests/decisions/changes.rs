//! Edits of the spec in mid-rollout, and its deletion.

use osupgrade_api::UpgradePhase::{Completed, Paused};
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_new_target_is_reached_from_every_state() {
    type ReachState = fn(&mut Cluster);
    let cases: [(&str, ReachState, usize); 7] = [
        ("pending", |cluster| cluster.edit(json!({"paused": true})), 1),
        ("downloading", |cluster| cluster.machine("a").download_hangs = true, 1),
        (
            "staged",
            |c| c.edit(json!({"rollout": {"groups": [{"name": "all", "requireApproval": true}]}})),
            1,
        ),
        ("draining", |cluster| cluster.edit(json!({"drain": {"loadBalancerDelay": "1h"}})), 1),
        ("rebooting", Cluster::run, 2),
        ("completed", Cluster::roll, 2),
        (
            "failed",
            |cluster| {
                cluster.run();
                cluster.fail("a", "RolledBack");
            },
            2,
        ),
    ];
    for (state, reach, reboots) in cases {
        let mut cluster = Cluster::new(&["a"], json!({}));
        reach(&mut cluster);
        cluster.run();

        cluster.machine("a").download_hangs = false;
        cluster.edit(json!({"desiredVersion": "v3", "paused": false, "rollout": {}, "drain": {}}));
        cluster.roll();

        let runs = cluster.machine("a").version.to_string();
        assert_eq!(
            (&*runs, cluster.reboots.len(), cluster.phase()),
            ("v3", reboots, Completed),
            "{state}"
        );
        let history = &cluster.status().version.history;
        assert_eq!(Vec::from_iter(history.iter().map(|entry| &entry.version)), ["v3", "v2"]);
        assert!(history.iter().all(|entry| entry.completion_time.is_some()) && cluster.is_clean());
    }
}

#[test]
fn a_new_target_ends_completed_and_keeps_the_last_good_version() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.edit(json!({"desiredVersion": "v3", "paused": true}));
    cluster.run();
    assert_eq!(cluster.condition("Completed"), "False/Paused");
    assert_eq!(cluster.status().last_known_good_version, "v2");
}

#[test]
fn a_pause_releases_a_draining_node_and_a_resume_goes_on() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_node("spare", "v2");
    cluster.add_pinned_pod("db", "a");
    cluster.run();
    assert!(cluster.node("a").managed.unschedulable);

    cluster.edit(json!({"paused": true}));
    cluster.run();
    assert!(cluster.phase() == Paused && cluster.is_clean() && cluster.reboots.is_empty());
    assert_eq!(cluster.status().nodes.staged, 1);

    cluster.edit(json!({"paused": false, "drain": {"enabled": false}}));
    cluster.roll();
    assert!(cluster.phase() == Completed && cluster.evicted.is_empty());
}

#[test]
fn deleting_an_upgrade_releases_a_draining_node() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"drain": {"loadBalancerDelay": "1h"}}));
    cluster.run();

    cluster.upgrade().deleting = true;
    cluster.run();

    assert!(cluster.snapshot.upgrades.is_empty() && cluster.snapshot.progresses.is_empty());
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}

#[test]
fn an_upgrade_that_is_being_deleted_says_so_with_true_counts() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.run();
    cluster.end_reboots();

    cluster.upgrade().deleting = true;
    cluster.run();

    assert_eq!(
        (&*cluster.status().summary, &*cluster.condition("Reconciling")),
        ("1/3", "True/Deleting")
    );
    assert!(
        cluster
            .message()
            .starts_with("being deleted, once its nodes are back in service; b is rebooting")
    );
    cluster.roll();
    assert!(cluster.snapshot.upgrades.is_empty() && cluster.snapshot.progresses.is_empty());
}
