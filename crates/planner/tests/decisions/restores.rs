//! Objects that come back from a backup, with new UIDs and no owner or status.

use osupgrade_api::UpgradePhase::{Completed, Halted};
use osupgrade_planner::snapshot::NodeProgress;
use serde_json::json;

use crate::cluster::Cluster;
use crate::groups::node_and_canary;

#[test]
fn a_progress_that_was_saved_in_mid_reboot_is_removed_and_disturbs_nothing() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    let saved = cluster.progress("a").clone();
    cluster.roll();

    let (name, uid) = ("restored".to_owned(), "restored".into());
    let restored = NodeProgress {
        name: name.clone(),
        uid,
        owner: None,
        is_orphan: true,
        rebooting: false,
        report: None,
        ..saved
    };
    cluster.snapshot.progresses.insert(name, restored);
    cluster.pass();
    assert!(cluster.is_clean());

    cluster.run();
    assert_eq!((cluster.snapshot.progresses.len(), cluster.phase()), (1, Completed));
}

#[test]
fn a_node_is_done_only_while_it_runs_the_target() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();

    // As its agent reports after another OSUpgradeProgress has moved the node.
    cluster.machine("a").version = "v3".parse().unwrap();
    cluster.progress("a").current_version = "v3".parse().ok();
    cluster.run();
    assert_eq!((&*cluster.status().summary, cluster.status().nodes.skipped), ("0/0", 1));

    cluster.edit(json!({"allowDowngradeTo": "v2"}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Completed, 2));
}

#[test]
fn a_soak_starts_again_after_a_restore() {
    let mut cluster = node_and_canary(&[]);
    cluster.roll();
    cluster.wait(30);

    cluster.restore_from_backup();
    cluster.wait(59);
    assert_eq!(cluster.message(), "group canary soaks until 2027-01-01T13:30:00Z");

    cluster.wait(2);
    assert_eq!(cluster.reboots, ["canary", "a"]);
}

#[test]
fn a_halt_holds_after_a_restore_though_the_failed_node_reports_last() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.run();
    cluster.fail("a", "RolledBack");

    cluster.restore_from_backup();
    cluster.machine("a").agent_is_down = true;
    cluster.wait_seconds(5);
    cluster.fail("a", "RolledBack");
    cluster.wait(1);

    assert_eq!((cluster.phase(), cluster.reboots.len()), (Halted, 1));
}

#[test]
fn the_history_tells_when_all_nodes_already_ran_the_target() {
    let mut cluster = node_and_canary(&[]);
    cluster.roll();
    cluster.wait(61);
    cluster.roll();
    assert!(!cluster.status().version.history[0].already_at_version);

    cluster.restore_from_backup();
    cluster.run();
    assert_eq!(
        (cluster.phase(), cluster.status().version.history[0].already_at_version),
        (Completed, true)
    );
}
