//! What makes an agent start over, and what must not.

use osupgrade_api::{Hold, Phase, UpgradePhase};
use serde_json::json;

use crate::cluster::Cluster;
use osupgrade_planner::snapshot::Health;

#[test]
fn a_new_nonce_leaves_nodes_that_are_doing_fine_alone() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"drain": {"loadBalancerDelay": "1m"}}));
    cluster.run();
    cluster.wait(1);
    cluster.end_reboots();
    let specs = |cluster: &Cluster| {
        cluster.snapshot.progresses.values().map(|c| c.spec.clone()).collect::<Vec<_>>()
    };
    let before = specs(&cluster);

    cluster.edit(json!({"retryNonce": "1"}));
    cluster.run();

    assert_eq!(specs(&cluster), before);
}

#[test]
fn a_nonce_from_before_a_failure_does_not_retry_it() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.edit(json!({"retryNonce": "1"}));
    cluster.run();

    cluster.fail("a", "Reverted");
    assert_eq!(cluster.status().phase, Some(UpgradePhase::Halted));

    // The nonce in the node's OSUpgradeProgress is still the first, so going back to that has to work as well.
    cluster.edit(json!({"retryNonce": ""}));
    cluster.run();
    assert_eq!(cluster.progress("a").phase(), Some(Phase::Completed));
}

#[test]
fn failures_count_against_the_limit_for_when_they_happened() {
    let rollout = json!({"maxFailures": 1, "maxStagingFailures": "26%"});
    let mut cluster = Cluster::new(&["a", "b", "c", "d", "e", "f"], json!({"rollout": rollout}));
    cluster.run();
    cluster.fail("e", "ChecksumMismatch");
    cluster.fail("f", "ChecksumMismatch");
    cluster.fail("a", "RolledBack");
    assert_eq!(cluster.reboots, ["a", "b"]);

    cluster.fail("b", "RolledBack");

    assert_eq!(cluster.reboots, ["a", "b"]);
    assert_eq!(
        cluster.message(),
        "a RolledBack: it failed (2 nodes failed, maxFailures allows 1); change spec.retryNonce to try again"
    );
}

#[test]
fn a_controller_with_an_older_copy_of_the_upgrade_leaves_its_progress_objects_alone() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    cluster.run();
    let older = cluster.upgrade().clone();
    cluster.edit(json!({"desiredVersion": "v1"}));
    cluster.run();

    *cluster.upgrade() = older;
    cluster.run();

    assert_eq!(cluster.progress("a").spec.target_version, "v1");
}

#[test]
fn a_downgrade_that_is_no_longer_allowed_stops_in_mid_drain() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "drain": {"loadBalancerDelay": "1m"}}));
    cluster.run();
    assert!(cluster.node("a").managed.unschedulable);

    cluster.edit(json!({"allowDowngradeTo": "", "rollout": {"maxStaging": 0}}));
    cluster.wait(1);

    assert_eq!((cluster.reboots.len(), cluster.node("a").managed.unschedulable), (1, false));
    let spec = &cluster.progress("a").spec;
    assert_eq!((spec.allow_downgrade, spec.hold_at), (false, Some(Hold::Download)));
}

#[test]
fn a_nonce_that_comes_during_a_reboot_does_not_excuse_its_failure() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();
    cluster.edit(json!({"retryNonce": "for another node"}));
    cluster.run();

    cluster.fail("a", "RolledBack");

    assert_eq!(
        (cluster.status().phase, cluster.status().disrupted.len()),
        (Some(UpgradePhase::Halted), 0)
    );
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_node_that_failed_its_soak_soaks_again_when_it_is_retried() {
    let mut cluster =
        Cluster::new(&["a"], json!({"rollout": {"groups": [{"name": "all", "soak": "1h"}]}}));
    cluster.roll();
    cluster.node("a").health = Health::NotReady;
    cluster.wait(50);
    cluster.node("a").health = Health::Ready;

    cluster.edit(json!({"retryNonce": "1"}));
    cluster.run();
    cluster.wait(59);
    assert_eq!(cluster.message(), "group all soaks until 2027-01-01T13:50:00Z");

    cluster.wait(1);
    assert_eq!(cluster.status().phase, Some(UpgradePhase::Completed));
}
