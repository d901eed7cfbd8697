//! A leader: the real planner, with the reads and writes that the real controller makes for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressSpec};
use osupgrade_controller::{
    fleet::{Eviction, FINALIZER, Fleet, Ledger, Node, Notes, Pod, Pods, Upgrade},
    plan::{Action, Plan, Read, plan},
};

use crate::{
    api::{Api, Cache, Child, Shelf, current},
    world::{World, index_of},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Controller {
    pub(crate) own_node: Option<&'static str>,
    nodes: Cache<Node>,
    /// The Nodes as the watch last delivered them, which no reply updates.
    delivered: Cache<Node>,
    children: Cache<Child>,
    upgrades: Cache<Upgrade>,
    ledger: Arc<Ledger>,
    /// Pods whose eviction was refused.
    refused: BTreeSet<String>,
    /// The writes of its last plan that have yet to reach the API server.
    pub(crate) in_flight: Vec<Action>,
    pub(crate) stalled: bool,
    /// It has been killed, though what it sent may still arrive.
    pub(crate) dead: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Nodes,
    Children,
    Upgrades,
}

impl Controller {
    pub(crate) fn start(api: &Api, own_node: Option<&'static str>) -> Self {
        Self { own_node, ledger: Arc::clone(&api.ledger), ..Self::default() }
    }

    pub(crate) fn freeze(&mut self, api: &Api, kind: Kind) -> bool {
        match kind {
            Kind::Nodes => self.nodes.freeze(&api.nodes) & self.delivered.freeze(&api.nodes),
            Kind::Children => self.children.freeze(&api.children),
            Kind::Upgrades => self.upgrades.freeze(&api.upgrades),
        }
    }

    pub(crate) fn thaw(&mut self) -> bool {
        self.nodes.thaw() | self.delivered.thaw() | self.children.thaw() | self.upgrades.thaw()
    }

    /// What happens as time passes: the ledger is read again, and refused evictions are repeated.
    pub(crate) fn resync(&mut self, api: &Api) -> bool {
        std::mem::replace(&mut self.ledger, Arc::clone(&api.ledger)) != api.ledger
    }

    pub(crate) fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    /// Plans, reads what the planner asks for and plans again, as one step. Also returns whether
    /// a read told it anything new.
    pub(crate) fn observe_and_plan(&mut self, api: &Api, occupied: [bool; 3]) -> (Plan, bool) {
        let (mut fleet, mut learned) = (self.fleet(api), false);
        for _ in 0..16 {
            let plan = plan(&fleet, api.now);
            if plan.reads.is_empty() {
                return (plan, learned);
            }
            for read in plan.reads {
                match read {
                    Read::Node(name) if self.read_live(api, &name) => {
                        // What it had read before no longer counts, which is the stricter way.
                        (fleet, learned) = (self.fleet(api), true);
                    }
                    Read::Node(name) => drop(fleet.live.insert(name)),
                    Read::Pods(node) => {
                        let pod = Pod { name: node.clone(), uid: node.clone(), ..Pod::default() };
                        let items = Vec::from_iter(occupied[index_of(&node)].then_some(pod));
                        fleet.pods.insert(node, Pods { at: api.now, items });
                    }
                    Read::DisruptionBudgets => fleet.disruption_budgets = Some(Vec::new()),
                    Read::Gate(_) => unreachable!("the model's upgrades have no gates"),
                }
            }
        }
        panic!("the planner never stops asking");
    }

    fn read_live(&mut self, api: &Api, node: &str) -> bool {
        let known = self.children.view(&api.children).values().map(|stored| &stored.value.trimmed);
        let known = known.filter(|child| child.spec.node_name == node);
        let known: Vec<_> =
            known.map(|c| (c.name.clone(), c.spec.source_ref.name.clone())).collect();
        let mut learned = self.nodes.learn(&api.nodes, node) | self.resync(api);
        for (child, upgrade) in known {
            learned |= self.children.learn(&api.children, &child);
            if self.upgrades.view(&api.upgrades).contains_key(&upgrade) {
                learned |= self.upgrades.learn(&api.upgrades, &upgrade);
            }
        }
        learned
    }

    fn fleet(&self, api: &Api) -> Fleet {
        fn copy<T, U>(shelf: &Shelf<T>, pick: impl Fn(&T) -> U) -> BTreeMap<String, U> {
            shelf.iter().map(|(name, stored)| (name.clone(), pick(&stored.value))).collect()
        }
        let marks = copy(self.delivered.view(&api.nodes), |node| node.marks.claim.clone());
        let refusal = Eviction { at: api.now, refusal: Some("its budget forbids it".into()) };
        Fleet {
            nodes: copy(self.nodes.view(&api.nodes), Node::clone),
            children: copy(self.children.view(&api.children), |child| child.trimmed.clone()),
            upgrades: copy(self.upgrades.view(&api.upgrades), Upgrade::clone),
            ledger: Ledger::clone(&self.ledger),
            echoes: marks.into_iter().filter_map(|(node, mark)| Some((node, mark?.id))).collect(),
            evictions: self.refused.iter().map(|pod| (pod.clone(), refusal.clone())).collect(),
            own_node: self.own_node.map(Into::into),
            ..Fleet::default()
        }
    }

    /// Takes in the reply to a write, or to the read that follows a conflict.
    pub(crate) fn learn(&mut self, api: &Api, action: &Action, done: bool) {
        match action {
            Action::SetUpgradeFinalizer { name, .. } => self.upgrades.learn(&api.upgrades, name),
            Action::CreateChild { name, .. }
            | Action::WriteChild { name, .. }
            | Action::DeleteChild { name, .. }
            | Action::RemoveChildFinalizer { name, .. } => self.children.learn(&api.children, name),
            Action::MarkNode { name, .. } => self.nodes.learn(&api.nodes, name),
            Action::WriteLedger { .. } => self.resync(api),
            Action::Evict { uid, .. } => !done && self.refused.insert(uid.clone()),
        };
    }

    pub(crate) fn hash(&self, api: &Api, hasher: &mut impl Hasher) {
        (self.own_node, self.stalled, self.dead, &self.ledger, &self.refused).hash(hasher);
        self.nodes.hash(&api.nodes, hasher);
        self.delivered.hash(&api.nodes, hasher);
        self.children.hash(&api.children, hasher);
        self.upgrades.hash(&api.upgrades, hasher);
        self.in_flight.len().hash(hasher);
        for action in &self.in_flight {
            let mut action = action.clone();
            let is_current = match &mut action {
                Action::SetUpgradeFinalizer { name, revision, .. } => {
                    current(&api.upgrades, name, &std::mem::take(revision)).is_some()
                }
                Action::WriteChild { name, revision, .. }
                | Action::DeleteChild { name, revision }
                | Action::RemoveChildFinalizer { name, revision } => {
                    current(&api.children, name, &std::mem::take(revision)).is_some()
                }
                Action::MarkNode { name, revision, .. } => {
                    current(&api.nodes, name, &std::mem::take(revision)).is_some()
                }
                _ => true,
            };
            (action, is_current).hash(hasher);
        }
    }
}

impl World {
    /// A controller's write arrives at the API server. `None` if that refuses it.
    pub(crate) fn receive(&mut self, action: &Action, ledger_swaps: bool) -> Option<()> {
        let api = &mut self.api;
        match action {
            Action::SetUpgradeFinalizer { name, revision, present } => {
                let upgrade = current(&api.upgrades, name, revision)?.clone();
                let finalizers = Vec::from_iter(present.then(|| FINALIZER.into()));
                api.put_upgrade(Upgrade { finalizers, ..upgrade });
            }
            Action::CreateChild { name, .. } if api.children.contains_key(name) => return None,
            Action::CreateChild { name, owner, spec, notes } => {
                let births = api.births.entry(spec.node_name.clone()).or_default();
                *births += 1;
                let mut child = OSUpgradeProgress::new(name, OSUpgradeProgressSpec::default());
                child.metadata.uid = Some(format!("{}.{births}", spec.node_name));
                child.metadata.finalizers = Some(vec![FINALIZER.into()]);
                let owner = OwnerReference {
                    uid: owner.clone(),
                    controller: Some(true),
                    ..Default::default()
                };
                child.metadata.owner_references = Some(vec![owner]);
                api.put_child(rewritten(child, spec, notes));
            }
            Action::WriteChild { name, revision, spec, notes } => {
                let child = current(&api.children, name, revision)?;
                self.observer.controller_changes(&child.object, false, api);
                api.put_child(rewritten(child.object.clone(), spec, notes));
            }
            Action::DeleteChild { name, revision } => {
                self.observer.controller_changes(
                    &current(&api.children, name, revision)?.object,
                    true,
                    api,
                );
                api.delete_child(name);
            }
            Action::RemoveChildFinalizer { name, revision } => {
                let mut child = current(&api.children, name, revision)?.object.clone();
                self.observer.controller_changes(&child, true, api);
                child.metadata.finalizers = None;
                api.put_child(child);
            }
            Action::WriteLedger { revision, .. }
                if ledger_swaps && *revision != api.ledger.revision =>
            {
                return None;
            }
            Action::WriteLedger { claims, .. } => {
                let revision = api.ledger.revision.parse::<u32>().unwrap_or_default() + 1;
                api.ledger =
                    Arc::new(Ledger { revision: revision.to_string(), claims: claims.clone() });
            }
            Action::MarkNode { name, revision, marks } => {
                self.observer.controller_marks(current(&api.nodes, name, revision)?, marks, api);
                api.edit_node(name, |node| node.marks = marks.clone());
                self.machines[index_of(name)].occupied |= !marks.unschedulable;
            }
            Action::Evict { uid, .. }
                if self.evictions_refused && self.machines[index_of(uid)].occupied =>
            {
                return None;
            }
            // On a node that takes pods, another comes at once.
            Action::Evict { uid, .. } => {
                self.machines[index_of(uid)].occupied &= !api.nodes[uid].value.marks.unschedulable;
            }
        }
        Some(())
    }
}

fn rewritten(
    mut child: OSUpgradeProgress,
    spec: &OSUpgradeProgressSpec,
    notes: &Notes,
) -> OSUpgradeProgress {
    let notes = serde_json::to_string(notes).expect("notes are JSON");
    child.metadata.annotations = Some([(Notes::ANNOTATION.into(), notes)].into());
    OSUpgradeProgress { spec: spec.clone(), ..child }
}
