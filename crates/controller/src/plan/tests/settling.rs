//! The end of a claim.

use osupgrade_api::UpgradePhase;
use serde_json::json;

use super::world::World;
use crate::fleet::{Pod, PodKind};

#[test]
fn a_claim_lasts_until_the_node_shows_its_new_boot() {
    let mut world = World::new(&["a", "b"], json!({}));
    world.run();

    world.end_reboots(true);
    assert_eq!(
        world.status().message,
        "a is settling: waiting for the Node to be Ready on its new boot"
    );
    assert_eq!(world.reboots, ["a"]);

    world.node("a").boot_id = "v2".into();
    world.run();
    assert_eq!(world.reboots, ["a", "b"]);
}

#[test]
fn a_daemon_set_that_was_broken_before_the_reboot_is_not_waited_for() {
    let mut world = World::new(&["a"], json!({}));
    world.pods = vec![Pod { kind: PodKind::Daemon("ns/broken".into()), ..Pod::default() }];
    world.roll();
    assert_eq!(world.status().phase, Some(UpgradePhase::Completed));
}

#[test]
fn a_cordon_that_an_admin_lifts_and_sets_again_is_the_admins() {
    let mut world = World::new(&["a"], json!({}));
    world.run();

    world.node("a").marks.unschedulable = false;
    world.run();
    world.node("a").marks.unschedulable = true;
    world.roll();

    assert!(world.node("a").marks.unschedulable && world.node("a").marks.claim.is_none());
}

#[test]
fn a_node_that_hangs_on_an_earlier_target_does_not_halt_the_way_back() {
    let mut world = World::new(&["a", "b"], json!({"rollout": {"maxUnavailable": 1}}));
    world.run();
    world.end_reboots(false);
    world.wait(30);
    assert_eq!(
        (world.status().phase, world.status().nodes.timed_out),
        (Some(UpgradePhase::Halted), 1)
    );

    assert!(world.status().message.ends_with("roll back, or label it osupgrade.dev/skip"));

    world.edit(
        json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "rollout": {"maxUnavailable": 2}}),
    );
    world.run();

    assert_eq!(world.reboots, ["a", "b", "a"]);
}

#[test]
fn the_passing_of_time_alone_changes_no_status() {
    let mut world = World::new(&["a", "b"], json!({"rollout": {"progressDeadline": "2h"}}));
    world.run();
    world.now += jiff::SignedDuration::from_hours(1);
    assert!(!world.pass());
}

#[test]
fn a_node_that_has_not_settled_is_not_done_just_because_the_ledger_is_lost() {
    let mut world = World::new(&["a"], json!({}));
    world.run();
    world.end_reboots(true);

    world.fleet.ledger.claims.clear();
    world.run();

    assert_eq!((&*world.status().last_known_good_version, world.status().disrupted.len()), ("", 1));
}
