//! What a rollout costs in time and in writes.

use jiff::SignedDuration;
use serde_json::json;

use super::world::World;
use crate::fleet::{Pod, PodKind};
use crate::plan::plan;

#[test]
fn the_taint_stays_while_the_next_node_downloads() {
    let mut world = World::new(&["a", "b", "c"], json!({}));
    world.downloading = vec!["c"];
    world.run();
    world.end_reboots(false);
    assert_eq!(world.reboots, ["a", "b"]);
    assert!(world.node("c").marks.outdated);

    world.end_reboots(false);
    assert!(world.node("c").marks.outdated);

    world.edit(json!({"paused": true}));
    world.run();
    assert!(!world.node("c").marks.outdated);
}

#[test]
fn a_slow_node_is_looked_at_every_second_and_a_stuck_one_less_often() {
    let mut world = World::new(&["a"], json!({}));
    world.run();
    world.pods = vec![Pod { kind: PodKind::Daemon("ns/slow".into()), ..Pod::default() }];
    world.end_reboots(false);
    let mut pause_after = |minutes| {
        world.wait(minutes);
        plan(&world.fleet, world.now).wake.unwrap().duration_since(world.now)
    };

    assert!(pause_after(2) < SignedDuration::from_secs(1));
    assert_eq!(pause_after(10), SignedDuration::from_secs(5));
}
