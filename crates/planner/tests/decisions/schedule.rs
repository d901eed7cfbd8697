//! Windows and freezes. `rollout/schedule.rs` tests the nights on which clocks change.

use osupgrade_api::Hold;
use osupgrade_api::UpgradePhase::{Completed, Waiting};
use serde_json::json;

use crate::cluster::Cluster;
use crate::drain::node_and_spare;

#[test]
fn staging_goes_on_outside_a_window_and_a_drain_that_outlasts_one_leads_to_no_reboot() {
    let mut cluster = node_and_spare(json!({}));
    let window = json!({"start": "18:00", "end": "18:10", "timeZone": "Asia/Kolkata"});
    cluster.edit(json!({"rollout": {"windows": [window]}}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.run();
    assert_eq!((cluster.phase(), cluster.status().nodes.staged), (Waiting, 1));
    assert_eq!(cluster.message(), "the next window opens on Fri 2027-01-01 at 18:00 Asia/Kolkata");

    cluster.wait(31);
    assert_eq!(cluster.evicted, ["slow"]);
    cluster.wait(10);
    cluster.remove_pod("slow");
    cluster.run();

    assert_eq!(cluster.condition("Reconciling"), "True/OutsideWindow");
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}

#[test]
fn in_a_freeze_the_reboot_in_progress_finishes_and_nothing_else_starts() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    let freeze =
        json!({"name": "holidays", "start": "2027-01-01T00:00:00Z", "end": "2027-01-01T13:00:00Z"});
    cluster.edit(json!({"rollout": {"freezes": [freeze]}}));
    cluster.add_node("late", "v1");
    cluster.roll();
    assert_eq!(cluster.message(), "freeze holidays lasts until 2027-01-01T13:00:00Z");
    assert_eq!(cluster.status().nodes.done, 1);
    assert_eq!(cluster.progress("late").spec.hold_at, Some(Hold::Download));

    cluster.wait(60);
    cluster.end_reboots();
    assert_eq!(cluster.phase(), Completed);
}
