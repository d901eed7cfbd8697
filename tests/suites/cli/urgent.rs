//! `--urgent`.

use osupgrade_api::OSUpgrade;

use super::*;

#[tokio::test]
async fn an_urgent_version_and_an_urgent_rollback_pass_a_freeze_and_show_in_the_history() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let images = [bed.publish("v2"), bed.publish("v3")];
    let rollout = json!({
        "freezes": [{"name": "audit", "start": "2020-01-01T00:00:00Z", "end": "2999-01-01T00:00:00Z"}],
        "windows": [{"days": ["Tue"], "weeksOfMonth": [2, -1], "start": "22:00", "end": "04:00"}],
    });
    let inline = catalog(images.iter().map(Published::entry));
    bed.upgrade("fleet", &images[0], json!({"rollout": rollout, "catalog": {"inline": inline}}))
        .await;
    bed.wait_for_message("fleet", "freeze audit").await;

    let started = osupgrade(&bed, "start fleet --to v3 --urgent CVE-2026-1234 --watch").await;
    assert_says(&started.success(), "v3 is urgent, so no window or freeze holds it");
    assert_eq!(node.version(), "v3");

    osupgrade(&bed, "rollback --to v2").await.success();
    assert_eq!(bed.get::<OSUpgrade>("fleet").await.spec.urgent, None);
    bed.wait_for_message("fleet", "freeze audit").await;
    osupgrade(&bed, "rollback --urgent no\x1b[2Jnetwork --watch").await.success();
    assert_eq!(node.version(), "v2");

    let history = osupgrade(&bed, "history").await.success();
    for (line, end) in history.lines().zip(["URGENT", "no [2Jnetwork", "CVE-2026-1234"]) {
        assert!(line.ends_with(end), "{history}");
    }
    assert_eq!(history.lines().count(), 4, "{history}");
}
