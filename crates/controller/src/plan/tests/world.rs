use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use osupgrade_api::{Hold, OSUpgradeStatus, Phase};
use osupgrade_catalog::Catalog;
use serde_json::{Value, json};

use crate::fleet::{Child, Fleet, Health, Node, Pod, Pods, Report, Source, Upgrade, Verdict};
use crate::plan::{Action, Read, plan};

pub(super) struct World {
    pub(super) fleet: Fleet,
    pub(super) now: Timestamp,
    /// Every node has these.
    pub(super) pods: Vec<Pod>,
    /// The nodes whose download does not end.
    pub(super) downloading: Vec<&'static str>,
    /// Each node that began a reboot, in order.
    pub(super) reboots: Vec<String>,
}

impl World {
    /// Nodes on v1, with an upgrade to v2. It is a Friday, at noon.
    pub(super) fn new(nodes: &[&str], spec: Value) -> Self {
        let now = "2027-01-01T12:00Z".parse().unwrap();
        let mut world = Self {
            fleet: Fleet::default(),
            now,
            pods: Vec::new(),
            downloading: Vec::new(),
            reboots: Vec::new(),
        };
        for name in nodes.iter().map(ToString::to_string) {
            let node = Node {
                name: name.clone(),
                uid: name.clone(),
                health: Health::Ready,
                boot_id: "v1".into(),
                ..Node::default()
            };
            world.fleet.nodes.insert(name, node);
        }
        world.add_upgrade("fleet");
        world.edit(spec);
        world
    }

    pub(super) fn add_upgrade(&mut self, name: &str) {
        let mut upgrade = Upgrade {
            name: name.into(),
            uid: name.into(),
            created: self.now,
            ..Upgrade::default()
        };
        (upgrade.spec.desired_version, upgrade.source) = ("v2".into(), catalog(json!({})));
        self.fleet.upgrades.insert(name.into(), upgrade);
    }

    pub(super) fn upgrade(&mut self) -> &mut Upgrade {
        self.fleet.upgrades.get_mut("fleet").unwrap()
    }

    /// Replaces top-level fields of the spec.
    pub(super) fn edit(&mut self, fields: Value) {
        let upgrade = self.upgrade();
        let mut spec = json!(upgrade.spec);
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        upgrade.spec = serde_json::from_value(spec).unwrap();
        upgrade.generation += 1;
    }

    pub(super) fn node(&mut self, name: &str) -> &mut Node {
        self.fleet.nodes.get_mut(name).unwrap()
    }

    pub(super) fn label(&mut self, nodes: &[&str], key: &str) {
        nodes.iter().for_each(|name| _ = self.node(name).labels.insert(key.into(), String::new()));
    }

    pub(super) fn child(&mut self, node: &str) -> &mut Child {
        self.fleet.children.values_mut().find(|child| child.spec.node_name == node).unwrap()
    }

    pub(super) fn status(&self) -> &OSUpgradeStatus {
        &self.fleet.upgrades["fleet"].status
    }

    pub(super) fn wait(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
        self.run();
    }

    /// Lets the controller and the agents do all that they can without a reboot ending.
    pub(super) fn run(&mut self) {
        for _ in 0..1000 {
            if !(self.pass() | self.let_agents_act()) {
                return;
            }
        }
        panic!("never comes to rest: {:#?}", self.status());
    }

    /// Brings every rebooting node up on its target, and its Node too unless that `lags`.
    pub(super) fn end_reboots(&mut self, lags: bool) {
        for child in self.fleet.children.values_mut().filter(|child| child.rebooting) {
            (child.rebooting, child.current_version) = (false, child.target.clone());
            child.boot_id.clone_from(&child.spec.target_version);
            child.report.as_mut().unwrap().phase = Phase::Completed;
            if !lags {
                self.fleet
                    .nodes
                    .get_mut(&child.spec.node_name)
                    .unwrap()
                    .boot_id
                    .clone_from(&child.boot_id);
            }
        }
        self.run();
    }

    /// Runs until no node reboots any more.
    pub(super) fn roll(&mut self) {
        self.run();
        while self.fleet.children.values().any(|child| child.rebooting) {
            self.end_reboots(false);
        }
    }

    pub(super) fn fail(&mut self, node: &str, reason: &str) {
        let child = self.child(node);
        let report = child.report.get_or_insert_default();
        (child.rebooting, report.phase, report.verdict) =
            (false, Phase::Failed, Verdict::new(reason, "it failed"));
        self.run();
    }

