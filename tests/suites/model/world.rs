//! One state of the cluster, and the moves that take it to the next.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use jiff::SignedDuration;
use osupgrade_api::condition::{self, Condition};
use osupgrade_api::{OSUpgradeSpec, OnFailure, Rollout, UpgradePhase, label};
use osupgrade_catalog::{Catalog, Checksum, Version};
use osupgrade_planner::snapshot::{
    CatalogState, DisruptionLocks, Health, ManagedNodeFields, Node, Upgrade,
};
use serde_json::{Value, json};

use crate::{
    api::Api,
    controller::Controller,
    faults::{Fault, Recovery},
    hooks,
    machine::Machine,
    observer::{Invariant, Observer},
};

pub(crate) const NODES: [&str; 3] = ["n0", "n1", "n2"];
pub(crate) const UPGRADE: &str = "fleet";
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Short, so that its passing times nothing out.
pub(crate) const SOAK: SignedDuration = SignedDuration::from_secs(1);

/// Short for the same reason.
pub(crate) const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

pub(crate) fn index_of(node: &str) -> usize {
    NODES.iter().position(|name| *name == node).expect("one of the model's nodes")
}

pub(crate) fn version(number: u8) -> Version {
    format!("v{number}").parse().expect("a version")
}

pub(crate) fn checksum(number: u8) -> Checksum {
    [number; 32].into()
}

fn rollout_of(mut fields: Value) -> Rollout {
    fields["stagingRetryInterval"] = json!(format!("{RETRY_INTERVAL:#}"));
    serde_json::from_value(fields).expect("a rollout")
}

