//! One pass of the controller, with the API server and Prometheus that answer it.

use jiff::SignedDuration;
use osupgrade_api::label;
use osupgrade_planner::snapshot::{
    DisruptionLocks, Eviction, GateAnswer, ManagedNodeFields, NodeProgress, PodList, Query,
};
use osupgrade_planner::{Action, Plan, plan};

use super::Cluster;

impl Cluster {
    /// Returns whether anything was written, or a gate was answered.
    pub(crate) fn pass(&mut self) -> bool {
        self.now += SignedDuration::from_micros(1);
        self.snapshot.begin_pass(self.now);
        // As if each list had just expired, so that a test need not wait for its changes to be seen.
        Vec::from_iter(self.snapshot.pods.keys().cloned())
            .into_iter()
            .for_each(|n| self.list_pods(n));
        let plan = self.read_and_plan();
        self.recheck = plan.recheck;

        let mut changed = !plan.actions.is_empty() | self.answer_gates();
        plan.actions.into_iter().for_each(|action| self.apply(action));
        for (name, report) in plan.reports {
            let Some(upgrade) = self.snapshot.upgrades.get_mut(&name) else { continue };
            changed |= std::mem::replace(&mut upgrade.status, report.status) != upgrade.status;
        }
        changed
    }

    fn read_and_plan(&mut self) -> Plan {
        for _ in 0..100 {
            let plan = plan(&self.snapshot, self.now);
            let answered = plan.needs.iter().filter(|query| self.answer(query)).count();
            if answered == 0 {
                return plan;
            }
        }
        panic!("the planner never stops asking");
    }

    /// Returns whether the snapshot has the answer now.
    fn answer(&mut self, query: &Query) -> bool {
        match query.clone() {
            Query::Fresh(node) => _ = self.snapshot.freshly_read.insert(node),
            Query::Pods(node) => self.list_pods(node),
            Query::Pdbs => self.snapshot.pdbs = Some(self.pdbs.clone()),
            Query::PromQl(query) => {
                self.unanswered.insert(query);
                return false;
            }
        }
        true
    }

    fn list_pods(&mut self, node: String) {
        let items = self.pods.get(&node).cloned().unwrap_or_default();
        self.snapshot.pods.insert(node, PodList { at: self.now, items });
    }

    fn answer_gates(&mut self) -> bool {
        let mut answered = false;
        for query in std::mem::take(&mut self.unanswered) {
            let Some(passes) = self.prometheus.get(query.promql.as_str()).cloned() else {
                continue;
            };
            self.asked.push(query.promql.clone());
            self.snapshot
                .gates
                .insert(query, GateAnswer { asked: self.now, answered: self.now, passes });
            answered = true;
        }
        answered
    }

    fn apply(&mut self, action: Action) {
        let (uid, snapshot) = (self.new_uid(), &mut self.snapshot);
        let finalizers = vec![label::FINALIZER.to_owned()];
        match action {
            Action::SetUpgradeFinalizer { name, present: true, .. } => {
                snapshot.upgrades.get_mut(&name).unwrap().finalizers = finalizers;
            }
            Action::SetUpgradeFinalizer { name, .. } => _ = snapshot.upgrades.remove(&name),
            Action::CreateProgress { name, owner, spec, state } => {
                let progress = NodeProgress {
                    name: name.clone(),
                    uid,
                    generation: 1,
                    owner: Some(owner),
                    finalizers,
                    target: spec.target_version.parse().ok(),
                    spec,
                    state,
                    progressed: self.now,
                    ..NodeProgress::default()
                };
                assert!(snapshot.progresses.insert(name, progress).is_none());
            }
            Action::UpdateProgress { name, spec, state, .. } => {
                let progress = snapshot.progresses.get_mut(&name).unwrap();
                assert!(!progress.rebooting, "{name} was written while it reboots");
                let old = &progress.spec;
                if (&spec.target_version, &spec.retry_nonce)
                    != (&old.target_version, &old.retry_nonce)
                {
                    progress.report = None;
                }
                if spec != *old {
                    (progress.generation, progress.progressed) =
                        (progress.generation + 1, self.now);
                }
                progress.target = spec.target_version.parse().ok();
                (progress.spec, progress.state) = (spec, state);
            }
            Action::DeleteProgress { name, .. } => {
                snapshot.progresses.get_mut(&name).unwrap().deleting = true;
            }
            Action::RemoveProgressFinalizer { name, .. } => _ = snapshot.progresses.remove(&name),
            Action::WriteLocks { resource_version, by_node } => {
                let resource_version = (resource_version.parse().unwrap_or(0) + 1).to_string();
                snapshot.set_locks(DisruptionLocks { resource_version, by_node }, self.now);
            }
            Action::PatchNode { name, fields, .. } => self.patch_node(&name, fields),
            Action::Evict { uid, .. } => self.evict(uid),
        }
    }

    fn patch_node(&mut self, name: &str, fields: ManagedNodeFields) {
        let confirmed = fields.lock.as_ref().map(|lock| (name.to_owned(), lock.id.clone()));
        self.snapshot.watch_confirmed_locks.extend(confirmed);
        let is_new_cordon = fields.unschedulable && !self.node(name).managed.unschedulable;
        self.node(name).managed = fields;
        if is_new_cordon {
            let cordoned = self.snapshot.nodes.values().filter(|node| node.managed.unschedulable);
            self.cordons.push(Vec::from_iter(cordoned.map(|node| node.name.as_str())).join(" "));
        }
    }

    fn evict(&mut self, uid: String) {
        let pod = self.pods.values_mut().flatten().find(|pod| pod.uid == uid).unwrap();
        let pdb = self.pdbs.iter().find(|pdb| pdb.covers(pod) && pdb.disruptions_allowed < 1);
        let refusal = pdb.map(|pdb| format!("the budget {} forbids it", pdb.name));
        if refusal.is_none() {
            pod.terminating = true;
            self.evicted.push(pod.name.clone());
            if !self.slow_pods.contains(&pod.name.as_str()) {
                self.pods.values_mut().for_each(|pods| pods.retain(|pod| pod.uid != uid));
            }
        }
        self.snapshot.evictions.insert(uid, Eviction { at: self.now, refusal });
    }
}
