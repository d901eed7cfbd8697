//! Which node goes, and when.

use osupgrade_api::UpgradePhase;
use serde_json::json;

use super::world::{World, catalog};
use crate::fleet::{Health, Source};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[test]
fn a_window_that_fits_50_of_200_nodes_finishes_its_reboot_and_the_next_starts_at_node_51() {
    let names: Vec<String> = (1..=200).map(|number| format!("node-{number:03}")).collect();
    let rollout = json!({"maxStaging": 200, "windows": [{"start": "12:00", "end": "16:08"}]});
    let mut world = World::new(
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        json!({"rollout": rollout}),
    );
    world.run();

    for _ in 0..52 {
        world.now += jiff::SignedDuration::from_mins(5);
        world.end_reboots(false);
    }
    assert_eq!((&world.reboots[..], &*world.status().summary), (&names[..50], "50/200"));
    assert_eq!(world.status().message, "the next window opens on Sat 2027-01-02 at 12:00 UTC");
    assert!(world.fleet.nodes.values().all(|node| node.marks == Default::default()));

    world.wait(20 * 60);
    assert_eq!(world.reboots[50..], ["node-051"]);
}

#[test]
fn the_controllers_own_node_goes_last_in_its_group() {
    let mut world =
        World::new(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 2, "maxStaging": 1}}));
    world.fleet.own_node = Some("a".into());
    world.roll();
    assert_eq!(world.reboots, ["b", "c", "a"]);
}

#[test]
fn a_group_has_its_own_budget_within_the_whole() {
    let group = |name: &str, limit: u8| json!({"name": name, "nodeSelector": {"matchLabels": {name: ""}}, "maxUnavailable": limit});
    let rollout = json!({"maxUnavailable": 2, "groups": [group("slow", 1), group("fast", 9)]});
    let mut world = World::new(&["a", "b", "c", "d", "e"], json!({"rollout": rollout}));
    world.label(&["a", "b"], "slow");
    world.label(&["c", "d", "e"], "fast");

    world.run();
    assert_eq!(world.reboots, ["a"]);
    world.end_reboots(false);
    world.end_reboots(false);
    assert_eq!(world.reboots, ["a", "b", "c", "d"]);
}

#[test]
fn naming_an_implicit_group_moves_it_without_widening_it() {
    let groups = json!([{"name": "default"}, {"name": "control-plane"}]);
    let mut world = World::new(&["a", "b"], json!({"rollout": {"groups": groups}}));
    world.label(&["a"], CONTROL_PLANE);
    world.roll();
    assert_eq!(world.reboots, ["b", "a"]);
}

#[test]
fn a_node_that_is_not_ready_costs_no_budget_and_one_that_is_unreachable_is_waited_for() {
    let mut world = World::new(&["a", "b", "c"], json!({}));
    world.node("a").health = Health::Unreachable;
    world.node("b").health = Health::NotReady;
    world.run();
    assert_eq!(world.reboots, ["b"]);

    world.node("b").health = Health::Ready;
    world.roll();
    assert!(world.status().message.starts_with("a is unreachable"), "{}", world.status().message);
    assert_eq!(world.reboots, ["b"]);
}

#[test]
fn control_plane_nodes_that_are_all_kept_cordoned_still_go_one_at_a_time() {
    let mut world = World::new(&["a", "b"], json!({}));
    world.label(&["a", "b"], CONTROL_PLANE);
    world.fleet.nodes.values_mut().for_each(|node| node.marks.unschedulable = true);

    world.run();
    assert_eq!(world.reboots, ["a"]);
    world.roll();
    assert_eq!(world.status().phase, Some(UpgradePhase::Completed));
    assert!(world.fleet.nodes.values().all(|node| node.marks.unschedulable));
}

#[test]
fn a_worker_does_not_get_a_kubelet_that_is_ahead_of_the_control_plane() {
    let first = json!({"name": "default"});
    let mut world = World::new(
        &["master", "worker"],
        json!({"rollout": {"groups": [first, {"name": "control-plane"}]}}),
    );
    world.label(&["master"], CONTROL_PLANE);
    world.fleet.nodes.values_mut().for_each(|node| node.kubelet = "1.34".parse().ok());
    world.upgrade().source = catalog(json!({"kubernetesVersion": "v1.35.0"}));

    world.roll();

    assert!(world.reboots.is_empty());
    assert_eq!(
        world.status().message,
        "worker would get Kubernetes 1.35, so master, at 1.34, must go first"
    );
}

#[test]
fn of_two_upgrades_of_one_priority_the_newer_gets_the_node() {
    let mut world = World::new(&["a"], json!({"paused": true}));
    world.wait(1);
    world.add_upgrade("newer");
    world.roll();
    assert_eq!(world.child("a").spec.source_ref.name, "newer");
    assert_eq!((world.fleet.children.len(), world.status().nodes.skipped), (1, 1));
}

