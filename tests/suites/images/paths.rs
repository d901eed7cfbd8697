//! Architectures, variants, hops and risks.

use super::*;

const ARCH: &str = "kubernetes.io/arch";

/// An image whose bytes tell which hardware it is for.
fn built_for(hardware: &str, version: &str) -> Image {
    Image::new(version).os_release(&format!("IMAGE_ID={hardware}\nIMAGE_VERSION={version}\n"))
}

fn hardware_of(node: &Machine) -> String {
    let os_release = std::fs::read_to_string(node.host_path("/etc/os-release")).unwrap();
    os_release.lines().find_map(|line| line.strip_prefix("IMAGE_ID=")).unwrap().to_owned()
}

/// Each node and version that went to `rebooting`, in order.
fn reboots(recording: &Recording<OSUpgradeProgress>) -> Vec<(String, String)> {
    let mut reboots = Vec::new();
    for progress in recording.states().into_iter().filter(OSUpgradeProgress::is_rebooting) {
        let reboot = (progress.spec.node_name, progress.spec.target_version);
        if !reboots.contains(&reboot) {
            reboots.push(reboot);
        }
    }
    reboots
}

#[tokio::test]
async fn three_versions_on_two_architectures_reach_the_target_one_hop_at_a_time() {
    let bed = Bed::new().await;
    let fleet =
        [("a", "amd64", "v1"), ("b", "arm64", "v1"), ("c", "arm64", "v2"), ("d", "amd64", "v3")];
    let start =
        |(name, arch, version)| bed.machine(name).label(ARCH, arch).version(version).start();
    let nodes = futures::future::join_all(fleet.map(start)).await;
    let mut entries = Vec::new();
    for (version, min) in [("v1.5", "v1"), ("v2", "v1"), ("v3", "v2"), ("v4", "v3")] {
        for arch in ["amd64", "arm64"] {
            let image = bed.images().publish(&built_for(arch, version));
            entries.push(entry(&image, json!({"arch": arch, "minVersion": min})));
        }
    }
    let (progresses, upgrades) = (bed.record().await, bed.record::<OSUpgrade>().await);
    bed.controller().start().await;

    let mut spec = inline(entries);
    spec["rollout"] = json!({"maxUnavailable": 4});
    bed.upgrade("fleet", &bed.publish("v4"), spec).await;
    let done = bed.wait_for_phase("fleet", "Completed").await;

    let reboots = reboots(&progresses);
    assert!(reboots.is_sorted_by_key(|(_, version)| version), "{reboots:?}");
    let hops = |node: &Machine| {
        let own = reboots.iter().filter(|(name, _)| name == node.name());
        own.map(|(_, version)| version.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(Vec::from_iter(nodes.iter().map(hops)), ["v2 v3 v4", "v2 v3 v4", "v3 v4", "v4"]);
    for (node, (_, arch, _)) in nodes.iter().zip(fleet) {
        assert_eq!((node.version(), hardware_of(node)), ("v4".into(), arch.into()));
    }
    let shown =
        |upgrade: &OSUpgrade| status(upgrade)["version"]["path"] == json!(["v2", "v3", "v4"]);
    assert!(upgrades.states().iter().any(shown));
    assert_eq!(status(&done)["lastKnownGoodVersion"], "v4");
}

#[tokio::test]
async fn each_variant_gets_its_own_image() {
    let bed = Bed::new().await;
    let board = bed.machine("board").label("osupgrade.dev/variant", "rock5b").start().await;
    let plain = bed.machine("plain").start().await;
    let [special, generic] =
        ["rock5b", "generic"].map(|id| bed.images().publish(&built_for(id, "v2")));
    bed.controller().start().await;

    let entries = [generic.entry(), entry(&special, json!({"variant": "rock5b"}))];
    bed.upgrade("fleet", &generic, inline(entries)).await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!([hardware_of(&board), hardware_of(&plain)], ["rock5b", "generic"]);
}

#[tokio::test]
async fn a_control_plane_takes_each_minor_and_stops_where_one_is_missing() {
    let bed = Bed::new().await;
    let with_kubelet = |version| Image::new(version).kubelet_version(version);
    let node = bed.machine("cp").control_plane().image(with_kubelet("v1.32.0")).start().await;
    let [between, target] = ["v1.33.0", "v1.34.0"].map(|v| bed.images().publish(&with_kubelet(v)));
    let described = |image: &Published| entry(image, json!({"kubernetesVersion": image.version}));
    bed.controller().start().await;

    bed.upgrade("fleet", &target, inline([described(&target)])).await;
    let held = wait_for_objection(&bed, "Upgradeable", "cannot skip a minor").await;
    assert_eq!(condition(&held, "Upgradeable").unwrap().status, "False");
    assert_eq!(node.version_in(Slot::B), None);

    bed.patch_upgrade("fleet", inline([described(&between), described(&target)])).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((node.version(), node.reboots()), ("v1.34.0".into(), 2));
}

#[tokio::test]
async fn a_risk_that_concerns_a_selected_node_holds_the_rollout_until_it_is_accepted() {
    let bed = Bed::new().await;
    let node = bed.machine("node").label("nic", "igc").start().await;
    let risk = |name: &str, nic: &str| {
        json!({"risks": [{"name": name, "message": "Ports get new names.",
                          "nodeSelector": {"matchLabels": {"nic": nic}}}]})
    };
    let [target, later, latest] = ["v2", "v3", "v4"].map(|version| bed.publish(version));
    let entries = [
        entry(&target, risk("NicRename", "igc")),
        entry(&later, risk("NotOurs", "e1000")),
        entry(&latest, risk("NoLink", "igc")),
    ];
    bed.controller().start().await;

    bed.upgrade("fleet", &target, inline(entries)).await;
    let held = status(&bed.wait_for_message("fleet", "NicRename").await);
    assert_eq!(held["version"]["conditionalUpdates"][0]["version"], "v4");
    assert_eq!(held["version"]["conditionalUpdates"][1]["risks"][0]["name"], "NicRename");
    assert_eq!(node.version_in(Slot::B), None);

    bed.patch_upgrade("fleet", json!({"acceptRisks": ["NicRename"]})).await;
    let done = status(&bed.wait_for_phase("fleet", "Completed").await);
    assert_eq!(node.version(), "v2");
    assert_eq!(done["version"]["availableUpdates"], json!(["v3"]));
}
