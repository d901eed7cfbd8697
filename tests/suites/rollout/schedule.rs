//! Windows and freezes. The planner's own tests cover clock changes and long rollouts.

use jiff::{SignedDuration, Timestamp};
use osupgrade_testbed::{Bed, OnReboot, json, status, wait_until};
use serde_json::Value;

use crate::witness::{message, verdict, wait_for_count, wait_for_rest, wait_until_tidy};

fn in_hours(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

fn window(from: i64, to: i64) -> Value {
    let clock = |hours| {
        in_hours(hours).in_tz("Asia/Kolkata").expect("a known zone").strftime("%H:%M").to_string()
    };
    json!({"rollout": {"windows": [{"start": clock(from), "end": clock(to), "timeZone": "Asia/Kolkata"}]}})
}

#[tokio::test]
async fn staging_goes_on_outside_a_window_and_a_drain_that_outlasts_one_leads_to_no_reboot() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.machine("spare").version("v2.0.0").start().await;
    bed.pod("slow", "node-1", json!({})).await;
    node.set_pod_stop_delay(std::time::Duration::from_secs(3600));
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), window(2, 3)).await;

    wait_for_count(&bed, "staged", 1).await;
    let waiting = bed.wait_for_phase("fleet", "Waiting").await;
    assert!(
        message(&waiting).starts_with("the next window opens on")
            && message(&waiting).ends_with("Asia/Kolkata")
    );

    bed.patch_upgrade("fleet", window(-1, 1)).await;
    bed.wait_for_message("fleet", "waiting for pod default/slow to stop").await;
    bed.patch_upgrade("fleet", window(-2, -1)).await;
    node.set_pod_stop_delay(std::time::Duration::ZERO);

    assert_eq!(verdict(&wait_for_rest(&bed, "Waiting").await, "Reconciling"), "True/OutsideWindow");
    wait_until_tidy(&bed).await;
    assert_eq!(node.reboot_requests(), 0);
}

#[tokio::test]
async fn in_a_freeze_the_reboot_in_hand_finishes_and_nothing_else_starts() {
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
    wait_until("the preflight", async || status(&bed.child("late").await)["reason"] == "Held")
        .await;
    assert_eq!(
        (&status(&frozen)["nodes"]["pending"], json!(bed.child("late").await.spec.hold_at)),
        (&json!(1), json!("Download"))
    );

    // It ends by itself, with no event to wake the controller.
    bed.patch_upgrade("fleet", freeze(Timestamp::now() + SignedDuration::from_secs(2))).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(late.version(), "v2.0.0");
}
