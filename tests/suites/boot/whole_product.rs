//! The release, installed with Helm, on a node that `examples/debian` built.

use std::fs;

use k8s_openapi::api::core::v1::{Node, Pod};
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::tools::repository;
use osupgrade_testbed::vm::{DebianNode, NODE};
use osupgrade_testbed::{Published, Slot, condition, dist, json, status};

use crate::assert_ended;

#[tokio::test]
#[ignore = "builds and boots Debian, as root; cargo xtask test --all runs it"]
async fn needs_root_and_time_to_upgrade_a_debian_node_and_bring_it_back_from_bad_images() {
    let node = DebianNode::start().await;
    let bed = &node.bed;
    let config = repository().join("examples/debian/overlay/etc/osupgrade/agent.yaml");
    let config = |more| ("etc/osupgrade/agent.yaml", fs::read_to_string(&config).unwrap() + more);
    // The agent's pod has no such program, so it has to run the host's.
    let health = config("healthCommand: [systemctl, is-active, containerd]\n");
    let good = node.publish("v2.0.0", vec![health]).await;
    // A cluster of one node would not be drained. No pod fits this second one.
    bed.machine("other").label("kubernetes.io/os", "none").bare_node().await;
    let ready = |node: Node| condition(&node, "Ready").is_some_and(|c| c.status == "True");
    node.wait_until("the Node", async || bed.find(NODE).await.is_some_and(ready)).await;

    let chart = dist::shared().await.chart().display().to_string();
    let install =
        ["install", "osupgrade", &chart, "--create-namespace", "--set=controller.replicas=1"];
    bed.helm(&install).await.success();
    let pod = json!({
        "nodeSelector": {"kubernetes.io/hostname": NODE},
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "app", "image": DebianNode::PAUSE_IMAGE}],
    });
    bed.workload("Deployment", "app", json!({"template": {"spec": pod}})).await;
    let before = running_app(&node).await;
    node.run("osupgrade-agent doctor").await;

    roll_out(&node, &good, "Completed").await;
    assert_eq!(history(&node), [(Slot::A, "v1.0.0".into()), (Slot::B, "v2.0.0".into())]);
    assert!(node.console().contains("Reached target reboot.target"), "systemd did not shut down");
    assert!(
        bed.writes().iter().any(|call| call.resource == "pods/eviction" && call.name == before)
    );
    assert_ne!(running_app(&node).await, before);
    assert!(!bed.is_cordoned(NODE).await);

    let masked = ("etc/systemd/system/kubelet.service", String::new());
    let no_kubelet = vec![masked, config("confirmTimeout: 90s\n")];
    roll_out(&node, &node.publish("v3.0.0", no_kubelet).await, "Halted").await;
    assert_ended(&status(&bed.progress(NODE).await), "failed", "RolledBack", &["no agent"]);
    assert_eq!(history(&node).last(), Some(&(Slot::B, "v2.0.0".into())));

    let fstab = ("etc/fstab", "PARTLABEL=boot /boot/loader no-such-type\n".to_owned());
    let no_mounts = vec![fstab, config("confirmTimeout: 90s\n")];
    roll_out(&node, &node.publish("v4.0.0", no_mounts).await, "Halted").await;
    assert_ended(&status(&bed.progress(NODE).await), "failed", "RolledBack", &["v4.0.0"]);
    assert!(node.console().contains("Reached target emergency.target"));
}

/// Asks for the image, and waits until the upgrade has ended, which must be in `phase`.
async fn roll_out(node: &DebianNode, image: &Published, phase: &str) {
    let spec = json!({
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": NODE}},
    });
    node.bed.upgrade("fleet", image, spec).await;
    let current = async || {
        let upgrade: OSUpgrade = node.bed.get("fleet").await;
        Some(status(&upgrade))
            .filter(|s| s["observedGeneration"].as_i64() == upgrade.metadata.generation)
    };
    let ended = async || {
        current().await.is_some_and(|s| s["phase"] == "Completed" || s["phase"] == "Halted")
    };
    node.wait_until(&format!("the rollout of {}", image.version), ended).await;
    let status = current().await.unwrap();
    assert_eq!(status["phase"], phase, "{status:#}");
}

/// The name of the app's pod, once there is one that runs.
async fn running_app(node: &DebianNode) -> String {
    let find = async || {
        let mut pods = node.bed.list::<Pod>().await.into_iter();
        let app = |pod: &Pod| pod.metadata.namespace.as_deref() == Some("default");
        pods.find(|pod| app(pod) && status(pod)["phase"] == "Running")?.metadata.name
    };
    node.wait_until("the app", async || find().await.is_some()).await;
    find().await.unwrap()
}

fn history(node: &DebianNode) -> Vec<(Slot, String)> {
    node.boots().into_iter().map(|boot| (boot.slot, boot.version)).collect()
}
