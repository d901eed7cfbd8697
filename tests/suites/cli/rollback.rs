//! `rollback`, in the situations in which a new user first needs it.

use osupgrade_api::{OSNode, OSUpgrade};

use super::*;

async fn wait_for_idle_slot(bed: &Bed, node: &Machine, version: &str) {
    let slot = json!({"version": version, "state": "Bootable"});
    bed.wait_for(node.name(), |node: &OSNode| status(node)["idleSlot"] == slot).await;
}

#[tokio::test]
async fn a_first_rollout_goes_back_offline_and_its_old_approval_does_not_bring_it_again() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let image = bed.publish("v1.1.0");
    let file = bed.images().publish_bytes("", "catalog.yaml", catalog([image.entry()]));
    let manifest = json!({
        "catalog": {"inline": "", "url": file.url},
        "approvals": {"default": "v1.1.0"},
        "rollout": {"groups": [{"name": "default", "requireApproval": true}]},
    });
    bed.upgrade("fleet", &image, manifest.clone()).await;
    bed.wait_for_phase("fleet", "Completed").await;
    wait_for_idle_slot(&bed, &node, "v1.0.0").await;
    let refusal = osupgrade(&bed, "rollback --to v0.9.0").await.failure();
    assert_says(&refusal, "nothing was changed, since node-1");

    bed.images().fault(&file, Fault::Status(404));
    let requests = bed.images().requests(&image).len();
    let role = "--clusterrole=osupgrade-edit";
    bed.kubectl(&["create", "clusterrolebinding", "kim", role, "--user=kim"]).await.success();
    let shown = osupgrade(&bed, "rollback --as kim").await;
    assert_says(&shown.stderr, "group default needs approval for v1.0.0");
    assert_says(&shown.success(), "v1.1.0   v1.0.0    boots its idle slot   1 node (node-1)");
    bed.wait_for_message("fleet", "needs approval").await;
    osupgrade(&bed, "approve").await.success();
    assert_says(&osupgrade(&bed, "rollback --watch").await.success(), "goes back to v1.0.0");
    assert_eq!((node.version(), bed.images().requests(&image).len()), ("v1.0.0".into(), requests));
    let history = osupgrade(&bed, "history").await.success();
    for words in ["v1.0.0    v1.1.0   Completed rollback", "then rolled back", "osupgrade-cli"] {
        assert_says(&history, words);
    }

    bed.images().heal(&file);
    bed.upgrade("fleet", &image, manifest).await;
    bed.wait_for_message("fleet", "v1.1.0 was rolled back, so its approval").await;
    assert_eq!(node.reboots(), 2);
    assert_says(&osupgrade(&bed, "approve").await.success(), "kubectl osupgrade retry");
    osupgrade(&bed, "retry").await.success();
    node.wait_for_reboots(3).await;
}

#[tokio::test]
async fn only_the_nodes_that_this_rollout_moved_go_back_each_to_its_own_version() {
    let bed = Bed::new().await;
    let canary = bed.machine("bird").label("canary", "yes").start().await;
    let rest = bed.machine("rest").start().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v1.0.0"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    let canaries = json!({"matchLabels": {"canary": "yes"}});
    let hotfix = json!({"priority": 1, "nodeSelector": canaries});
    bed.upgrade("hotfix", &bed.publish("v1.1.1"), hotfix).await;
    bed.wait_for_phase("hotfix", "Completed").await;
    bed.delete::<OSUpgrade>("hotfix").await;
    bed.wait_until_gone::<OSUpgrade>("hotfix").await;

    let groups = json!([
        {"name": "canary", "nodeSelector": canaries},
        {"name": "default", "requireApproval": true},
    ]);
    bed.upgrade("fleet", &bed.publish("v1.3.0"), json!({"rollout": {"groups": groups}})).await;
    bed.wait_for_message("fleet", "group default needs approval").await;
    wait_for_idle_slot(&bed, &canary, "v1.1.1").await;

    for _ in 0..2 {
        osupgrade(&bed, "rollback --watch").await.success();
        assert_eq!((canary.version(), canary.reboots(), rest.reboots()), ("v1.1.1".into(), 3, 0));
    }
    assert_eq!(bed.get::<OSUpgrade>("fleet").await.spec.rollback_from, "v1.3.0");
    let attempts = osupgrade(&bed, "history hotfix --nodes").await.success();
    assert_says(&attempts, "bird   v1.0.0   v1.1.1   Completed");
    assert_eq!(attempts.lines().count(), 2, "{attempts}");
}
