//! Which node goes, and when.

use osupgrade_api::UpgradePhase;
use serde_json::json;

use crate::cluster::{CONTROL_PLANE, Cluster, catalog};
use osupgrade_planner::snapshot::{CatalogState, Health};

#[test]
fn a_window_that_fits_50_of_200_nodes_finishes_its_reboot_and_the_next_starts_at_node_51() {
    let names: Vec<String> = (1..=200).map(|number| format!("node-{number:03}")).collect();
    let rollout = json!({"maxStaging": 200, "windows": [{"start": "12:00", "end": "16:08"}]});
    let mut cluster = Cluster::new(
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        json!({"rollout": rollout}),
    );
    cluster.run();

    for _ in 0..52 {
        cluster.now += jiff::SignedDuration::from_mins(5);
        cluster.end_reboots();
    }
    assert_eq!((&cluster.reboots[..], &*cluster.status().summary), (&names[..50], "50/200"));
    assert_eq!(cluster.message(), "the next window opens on Sat 2027-01-02 at 12:00 UTC");
    assert!(cluster.snapshot.nodes.values().all(|node| node.managed == Default::default()));

    cluster.wait(20 * 60);
    assert_eq!(cluster.reboots[50..], ["node-051"]);
}

#[test]
fn the_controllers_own_node_goes_last_in_its_group() {
    let mut cluster =
        Cluster::new(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 2, "maxStaging": 1}}));
    cluster.snapshot.own_node = Some("a".into());
    cluster.roll();
    assert_eq!(cluster.reboots, ["b", "c", "a"]);
}

#[test]
fn a_group_has_its_own_budget_within_the_whole() {
    let group = |name: &str, limit: u8| json!({"name": name, "nodeSelector": {"matchLabels": {name: ""}}, "maxUnavailable": limit});
    let rollout = json!({"maxUnavailable": 2, "groups": [group("slow", 1), group("fast", 9)]});
    let mut cluster = Cluster::new(&["a", "b", "c", "d", "e"], json!({"rollout": rollout}));
    cluster.label(&["a", "b"], "slow");
    cluster.label(&["c", "d", "e"], "fast");

    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);
    cluster.end_reboots();
    cluster.end_reboots();
    assert_eq!(cluster.reboots, ["a", "b", "c", "d"]);
}

#[test]
fn naming_an_implicit_group_moves_it_without_widening_it() {
    let groups = json!([{"name": "default"}, {"name": "control-plane"}]);
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"groups": groups}}));
    cluster.label(&["a"], CONTROL_PLANE);
    cluster.roll();
    assert_eq!(cluster.reboots, ["b", "a"]);
}

#[test]
fn a_node_that_is_not_ready_goes_first_and_one_that_is_unreachable_is_waited_for() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.node("a").health = Health::Unreachable;
    cluster.node("b").health = Health::NotReady;
    cluster.run();
    assert_eq!(cluster.reboots, ["b"]);

    cluster.node("b").health = Health::Ready;
    cluster.roll();
    assert!(cluster.message().starts_with("a is unreachable"), "{}", cluster.message());
    assert_eq!(cluster.reboots, ["b"]);
}

#[test]
fn control_plane_nodes_that_are_all_kept_cordoned_still_go_one_at_a_time() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.label(&["a", "b"], CONTROL_PLANE);
    cluster.snapshot.nodes.values_mut().for_each(|node| node.managed.unschedulable = true);

    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);
    cluster.roll();
    assert_eq!(cluster.status().phase, Some(UpgradePhase::Completed));
    assert!(cluster.snapshot.nodes.values().all(|node| node.managed.unschedulable));
}

#[test]
fn a_worker_does_not_get_a_kubelet_that_is_ahead_of_the_control_plane() {
    let first = json!({"name": "default"});
    let mut cluster = Cluster::new(
        &["master", "worker"],
        json!({"rollout": {"groups": [first, {"name": "control-plane"}]}}),
    );
    cluster.label(&["master"], CONTROL_PLANE);
    cluster.snapshot.nodes.values_mut().for_each(|node| node.kubelet = "1.34".parse().ok());
    cluster.upgrade().catalog = catalog(json!({"kubernetesVersion": "v1.35.0"}));

    cluster.roll();

    assert!(cluster.reboots.is_empty());
    assert_eq!(
        cluster.message(),
        "worker would get Kubernetes 1.35, so master, at 1.34, must go first"
    );
}

