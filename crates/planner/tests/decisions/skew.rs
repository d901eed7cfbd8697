//! The kubelet in an image, against the API server.

use osupgrade_api::UpgradePhase::{Completed, Halted};
use serde_json::json;

use crate::cluster::{CONTROL_PLANE, Cluster, catalog, parse_catalog};

/// Kubernetes 1.34 on a control-plane node and a worker. The image of v2 says that it has `next`.
fn on_1_34(next: Option<&str>) -> Cluster {
    let mut cluster = Cluster::new(&["master", "worker"], json!({}));
    cluster.label(&["master"], CONTROL_PLANE);
    cluster.run_kubernetes("1.34");
    cluster.upgrade().catalog =
        catalog(next.map_or(json!({}), |v| json!({"kubernetesVersion": v})));
    cluster
}

#[test]
fn under_kubeadm_no_node_passes_the_api_server() {
    let mut cluster = on_1_34(Some("v1.35.0"));
    cluster.roll();
    assert!(cluster.cordons.is_empty() && cluster.message().contains("`kubeadm upgrade`"));

    cluster.api_server = "1.35".parse().ok();
    cluster.wait(1);
    assert_eq!(cluster.reboots, ["master"]);
}

#[test]
fn where_the_image_has_the_api_server_only_workers_wait_for_it() {
    let mut cluster = on_1_34(Some("v1.35.0+k3s1"));
    cluster.snapshot.nodes.values_mut().for_each(|node| node.bundles_api_server = true);
    cluster.run();
    cluster.node("master").kubelet = "1.35".parse().ok();
    cluster.roll();
    assert_eq!(cluster.reboots, ["master"]);
    assert!(
        cluster
            .message()
            .starts_with("worker would get Kubernetes 1.35, and the API server runs 1.34")
    );

    cluster.api_server = "1.35".parse().ok();
    cluster.wait(1);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn an_older_kubernetes_in_a_later_image_is_a_downgrade() {
    let mut cluster = on_1_34(Some("v1.33.0"));
    cluster.roll();
    assert!(cluster.reboots.is_empty());
    assert_eq!(
        cluster.status().skipped[0].message,
        "would go from Kubernetes 1.34 back to 1.33, and spec.allowDowngradeTo does not name this version"
    );

    cluster.edit(json!({"desiredVersion": "v1"}));
    cluster.roll();
    assert_eq!(cluster.status().version.available_updates, ["v3"]);

    cluster.edit(json!({"desiredVersion": "v2", "allowDowngradeTo": "v2"}));
    cluster.run();
    assert_eq!(cluster.reboots, ["worker"]);
}

#[test]
fn a_skew_that_the_first_nodes_kubelet_reveals_halts_the_rollout() {
    for (reported, is_bundled, halts) in
        [("1.36", true, true), ("1.35", true, false), ("1.35", false, true), ("1.30", false, true)]
    {
        let mut cluster = on_1_34(None);
        cluster.run();
        let master = cluster.node("master");
        (master.kubelet, master.bundles_api_server) = (reported.parse().ok(), is_bundled);
        cluster.roll();

        assert_eq!(
            (cluster.phase() == Halted, cluster.reboots.len()),
            (halts, 2 - usize::from(halts))
        );
        assert_eq!(
            cluster.message().starts_with(&format!("master runs kubelet {reported} on v2")),
            halts
        );
    }
}

#[test]
fn such_a_skew_is_not_completed_on_the_last_node_either_and_can_be_rolled_back() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run_kubernetes("1.34");
    cluster.run();
    cluster.node("a").kubelet = "1.36".parse().ok();
    cluster.roll();
    assert_eq!(cluster.condition("Stalled"), "True/KubeletSkew");

    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
    cluster.run();
    cluster.node("a").kubelet = "1.34".parse().ok();
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_node_is_skipped_for_an_older_kubernetes_even_if_the_target_takes_a_hop() {
    let mut cluster = on_1_34(None);
    let (url, checksum) = ("https://h/i", "0".repeat(64));
    let v2 = json!({"version": "v2", "url": url, "checksum": checksum});
    let v3 = json!({
        "version": "v3", "url": url, "checksum": checksum,
        "minVersion": "v2", "kubernetesVersion": "v1.33.0",
    });
    cluster.upgrade().catalog = parse_catalog(&json!({"images": [v2, v3]}).to_string());
    cluster.edit(json!({"desiredVersion": "v3"}));

    cluster.roll();

    assert_eq!((cluster.reboots.len(), cluster.status().skipped.len()), (0, 2));
    assert_eq!(cluster.progress("worker").generation, 1, "a new target would be checked anew");
}
