//! The hops that a fleet takes.
#![cfg(test)]

use osupgrade_catalog::{Catalog, Platform, Skew, Standing, Version};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn catalog<T: AsRef<str>>(entries: &[T], blocked: &str) -> Catalog {
    let rest = format!("url: 'https://example.com/', checksum: {}", "ab".repeat(32));
    let lines = entries.iter().map(|entry| format!("- {{version: {}, {rest}}}\n", entry.as_ref()));
    Catalog::parse(&format!("blocked: [{blocked}]\nimages:\n{}", lines.collect::<String>()))
        .unwrap()
}

/// A node whose kubelet has the version of its OS.
fn node(version: &str) -> Standing {
    let platform = Platform::new(Some("amd64"), None);
    Standing { version: version.parse().unwrap(), kubelet: version.parse().ok(), platform }
}

/// Each node's hops, or why it has none.
fn paths(catalog: &Catalog, fleet: &[&str], target: &str, skew: Skew) -> Vec<String> {
    let fleet: Vec<_> = fleet.iter().map(|version| node(version)).collect();
    let route = catalog.route(&fleet, &target.parse().unwrap(), skew);
    let show = |node| match &route.paths[node] {
        Ok(path) => path.iter().map(|image| image.version().as_str()).collect::<Vec<_>>().join(" "),
        Err(error) => error.to_string(),
    };
    fleet.iter().map(show).collect()
}

fn kubernetes(versions: &[&str]) -> Catalog {
    catalog(&Vec::from_iter(versions.iter().map(|v| format!("{v}, kubernetesVersion: {v}"))), "")
}

const STEPWISE: Skew = Skew::OneMinorAtATime;

#[test]
fn each_node_takes_only_the_hops_it_needs() {
    let catalog = catalog(&["2", "3, minVersion: 2", "4, minVersion: 3", "5"], "");
    let found = paths(&catalog, &["1", "2", "3", "4", "5"], "4", STEPWISE);
    assert_eq!(found, ["2 3 4", "3 4", "4", "", "4"]);
    let route = catalog.route(&[node("2"), node("3")], &"4".parse().unwrap(), STEPWISE);
    assert_eq!(route.hops.iter().map(Version::as_str).collect::<Vec<_>>(), ["3", "4"]);
}

#[test]
fn a_hop_is_the_newest_release_that_is_safe_and_fits() {
    let entries =
        ["2", "3", "4-rc1", "5, risks: [{name: A}]", "6", "7, arch: arm64", "9, minVersion: 2"];
    assert_eq!(paths(&catalog(&entries, "6"), &["1"], "9", STEPWISE), ["3 9"]);
}

#[test]
fn nodes_meet_on_the_way_and_stay_together() {
    let catalog = catalog(&["30", "31, minVersion: 20", "40, minVersion: 30"], "");
    assert_eq!(paths(&catalog, &["20"], "40", STEPWISE), ["31 40"]);
    assert_eq!(paths(&catalog, &["20", "10"], "40", STEPWISE), ["30 40", "30 40"]);
    assert_eq!(paths(&catalog, &["20", "30"], "40", STEPWISE), ["30 40", "40"]);
}

#[test]
fn a_missing_hop_is_named() {
    let catalog = catalog(&["2", "3, minVersion: 2", "4, minVersion: 3"], "2");
    for found in paths(&catalog, &["1", "nightly"], "3", STEPWISE) {
        assert!(found.contains("to 3: 3 needs at least 2"), "{found}");
    }
    assert!(paths(&catalog, &["1"], "4", STEPWISE)[0].starts_with("no path from 1 to 4: 3 needs"));
}

#[test]
fn the_control_plane_takes_every_minor() {
    let catalog = kubernetes(&["1.33.1", "1.33.9", "1.34.2", "1.35.3"]);
    let found = paths(&catalog, &["1.32.0", "1.33.1", "1.31.0"], "1.35.3", STEPWISE);
    assert_eq!(found[..2], ["1.33.1 1.34.2 1.35.3", "1.34.2 1.35.3"]);
    assert!(found[2].contains("has Kubernetes 1.33, and the control plane cannot skip"));
    assert!(paths(&catalog, &["1.35.3"], "1.33.9", STEPWISE)[0].contains("cannot skip"));
}

#[test]
fn an_image_with_no_kubernetes_version_is_no_way_around_the_skew() {
    let catalog = catalog(&["1.34", "1.35, kubernetesVersion: 1.35"], "");
    assert!(paths(&catalog, &["1.33"], "1.35", STEPWISE)[0].contains("cannot skip"));
}

#[test]
fn workers_may_jump_within_the_range_of_the_api_server() {
    let catalog = kubernetes(&["1.31", "1.34", "1.35", "1.36"]);
    let to = |target| {
        paths(&catalog, &["1.30"], target, Skew::FixedControlPlane("1.35".parse().unwrap()))
            .remove(0)
    };
    assert_eq!(to("1.35"), "1.35");
    assert!(to("1.36").contains("kubelet 1.36, newer than the API server's 1.35"));
    assert!(to("1.31").contains("over 3 minors behind"));
}

#[test]
fn updates_leave_out_what_is_blocked_or_unreadable() {
    let catalog = catalog(&["1", "2", "3", "4", "5, requires: [later]", "nightly"], "3");
    let updates: Vec<_> = catalog.newer_than(&"1".parse().unwrap()).map(Version::as_str).collect();
    assert_eq!(updates, ["4", "2"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(64) })]

    /// Version `i + 1` takes nodes that are up to `reach[i]` versions older.
    #[test]
    fn a_path_is_as_short_as_any(reach in prop::collection::vec(1..4_usize, 1..12)) {
        let minimum = |version: usize| version.saturating_sub(reach[version - 1]);
        let target = reach.len();
        let entries: Vec<_> = (1..=target).map(|v| format!("{v}, minVersion: {}", minimum(v))).collect();
        let mut fewest = vec![0];
        for version in 1..=target {
            fewest.push(fewest[minimum(version)..].iter().min().unwrap() + 1);
        }
        let found = paths(&catalog(&entries, ""), &["0"], &target.to_string(), STEPWISE).remove(0);
        let hops: Vec<usize> = found.split(' ').map(|hop| hop.parse().unwrap()).collect();
        prop_assert_eq!(hops.len(), fewest[target]);
        prop_assert!([0].iter().chain(&hops).zip(&hops).all(|(from, to)| *from >= minimum(*to)));
    }
}