#[test]
fn a_drain_goes_on_when_the_catalog_is_down_and_stops_when_it_withdraws_the_version() {
    let blocked = osupgrade_catalog::Catalog::parse("blocked: [v2]\nimages: []").unwrap();
    for (source, reboots) in
        [(CatalogState::Unavailable("down".into()), 1), (CatalogState::Ready(blocked.into()), 0)]
    {
        let mut cluster = Cluster::new(&["a", "b"], json!({"drain": {"loadBalancerDelay": "1m"}}));
        cluster.run();
        cluster.upgrade().catalog = source;
        cluster.wait(1);
        cluster.roll();
        assert_eq!((cluster.reboots.len(), cluster.status().disrupted.len()), (reboots, 0));
    }
}

#[test]
fn a_spec_that_cannot_be_read_halts_and_selects_no_further_node() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.upgrade().undecodable = Some("unknown field `disk`".into());
    cluster.roll();
    assert_eq!(
        (cluster.status().phase, cluster.snapshot.progresses.len()),
        (Some(UpgradePhase::Halted), 0)
    );
    assert_eq!(cluster.message(), "the spec cannot be used: unknown field `disk`");
}

#[test]
fn on_the_way_back_to_an_earlier_kubernetes_the_control_plane_goes_last() {
    let mut cluster = Cluster::new(&["master", "worker"], json!({"allowDowngradeTo": "v2"}));
    cluster.label(&["master"], CONTROL_PLANE);
    cluster.snapshot.nodes.values_mut().for_each(|node| node.kubelet = "1.35".parse().ok());
    cluster.upgrade().catalog = catalog(json!({"kubernetesVersion": "v1.34.0"}));

    cluster.roll();
    assert_eq!(
        cluster.message(),
        "master would get Kubernetes 1.34, so worker, at 1.35, must go first"
    );

    cluster.node("worker").kubelet = "1.34".parse().ok();
    cluster.roll();
    assert_eq!(cluster.reboots, ["worker", "master"]);
}

#[test]
fn two_cordoned_control_plane_nodes_of_three_block_each_other() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 3}}));
    cluster.label(&["a", "b", "c"], CONTROL_PLANE);
    ["a", "b"].into_iter().for_each(|name| cluster.node(name).managed.unschedulable = true);
    cluster.roll();
    assert_eq!(cluster.message(), "control-plane nodes go one at a time, and b (cordoned) is out");
    assert!(cluster.reboots.is_empty());
}

#[test]
fn a_channel_that_cannot_be_found_is_not_completed_by_the_version_before_it() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.edit(json!({"desiredVersion": "", "channel": "stabel"}));
    cluster.run();
    assert_eq!(cluster.status().phase, Some(UpgradePhase::Halted));
}

#[test]
fn pods_are_steered_to_done_nodes_only_while_others_may_be_drained() {
    let canary = json!({"name": "canary", "nodeSelector": {"matchLabels": {"canary": ""}}});
    let groups = json!([canary, {"name": "rest", "requireApproval": true}]);
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"groups": groups}}));
    cluster.label(&["a"], "canary");
    cluster.roll();
    assert!(!cluster.node("c").managed.outdated);

    cluster.edit(json!({"approvals": {"rest": "v2"}}));
    cluster.run();
    assert!(cluster.node("c").managed.outdated && !cluster.node("a").managed.outdated);

    cluster.upgrade().catalog = CatalogState::Unavailable("down".into());
    cluster.run();
    assert!(cluster.node("c").managed.outdated);
}

#[test]
fn available_is_false_past_the_budget_and_names_the_nodes() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"paused": true}));
    cluster.node("a").health = Health::NotReady;
    cluster.node("b").managed.unschedulable = true;
    cluster.run();
    let available =
        osupgrade_api::condition::find(&cluster.status().conditions, "Available").unwrap();
    assert_eq!((&*available.status, &*available.reason), ("False", "OverBudget"));
    assert_eq!(
        available.message,
        "maxUnavailable is 1, and is taken by a (not Ready), b (cordoned)"
    );
}
