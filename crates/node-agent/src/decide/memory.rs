//! What this process has done so far. A restart loses it, which costs time but not safety.

use std::{collections::BTreeMap, time::Duration};

use osupgrade_api::{OSUpgradeProgress, Phase};
use osupgrade_boot::BootChange;

use super::{
    host_view::HostView,
    job::{Activity, Job, JobResult},
    progress::NodeProgress,
};
use crate::failure::{Failure, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    /// Whether the variables were written, or found right, since this process started. Every such
    /// write also marks an ordinary boot good.
    pub marked_good: bool,
    /// The job in progress. One that was cancelled stays here until it has stopped.
    pub running: Option<(Job, Activity)>,
    /// What `healthCommand` last said.
    pub health: Option<Result<(), String>>,
    /// How long the API server has been unreachable during this trial, in all.
    pub outage: Duration,
    /// The last result of each job that some OSUpgradeProgress still asks for.
    results: Vec<(Job, JobResult)>,
    /// Attempts that have failed, by id, and why. None of them may be armed later: the controller
    /// may have heard of the failure, and let pods back onto the node.
    pub(super) failed_attempts: BTreeMap<String, Failure>,
    /// The uptime since which every read of the host has failed.
    faulty_since: Option<Duration>,
    /// Why the last write of the variables failed, if it did.
    pub(super) write_failure: Option<Failure>,
    /// The uptime at which the reboot command first ran, whether or not it succeeded.
    pub(crate) reboot_asked: Option<Duration>,
    /// Whether the reboot command has succeeded, so that it need not run again.
    pub(super) reboot_accepted: bool,
    /// How often the reboot command has failed in a row, and why it last did.
    pub(super) reboot_failure: Option<(usize, String)>,
}

/// What the daemon tells it.
impl Memory {
    pub fn finish_job(&mut self, result: JobResult) {
        if let Some((job, _)) = self.running.take() {
            self.results.retain(|(earlier, _)| *earlier != job);
            self.results.push((job, result));
        }
    }

    /// Drops the results of jobs that nothing asks for any more. If their target comes back, it is
    /// then tried afresh.
    pub fn forget_unwanted(&mut self, progresses: &[NodeProgress]) {
        self.results.retain(|(job, _)| {
            progresses.iter().any(|progress| match &progress.target {
                Some(Ok(target)) => {
                    job.is_for(&progress.object) && job.version == *target.version()
                }
                _ => job.is_for(&progress.object),
            })
        });
    }

    pub(crate) fn host_was_read(&mut self, host: &HostView, uptime: Duration) {
        self.faulty_since = host.fault().map(|_| self.faulty_since.unwrap_or(uptime));
    }

    /// Call this before a status is sent, since the write may take effect though its reply is lost.
    pub fn writing_status(&mut self, object: &OSUpgradeProgress) {
        if let Some(status) = object.status.as_ref().filter(|status| status.phase == Phase::Failed)
            && let Some(attempt) = &status.attempt
        {
            let failure = Failure::new(Reason::RebootFailed, &status.message);
            self.failed_attempts.entry(attempt.id.clone()).or_insert(failure);
        }
    }

    pub fn boot_changed(&mut self, change: &BootChange) {
        (self.marked_good, self.write_failure) = (true, None);
        // What became of an earlier trial's reboot says nothing about this one's.
        if matches!(change, BootChange::Try(_)) {
            (self.reboot_asked, self.reboot_accepted, self.reboot_failure) = (None, false, None);
        }
    }

    pub(crate) fn boot_change_failed(&mut self, change: &BootChange, failure: &Failure) {
        self.write_failure = Some(failure.clone());
        if let BootChange::Try(attempt) = change {
            self.failed_attempts.insert(attempt.id.clone(), failure.clone());
        }
    }

    pub(crate) fn reboot_command_ran(&mut self, result: Result<(), String>, uptime: Duration) {
        self.reboot_asked.get_or_insert(uptime);
        self.reboot_accepted = result.is_ok();
        let earlier = self.reboot_failure.as_ref().map_or(0, |(count, _)| *count);
        self.reboot_failure = result.err().map(|why| (earlier + 1, why));
    }
}

/// What the decisions ask it.
impl Memory {
    /// For how long reading the host has been failing, if it is.
    pub(crate) fn fault_age(&self, uptime: Duration) -> Option<Duration> {
        self.faulty_since.map(|since| uptime.saturating_sub(since))
    }

    pub(super) fn reboot_is_overdue(&self, timeout: Duration, uptime: Duration) -> bool {
        self.reboot_asked.is_some_and(|asked| uptime >= asked + timeout)
    }

    pub(super) fn result(&self, job: &Job) -> Option<&JobResult> {
        self.results.iter().find(|(done, _)| done == job).map(|(_, result)| result)
    }

    pub(super) fn activity(&self, job: &Job) -> Option<&Activity> {
        self.running.as_ref().filter(|(running, _)| running == job).map(|(_, activity)| activity)
    }
}
