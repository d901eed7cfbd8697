//! Runs the hook that a lock says has begun: creates its Job, waits for that to end, and records how.
//!
//! Nothing else happens to the node meanwhile, even after a pause. An old leader may have its own
//! request for the Job on the way, and so only a Job that has ended is sure not to start later.

use std::time::Duration;

use jiff::Timestamp;

use super::step_result::{StepResult, Transition};
use crate::decide::write;
use crate::snapshot::{
    ClusterSnapshot, HookPoint, HookState, Job, JobState, Needs, Node, NodeLock, NodeProgress,
    OwedHooks, Reason, ReasonAndMessage, RunningHook, after, one_line,
};

/// Kubernetes ends a Job at its timeout. This is how long its pods then get to stop.
const STOP_GRACE: Duration = Duration::from_secs(60);
/// How long a new leader puts up with a refusal, even past the timeout. It may have taken over because
/// the API server restarted, and one that is starting refuses everything.
const NEW_LEADERS_PATIENCE: Duration = Duration::from_secs(60);
/// How long a Job stays after the controller has read it.
const KEEP_SUCCEEDED: Duration = Duration::from_secs(10 * 60);
const KEEP_FAILED: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct HookJob<'a> {
    pub(super) cluster: &'a ClusterSnapshot,
    pub(super) now: Timestamp,
    pub(super) lock: &'a NodeLock,
    pub(super) running: &'a RunningHook,
    /// What a failure is written to, unless either is gone.
    pub(super) node: Option<(&'a Node, &'a NodeProgress)>,
}

impl<'a> HookJob<'a> {
    pub(super) fn step(&self) -> Result<StepResult<'a>, Needs> {
        let RunningHook { point, hook, since, was_seen, .. } = self.running;
        let name = self.running.job_ref();
        let (state, expires) = self.cluster.job(&name, *since, self.now)?;
        let timeout = after(*since, hook.timeout.get());
        let wait = |text: String| {
            Ok(StepResult::waiting(format!("{point} hook {}: {text}", hook.name))
                .recheck_at(expires))
        };
        match (state, was_seen) {
            (JobState::Missing, false) => self.create(),
            (JobState::Missing, true) => self.end(Err(format!("Job {name} was deleted"))),
            (JobState::Found(_), false) => {
                let seen = RunningHook { since: self.now, was_seen: true, ..self.running.clone() };
                let state = HookState { running: Some(seen), ..self.lock.hooks.clone() };
                Ok(state.into())
            }
            (JobState::Found(job), true) => match job.result.clone() {
                Some(result) => self.keep(job, result.map_err(|why| format!("Job {name} {why}"))),
                None if self.now < after(timeout, STOP_GRACE) => {
                    wait(format!("Job {name} is running"))
                }
                None => {
                    self.keep(job, Err(format!("Job {name} did not end within {}", hook.timeout)))
                }
            },
            // Once there is a Job, it may be running, whatever keeps the controller from reading it.
            (JobState::Refused { why, is_final }, _) => {
                let text = format!("Job {name}: {}", one_line(why, 512));
                let due = if *was_seen { after(timeout, STOP_GRACE) } else { timeout };
                let due = due.max(after(self.cluster.leading_since, NEW_LEADERS_PATIENCE));
                let is_over = (*is_final && !was_seen) || self.now >= due;
                if is_over { self.end(Err(text)) } else { wait(text) }
            }
        }
    }

    fn create(&self) -> Result<StepResult<'a>, Needs> {
        let owed = self.lock.hooks.owed.clone().unwrap_or_default();
        let write = write::create_job(self.cluster.fresh_lock(self.lock)?, &owed, self.running);
        let RunningHook { point, hook, .. } = self.running;
        let wait = StepResult::waiting(format!("{point} hook {}: creating its Job", hook.name));
        Ok(wait.writing([write]))
    }

    /// Gives the Job a time to live, and only then ends the hook, so that no Job is left for good. One
    /// that has not ended is suspended too: it may not even have started, and must not do so later.
    fn keep(&self, job: &Job, result: Result<(), String>) -> Result<StepResult<'a>, Needs> {
        if job.expires {
            return self.end(result);
        }
        // Kubernetes counts from the Job's end, which may be long ago if no controller was leading.
        let kept_until = after(self.now, if result.is_ok() { KEEP_SUCCEEDED } else { KEEP_FAILED });
        let ttl = kept_until.duration_since(job.finished.unwrap_or(self.now).min(self.now));
        Ok(write::expire_job(self.running.job_ref(), ttl.as_secs(), job.result.is_none()).into())
    }

    /// A failure is first written to the node's OSUpgradeProgress, unless that has one already.
    fn end(&self, result: Result<(), String>) -> Result<StepResult<'a>, Needs> {
        let RunningHook { point, hook, job, .. } = self.running;
        let mut state = HookState { running: None, ..self.lock.hooks.clone() };
        state.ended.insert(0, job.clone());
        state.ended.truncate(OwedHooks::MOST);
        if let Err(why) = result {
            let message = one_line(&format!("{point} hook {}: {why}", hook.name), 700);
            if let Some((node, progress)) = self.node {
                let fresh = self.cluster.fresh(node)?;
                if progress.failure().is_none() && !progress.rebooting {
                    let why = ReasonAndMessage::new(Reason::HookFailed, message);
                    return Ok(Transition::Fail(fresh, progress, why).into());
                }
            }
            match point {
                HookPoint::BeforeDrain => {}
                HookPoint::AfterReboot => state.failed_after_reboot = true,
                HookPoint::AfterRelease => state.release_failure = Some(message),
            }
        }
        Ok(state.into())
    }
}
