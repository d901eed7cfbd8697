//! What the status says of nodes that run a blocked version.

use osupgrade_planner::snapshot::CatalogState;
use serde_json::json;

use crate::cluster::{Cluster, parse_catalog};

/// Both nodes have completed v2, and then the catalog blocks it.
fn recalled() -> Cluster {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.roll();
    let entry = |v| json!({"version": v, "url": "https://h/i", "checksum": "0".repeat(64)});
    let catalog = json!({"blocked": ["v2"], "images": [entry("v1"), entry("v2"), entry("v3")]});
    cluster.upgrade().catalog = parse_catalog(&catalog.to_string());
    cluster.run();
    cluster
}

fn assert_reported(cluster: &Cluster, advice: &str) {
    assert_eq!(json!(cluster.status().blocked_versions), json!([{"version": "v2", "nodes": 2}]));
    assert_eq!(cluster.condition("Failing"), "True/RunningBlockedVersion");
    let notice = format!("a, b run v2, which the catalog blocks; {advice}");
    assert!(cluster.message().contains(&notice), "{}", cluster.message());
}

#[test]
fn nodes_on_a_blocked_target_are_reported_also_while_the_catalog_cannot_be_read() {
    let mut cluster = recalled();
    assert_reported(&cluster, "choose another target");
    cluster.upgrade().catalog = CatalogState::Unavailable("no route".into());
    cluster.run();
    assert_reported(&cluster, "choose another target");
}

#[test]
fn nodes_that_are_skipped_as_newer_are_reported_with_the_way_out() {
    let mut cluster = recalled();
    cluster.edit(json!({"desiredVersion": "v1"}));
    cluster.run();
    assert_eq!(cluster.status().summary, "0/0");
    assert_reported(&cluster, "set spec.allowDowngradeFromBlocked to go back to v1");
}

#[test]
fn the_report_ends_when_the_last_node_has_left_the_version() {
    let mut cluster = recalled();
    cluster.edit(json!({"desiredVersion": "v3"}));
    cluster.run();
    cluster.end_reboots();
    assert!(cluster.message().ends_with("; b runs v2, which the catalog blocks"));
    cluster.roll();
    assert_eq!(cluster.status().blocked_versions, []);
    assert_eq!(cluster.condition("Failing"), "False/NoFailures");
}
