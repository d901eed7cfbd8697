//! The manual's path from nothing to a first upgrade, on a cluster that enforces Pod Security.
//!
//! The nodes are simulated, so they pull no image. Once the API server has admitted one of the chart's
//! pods, the test starts that program itself, as the chart's account and with the chart's configuration.

use std::fs;
use std::path::Path;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use osupgrade_testbed::{Bed, Machine, Output, Setup, Slot, dist, parse_yaml, wait_for};

use crate::{Workstation, read};

/// The shell blocks of one section of a page, as one script.
fn commands(page: &str, heading: &str) -> String {
    let text = read(page);
    let section = text.split("\n## ").find(|section| section.starts_with(heading));
    let blocks = section.unwrap_or_else(|| panic!("{page} has no section {heading}")).split("```");
    blocks.filter_map(|block| block.strip_prefix("sh\n")).collect()
}

/// The image of a component's pod, once one is on a node: on this one, if it is given.
async fn image_of_pod(bed: &Bed, component: &str, node: Option<&str>) -> String {
    wait_for(&format!("a pod of the {component}"), async || {
        bed.list::<Pod>().await.into_iter().filter_map(|pod| pod.spec).find_map(|mut spec| {
            let container = spec.containers.remove(0);
            let is_placed = spec.node_name.is_some_and(|name| node.is_none_or(|n| n == name));
            container.image.filter(|_| is_placed && container.name == component)
        })
    })
    .await
}

/// A node whose partitions have the labels that the manual uses. Its agent is not started.
async fn start_node(bed: &Bed, name: &str) -> Machine {
    let chart: ConfigMap = bed.get("osupgrade-agent").await;
    let mut config = parse_yaml(&chart.data.unwrap()["agent.yaml"]).unwrap().remove(0);
    config.as_object_mut().unwrap().remove("hostRoot");
    assert!(config["slots"].is_object() && config["bootloader"].is_object(), "{config}");

    let node = bed.machine(name).config(config).assemble().await;
    let labels = node.host_path("/dev/disk/by-partlabel");
    fs::create_dir_all(&labels).unwrap();
    for slot in [Slot::A, Slot::B].map(Slot::name) {
        let link = labels.join(format!("rootfs_{slot}"));
        std::os::unix::fs::symlink(format!("../../slot-{slot}"), link).unwrap();
    }
    node.set_starts_agent(false);
    node.power_on();
    node
}

/// The kubelets' part. Returns the nodes, and the images that they would have pulled.
async fn run_pods(bed: &Bed) -> ([Machine; 2], Vec<String>) {
    // Helm makes the accounts and the configuration before this.
    bed.wait_for("osupgrade-agent", |_: &DaemonSet| true).await;
    let nodes = [start_node(bed, "node-1").await, start_node(bed, "node-2").await];
    let mut images = Vec::new();
    for node in &nodes {
        images.push(image_of_pod(bed, "agent", Some(node.name())).await);
        node.set_starts_agent(true);
        node.agent().start();
    }
    images.push(image_of_pod(bed, "controller", None).await);
    bed.controller().start().await;
    (nodes, images)
}

#[tokio::test]
async fn the_manuals_commands_lead_from_nothing_to_a_first_upgrade() {
    let script = commands("README.md", "Install and upgrade");
    assert_eq!(script, commands("docs/guides/install.md", "From nothing to a first upgrade"));

    let (bed, station) = tokio::join!(Bed::private(Setup::Restricted), Workstation::new());
    let privileged = ["run", "root", "--image=app.invalid/app", "--privileged", "--dry-run=server"];
    assert!(bed.kubectl(&privileged).await.failure().contains("violates PodSecurity"));
    // Built now, so that no wait below has to outlast a build.
    for program in ["osupgrade-agent", "osupgrade-controller"] {
        bed.binary(program).await;
    }
    station.log_in();
    station.stand_in_for(&dist::native_target());
    let os = bed.publish("v1.1.0");
    let mut shell = station.prepare(bed.command(Path::new("sh")), &script);
    shell.env("OSUPGRADE_PREBUILT", "prebuilt").env("IMAGE_URL", &os.url);
    shell.env("IMAGE_SHA256", os.checksum.trim_start_matches("sha256:"));

    let user = async { Output::of(shell, "").await.success() };
    let (_, (nodes, images)) = tokio::join!(user, run_pods(&bed));

    for node in nodes {
        assert_eq!((node.version().as_str(), node.slot()), ("v1.1.0", Slot::B));
    }
    for image in images {
        assert!(image.starts_with(&station.repository()), "{image}");
        station.registry.oras(&["resolve", &image]).await;
    }
}
