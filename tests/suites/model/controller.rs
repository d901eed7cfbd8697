//! A leader: the real planner, with the reads and writes that the real controller makes for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressSpec, label};
use osupgrade_planner::snapshot::{
    Attachments, ClusterSnapshot, ControllerState, CronJobAnswer, DisruptionLocks, Eviction,
    GateAnswer, JobAnswer, Node, Pod, PodKind, PromQuery, Query, Upgrade,
};
use osupgrade_planner::{Action, Plan, plan};

use crate::{
    api::{Api, Cache, Objects, StoredProgress, current},
    machine::Machine,
    world::{CONTROL_PLANE, World, index_of},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Controller {
    pub(crate) own_node: Option<&'static str>,
    nodes: Cache<Node>,
    /// The Nodes as the watch last delivered them, which no reply updates.
    delivered: Cache<Node>,
    progresses: Cache<StoredProgress>,
    upgrades: Cache<Upgrade>,
    locks: Arc<DisruptionLocks>,
    /// Pods whose eviction was refused.
    refused: BTreeSet<String>,
    /// The gate's last answer, and whether a lock has been freed since it was asked.
    gate: Option<(bool, bool)>,
    /// The writes of its last plan that have yet to reach the API server.
    pub(crate) in_flight: Vec<Action>,
    pub(crate) stalled: bool,
    /// It has been killed, though what it sent may still arrive.
    pub(crate) dead: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Nodes,
    Progresses,
    Upgrades,
}

impl Controller {
    pub(crate) fn start(api: &Api, own_node: Option<&'static str>) -> Self {
        Self { own_node, locks: Arc::clone(&api.locks), ..Self::default() }
    }

    pub(crate) fn freeze(&mut self, api: &Api, kind: Kind) -> bool {
        match kind {
            Kind::Nodes => self.nodes.freeze(&api.nodes) & self.delivered.freeze(&api.nodes),
            Kind::Progresses => self.progresses.freeze(&api.progresses),
            Kind::Upgrades => self.upgrades.freeze(&api.upgrades),
        }
    }

    pub(crate) fn thaw(&mut self) -> bool {
        self.nodes.thaw() | self.delivered.thaw() | self.progresses.thaw() | self.upgrades.thaw()
    }

    /// What happens as time passes: the locks is read again, and refused evictions are repeated.
    pub(crate) fn resync(&mut self, api: &Api) -> bool {
        let old = std::mem::replace(&mut self.locks, Arc::clone(&api.locks));
        let writes =
            |locks: &DisruptionLocks| locks.resource_version.parse::<u32>().unwrap_or_default();
        if writes(&self.locks) > writes(&old) + 1 {
            // It has missed whole writes of another leader, and so much time has passed.
            self.gate = None;
        }
        if old.by_node.keys().any(|uid| !self.locks.by_node.contains_key(uid)) {
            self.gate = self.gate.map(|(passes, _)| (passes, true));
        }
        old != api.locks
    }

    pub(crate) fn forget_closed_gate(&mut self) -> bool {
        self.gate.take_if(|(passes, _)| !*passes).is_some()
    }

    pub(crate) fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    /// Plans, reads what the planner asks for and plans again, as one step. Also returns whether
    /// a read told it anything new.
    pub(crate) fn observe_and_plan(
        &mut self,
        api: &Api,
        machines: &[Machine; 3],
        gate_is_closed: bool,
    ) -> (Plan, bool) {
        let (mut cluster, mut learned) = (self.cluster(api), false);
        for _ in 0..16 {
            let plan = plan(&cluster, api.now);
            if plan.needs.is_empty() {
                return (plan, learned);
            }
            for read in plan.needs {
                match read {
                    Query::Fresh(name) if self.read_live(api, &name) => {
                        // What it had read before no longer counts, which is the stricter way.
                        (cluster, learned) = (self.cluster(api), true);
                    }
                    Query::Fresh(name) => drop(cluster.freshly_read.insert(name)),
                    Query::Pods(node) => {
                        let pods = pods_on(&machines[index_of(&node)], api);
                        cluster.set_pods(node, pods, api.now);
                    }
                    Query::CronJob(name) => {
                        cluster
                            .cron_jobs
                            .insert(name, CronJobAnswer { at: api.now, found: Ok(()) });
                    }
                    Query::Job(name) => {
                        let state = api.jobs.read(&name);
                        cluster.jobs.insert(name, JobAnswer { at: api.now, state });
                    }
                    Query::Pdbs => cluster.pdbs = Some(Vec::new()),
                    Query::Attachments(node) => {
                        cluster
                            .attachments
                            .insert(node, Attachments { at: api.now, items: Vec::new() });
                    }
                    Query::PromQl(_) => {
                        self.gate = Some((!gate_is_closed, false));
                        (cluster, learned) = (self.cluster(api), true);
                    }
                    other => unreachable!("nothing in the model calls for {other:?}"),
                }
            }
        }
        panic!("the planner never stops asking");
    }

    fn read_live(&mut self, api: &Api, node: &str) -> bool {
        let known =
            self.progresses.view(&api.progresses).values().map(|stored| &stored.value.trimmed);
        let known = known.filter(|progress| progress.spec.node_name == node);
        let known: Vec<_> =
            known.map(|c| (c.name.clone(), c.spec.source_ref.name.clone())).collect();
        let mut learned = self.nodes.learn(&api.nodes, node) | self.resync(api);
        for (progress, upgrade) in known {
            learned |= self.progresses.learn(&api.progresses, &progress);
            if self.upgrades.view(&api.upgrades).contains_key(&upgrade) {
                learned |= self.upgrades.learn(&api.upgrades, &upgrade);
            }
        }
        learned
    }

    fn cluster(&self, api: &Api) -> ClusterSnapshot {
        fn copy<T, U>(objects: &Objects<T>, pick: impl Fn(&T) -> U) -> BTreeMap<String, U> {
            objects.iter().map(|(name, stored)| (name.clone(), pick(&stored.value))).collect()
        }
        let marks = copy(self.delivered.view(&api.nodes), |node| node.managed.lock.clone());
        let refusal = |node: &String| Eviction {
            node: node.clone(),
            at: api.now,
            refusal: Some("its budget forbids it".into()),
        };
        let gate = self.gate.map(|(passes, _)| {
            let query = PromQuery { promql: "calm".into(), span: Default::default() };
            (query, GateAnswer { asked: api.now, answered: api.now, passes: Ok(passes) })
        });
        ClusterSnapshot {
            nodes: copy(self.nodes.view(&api.nodes), Node::clone),
            progresses: copy(self.progresses.view(&api.progresses), |progress| {
                progress.trimmed.clone()
            }),
            upgrades: copy(self.upgrades.view(&api.upgrades), Upgrade::clone),
            locks: DisruptionLocks::clone(&self.locks),
            watch_confirmed_locks: marks
                .into_iter()
                .filter_map(|(node, mark)| Some((node, mark?.id)))
                .collect(),
            evictions: self.refused.iter().map(|pod| (pod.clone(), refusal(pod))).collect(),
            gates: gate.into_iter().collect(),
            last_unlock: self.gate.and_then(|(_, is_outdated)| is_outdated.then_some(api.now)),
            own_node: self.own_node.map(Into::into),
            ..ClusterSnapshot::default()
        }
    }

    /// Takes in the reply to a write, or to the read that follows a conflict.
    pub(crate) fn learn(&mut self, api: &Api, action: &Action, done: bool) {
        match action {
            Action::SetUpgradeFinalizer { name, .. } | Action::SetRollback { name, .. } => {
                self.upgrades.learn(&api.upgrades, name)
            }
            Action::CreateProgress { name, .. }
            | Action::UpdateProgress { name, .. }
            | Action::DeleteProgress { name, .. }
            | Action::RemoveProgressFinalizer { name, .. } => {
                self.progresses.learn(&api.progresses, name)
            }
            Action::PatchNode { name, .. } => self.nodes.learn(&api.nodes, name),
            Action::WriteLocks { .. } => self.resync(api),
            Action::CreateJob(_) | Action::ExpireJob { .. } => false,
            Action::WriteImageUrls(_) => unreachable!("the model's URLs have no credentials"),
            Action::Evict { uid, .. } => !done && self.refused.insert(uid.clone()),
        };
    }

    pub(crate) fn hash(&self, api: &Api, hasher: &mut impl Hasher) {
        (self.own_node, self.stalled, self.dead, &self.locks, &self.refused, self.gate)
            .hash(hasher);
        self.nodes.hash(&api.nodes, hasher);
        self.delivered.hash(&api.nodes, hasher);
        self.progresses.hash(&api.progresses, hasher);
        self.upgrades.hash(&api.upgrades, hasher);
        self.in_flight.len().hash(hasher);
        for action in &self.in_flight {
            let mut action = action.clone();
            let is_current = match &mut action {
                Action::SetUpgradeFinalizer { name, resource_version, .. }
                | Action::SetRollback { name, resource_version, .. } => {
                    current(&api.upgrades, name, &std::mem::take(resource_version)).is_some()
                }
                Action::UpdateProgress { name, resource_version, .. }
                | Action::DeleteProgress { name, resource_version }
                | Action::RemoveProgressFinalizer { name, resource_version } => {
                    current(&api.progresses, name, &std::mem::take(resource_version)).is_some()
                }
                Action::PatchNode { name, resource_version, .. } => {
                    current(&api.nodes, name, &std::mem::take(resource_version)).is_some()
                }
                _ => true,
            };
            (action, is_current).hash(hasher);
        }
    }
}

impl World {
    /// A controller's write arrives at the API server. `None` if that refuses it.
    pub(crate) fn receive(&mut self, action: &Action, locks_use_cas: bool) -> Option<()> {
        let api = &mut self.api;
        match action {
            Action::SetUpgradeFinalizer { name, resource_version, present } => {
                let upgrade = current(&api.upgrades, name, resource_version)?.clone();
                let finalizers = Vec::from_iter(present.then(|| label::FINALIZER.into()));
                api.put_upgrade(Upgrade { finalizers, ..upgrade });
            }
            Action::SetRollback { name, resource_version, rollback } => {
                let mut upgrade = current(&api.upgrades, name, resource_version)?.clone();
                upgrade.status.rollback.clone_from(rollback);
                api.put_upgrade(upgrade);
            }
            Action::CreateProgress { name, .. } if api.progresses.contains_key(name) => {
                return None;
            }
            Action::CreateProgress { name, owner, spec, state } => {
                let births = api.births.entry(spec.node_name.clone()).or_default();
                *births += 1;
                let mut progress = OSUpgradeProgress::new(name, OSUpgradeProgressSpec::default());
                progress.metadata.uid = Some(format!("{}.{births}", spec.node_name));
                progress.metadata.finalizers = Some(vec![label::FINALIZER.into()]);
                let owner = OwnerReference {
                    uid: owner.clone(),
                    controller: Some(true),
                    ..Default::default()
                };
                progress.metadata.owner_references = Some(vec![owner]);
                api.put_progress(rewritten(progress, spec, state));
            }
            Action::UpdateProgress { name, resource_version, spec, state } => {
                let progress = current(&api.progresses, name, resource_version)?;
                self.observer.controller_changes(&progress.object, false, api);
                if spec.hold_at.is_none() && progress.object.spec.hold_at.is_some() {
                    let verdict =
                        api.jobs.reboot_is_allowed(&spec.node_name, &spec.source_ref.name);
                    self.observer.judge_hooks(verdict);
                }
                self.observer.controller_updates(&progress.trimmed, spec, state, api);
                api.put_progress(rewritten(progress.object.clone(), spec, state));
            }
            Action::DeleteProgress { name, resource_version } => {
                self.observer.controller_changes(
                    &current(&api.progresses, name, resource_version)?.object,
                    true,
                    api,
                );
                api.delete_progress(name);
            }
            Action::RemoveProgressFinalizer { name, resource_version } => {
                let mut progress = current(&api.progresses, name, resource_version)?.object.clone();
                self.observer.controller_changes(&progress, true, api);
                progress.metadata.finalizers = None;
                api.put_progress(progress);
            }
            Action::WriteLocks { resource_version, .. }
                if locks_use_cas && *resource_version != api.locks.resource_version =>
            {
                return None;
            }
            Action::WriteImageUrls(_) => unreachable!("the model's URLs have no credentials"),
            Action::WriteLocks { by_node, .. } => {
                self.observer.controller_locks(&api.locks.by_node, by_node);
                self.observer.judge_hooks(api.jobs.locks_change(&api.locks.by_node, by_node));
                let resource_version =
                    api.locks.resource_version.parse::<u32>().unwrap_or_default() + 1;
                api.locks = Arc::new(DisruptionLocks {
                    resource_version: resource_version.to_string(),
                    by_node: by_node.clone(),
                });
            }
            Action::PatchNode { name, resource_version, fields } => {
                self.observer.controller_patches(
                    current(&api.nodes, name, resource_version)?,
                    fields,
                    api,
                );
                api.edit_node(name, |node| node.managed = fields.clone());
                self.machines[index_of(name)].occupied |= !fields.unschedulable;
            }
            Action::CreateJob(new) => {
                let is_cordoned = api.nodes[&new.node].value.managed.cordoned_by.is_some();
                self.observer.judge_hooks(api.jobs.create(new, is_cordoned));
            }
            Action::ExpireJob { job, .. } => api.jobs.expire(job),
            Action::Evict { uid, .. }
                if self.evictions_refused && self.machines[index_of(uid)].occupied =>
            {
                return None;
            }
            // On a node that takes pods, another comes at once.
            Action::Evict { uid, .. } => {
                self.machines[index_of(uid)].occupied &=
                    !api.nodes[uid].value.managed.unschedulable;
            }
        }
        Some(())
    }
}

fn pods_on(machine: &Machine, api: &Api) -> Vec<Pod> {
    let workload = Pod { name: machine.name.into(), uid: machine.name.into(), ..Pod::default() };
    let (kind, ready) = (PodKind::Static { control_plane: true }, machine.etcd_is_ready);
    let etcd = Pod { name: "etcd".into(), uid: "etcd".into(), kind, ready, ..Pod::default() };
    let has_etcd = api.nodes[machine.name].value.labels.contains_key(CONTROL_PLANE);
    machine.occupied.then_some(workload).into_iter().chain(has_etcd.then_some(etcd)).collect()
}

fn rewritten(
    mut progress: OSUpgradeProgress,
    spec: &OSUpgradeProgressSpec,
    state: &ControllerState,
) -> OSUpgradeProgress {
    let state = serde_json::to_string(state).expect("state are JSON");
    progress.metadata.annotations = Some([(label::CONTROLLER_NOTES.into(), state)].into());
    OSUpgradeProgress { spec: spec.clone(), ..progress }
}
