//! Model checking of the protocol: the controller's real planner and the agent's real state machine,
//! on three nodes, around a model of the API server.
//!
//! It checks the invariants Budget, No return, No loop and Tidy; that no control-plane node reboots
//! while another's etcd is down; that no node passes a canary's soak or a closed gate; that each hook
//! runs once and `afterRelease` always follows `beforeDrain`; and that once faults stop a rollout
//! ends: `Completed` with every node on the target, or `Halted` after a fault that can fail a node,
//! and after a rollback with every moved node back. A lost download is not such a fault.
//!
//! Every order of every move is too much to search, so each test bounds the search in its own way;
//! [`Schedule`] says how. What all of them leave out:
//!
//! - A plan and its reads are one move, and so is a pass of an agent. Writes are apart.
//! - A watch is either current or frozen. It does not replay what it missed, but jumps ahead.
//! - Windows, approvals, hops, volumes, Nodes that come and go, OSNodes, and all of an OSUpgrade's
//!   stored status but `rollback`.
//! - Torn writes on a node, which the tests of the bootloaders cover.

mod api;
mod controller;
mod faults;
mod hooks;
mod machine;
mod observer;
mod search;
mod world;

use osupgrade_api::Phase;
use osupgrade_planner::Action;
use stateright::{Checker, HasDiscoveries, Model};

use controller::Controller;
use faults::Fault;
use search::{Schedule, Search, Uneven, conclude};
use world::{Move, NODES, World};

/// Three workers with a budget of one; two control-plane nodes and a worker with a budget of two; and
/// a canary with a soak, followed by two workers behind a gate.
fn clusters(faults: u8) -> Vec<World> {
    let worlds = [World::new(0, 1), World::new(2, 2), World::with_canary_and_gate()];
    worlds.map(|world| World { faults_left: faults, ..world }).into()
}

fn with_hooks(faults: u8) -> World {
    World { faults_left: faults, ..World::with_hooks() }
}

fn with_rollback(faults: u8) -> World {
    World { faults_left: faults, ..World::with_rollback() }
}

/// Every node is staged, and two leaders are about to pick one. Each leaves its own node for last,
/// so they pick differently.
fn race(faults: u8, locks_use_cas: bool) -> impl Checker<Search> {
    let mut world = World::new(0, 1);
    let is_staged = |world: &World| {
        let phases = world.api.progresses.values().map(|progress| progress.value.trimmed.phase());
        phases.eq([Some(Phase::Staged); 3])
    };
    while !is_staged(&world) {
        let agents = (0..NODES.len()).flat_map(|node| [Move::Agent(node), Move::FinishJob(node)]);
        let moves = Vec::from_iter(agents.chain(world.controller_moves().last()));
        assert!(moves.into_iter().any(|chosen| world.make(chosen, true)));
        // The first to be staged would be locked before the last is.
        let in_flight = &mut world.controllers[0].in_flight;
        in_flight.retain(|action| !matches!(action, Action::WriteLocks { .. }));
    }
    world.controllers = [0, 1].map(|node| Controller::start(&world.api, Some(NODES[node]))).into();
    world.faults_left = faults;
    let faults =
        |f: &Fault| matches!(f, Fault::FreezeWatch(..) | Fault::LoseReply(_) | Fault::Crash);
    let search = Search { starts: vec![world], schedule: Schedule::Race, faults, locks_use_cas };
    search.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join()
}

fn simulate(seed: u64, faults: u8, states: usize) {
    let search = Search {
        starts: [clusters(faults), vec![with_hooks(faults), with_rollback(faults)]].concat(),
        schedule: Schedule::Free,
        faults: |_| true,
        locks_use_cas: true,
    };
    let checker =
        search.checker().finish_when(HasDiscoveries::AnyFailures).target_state_count(states);
    conclude(&checker.spawn_simulation(seed, Uneven).join());
}

#[test]
fn two_leaders_keep_the_budget_in_every_order_of_their_writes() {
    conclude(&race(1, true));
}

#[test]
fn without_the_locks_compare_and_swap_two_leaders_break_the_budget() {
    let checker = race(1, false);

    let story = checker.model().tell(checker.assert_any_discovery("budget"));

    println!("{} states\n{story}", checker.unique_state_count());
    assert!(story.contains("is cordoned while"), "{story}");
}

fn try_each_fault_at_each_step(starts: Vec<World>) {
    let search =
        Search { starts, schedule: Schedule::Fixed, faults: |_| true, locks_use_cas: true };
    conclude(&search.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join());
}

#[test]
fn any_one_fault_at_any_step_breaks_nothing() {
    try_each_fault_at_each_step(clusters(1));
}

#[test]
#[ignore = "takes a minute; cargo xtask test --all runs it"]
fn after_release_follows_before_drain_through_any_one_fault_at_any_step() {
    try_each_fault_at_each_step(vec![with_hooks(1)]);
}

#[test]
fn a_rollback_keeps_the_budget_and_ends_through_any_one_fault_at_any_step() {
    try_each_fault_at_each_step(vec![with_rollback(1)]);
}

#[test]
fn random_orders_with_up_to_eight_faults_break_nothing() {
    simulate(1, 8, 30_000);
}

#[test]
#[ignore = "takes minutes; cargo xtask test --all runs it"]
fn longer_searches_break_nothing() {
    conclude(&race(2, true));
    for faults in [2, 4, 8, 16] {
        simulate(faults.into(), faults, 100_000);
    }
}
