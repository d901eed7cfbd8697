//! One pass of the controller, with the API server and Prometheus that answer it.

use jiff::SignedDuration;
use osupgrade_api::{LabelSelector, label};
use osupgrade_planner::snapshot::{
    Attachments, CatalogRead, CronJobAnswer, DisruptionLocks, Eviction, GateAnswer,
    ManagedNodeFields, NodeProgress, ObjectAnswer, Pod, Query,
};
use osupgrade_planner::status::notifications;
use osupgrade_planner::{Action, Plan, plan};

use super::Cluster;

impl Cluster {
    /// Returns whether anything was written, or a gate was answered.
    pub(crate) fn pass(&mut self) -> bool {
        self.now += SignedDuration::from_micros(1);
        self.snapshot.begin_pass(self.now);
        self.report_inventories();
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
            if report.status.rollback != upgrade.status.rollback {
                continue;
            }
            self.notifications.extend(notifications::of_status(
                &name,
                &upgrade.status,
                &report.status,
            ));
            changed |= std::mem::replace(&mut upgrade.status, report.status) != upgrade.status;
        }
        changed
    }

    fn read_and_plan(&mut self) -> Plan {
        for _ in 0..20 {
            self.offer_catalog_copy();
            let plan = plan(&self.snapshot, self.now);
            let answered = plan.needs.iter().filter(|query| self.answer(query)).count();
            if answered == 0 {
                return plan;
            }
        }
        panic!("the planner never stops asking");
    }

    fn offer_catalog_copy(&mut self) {
        let Some((copy, read)) = self.catalog_copy.clone() else { return };
        let (served, now) = (self.served_catalog.clone().unwrap(), self.now);
        (self.upgrade().catalog, self.upgrade().stale_catalog) = (served, None);
        self.upgrade().fall_back_to(copy, read, now);
    }

    /// Returns whether the snapshot has the answer now.
    fn answer(&mut self, query: &Query) -> bool {
        if self.failing_queries.contains(query) {
            return self
                .snapshot
                .failed_queries
                .insert(query.clone(), "forbidden".into())
                .is_none();
        }
        match query.clone() {
            Query::Fresh(node) => _ = self.snapshot.freshly_read.insert(node),
            Query::Pods(node) => self.list_pods(node),
            Query::Pdbs => self.snapshot.pdbs = Some(self.pdbs.clone()),
            Query::Attachments(node) => {
                let items = self.attachments.get(&node).cloned().unwrap_or_default();
                self.snapshot.attachments.insert(node, Attachments { at: self.now, items });
            }
            Query::DaemonSet(name) => {
                let everywhere = vec![LabelSelector::default()];
                let selectors = self.daemon_sets.get(name.as_str()).cloned().unwrap_or(everywhere);
                self.snapshot.daemon_sets.insert(name, selectors);
            }
            Query::CronJob(name) => {
                let is_missing = self.jobs.missing_cron_jobs.contains(&name.name.as_str());
                let found =
                    if is_missing { Err(format!("there is no CronJob {name}")) } else { Ok(()) };
                self.snapshot.cron_jobs.insert(name, CronJobAnswer { at: self.now, found });
            }
            Query::Job(name) => self.read_job(name),
            Query::ApiServerVersion => {
                (self.snapshot.api_server, self.snapshot.api_server_read) =
                    (self.api_server, self.now);
            }
            Query::ImageUrls => {
                self.snapshot.image_urls = Some((self.image_urls.clone(), self.now))
            }
            Query::Catalog(name) => {
                let upgrade = self.snapshot.upgrades.get_mut(&name).unwrap();
                upgrade.catalog = self.served_catalog.clone().unwrap();
                upgrade.catalog_read = Some(CatalogRead { started: self.now, ended: self.now });
            }
            gate @ (Query::PromQl(_) | Query::Objects { .. }) => {
                self.unanswered.insert(gate);
                return false;
            }
        }
        true
    }

    fn list_pods(&mut self, node: String) {
        let items = self.pods.get(&node).cloned().unwrap_or_default();
        self.snapshot.set_pods(node, items, self.now);
    }

    fn answer_gates(&mut self) -> bool {
        let (asked, answered, before) = (self.now, self.now, self.asked.len());
        for query in std::mem::take(&mut self.unanswered) {
            if let Query::PromQl(query) = &query
                && let Some(passes) = self.returns_something(&query.promql)
            {
                let since = self.prometheus_since.get(query.promql.as_str());
                let has_lasted = since.is_none_or(|since| *since + query.span.get() <= asked);
                let passes = passes.map(|passes| passes && has_lasted);
                self.asked.push(query.promql.clone());
                self.snapshot.gates.insert(query.clone(), GateAnswer { asked, answered, passes });
            } else if let Query::Objects { query, nodes } = query
                && let Some(verdict) = self.expressions.get(query.expression.as_str())
            {
                self.asked.push(query.expression.clone());
                let verdicts = Ok(nodes.iter().map(|node| (node.clone(), verdict(node))).collect());
                self.snapshot.set_object_answer(query, ObjectAnswer { asked, answered, verdicts });
            }
        }
        self.asked.len() > before
    }

    /// Prometheus knows the queries that a test gave it, and `unless` between two of them.
    fn returns_something(&self, promql: &str) -> Option<Result<bool, String>> {
        let known = |promql: &str| self.prometheus.get(promql).cloned();
        let Some((left, right)) = promql.split_once("\n) unless on() (") else {
            return known(promql);
        };
        let (left, right) = (known(left.strip_prefix('(')?)?, known(right.strip_suffix("\n)")?)?);
        Some(left.and_then(|left| Ok(left && !right?)))
    }

    fn apply(&mut self, action: Action) {
        let (uid, snapshot) = (self.new_uid(), &mut self.snapshot);
        let finalizers = vec![label::FINALIZER.to_owned()];
        match action {
            Action::SetUpgradeFinalizer { name, present: true, .. } => {
                snapshot.upgrades.get_mut(&name).unwrap().finalizers = finalizers;
            }
            Action::SetUpgradeFinalizer { name, .. } => _ = snapshot.upgrades.remove(&name),
            Action::SetRollback { name, rollback, .. } => {
                snapshot.upgrades.get_mut(&name).unwrap().status.rollback = rollback;
            }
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
            Action::RemoveProgressFinalizer { name, .. } => {
                snapshot
                    .progresses
                    .get_mut(&name)
                    .unwrap()
                    .finalizers
                    .retain(|f| f != label::FINALIZER);
                snapshot.progresses.retain(|_, p| !(p.deleting && p.finalizers.is_empty()));
                snapshot.last_progress_removal = Some(self.now);
            }
            Action::WriteImageUrls(urls) => {
                snapshot.image_urls = Some((urls.clone(), self.now));
                self.image_urls = urls;
            }
            Action::WriteLocks { resource_version, by_node } => {
                let resource_version = (resource_version.parse::<u32>().unwrap() + 1).to_string();
                snapshot.set_locks(DisruptionLocks { resource_version, by_node }, self.now);
            }
            Action::PatchNode { name, fields, .. } => self.patch_node(&name, fields),
            Action::CreateJob(new) => self.create_job(new),
            Action::ExpireJob { job, ttl_seconds, suspend } => {
                self.expire_job(job, ttl_seconds, suspend)
            }
            Action::Evict { node, uid, .. } => self.evict(node, uid),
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

    fn evict(&mut self, node: String, uid: String) {
        let pod = self.pods.values_mut().flatten().find(|pod| pod.uid == uid).unwrap();
        let pdb = self.pdbs.iter().find(|pdb| pdb.covers(pod) && pdb.disruptions_allowed < 1);
        let refusal = pdb.map(|pdb| format!("the budget {} forbids it", pdb.name));
        if refusal.is_none() {
            pod.deleted = Some(self.now);
            self.evicted.push(pod.name.clone());
            let replacement = Pod { uid: format!("{uid}+"), deleted: None, ..pod.clone() };
            if !self.slow_pods.contains(&pod.name.as_str()) {
                self.pods.values_mut().for_each(|pods| pods.retain(|pod| pod.uid != uid));
            }
            if self.returning_pods.contains(&replacement.name.as_str()) {
                self.pods.entry(node.clone()).or_default().push(replacement);
            }
        }
        self.snapshot.evictions.insert(uid, Eviction { node, at: self.now, refusal });
    }
}
