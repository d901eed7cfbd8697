//! What makes a child start over, and what must not.

use osupgrade_api::{Hold, Phase, UpgradePhase};
use serde_json::json;

use super::world::World;
use crate::fleet::Health;

#[test]
fn a_new_nonce_leaves_nodes_that_are_doing_well_alone() {
    let mut world = World::new(&["a", "b"], json!({"drain": {"loadBalancerDelay": "1m"}}));
    world.run();
    world.wait(1);
    world.end_reboots(false);
    let specs =
        |world: &World| world.fleet.children.values().map(|c| c.spec.clone()).collect::<Vec<_>>();
    let before = specs(&world);

    world.edit(json!({"retryNonce": "1"}));
    world.run();

    assert_eq!(specs(&world), before);
}

#[test]
fn a_nonce_from_before_a_failure_does_not_retry_it() {
    let mut world = World::new(&["a"], json!({}));
    world.roll();
    world.edit(json!({"retryNonce": "1"}));
    world.run();

    world.fail("a", "Reverted");
    assert_eq!(world.status().phase, Some(UpgradePhase::Halted));

    // The child's own nonce is still the first, so going back to that has to work as well.
    world.edit(json!({"retryNonce": ""}));
    world.run();
    assert_eq!(world.child("a").phase(), Some(Phase::Completed));
}

#[test]
fn failures_count_against_the_limit_for_when_they_happened() {
    let rollout = json!({"maxFailures": 1, "maxStagingFailures": "26%"});
    let mut world = World::new(&["a", "b", "c", "d", "e", "f"], json!({"rollout": rollout}));
    world.run();
    world.fail("e", "DownloadFailed");
    world.fail("f", "DownloadFailed");
    world.fail("a", "RolledBack");
    assert_eq!(world.reboots, ["a", "b"]);

    world.fail("b", "RolledBack");

    assert_eq!(world.reboots, ["a", "b"]);
    assert_eq!(
        world.status().message,
        "a RolledBack: it failed (2 nodes failed, maxFailures allows 1); change spec.retryNonce to try again"
    );
}

#[test]
fn a_controller_with_an_older_copy_of_the_upgrade_leaves_its_children_alone() {
    let mut world = World::new(&["a"], json!({"paused": true}));
    world.run();
    let older = world.upgrade().clone();
    world.edit(json!({"desiredVersion": "v1"}));
    world.run();

    *world.upgrade() = older;
    world.run();

    assert_eq!(world.child("a").spec.target_version, "v1");
}

#[test]
fn a_downgrade_that_is_no_longer_allowed_stops_in_mid_drain() {
    let mut world = World::new(&["a"], json!({}));
    world.roll();
    world.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "drain": {"loadBalancerDelay": "1m"}}));
    world.run();
    assert!(world.node("a").marks.unschedulable);

    world.edit(json!({"allowDowngradeTo": "", "rollout": {"maxStaging": 0}}));
    world.wait(1);

    assert_eq!((world.reboots.len(), world.node("a").marks.unschedulable), (1, false));
    let spec = &world.child("a").spec;
    assert_eq!((spec.allow_downgrade, spec.hold_at), (false, Some(Hold::Download)));
}

#[test]
fn a_nonce_that_comes_during_a_reboot_does_not_excuse_its_failure() {
    let mut world = World::new(&["a", "b"], json!({}));
    world.run();
    world.edit(json!({"retryNonce": "for another node"}));
    world.run();

    world.fail("a", "RolledBack");

    assert_eq!(
        (world.status().phase, world.status().disrupted.len()),
        (Some(UpgradePhase::Halted), 0)
    );
    assert_eq!(world.reboots, ["a"]);
}

#[test]
fn a_node_that_failed_its_soak_soaks_again_when_it_is_retried() {
    let mut world =
        World::new(&["a"], json!({"rollout": {"groups": [{"name": "all", "soak": "1h"}]}}));
    world.roll();
    world.node("a").health = Health::NotReady;
    world.wait(50);
    world.node("a").health = Health::Ready;

    world.edit(json!({"retryNonce": "1"}));
    world.run();
    world.wait(59);
    assert_eq!(world.status().message, "group all soaks until 2027-01-01T13:50:00Z");

    world.wait(1);
    assert_eq!(world.status().phase, Some(UpgradePhase::Completed));
}