#[test]
fn a_drain_goes_on_when_the_catalog_is_down_and_stops_when_it_withdraws_the_version() {
    let blocked = osupgrade_catalog::Catalog::parse("blocked: [v2]\nimages: []").unwrap();
    for (source, reboots) in
        [(Source::Unavailable("down".into()), 1), (Source::Ready(blocked.into()), 0)]
    {
        let mut world = World::new(&["a", "b"], json!({"drain": {"loadBalancerDelay": "1m"}}));
        world.run();
        world.upgrade().source = source;
        world.wait(1);
        world.roll();
        assert_eq!((world.reboots.len(), world.status().disrupted.len()), (reboots, 0));
    }
}

#[test]
fn a_spec_that_cannot_be_read_halts_and_selects_no_further_node() {
    let mut world = World::new(&["a"], json!({}));
    world.upgrade().unreadable = Some("unknown field `disk`".into());
    world.roll();
    assert_eq!((world.status().phase, world.fleet.children.len()), (Some(UpgradePhase::Halted), 0));
    assert_eq!(world.status().message, "the spec cannot be used: unknown field `disk`");
}

#[test]
fn on_the_way_back_to_an_earlier_kubernetes_the_control_plane_goes_last() {
    let mut world = World::new(&["master", "worker"], json!({}));
    world.label(&["master"], CONTROL_PLANE);
    world.fleet.nodes.values_mut().for_each(|node| node.kubelet = "1.35".parse().ok());
    world.upgrade().source = catalog(json!({"kubernetesVersion": "v1.34.0"}));

    world.roll();
    assert_eq!(
        world.status().message,
        "master would get Kubernetes 1.34, so worker, at 1.35, must go first"
    );

    world.node("worker").kubelet = "1.34".parse().ok();
    world.roll();
    assert_eq!(world.reboots, ["worker", "master"]);
}

#[test]
fn two_cordoned_control_plane_nodes_of_three_block_each_other() {
    let mut world = World::new(&["a", "b", "c"], json!({"rollout": {"maxUnavailable": 3}}));
    world.label(&["a", "b", "c"], CONTROL_PLANE);
    ["a", "b"].into_iter().for_each(|name| world.node(name).marks.unschedulable = true);
    world.roll();
    assert_eq!(
        world.status().message,
        "control-plane nodes go one at a time, and b (cordoned) is out"
    );
    assert!(world.reboots.is_empty());
}

#[test]
fn an_upgrade_with_no_image_for_a_node_takes_none_from_another() {
    let mut world = World::new(&["a"], json!({}));
    world.node("a").platform = osupgrade_catalog::Platform::new(Some("arm64"), None);
    world.add_upgrade("other");
    let other = world.fleet.upgrades.get_mut("other").unwrap();
    (other.spec.priority, other.source) = (1, catalog(json!({"arch": "amd64"})));
    world.roll();
    assert_eq!(world.status().phase, Some(UpgradePhase::Completed));
}

#[test]
fn a_channel_that_cannot_be_found_is_not_completed_by_the_version_before_it() {
    let mut world = World::new(&["a"], json!({}));
    world.roll();
    world.edit(json!({"desiredVersion": "", "channel": "stabel"}));
    world.run();
    assert_eq!(world.status().phase, Some(UpgradePhase::Halted));
}

#[test]
fn pods_are_steered_to_done_nodes_only_while_others_may_be_drained() {
    let canary = json!({"name": "canary", "nodeSelector": {"matchLabels": {"canary": ""}}});
    let groups = json!([canary, {"name": "rest", "requireApproval": true}]);
    let mut world = World::new(&["a", "b", "c"], json!({"rollout": {"groups": groups}}));
    world.label(&["a"], "canary");
    world.roll();
    assert!(!world.node("c").marks.outdated);

    world.edit(json!({"approvals": {"rest": "v2"}}));
    world.run();
    assert!(world.node("c").marks.outdated && !world.node("a").marks.outdated);

    world.upgrade().source = Source::Unavailable("down".into());
    world.run();
    assert!(world.node("c").marks.outdated);
}

#[test]
fn available_is_false_past_the_budget_and_names_the_nodes() {
    let mut world = World::new(&["a", "b"], json!({"paused": true}));
    world.node("a").health = Health::NotReady;
    world.node("b").marks.unschedulable = true;
    world.run();
    let available =
        osupgrade_api::condition::find(&world.status().conditions, "Available").unwrap();
    assert_eq!((&*available.status, &*available.reason), ("False", "OverBudget"));
    assert_eq!(
        available.message,
        "maxUnavailable is 1, and is taken by a (not Ready), b (cordoned)"
    );
}
