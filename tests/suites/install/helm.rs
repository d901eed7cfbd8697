//! Real Helm on a real API server. The nodes are simulated, so the chart's pods are scheduled and
//! reported Ready, while the programs run beside them as the chart's accounts.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use osupgrade_api::{OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Bed, Machine, NAMESPACE, OnReboot, Setup, json, status, wait_until};

use crate::chart;

async fn install(path: &str, args: &[&str]) -> Bed {
    let bed = Bed::private(Setup::Empty).await;
    let install = ["install", "osupgrade", path, "--create-namespace"];
    bed.helm(&[&install, args].concat()).await.success();
    bed.kubectl(&["wait", "--for=condition=Established", "crds", "--all"]).await.success();
    bed
}

async fn pods_of(bed: &Bed, component: &str) -> Vec<Pod> {
    let mut pods = bed.list::<Pod>().await;
    pods.retain(|pod| {
        pod.labels().get("app.kubernetes.io/component").is_some_and(|c| c == component)
    });
    pods
}

#[tokio::test]
async fn an_upgrade_updates_the_crds_and_an_uninstall_keeps_them_and_the_users_objects() {
    // An earlier release, whose OSUpgrade had another short name.
    let earlier = osupgrade_testbed::process::scratch();
    let mut copy = std::process::Command::new("cp");
    osupgrade_testbed::tools::run(copy.arg("-r").arg(chart(".")).arg(earlier.path())).unwrap();
    let crd = earlier.path().join("files/crds/osupgrades.osupgrade.dev.yaml");
    std::fs::write(&crd, std::fs::read_to_string(&crd).unwrap().replace("- osu\n", "- old\n"))
        .unwrap();
    let bed = install(earlier.path().to_str().unwrap(), &[]).await;
    let short_names = async || {
        let crd: CustomResourceDefinition = bed.get("osupgrades.osupgrade.dev").await;
        crd.spec.names.short_names.unwrap()
    };
    assert_eq!(short_names().await, ["old"]);

    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::Defer);
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    node.wait_for_reboot_requests(1).await;

    let values = bed.directory().join("values.json");
    std::fs::write(&values, chart::every_option().to_string()).unwrap();
    let upgrade = ["upgrade", "osupgrade", &chart(""), "--wait", "-f", values.to_str().unwrap()];
    bed.helm(&upgrade).await.success();
    assert_eq!(short_names().await, ["osu"]);
    let token = ["get", "secret", "osupgrade-peers", "-n", NAMESPACE, "-o=jsonpath={.data.token}"];
    let first_token = bed.kubectl(&token).await.success();
    bed.helm(&upgrade).await.success();
    assert_eq!(bed.kubectl(&token).await.success(), first_token);
    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_phase("fleet", "Completed").await;

    controller.kill();
    bed.helm(&["uninstall", "osupgrade"]).await.success();
    assert_eq!(status(&bed.get::<OSUpgrade>("fleet").await)["phase"], "Completed");
    assert_eq!(status(&bed.progress("node-1").await)["phase"], "completed");
    let left = ["get", "deployments,daemonsets,clusterroles,validatingadmissionpolicies", "-A"];
    let ours = ["--selector=app.kubernetes.io/name=osupgrade", "--output=name"];
    assert_eq!(bed.kubectl(&[&left[..], &ours].concat()).await.success(), "");

    // A new install adopts the CRDs that the last one left.
    bed.helm(&["install", "osupgrade", &chart("")]).await.success();
}

#[tokio::test]
async fn deleting_the_upgrades_first_leaves_no_cordon_or_finalizer() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.machine("other").bare_node().await;
    node.set_pod_stop_delay(Duration::MAX);
    bed.pod("slow", "node-1", json!({})).await;
    let before: Node = bed.get("node-1").await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.wait_for_cordon("node-1", true).await;

    bed.kubectl(&["delete", "osupgrades", "--all"]).await.success();

    let after: Node = bed.get("node-1").await;
    assert_eq!((after.labels(), after.annotations()), (before.labels(), before.annotations()));
    assert_eq!(after.spec, before.spec);
    assert_eq!(bed.list::<OSUpgradeProgress>().await.len(), 0);
}

#[tokio::test]
async fn the_controller_meets_the_restricted_pod_security_standard() {
    let bed = Bed::new().await;
    let enforce = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let strict = json!({"name": "strict", "labels": enforce});
    bed.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": strict})).await;
    let template = ["template", &chart(""), "--show-only=templates/controller.yaml"];
    let deployment = bed.helm(&template).await.success().replace(NAMESPACE, "strict");
    let account = json!({"name": "osupgrade-controller", "namespace": "strict"});
    bed.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})).await;

    bed.apply(deployment).await;

    wait_until("two admitted pods", async || pods_of(&bed, "controller").await.len() == 2).await;
}

#[tokio::test]
async fn the_controllers_node_goes_last_and_a_successor_carries_on() {
    let bed = install(&chart(""), &[]).await;
    let machines: [Machine; 3] = bed.machines().await;
    bed.patch::<Node>(
        "node-3",
        json!({"spec": {"taints": [{"key": "gpu", "effect": "NoExecute"}]}}),
    )
    .await;
    bed.helm(&["upgrade", "osupgrade", &chart(""), "--wait", "--set=logLevel=debug"])
        .await
        .success();
    let placed = async |component| {
        let mut pods = pods_of(&bed, component).await;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        let mut placed: Vec<_> =
            pods.into_iter().map(|p| (p.spec.unwrap().node_name, p.metadata.uid)).collect();
        placed.sort();
        placed
    };
    let controllers = placed("controller").await;
    let nodes: Vec<_> = controllers.iter().map(|(node, _)| node.as_deref().unwrap()).collect();
    assert_eq!(nodes, ["node-1", "node-2"], "the replicas should be spread");
    assert_eq!(placed("agent").await.len(), 3, "the agent should tolerate every taint");

    let replica = |node| bed.controller().env("NODE_NAME", node).args(&["--lease-duration=4s"]);
    let leader = replica("node-1").start().await;
    wait_until("a leader", async || leader.metric("osupgrade_leader", &[]).await == Some(1.0))
        .await;
    machines[0].on_reboot(OnReboot::StayOff);
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    machines[0].wait_until_down().await;
    leader.kill();
    assert_eq!([machines[1].version(), machines[2].version()], ["v2.0.0"; 2]);

    replica("node-2").start().await;
    machines[0].power_on();
    bed.wait_for_phase("fleet", "Completed").await;
    assert!(!bed.is_cordoned("node-1").await);
    assert_eq!(placed("controller").await, controllers, "a controller's pod was evicted");
}
