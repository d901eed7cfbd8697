//! What a rollout costs in time and in writes.

use jiff::SignedDuration;
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn the_taint_stays_while_the_next_node_downloads() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.machine("c").download_hangs = true;
    cluster.run();
    cluster.end_reboots();
    assert_eq!(cluster.reboots, ["a", "b"]);
    assert!(cluster.node("c").managed.outdated);

    cluster.end_reboots();
    assert!(cluster.node("c").managed.outdated);

    cluster.edit(json!({"paused": true}));
    cluster.run();
    assert!(!cluster.node("c").managed.outdated);
}

#[test]
fn a_slow_node_is_looked_at_every_second_and_a_stuck_one_less_often() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_daemon_pod("slow", "a");
    cluster.run();
    cluster.pod("slow").ready = false;
    cluster.end_reboots();
    let mut pause_after = |minutes| {
        cluster.wait(minutes);
        cluster.run();
        cluster.recheck.unwrap().duration_since(cluster.now)
    };

    assert!(pause_after(2) < SignedDuration::from_secs(1));
    assert_eq!(pause_after(10), SignedDuration::from_secs(5));
}

#[test]
fn a_node_that_is_out_of_service_waits_for_few_other_writes() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    (0..300).for_each(|number| cluster.add_node(&format!("n{number}"), "v1"));
    cluster.pass();
    assert_eq!(cluster.snapshot.progresses.len(), 1 + 256);

    cluster.progress("a").rebooting = false;
    cluster.pass();
    assert_eq!(cluster.snapshot.progresses.len(), 1 + 256 + 16);
}

#[test]
fn a_deleted_upgrade_loses_its_progress_objects_in_batches() {
    let names: Vec<_> = (0..300).map(|number| format!("n{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut cluster = Cluster::new(&names, json!({"paused": true}));
    cluster.run();

    cluster.upgrade().deleting = true;
    cluster.pass();
    assert_eq!(
        cluster.snapshot.progresses.values().filter(|progress| progress.deleting).count(),
        256
    );
}
