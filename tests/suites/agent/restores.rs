//! Objects as a restore from backup leaves them, with no controller running.

use kube::ResourceExt;
use osupgrade_api::{OSUpgrade, label};
use osupgrade_testbed::Image;

use super::*;

/// Creates an OSUpgradeProgress as the controller does, with its hold lifted.
async fn made_by_controller(bed: &Bed, name: &str, image: &Published, has_owner: bool) {
    let (version, uid) = ("osupgrade.dev/v1alpha1", bed.get::<OSUpgrade>("fleet").await.uid());
    let owner = json!({
        "apiVersion": version, "kind": "OSUpgrade", "name": "fleet", "uid": uid, "controller": true,
    });
    let mut spec = target(image);
    spec["nodeName"] = NODE.into();
    spec["sourceRef"] = json!({"name": "fleet"});
    let metadata = json!({
        "name": name,
        "annotations": {label::CONTROLLER_NOTES: "{}"},
        "ownerReferences": Vec::from_iter(has_owner.then_some(owner)),
    });
    let kind = "OSUpgradeProgress";
    bed.apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
        .await;
}

#[tokio::test]
async fn a_restore_neither_reboots_the_node_nor_forgets_that_it_failed() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.images().publish(&Image::new("v2.0.0").unbootable());
    bed.upgrade("fleet", &image, json!({})).await;
    made_by_controller(&bed, NODE, &image, true).await;
    ends(&bed, "failed", "RolledBack").await;
    let requests = bed.images().requests(&image).len();

    bed.delete::<OSUpgradeProgress>(NODE).await;
    bed.delete::<OSUpgrade>("fleet").await;
    bed.upgrade("fleet", &image, json!({})).await;
    made_by_controller(&bed, "restored", &image, false).await;
    assert_eq!(status_of(&bed, "restored", |_| true).await.reason, "Orphaned");

    made_by_controller(&bed, NODE, &image, true).await;
    assert_has(&ends(&bed, "failed", "RolledBack").await, "for an earlier OSUpgrade");
    settle(&bed, &machine).await;
    assert_eq!((bed.images().requests(&image).len(), machine.reboot_requests()), (requests, 1));

    bed.delete::<OSUpgradeProgress>(NODE).await;
    made_by_controller(&bed, NODE, &image, true).await;
    assert_has(&ends(&bed, "failed", "RolledBack").await, "slot b did not boot");
    assert_eq!(machine.reboot_requests(), 2);
}
