//! The OSNode that each agent keeps, under the chart's roles and admission policy.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use osupgrade_api::OSNode;
use osupgrade_testbed::{Verdict, condition, status};

use super::*;

async fn described(bed: &Bed, holds: impl Fn(&Value) -> bool) -> OSNode {
    bed.wait_for(NODE, |object: &OSNode| object.status.is_some() && holds(&status(object))).await
}

fn os_node_writes(bed: &Bed) -> usize {
    bed.writes().iter().filter(|call| call.resource.starts_with("osnodes")).count()
}

#[tokio::test]
async fn a_node_is_listed_from_its_start_and_its_attempts_outlive_the_upgrade() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    described(&bed, |_| true).await;
    let table = bed.kubectl(&["get", "osn"]).await.success();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..6], ["NAME", "VERSION", "SLOT", "IDLE", "UPGRADEABLE", "AGE"]);
    assert_eq!(words[6..10], [NODE, "v1.0.0", "a", "True"]);

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    ends(&bed, "completed", "Upgraded").await;
    bed.delete::<OSUpgradeProgress>(NODE).await;
    machine.agent().restart();
    machine.agent().wait_until_ready().await;

    let now = status(&described(&bed, |status| status["version"] == "v2.0.0").await);
    assert_eq!(now["idleSlot"], json!({"version": "v1.0.0", "state": "Bootable"}));
    let attempt = ["from", "to", "outcome", "upgrade"].map(|field| &now["history"][0][field]);
    assert_eq!(attempt, ["v1.0.0", "v2.0.0", "Completed", "fleet"]);
    assert_eq!((&now["bootloader"], &now["history"][1]), (&json!("grub"), &Value::Null));
    assert!(os_node_writes(&bed) <= 4, "two to create it, and two for the upgrade");
}

#[tokio::test]
async fn an_os_node_comes_back_when_it_is_deleted_and_goes_with_its_node() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).config(json!({"slots": null})).start().await;
    let first = described(&bed, |_| true).await;
    let upgradeable = condition(&first, "Upgradeable").unwrap();
    assert_eq!((&*upgradeable.status, &*upgradeable.reason), ("False", "SlotUnknown"));
    assert_eq!(status(&first)["version"], "v1.0.0");

    bed.delete::<OSNode>(NODE).await;
    bed.wait_for(NODE, |new: &OSNode| new.uid() != first.uid() && new.status == first.status).await;

    // A restore from backup drops the owner.
    bed.patch::<OSNode>(NODE, json!({"metadata": {"ownerReferences": null}})).await;
    let owned = bed.wait_for(NODE, |object: &OSNode| !object.owner_references().is_empty()).await;
    assert_eq!(owned.owner_references()[0].uid, bed.get::<Node>(NODE).await.uid().unwrap());

    machine.power_off();
    bed.delete::<Node>(NODE).await;
    bed.wait_until_gone::<OSNode>(NODE).await;
}

#[tokio::test]
async fn an_os_node_that_cannot_be_written_holds_up_no_upgrade_and_catches_up() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    proxy.intercept(|request| match request.path.contains("/osnodes") {
        true => Verdict::Refuse(403),
        false => Verdict::Pass,
    });
    let machine = bed.machine(NODE).via(&proxy).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    ends(&bed, "completed", "Upgraded").await;
    machine.agent().wait_for_log("the chart's roles are as new as the agent").await;

    proxy.restore();
    described(&bed, |status| status["history"][0]["from"] == "v1.0.0").await;
}
