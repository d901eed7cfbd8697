//! What a rollout costs in time and in writes.

use jiff::SignedDuration;
use serde_json::json;

use super::world::World;
use crate::fleet::{Node, Pod, PodKind};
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

#[test]
fn a_node_that_is_out_of_service_waits_for_few_other_writes() {
    let mut world = World::new(&["a"], json!({}));
    world.run();
    for name in (0..300).map(|number| format!("n{number}")) {
        let node = Node { name: name.clone(), uid: name.clone(), ..world.node("a").clone() };
        world.fleet.nodes.insert(name, Node { marks: Default::default(), ..node });
    }
    world.pass();
    assert_eq!(world.fleet.children.len(), 1 + 256);

    world.child("a").rebooting = false;
    world.pass();
    assert_eq!(world.fleet.children.len(), 1 + 256 + 16);
}

#[test]
fn a_deleted_upgrade_loses_its_children_in_batches() {
    let names: Vec<_> = (0..300).map(|number| format!("n{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut world = World::new(&names, json!({"paused": true}));
    world.run();

    world.upgrade().deleting = true;
    world.pass();
    assert_eq!(world.fleet.children.values().filter(|child| child.deleting).count(), 256);
}
