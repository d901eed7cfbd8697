//! The chart, and images of the binaries under test, as real pods under a real kubelet and containerd.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use osupgrade_testbed::process::blocking;
use osupgrade_testbed::{Bed, Fault, Image, RealNode, Setup, Slot, dist, json, status};

#[tokio::test]
#[ignore = "needs root; cargo xtask test runs it as root"]
async fn needs_root_the_agents_pod_writes_a_partition_and_the_upgrade_completes() {
    let bed = Bed::private(Setup::RealNodes).await;
    let directory = bed.directory().to_owned();
    let images = blocking(move || dist::test_images(&directory)).await.unwrap();
    let mut node = RealNode::start(&bed, "edge", &images).await;
    let chart = crate::chart("");
    let helm = async |values: serde_json::Value| {
        let file = bed.directory().join("values.json");
        std::fs::write(&file, values.to_string()).unwrap();
        let install = ["upgrade", "--install", "osupgrade", &chart, "--create-namespace", "--wait"];
        bed.helm(&[&install[..], &["--values", file.to_str().unwrap()]].concat()).await.success();
    };

    // With no slots the agent stays up, and says why it can do nothing.
    let mut values = node.values();
    values["hooks"] = json!({"namespaces": ["default"]});
    let mut unconfigured = values.clone();
    unconfigured["agent"]["config"].as_object_mut().unwrap().remove("slots");
    // Helm waits for the probes, which here have to reach the loopback of a pod, and later the host's.
    unconfigured["agent"]["hostNetwork"] = json!(false);
    helm(unconfigured).await;
    let os = Image::new("v2.0.0");
    let image = bed.images().publish(&os);
    bed.upgrade("fleet", &image, json!({})).await;
    let rejected = bed.wait_for_progress_phase("edge", "rejected").await;
    assert!(status(&rejected)["message"].as_str().unwrap().contains("slots"), "{rejected:?}");
    for pod in bed.list::<Pod>().await {
        assert_eq!(status(&pod)["containerStatuses"][0]["restartCount"], 0, "{pod:?}");
    }

    helm(values.clone()).await;
    bed.images().fault(&image, Fault::PauseAt(image.bytes.len() / 2));
    let report = "echo $OSUPGRADE_NODE $OSUPGRADE_VERSION $OSUPGRADE_OUTCOME >/dev/termination-log";
    let command = ["/busybox", "sh", "-c", report];
    let containers = json!([{"name": "hook", "image": "localhost/pause:1", "command": command}]);
    let hook =
        [bed.hook("report", json!({"template": {"spec": {"containers": containers}}})).await];
    let hooks = json!({"beforeDrain": hook, "afterReboot": hook, "afterRelease": hook});
    let pods = bed.record::<Pod>().await;
    bed.patch_upgrade("fleet", json!({"retryNonce": "configured", "hooks": hooks})).await;
    bed.wait_for_progress_phase("edge", "writing").await;

    // In mid-write, a chart upgrade replaces every pod.
    values["logFormat"] = json!("json");
    helm(values).await;
    bed.images().heal(&image);

    node.reboot_when_asked().await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.slot(), Some(Slot::B));
    assert!(node.slot_bytes(Slot::B).starts_with(&os.bytes()));
    assert!(node.slot_bytes(Slot::A).starts_with(&Image::new("v1.0.0").bytes()));
    assert!(!bed.is_cordoned("edge").await);
    let reports = pods.states().into_iter().filter_map(|pod| {
        let ended = status(&pod)["containerStatuses"][0]["state"]["terminated"].clone();
        let is_hook = pod.metadata.namespace.as_deref() == Some("default");
        Some((pod.metadata.name, ended["message"].as_str().filter(|_| is_hook)?.to_owned()))
    });
    let mut reports = Vec::from_iter(BTreeMap::from_iter(reports).into_values());
    reports.sort();
    assert_eq!(reports, ["edge v2.0.0\n", "edge v2.0.0\n", "edge v2.0.0 Completed\n"]);

    bed.kubectl(&["delete", "osupgrades", "--all"]).await.success();
    bed.helm(&["uninstall", "osupgrade"]).await.success();
}
