//! Objects that come back from a backup, as Velero restores them: with new UIDs, and no owner or status.

use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Bed, Image, OnReboot, json};

use crate::witness::{verdict, wait_for_rest, wait_until_tidy};

#[tokio::test]
async fn a_progress_that_was_saved_in_mid_reboot_is_removed_and_reboots_nothing() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::Defer);
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;
    let OSUpgradeProgress { metadata, mut spec, .. } = bed.progress("node-1").await;
    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_phase("fleet", "Completed").await;
    bed.upgrade("fleet", &bed.publish("v3.0.0"), json!({})).await;
    bed.wait_for_message("fleet", "1 node runs v3.0.0").await;

    spec.allow_downgrade = true;
    let metadata = json!({"name": "restored", "annotations": metadata.annotations, "finalizers": metadata.finalizers});
    let kind = "OSUpgradeProgress";
    bed.apply(json!({"apiVersion": "osupgrade.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}))
        .await;

    bed.wait_until_gone::<OSUpgradeProgress>("restored").await;
    assert_eq!((node.version(), node.reboot_requests()), ("v3.0.0".into(), 2));
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_halt_outlives_its_upgrade_until_a_retry() {
    let bed = Bed::new().await;
    let machines: [_; 3] = bed.machines().await;
    let reboots = || machines.iter().map(|machine| machine.reboots()).sum::<usize>();
    let image = bed.images().publish(&Image::new("v2.0.0").unbootable());
    bed.controller().start().await;
    bed.upgrade("fleet", &image, json!({})).await;
    wait_for_rest(&bed, "Halted").await;

    bed.delete::<OSUpgrade>("fleet").await;
    bed.wait_until_gone::<OSUpgrade>("fleet").await;
    bed.upgrade("fleet", &image, json!({})).await;

    let halted = wait_for_rest(&bed, "Halted").await;
    assert_eq!((verdict(&halted, "Failing"), reboots()), ("True/RolledBack".into(), 1));

    bed.patch_upgrade("fleet", json!({"retryNonce": "1"})).await;
    osupgrade_testbed::wait_until("another try", async || reboots() == 2).await;
}
