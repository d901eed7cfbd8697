//! The Jobs of hooks. A Job succeeds at once, unless the test says otherwise.

use std::collections::BTreeMap;

use osupgrade_planner::NewJob;
use osupgrade_planner::snapshot::{Job, JobAnswer, JobRef, JobState};

use super::Cluster;

#[derive(Default)]
pub(crate) struct Jobs {
    pub(crate) stored: BTreeMap<JobRef, Job>,
    /// By a hook's name, how its Jobs end. With `None` they run until [`Cluster::end_jobs`].
    pub(crate) results: BTreeMap<&'static str, Option<Result<(), String>>>,
    /// By a hook's name, whether the API server's refusal to create its Job is final.
    pub(crate) refused: BTreeMap<&'static str, bool>,
    pub(crate) missing_cron_jobs: Vec<&'static str>,
    /// Each Job that was created, in order: its hook, its node, and any outcome or cordon.
    pub(crate) runs: Vec<String>,
    /// The time to live that each Job was given, in order.
    pub(crate) ttls: Vec<i64>,
}

impl Cluster {
    /// Lets each running Job succeed, and the controller notice.
    pub(crate) fn end_jobs(&mut self) {
        self.jobs.results.retain(|_, result| result.is_some());
        self.jobs.stored.values_mut().for_each(|job| _ = job.result.get_or_insert(Ok(())));
        self.wait_seconds(5);
    }

    pub(super) fn read_job(&mut self, name: JobRef) {
        let state = self.jobs.stored.get(&name).cloned().map_or(JobState::Missing, JobState::Found);
        self.snapshot.jobs.insert(name, JobAnswer { at: self.now, state });
    }

    pub(super) fn create_job(&mut self, NewJob { job, hook, node, outcome, .. }: NewJob) {
        if let Some(&is_final) = self.jobs.refused.get(hook.name.as_str()) {
            let state = JobState::Refused { why: "the quota is used up".into(), is_final };
            self.snapshot.jobs.insert(job, JobAnswer { at: self.now, state });
            return;
        }
        let result = self.jobs.results.get(hook.name.as_str()).cloned().unwrap_or(Some(Ok(())));
        let earlier = self.jobs.stored.insert(job.clone(), Job { result, ..Job::default() });
        assert_eq!(earlier, None, "{job} was read as missing");
        let is_cordoned = self.snapshot.nodes.get(&node).is_some_and(|n| n.managed.unschedulable);
        let outcome = outcome.map(|outcome| format!("{outcome:?}"));
        let words = [hook.name, node].into_iter().chain(outcome);
        self.jobs
            .runs
            .push(Vec::from_iter(words.chain(is_cordoned.then(|| "cordoned".into()))).join(" "));
        self.read_job(job);
    }

    pub(super) fn expire_job(&mut self, name: JobRef, ttl_seconds: i64, suspend: bool) {
        let job = self.jobs.stored.get_mut(&name).unwrap();
        assert_eq!(suspend, job.result.is_none(), "a Job that is given up on must be stopped");
        job.expires = true;
        self.jobs.ttls.push(ttl_seconds);
        self.read_job(name);
    }
}
