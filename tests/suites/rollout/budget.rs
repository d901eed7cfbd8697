//! Never more nodes out of service than allowed.

use k8s_openapi::api::core::v1::Node;
use osupgrade_testbed::{Bed, json, status};

use crate::witness::{cordons, marks, verdict, wait_for_count};

#[tokio::test]
async fn a_control_plane_node_does_not_reboot_if_another_fails_during_its_drain() {
    let bed = Bed::new().await;
    let first = bed.machine("cp-1").control_plane().start().await;
    let second =
        bed.machine("cp-2").control_plane().label("osupgrade.dev/skip", "true").start().await;
    bed.pod("slow", "cp-1", json!({})).await;
    first.set_pod_stop_delay(std::time::Duration::from_secs(3600));
    let proxy = bed.proxy().await;
    bed.controller().via(&proxy).start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_message("fleet", "waiting for pod default/slow to stop").await;

    proxy.freeze_watches(true);
    second.set_node_ready(false);
    bed.wait_for("cp-2", |node: &Node| status(node)["conditions"][0]["status"] != "True").await;
    first.set_pod_stop_delay(std::time::Duration::ZERO);

    bed.wait_for_cordon("cp-1", false).await;
    assert_eq!(
        (first.reboot_requests(), json!(bed.progress("cp-1").await.spec.hold_at)),
        (0, json!("Reboot"))
    );
}

#[tokio::test]
async fn a_stale_cache_takes_no_second_node() {
    let bed = Bed::new().await;
    let [first] = bed.machines().await;
    let other = bed.machine("other").version("v2.0.0").start().await;
    let (proxy, nodes) = (bed.proxy().await, bed.record::<Node>().await);
    bed.controller().via(&proxy).start().await;
    let group = json!({"name": "all", "requireApproval": true});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"groups": [group]}})).await;
    wait_for_count(&bed, "staged", 1).await;

    // The lock is held on its way while the other node fails, unseen.
    proxy.intercept(|request| match request.is_write() && request.path.contains("configmaps") {
        true => osupgrade_testbed::Verdict::Hold,
        false => osupgrade_testbed::Verdict::Pass,
    });
    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2.0.0"}})).await;
    proxy.wait_until_held().await;
    proxy.freeze_node_watch();
    other.set_node_ready(false);
    bed.wait_for("other", |node: &Node| status(node)["conditions"][0]["status"] != "True").await;
    proxy.restore();
    proxy.release();
    bed.wait_for("node-1", |node: &Node| !marks(node).is_empty()).await;
    bed.wait_for_progress("node-1", |p| status(p)["observedVerifyNonce"].is_string()).await;
    bed.wait_for_message("fleet", "cordoning the node").await;

    proxy.freeze_watches(false);
    let waiting = bed.wait_for_message("fleet", "is taken by other (not Ready)").await;
    assert_eq!((cordons(&nodes).len(), first.reboot_requests()), (0, 0));
    assert_eq!(verdict(&waiting, "Available"), "True/WithinBudget");
}