    /// One pass of the controller. Returns whether it wrote anything.
    pub(super) fn pass(&mut self) -> bool {
        self.fleet.live.clear();
        self.fleet.pods.clear();
        let plan = loop {
            let plan = plan(&self.fleet, self.now);
            if plan.reads.is_empty() {
                break plan;
            }
            plan.reads.into_iter().for_each(|read| self.read(read));
        };
        let mut wrote = !plan.actions.is_empty();
        plan.actions.into_iter().for_each(|action| self.apply(action));
        for (name, report) in plan.reports {
            let upgrade = self.fleet.upgrades.get_mut(&name).unwrap();
            wrote |= std::mem::replace(&mut upgrade.status, report.status) != upgrade.status;
        }
        wrote
    }

    fn read(&mut self, read: Read) {
        match read {
            Read::Node(name) => _ = self.fleet.live.insert(name),
            Read::Pods(node) => {
                _ = self.fleet.pods.insert(node, Pods { at: self.now, items: self.pods.clone() })
            }
            Read::DisruptionBudgets | Read::Gate(_) => {
                unreachable!("no test here has workloads or gates")
            }
        }
    }

    fn apply(&mut self, action: Action) {
        let fleet = &mut self.fleet;
        let finalizers = vec![crate::fleet::FINALIZER.to_owned()];
        match action {
            Action::SetUpgradeFinalizer { name, .. } => {
                fleet.upgrades.get_mut(&name).unwrap().finalizers = finalizers
            }
            Action::CreateChild { name, owner, spec, notes } => {
                let child = Child {
                    name: name.clone(),
                    uid: name.clone(),
                    owner: Some(owner),
                    finalizers,
                    target: spec.target_version.parse().ok(),
                    spec,
                    notes,
                    progressed: self.now,
                    ..Child::default()
                };
                fleet.children.insert(name, child);
            }
            Action::WriteChild { name, spec, notes, .. } => {
                let child = fleet.children.get_mut(&name).unwrap();
                assert!(!child.rebooting, "{name} was written while it reboots");
                if (&spec.target_version, &spec.retry_nonce)
                    != (&child.spec.target_version, &child.spec.retry_nonce)
                {
                    child.report = None;
                }
                child.target = spec.target_version.parse().ok();
                (child.spec, child.notes, child.progressed) = (spec, notes, self.now);
            }
            Action::DeleteChild { name, .. } => {
                fleet.children.get_mut(&name).unwrap().deleting = true
            }
            Action::RemoveChildFinalizer { name, .. } => _ = fleet.children.remove(&name),
            Action::WriteLedger { revision, claims } => {
                fleet.ledger.revision = (revision.parse().unwrap_or(0) + 1).to_string();
                fleet.ledger.claims = claims;
            }
            Action::MarkNode { name, marks, .. } => {
                fleet
                    .echoes
                    .extend(marks.claim.as_ref().map(|mark| (name.clone(), mark.id.clone())));
                fleet.nodes.get_mut(&name).unwrap().marks = marks;
            }
            Action::Evict { .. } => unreachable!("no test here has workloads"),
        }
    }

    /// Each agent goes as far as its hold allows. A node's boot id is the version that it runs.
    fn let_agents_act(&mut self) -> bool {
        let mut changed = false;
        for child in self.fleet.children.values_mut().filter(|c| !c.rebooting && !c.is_finished()) {
            let runs = &self.fleet.nodes[&child.spec.node_name].boot_id;
            let phase = match child.spec.hold_at {
                _ if *runs == child.spec.target_version => Phase::Completed,
                Some(Hold::Download) => Phase::Pending,
                Some(_) if self.downloading.contains(&&*child.spec.node_name) => Phase::Writing,
                Some(_) => Phase::Staged,
                None => Phase::Rebooting,
            };
            changed |= child.phase() != Some(phase);
            (child.rebooting, child.current_version) =
                (phase == Phase::Rebooting, runs.parse().ok());
            child.boot_id.clone_from(runs);
            child.report = Some(Report {
                phase,
                checked: true,
                attempted: child.rebooting,
                ..Report::default()
            });
            self.reboots.extend(child.rebooting.then(|| child.spec.node_name.clone()));
        }
        changed
    }
}

/// v1 and v2, the latter with these fields too.
pub(super) fn catalog(mut fields: Value) -> Source {
    let entry =
        |version| json!({"version": version, "url": "https://h/i", "checksum": "0".repeat(64)});
    fields.as_object_mut().unwrap().extend(entry("v2").as_object().unwrap().clone());
    Source::Ready(Arc::new(
        Catalog::parse(&json!({"images": [entry("v1"), fields]}).to_string()).unwrap(),
    ))
}
