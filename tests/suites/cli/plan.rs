//! Looking before leaping.

use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use serde_json::Value;

use super::*;

const FLEET: &str = "
apiVersion: osupgrade.dev/v1alpha1
kind: OSUpgrade
metadata: {name: fleet}
spec:
  desiredVersion: v2
  catalog: {configMapRef: {name: os}}
  rollout:
    maxUnavailable: 2
    groups: [{name: canary, nodeSelector: {matchLabels: {canary: 'yes'}}, requireApproval: true}]
";

async fn publish_catalog(bed: &Bed) {
    bed.apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "os", "namespace": NAMESPACE},
        "data": {"catalog.yaml": catalog([bed.publish("v2").entry()])},
    }))
    .await;
}

#[tokio::test]
async fn a_file_is_planned_with_its_order_skipped_nodes_and_blocking_budgets() {
    let bed = Bed::new().await;
    bed.machine("busy").start().await;
    bed.deployment("web", 1).await;
    bed.disruption_budget("web", "web", 1).await;
    bed.machine("idle").bare_node().await;
    bed.machine("head").control_plane().bare_node().await;
    bed.machine("bird").label("canary", "yes").bare_node().await;
    bed.machine("pet").label("osupgrade.dev/skip", "true").bare_node().await;
    publish_catalog(&bed).await;
    std::fs::write(bed.directory().join("fleet.yaml"), FLEET).unwrap();

    let plan = osupgrade(&bed, "plan -f fleet.yaml").await.success();

    assert_says(&plan, "v2: 4 nodes to upgrade, 1 skipped");
    assert_says(&plan, "Waits: group canary needs approval");
    let line = |node| plan.lines().position(|line| line.contains(node)).expect(node);
    assert!([" head ", " bird ", " idle ", " busy ", "pet "].map(line).is_sorted(), "{plan}");
    assert_says(plan.lines().nth(line(" busy ")).unwrap(), "default/web");
    assert!(bed.list::<OSUpgrade>().await.is_empty());
    assert!(bed.list::<OSUpgradeProgress>().await.is_empty());

    let misspelt = FLEET.replace("  rollout:", "  nodeSelctor: {}\n  rollout:");
    std::fs::write(bed.directory().join("fleet.yaml"), misspelt).unwrap();
    assert_says(&osupgrade(&bed, "plan -f fleet.yaml").await.failure(), "nodeSelctor");
}

#[tokio::test]
async fn a_live_object_is_planned_for_another_version_and_stays_as_it_is() {
    let bed = Bed::new().await;
    bed.machine("bird").label("canary", "yes").bare_node().await;
    publish_catalog(&bed).await;
    bed.apply(FLEET).await;

    let plan: Value =
        serde_json::from_str(&osupgrade(&bed, "plan -o json").await.success()).unwrap();
    assert_eq!(plan["groups"][0]["nodes"][0]["name"], "bird");
    assert_says(&osupgrade(&bed, "plan fleet --to v3").await.failure(), "no version v3; it has v2");
    assert_eq!(bed.get::<OSUpgrade>("fleet").await.spec.desired_version, "v2");
}

#[tokio::test]
async fn the_charts_roles_for_planning_are_enough() {
    let bed = Bed::new().await;
    bed.machine("bird").label("canary", "yes").start().await;
    bed.deployment("web", 1).await;
    bed.disruption_budget("web", "web", 1).await;
    bed.machine("other").bare_node().await;
    publish_catalog(&bed).await;
    bed.apply(FLEET).await;
    for binding in [
        "clusterrolebinding viewer --clusterrole=osupgrade-view --user=viewer",
        "clusterrolebinding planner --clusterrole=osupgrade-plan --user=planner",
        "rolebinding planner --role=osupgrade-plan --user=planner --namespace=osupgrade-system",
    ] {
        bed.kubectl(&Vec::from_iter(["create"].into_iter().chain(binding.split(' '))))
            .await
            .success();
    }

    assert_says(&osupgrade(&bed, "plan --as viewer").await.failure(), "ClusterRole osupgrade-plan");
    let plan = osupgrade(&bed, "plan --as planner").await.success();
    assert_says(&plan, "default/web");
    assert_eq!(plan, osupgrade(&bed, "plan --request-timeout=0").await.success());

    // The API server checks no file for someone who may not apply it, so the plugin has to.
    let unset = FLEET.replace("{canary: 'yes'}", "{canary: }");
    std::fs::write(bed.directory().join("fleet.yaml"), unset).unwrap();
    assert_says(
        &osupgrade(&bed, "plan -f fleet.yaml --as planner").await.failure(),
        "is a variable unset?",
    );
}
