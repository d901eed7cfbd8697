//! Windows and freezes. The planner's own tests cover clock changes and long rollouts.

use jiff::{SignedDuration, Timestamp};
use osupgrade_testbed::{Bed, OnReboot, json, status, wait_until};

use crate::witness::wait_for_count;

fn in_hours(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

#[tokio::test]
async fn in_a_freeze_the_reboot_in_progress_finishes_and_nothing_else_starts() {
    let bed = Bed::new().await;
    let [first] = bed.machines().await;
    first.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    first.wait_for_reboot_requests(1).await;
    let freeze = |end: Timestamp| json!({"rollout": {"freezes": [{"name": "holidays", "start": in_hours(-1), "end": end}]}});

    let end = in_hours(100);
    bed.patch_upgrade("fleet", freeze(end)).await;
    let late = bed.machine("late").start().await;
    first.on_reboot(OnReboot::Reboot);
    wait_for_count(&bed, "done", 1).await;
    let frozen =
        bed.wait_for_message("fleet", &format!("freeze holidays lasts until {end:.0}")).await;
    wait_until("the preflight", async || status(&bed.progress("late").await)["reason"] == "Held")
        .await;
    assert_eq!(
        (&status(&frozen)["nodes"]["pending"], json!(bed.progress("late").await.spec.hold_at)),
        (&json!(1), json!("Download"))
    );

    // It ends by itself, with no event to wake the controller.
    bed.patch_upgrade("fleet", freeze(Timestamp::now() + SignedDuration::from_secs(2))).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(late.version(), "v2.0.0");
}