pub(crate) fn upgrade(name: &str, to: u8, max_unavailable: usize) -> Upgrade {
    static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
        let image =
            |n| json!({"version": version(n), "url": "http://images/", "checksum": checksum(n)});
        let text = json!({"images": [image(2), image(3)]}).to_string();
        Arc::new(Catalog::parse(&text).expect("a catalog"))
    });
    let rollout = json!({"maxUnavailable": max_unavailable, "maxFailures": max_unavailable - 1});
    let rollout = rollout_of(rollout);
    Upgrade {
        name: name.into(),
        uid: name.into(),
        generation: 1,
        spec: OSUpgradeSpec { desired_version: version(to).into(), rollout, ..Default::default() },
        catalog: CatalogState::Ready(Arc::clone(&CATALOG)),
        ..Upgrade::default()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct World {
    pub(crate) api: Api,
    /// The rightful leader first.
    pub(crate) controllers: Vec<Controller>,
    pub(crate) machines: [Machine; 3],
    pub(crate) observer: Observer,
    pub(crate) evictions_refused: bool,
    /// Whether the first node is a canary, and the upgrade has a gate.
    pub(crate) has_canary: bool,
    pub(crate) gate_is_closed: bool,
    pub(crate) may_halt: bool,
    pub(crate) faults_left: u8,
    /// How many moves have been made since the last fault, if the search counts them.
    pub(crate) calm: u32,
    /// How the rollout ended, once nothing can move.
    pub(crate) ended: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ending {
    Completed,
    Halted,
    /// It halted with every node that it had moved back on its old version.
    RolledBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Move {
    Agent(usize),
    FinishJob(usize),
    PowerOn(usize),
    Kubelet(usize),
    Plan(usize),
    /// One of a controller's writes arrives.
    Write(usize, usize),
    FinishHook,
    CollectGarbage,
    Recover(Recovery),
    Suffer(Fault),
    /// The first of [`World::moves`] that changes anything, or else the end.
    Next,
}

impl World {
    /// The first `control_plane` nodes are of the control plane.
    pub(crate) fn new(control_plane: usize, max_unavailable: usize) -> Self {
        let mut api = Api::default();
        api.locks = Arc::new(DisruptionLocks {
            resource_version: "1".into(),
            ..DisruptionLocks::default()
        });
        for (index, name) in NODES.into_iter().enumerate() {
            let role = (index < control_plane).then(|| (CONTROL_PLANE.into(), String::new()));
            api.put_node(Node {
                name: name.into(),
                uid: name.into(),
                labels: role.into_iter().collect(),
                health: Health::Ready,
                boot_id: "boot-1".into(),
                ..Node::default()
            });
        }
        api.put_upgrade(upgrade(UPGRADE, 2, max_unavailable));
        let mut observer = Observer::default();
        observer.max_unavailable = max_unavailable;
        Self {
            controllers: vec![Controller::start(&api, None)],
            machines: NODES.map(|name| Machine::new(name, &api)),
            api,
            observer,
            evictions_refused: false,
            has_canary: false,
            gate_is_closed: false,
            may_halt: false,
            faults_left: 0,
            calm: 0,
            ended: None,
        }
    }

    pub(crate) fn with_canary_and_gate() -> Self {
        let mut world = Self { has_canary: true, ..Self::new(0, 1) };
        let now = world.api.now;
        world.api.edit_node(NODES[0], |node| {
            node.labels.insert("canary".into(), String::new());
            node.health_since = Some(now);
        });
        let selector = json!({"matchLabels": {"canary": ""}});
        let canary =
            json!({"name": "canary", "nodeSelector": selector, "soak": format!("{SOAK:#}")});
        let rollout = json!({"groups": [canary], "gates": [{"name": "calm", "promQL": "calm"}]});
        world.api.edit_upgrade(UPGRADE, |upgrade| upgrade.spec.rollout = rollout_of(rollout));
        world
    }

    /// Two workers with a budget of one, and a hook at each point. The third node is skipped, since
    /// hooks double the length of a turn.
    pub(crate) fn with_hooks() -> Self {
        let mut world = Self::new(0, 1);
        world.api.jobs.are_used = true;
        world.api.edit_node(NODES[2], |n| drop(n.labels.insert(label::SKIP.into(), "true".into())));
        world.api.edit_upgrade(UPGRADE, |upgrade| upgrade.spec.hooks = hooks::one_at_each_point());
        world
    }

    /// Two workers with `onFailure: Rollback`, of which the second does not boot the new image.
    pub(crate) fn with_rollback() -> Self {
        let mut world = Self { may_halt: true, ..Self::new(0, 1) };
        world.machines[1].ailments.bad_boot = true;
        world.api.edit_node(NODES[2], |n| drop(n.labels.insert(label::SKIP.into(), "true".into())));
        world.api.edit_upgrade(UPGRADE, |u| u.spec.rollout.on_failure = OnFailure::Rollback);
        world
    }

    /// Lets each agent that may not reboot do all that it can.
    pub(crate) fn let_held_agents_finish(&mut self) {
        for (node, name) in NODES.into_iter().enumerate() {
            if self.api.progresses_of(name).all(|progress| progress.object.spec.hold_at.is_some()) {
                while self.make(Move::Agent(node), true) || self.make(Move::FinishJob(node), true) {
                }
            }
        }
    }

    pub(crate) fn controller_moves(&self) -> impl Iterator<Item = Move> {
        let idle = self.controllers.iter().enumerate().filter(|(_, c)| c.in_flight.is_empty());
        let writes = self.controllers.iter().enumerate().flat_map(|(c, controller)| {
            (0..controller.in_flight.len()).map(move |write| Move::Write(c, write))
        });
        idle.map(|(c, _)| Move::Plan(c)).chain(writes)
    }

    /// All but faults, in the order that `Next` tries them. Recovery comes last, so that a fault
    /// lasts for as long as anything can go on without its end.
    pub(crate) fn moves(&self) -> Vec<Move> {
        let of_node = |n| [Move::PowerOn(n), Move::Kubelet(n), Move::Agent(n), Move::FinishJob(n)];
        (self.controller_moves().chain((0..NODES.len()).flat_map(of_node)))
            .chain([Move::FinishHook, Move::CollectGarbage])
            .chain(Recovery::ALL.map(Move::Recover))
            .collect()
    }

    /// Returns whether the move changed anything.
    pub(crate) fn make(&mut self, chosen: Move, locks_use_cas: bool) -> bool {
        let changed = self.make_unobserved(chosen, locks_use_cas);
        let etcd_is_ready = self.machines.each_ref().map(|machine| machine.etcd_is_ready);
        self.observer.after_move(&self.api, etcd_is_ready, self.gate_is_closed);
        changed
    }

    fn make_unobserved(&mut self, chosen: Move, locks_use_cas: bool) -> bool {
        let Self { api, machines, observer, .. } = self;
        match chosen {
            Move::Agent(node) => machines[node].run_agent(api, observer, true),
            Move::FinishJob(node) => machines[node].finish_job(),
            Move::PowerOn(node) => machines[node].power_on(api),
            Move::Kubelet(node) => {
                machines[node].report_node(api, observer) || machines[node].run_etcd(api)
            }
            Move::Plan(c) => {
                let controller = &mut self.controllers[c];
                if controller.stalled || controller.dead {
                    return false;
                }
                let (plan, learned) =
                    controller.observe_and_plan(api, machines, self.gate_is_closed);
                controller.in_flight = plan.actions;
                learned || !controller.in_flight.is_empty()
            }
            Move::Write(c, write) => self.deliver(c, write, locks_use_cas, true),
            Move::FinishHook => api.jobs.finish(),
            Move::CollectGarbage => {
                let mut progresses = api.progresses.values().map(|stored| &stored.value.trimmed);
                let orphan = progresses
                    .find(|c| !c.deleting && !api.upgrades.contains_key(&c.spec.source_ref.name));
                orphan
                    .map(|progress| progress.name.clone())
                    .inspect(|name| api.delete_progress(name))
                    .is_some()
            }
            Move::Recover(which) => self.recover(which),
            Move::Suffer(fault) => {
                (self.faults_left, self.calm) = (self.faults_left - 1, 0);
                self.suffer(fault, locks_use_cas)
            }
            Move::Next => {
                if self.make_first(locks_use_cas).is_none() {
                    self.end();
                }
                true
            }
        }
    }

    pub(crate) fn make_first(&mut self, locks_use_cas: bool) -> Option<Move> {
        self.moves().into_iter().find(|&chosen| self.make(chosen, locks_use_cas))
    }

    pub(crate) fn deliver(
        &mut self,
        c: usize,
        write: usize,
        locks_use_cas: bool,
        replies: bool,
    ) -> bool {
        let controller = &mut self.controllers[c];
        if controller.stalled || write >= controller.in_flight.len() {
            return false;
        }
        let action = controller.in_flight.remove(write);
        let done = self.receive(&action, locks_use_cas).is_some();
        if replies {
            self.controllers[c].learn(&self.api, &action, done);
        }
        true
    }

    /// Judges a world in which every fault is over and nothing moves.
    fn end(&mut self) {
        let Self { api, observer, machines, .. } = self;
        let locks = &api.locks.by_node;
        observer.require(Invariant::Ends, locks.is_empty(), || format!("locks remain: {locks:?}"));
        for Node { name, managed, .. } in api.nodes.values().map(|stored| &stored.value) {
            observer.require(Invariant::Tidy, *managed == ManagedNodeFields::default(), || {
                format!("{name} keeps {managed:?}")
            });
        }
        for progress in api.progresses.values().map(|stored| &stored.value.trimmed) {
            let at_rest =
                !progress.deleting && !progress.rebooting && progress.spec.hold_at.is_some();
            observer.require(Invariant::Ends, at_rest, || format!("{progress:?} is not at rest"));
        }
        let deleting = api.upgrades.values().any(|stored| stored.value.deleting);
        observer.require(Invariant::Tidy, !deleting, || "a deleted upgrade stays".into());

        self.ended = Some(Ending::Completed);
        let serving =
            machines.iter().filter(|m| !api.nodes[m.name].value.labels.contains_key(label::SKIP));
        let owner =
            api.upgrades.values().map(|stored| &stored.value).max_by_key(|u| u.spec.priority);
        let Some(owner) = owner.filter(|_| serving.clone().next().is_some()) else { return };
        let (plan, _) = self.controllers[0].observe_and_plan(api, machines, false);
        let status = &plan.reports[&owner.name].status;
        let arrived =
            |m: &Machine| m.version().is_some_and(|v| v.as_str() == owner.spec.desired_version);
        let is_rolled_back =
            |c: &Condition| c.type_ == condition::STALLED && c.reason == "RolledBack";
        let is_right = match status.phase {
            Some(UpgradePhase::Completed) => serving.clone().all(arrived),
            Some(UpgradePhase::Halted) if status.conditions.iter().any(is_rolled_back) => {
                self.ended = Some(Ending::RolledBack);
                // The model has no OSNodes, so a node's past is lost with its OSUpgradeProgress.
                let is_remembered = |m: &&Machine| {
                    api.births[m.name] == 1 && api.progresses_of(m.name).next().is_some()
                };
                !serving.clone().filter(is_remembered).any(arrived)
            }
            Some(UpgradePhase::Halted) => {
                self.ended = Some(Ending::Halted);
                self.may_halt
            }
            // With its only canary skipped, a rollout waits for an admin.
            _ => {
                let is_skipped = api.nodes[NODES[0]].value.labels.contains_key(label::SKIP);
                is_skipped && status.message.starts_with("group canary has no node")
            }
        };
        observer.require(Invariant::Ends, is_right, || {
            format!("it ends {:?}: {}", status.phase, status.message)
        });
    }
}

impl Hash for World {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.api, &self.observer, self.evictions_refused, self.may_halt).hash(hasher);
        (self.has_canary, self.gate_is_closed).hash(hasher);
        (self.faults_left, self.calm, self.ended, self.controllers.len()).hash(hasher);
        self.controllers.iter().for_each(|controller| controller.hash(&self.api, hasher));
        self.machines.iter().for_each(|machine| machine.hash(&self.api, hasher));
    }
}

impl PartialEq for World {
    fn eq(&self, other: &Self) -> bool {
        let [this, that] = [self, other].map(|world| {
            let mut hasher = DefaultHasher::new();
            world.hash(&mut hasher);
            hasher.finish()
        });
        this == that
    }
}
