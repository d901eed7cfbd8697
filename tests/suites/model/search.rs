//! The three ways in which the states are searched, as a stateright model.

use std::fmt::Write;

use osupgrade_api::OnFailure;
use stateright::{Checker, Chooser, Model, Path, Property};

use crate::{
    faults::{Fault, Recovery},
    observer::Invariant,
    world::{Ending, Move, World},
};

/// In moves, of which a rollout with no fault takes about 130. Faults have to be stopped: two
/// leaders who see different upgrades undo each other's work for as long as that lasts.
const LONGEST_FAULT: u32 = 400;
const MOST_MOVES_AFTER_A_FAULT: u32 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Schedule {
    /// Only the controllers move, in every order, until one allows a reboot. An agent reads its slot
    /// back at once when it is asked to.
    Race,
    /// The moves come in one fixed order, and any fault strikes between any two.
    Fixed,
    /// Every move and fault in every order. Only a simulation can search this.
    Free,
}

pub(crate) struct Search {
    pub(crate) starts: Vec<World>,
    pub(crate) schedule: Schedule,
    pub(crate) faults: fn(&Fault) -> bool,
    /// Whether the API server refuses a write of the locks that names an old resource_version.
    pub(crate) locks_use_cas: bool,
}

impl Model for Search {
    type State = World;
    type Action = Move;

    fn init_states(&self) -> Vec<World> {
        self.starts.clone()
    }

    fn actions(&self, world: &World, moves: &mut Vec<Move>) {
        if world.ended.is_some() || world.observer.broken.is_some() {
            return;
        }
        match self.schedule {
            Schedule::Race => {
                let recoveries = [Recovery::Thaw, Recovery::Resync].map(Move::Recover);
                moves.extend(world.controller_moves().chain(recoveries));
            }
            Schedule::Fixed => moves.push(Move::Next),
            Schedule::Free => moves.extend(world.moves().into_iter().chain([Move::Next])),
        }
        if world.faults_left > 0 {
            moves.extend(Fault::all(world).filter(self.faults).map(Move::Suffer));
        }
    }

    fn next_state(&self, world: &World, chosen: Move) -> Option<World> {
        let mut world = world.clone();
        // The count would keep states from merging, so only a simulation looks for endless work.
        world.calm += u32::from(self.schedule == Schedule::Free);
        let rests = world.calm < MOST_MOVES_AFTER_A_FAULT;
        world.observer.require(Invariant::Ends, rests, || "the work never ends".into());
        world.make(chosen, self.locks_use_cas).then_some(())?;
        if self.schedule == Schedule::Race {
            world.let_held_agents_finish();
        }
        if world.calm > LONGEST_FAULT {
            Recovery::ALL.into_iter().for_each(|which| while world.recover(which) {});
        }
        Some(world)
    }

    /// With no compare-and-swap, two leaders can overwrite each other for ever.
    fn within_boundary(&self, world: &World) -> bool {
        self.locks_use_cas
            || world.api.locks.resource_version.parse::<u32>().is_ok_and(|writes| writes <= 3)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn keeps(world: &World, invariant: Invariant) -> bool {
            world.observer.broken.as_ref().is_none_or(|(broken, _)| *broken != invariant)
        }
        let mut properties = vec![
            Property::always("budget", |_, world| keeps(world, Invariant::Budget)),
            Property::always("no return", |_, world| keeps(world, Invariant::NoReturn)),
            Property::always("no loop", |_, world| keeps(world, Invariant::NoLoop)),
            Property::always("order", |_, world| keeps(world, Invariant::Order)),
            Property::always("hooks", |_, world| keeps(world, Invariant::Hooks)),
            Property::always("tidy", |_, world| keeps(world, Invariant::Tidy)),
            Property::always("ends once faults stop", |_, world| keeps(world, Invariant::Ends)),
        ];
        // A search that never gets anywhere would break nothing either.
        properties.extend(match self.schedule {
            Schedule::Race => vec![Property::sometimes("allows a reboot", |_, world: &World| {
                world
                    .api
                    .progresses
                    .values()
                    .any(|progress| progress.value.object.spec.hold_at.is_none())
            })],
            _ => vec![
                Property::sometimes("completes", |_, w: &World| w.ended == Some(Ending::Completed)),
                Property::sometimes("halts", |_, w: &World| w.ended == Some(Ending::Halted)),
            ],
        });
        let upgrades = self.starts.iter().flat_map(|world| world.api.upgrades.values());
        if upgrades.map(|u| u.value.spec.rollout.on_failure).any(|on| on == OnFailure::Rollback) {
            let rolls_back = |_: &Self, w: &World| w.ended == Some(Ending::RolledBack);
            properties.push(Property::sometimes("rolls back", rolls_back));
        }
        properties
    }
}

