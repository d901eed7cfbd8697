//! The end of a lock.

use osupgrade_api::UpgradePhase;
use osupgrade_planner::snapshot::Health;
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_lock_lasts_until_the_node_shows_its_new_boot() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();

    cluster.boot_machines();
    cluster.run();
    assert_eq!(
        cluster.message(),
        "a is settling: waiting for the Node to be Ready on its new boot"
    );
    assert_eq!(cluster.reboots, ["a"]);

    cluster.report_nodes();
    cluster.run();
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn a_daemon_set_that_was_broken_before_the_reboot_is_not_waited_for() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_daemon_pod("broken", "a").ready = false;
    cluster.roll();
    assert_eq!(cluster.status().phase, Some(UpgradePhase::Completed));
}

#[test]
fn a_cordon_that_an_admin_lifts_and_sets_again_is_the_admins() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();

    cluster.node("a").managed.unschedulable = false;
    cluster.run();
    cluster.node("a").managed.unschedulable = true;
    cluster.roll();

    assert!(cluster.node("a").managed.unschedulable && cluster.node("a").managed.lock.is_none());
}

#[test]
fn a_node_that_hangs_on_an_earlier_target_does_not_halt_the_way_back() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"maxUnavailable": 1}}));
    cluster.run();
    cluster.end_reboots();
    cluster.wait(30);
    assert_eq!(
        (cluster.status().phase, cluster.status().nodes.timed_out),
        (Some(UpgradePhase::Halted), 1)
    );

    assert!(cluster.message().ends_with("roll back, or label it osupgrade.dev/skip"));

    cluster.edit(
        json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "rollout": {"maxUnavailable": 2}}),
    );
    cluster.run();

    assert_eq!(cluster.reboots, ["a", "b", "a"]);
}

#[test]
fn the_passing_of_time_alone_changes_no_status() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"progressDeadline": "2h"}}));
    cluster.run();
    cluster.now += jiff::SignedDuration::from_hours(1);
    assert!(!cluster.pass());
}

#[test]
fn a_node_that_has_not_settled_is_not_done_just_because_the_locks_are_lost() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    cluster.boot_machines();
    cluster.run();

    cluster.snapshot.locks.by_node.clear();
    cluster.run();

    assert_eq!(
        (&*cluster.status().last_known_good_version, cluster.status().disrupted.len()),
        ("", 1)
    );
}

/// `a` has rebooted with a DaemonSet's pod that was Ready, and nothing has been reported since.
fn rebooted_with_daemon_set() -> Cluster {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.add_daemon_pod("cni", "a").container_id = "old".into();
    cluster.run();
    cluster
}

#[test]
fn a_daemon_set_that_had_a_ready_pod_must_have_one_again() {
    let mut cluster = rebooted_with_daemon_set();
    cluster.remove_pod("cni");
    cluster.end_reboots();
    assert_eq!(
        cluster.message(),
        "a is settling: pods are not Ready: DaemonSet default/cni has none here"
    );

    cluster.add_daemon_pod("cni", "a").ready = false;
    cluster.run();
    assert_eq!(cluster.message(), "a is settling: pods are not Ready: default/cni");

    cluster.pod("cni").ready = true;
    cluster.run();
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn a_pods_status_from_before_the_reboot_proves_nothing() {
    let mut cluster = rebooted_with_daemon_set();
    cluster.end_reboots();
    assert_eq!(cluster.reboots, ["a"]);

    cluster.pod("cni").container_id = "new".into();
    cluster.run();
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn a_daemon_set_that_is_gone_or_no_longer_wants_the_node_is_not_waited_for() {
    let elsewhere = serde_json::from_value(json!({"matchLabels": {"kernel": "6.1"}})).unwrap();
    for selectors in [vec![], vec![elsewhere]] {
        let mut cluster = rebooted_with_daemon_set();
        cluster.remove_pod("cni");
        cluster.daemon_sets.insert("default/cni", selectors);
        cluster.end_reboots();
        assert_eq!(cluster.reboots, ["a", "b"]);
    }
}

#[test]
fn a_node_that_goes_back_waits_for_what_was_ready_before_the_bad_release() {
    let mut cluster = rebooted_with_daemon_set();
    (cluster.pod("cni").ready, cluster.node("a").health) = (false, Health::NotReady);
    cluster.end_reboots();

    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
    cluster.run();
    cluster.node("a").health = Health::Ready;
    cluster.end_reboots();

    assert_eq!(cluster.message(), "a is settling: pods are not Ready: default/cni");
    assert_eq!((cluster.reboots.len(), cluster.cordons.len()), (2, 1));
}
