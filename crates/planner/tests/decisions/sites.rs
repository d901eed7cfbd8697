//! Nodes of a site share one download.

use osupgrade_api::UpgradePhase::Completed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, catalog, having};

/// A node's site is the first letter of its name. No download ends until [`finish`] says so.
fn sites(nodes: &[&str], mut rollout: Value) -> Cluster {
    rollout["siteKey"] = json!("site");
    let mut cluster = Cluster::new(nodes, json!({"rollout": rollout}));
    let index = json!({"url": "https://h/index", "checksum": "1".repeat(64)});
    cluster.upgrade().catalog = catalog(json!({"index": index}));
    nodes.iter().for_each(|name| join(&mut cluster, name));
    cluster
}

fn join(cluster: &mut Cluster, name: &str) {
    cluster.node(name).labels.insert("site".into(), name[..1].into());
    let [site, number] = [name.as_bytes()[0], name.as_bytes()[1]];
    cluster.machine(name).peer_address = Some(([10, 0, site, number], 9848).into());
    cluster.machine(name).download_hangs = true;
}

fn finish(cluster: &mut Cluster, nodes: &[&str]) {
    nodes.iter().for_each(|name| cluster.machine(name).download_hangs = false);
    cluster.run();
}

/// Each download that has begun, as the node and then its peers.
fn downloads(cluster: &Cluster) -> Vec<String> {
    let name_of = |peer: &String| {
        let mut machines = cluster.machines.iter();
        machines.find(|(_, m)| m.peer_address == peer.parse().ok()).unwrap().0.as_str()
    };
    let specs = cluster.snapshot.progresses.values().map(|progress| &progress.spec);
    let begun = specs.filter(|spec| !cluster.machines[&spec.node_name].downloads.is_empty());
    let shown = begun.map(|spec| {
        let names = [spec.node_name.as_str()].into_iter().chain(spec.peers.iter().map(name_of));
        Vec::from_iter(names).join(" ")
    });
    shown.collect()
}

#[test]
fn one_node_of_each_site_downloads_and_then_serves_four_at_a_time() {
    let mut cluster = sites(&["a1", "a2", "a3", "a4", "a5", "a6", "b1", "b2"], json!({}));
    cluster.run();
    assert_eq!(downloads(&cluster), ["a1", "b1"]);

    finish(&mut cluster, &["a1"]);
    assert_eq!(downloads(&cluster), ["a1", "a2 a1", "a3 a1", "a4 a1", "a5 a1", "b1"]);
    assert!(cluster.message().ends_with("; a1 goes once a2 has got the image from it"));

    finish(&mut cluster, &["a2"]);
    assert!(downloads(&cluster).contains(&"a6 a2 a1".into()));
    assert!(cluster.cordons.is_empty());

    finish(&mut cluster, &["a3", "a4", "a5", "a6", "b1", "b2"]);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_node_that_joins_later_is_served_by_those_that_run_the_image() {
    let mut cluster = sites(&["a1"], json!({}));
    finish(&mut cluster, &["a1"]);
    assert_eq!(cluster.reboots, ["a1"]);
    cluster.add_node("a2", "v1");
    join(&mut cluster, "a2");
    cluster.run();
    assert_eq!(downloads(&cluster), ["a1"], "it waits for the reboot");

    cluster.end_reboots();
    assert_eq!(downloads(&cluster), ["a1", "a2 a1"]);
}

#[test]
fn another_node_takes_over_from_one_that_fails_or_stalls() {
    let mut cluster = sites(&["a1", "a2", "a3"], json!({"maxStagingFailures": 3}));
    cluster.run();
    cluster.fail("a1", "WriteFailed");
    assert_eq!(downloads(&cluster), ["a1", "a2"]);
    cluster.wait(31);
    assert_eq!(downloads(&cluster), ["a1", "a2", "a3"]);
}

#[test]
fn a_wait_for_a_node_of_a_later_group_has_its_reason() {
    let groups = json!([{"name": "canary", "nodeSelector": having("canary")}]);
    let mut cluster = sites(&["a1", "a2"], json!({"groups": groups}));
    cluster.label(&["a1"], "canary");
    cluster.machine("a1").agent_is_down = true;
    cluster.run();
    cluster.machine("a1").agent_is_down = false;
    cluster.run();
    let why = "a1: it shares a download with a2, and waits for that node";
    assert_eq!(cluster.message(), format!("staging on a2; {why}"));
}

#[test]
fn no_node_waits_that_could_not_share() {
    let without: [fn(&mut Cluster); 4] = [
        |cluster| cluster.edit(json!({"rollout": {}})),
        |cluster| cluster.node("a2").labels.clear(),
        |cluster| cluster.machine("a2").peer_address = None,
        |cluster| cluster.upgrade().catalog = catalog(json!({})),
    ];
    for take_away in without {
        let mut cluster = sites(&["a1", "a2"], json!({}));
        take_away(&mut cluster);
        cluster.run();
        assert_eq!(downloads(&cluster), ["a1", "a2"]);
    }
}