impl Search {
    /// The moves of a path, with each write spelled out.
    pub(crate) fn tell(&self, path: Path<World, Move>) -> String {
        let mut story = String::new();
        for (world, chosen) in path.into_vec() {
            let chosen = match chosen {
                Some(Move::Next) => world.clone().make_first(self.locks_use_cas),
                other => other,
            };
            let _ = match (chosen, &world.observer.broken) {
                (_, Some((invariant, how))) => writeln!(story, "{invariant:?} is broken: {how}"),
                (Some(Move::Write(c, write)), _) => {
                    writeln!(story, "Write({c}): {:?}", world.controllers[c].in_flight[write])
                }
                (Some(chosen), _) => writeln!(story, "{chosen:?}"),
                (None, _) => Ok(()),
            };
        }
        story
    }
}

/// Prints the size of a finished search, and fails with the story of any violation.
pub(crate) fn conclude(checker: &impl Checker<Search>) {
    println!("{} states, to a depth of {}", checker.unique_state_count(), checker.max_depth());
    for (property, path) in checker.discoveries() {
        if checker.model().property(property).expectation.discovery_is_failure() {
            panic!("{property:?} does not hold:\n{}", checker.model().tell(path));
        }
    }
    for property in checker.model().properties() {
        if !property.expectation.discovery_is_failure() {
            assert!(checker.discovery(property.name).is_some(), "no run {}", property.name);
        }
    }
}

/// Picks moves at random. Each run makes some of them slow and others fast, which gives the long
/// delays that even odds never would, and spreads its faults over the rollout.
#[derive(Clone)]
pub(crate) struct Uneven;

/// The odds of each kind of move in one run.
pub(crate) struct Paces {
    random: fastrand::Rng,
    agents: [u32; 3],
    hardware: [u32; 3],
    plans: [u32; 2],
    writes: [u32; 2],
    recovery: u32,
}

impl Chooser<Search> for Uneven {
    type State = Paces;

    fn new_state(&self, seed: u64) -> Paces {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pace = |()| [30, 300, 3000][random.usize(..3)];
        let (agents, hardware) = ([(); 3].map(&mut pace), [(); 3].map(&mut pace));
        let (plans, writes, recovery) =
            ([(); 2].map(&mut pace), [(); 2].map(&mut pace), pace(()) / 30);
        Paces { random, agents, hardware, plans, writes, recovery }
    }

    fn choose_initial_state(&self, paces: &mut Paces, starts: &[World]) -> usize {
        paces.random.usize(..starts.len())
    }

    /// Only a move that can be made is chosen: after one that cannot, stateright reorders the rest,
    /// and then replays another path than the one that it took.
    fn choose_action(&self, paces: &mut Paces, world: &World, moves: &[Move]) -> usize {
        let mut odds = Vec::from_iter(moves.iter().map(|&chosen| paces.odds(chosen)));
        loop {
            let mut ticket = paces.random.u32(..odds.iter().sum::<u32>());
            let drawn = |&odds: &u32| ticket.checked_sub(odds).map(|rest| ticket = rest).is_none();
            let index = odds.iter().position(drawn).expect("the ticket is below the sum");
            if moves[index] == Move::Next || world.clone().make(moves[index], true) {
                return index;
            }
            odds[index] = 0;
        }
    }
}

impl Paces {
    fn odds(&self, chosen: Move) -> u32 {
        match chosen {
            Move::Agent(node) | Move::FinishJob(node) => self.agents[node],
            Move::PowerOn(node) | Move::Kubelet(node) => self.hardware[node],
            Move::Plan(c) => self.plans[c],
            Move::Write(c, _) => self.writes[c],
            Move::Recover(_) => self.recovery,
            Move::FinishHook | Move::CollectGarbage | Move::Next => 300,
            Move::Suffer(Fault::Crash | Fault::Hour | Fault::Retry | Fault::FreezeWatch(..)) => 3,
            Move::Suffer(_) => 1,
        }
    }
}
