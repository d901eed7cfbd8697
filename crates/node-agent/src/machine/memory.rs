//! What this process has done so far. It is lost on a restart, which costs time but not safety.

use std::{collections::BTreeMap, time::Duration};

use osupgrade_api::{OSUpgradeProgress, Phase};
use osupgrade_boot::{Attempt, Change};
use osupgrade_catalog::Version;

use super::{Child, Failure, Host, Now, Record, Target, reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    pub marked_good: bool,
    /// The job in hand. It counts as running until it has stopped, even when cancelled.
    pub running: Option<(Job, Activity)>,
    /// The last outcome of each job that a child still asks for.
    pub outcomes: Vec<(Job, Outcome)>,
    /// Attempts that have failed, by id, and why. None is armed afterwards: the controller
    /// may have been told of the failure, and have let pods back onto the node.
    pub unarmable: BTreeMap<String, Failure>,
    /// The uptime since which every look at the host has found a fault.
    pub faulty_since: Option<Duration>,
    /// Why the last write of the variables failed, if it did.
    pub write_failure: Option<Failure>,
    /// The uptime at which a reboot was first asked for, whatever came of it.
    pub reboot_asked: Option<Duration>,
    /// Whether the reboot command has ended well, so that it need not run again.
    pub reboot_accepted: bool,
    /// How often the reboot command has failed in a row, and why it last did.
    pub reboot_failure: Option<(usize, String)>,
    /// What `healthCommand` last said.
    pub health: Option<Result<(), String>>,
    /// How long the API server has been away during this trial, in all.
    pub outage: Duration,
}

/// Work that runs in the background, one at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    /// The UID of the child that it is for.
    pub child: String,
    pub nonce: String,
    pub version: Version,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// The preflight: is the image trusted and there, and will it fit? It writes nothing.
    Probe(Target),
    /// Download into the idle slot, verify, and record.
    Stage(Target),
    /// Check that the idle slot still holds this, and record it.
    Verify(Record),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Done,
    Failed(Failure),
    /// It may work at that uptime.
    Retry(Failure, Duration),
}

/// How far a running job is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Activity {
    /// `Downloading`, `Writing` or `Verifying`, once it is known.
    pub phase: Phase,
    pub done: u64,
    pub total: Option<u64>,
    /// Whether those are bytes of the slots, in which it looks for blocks to reuse.
    pub reusing: bool,
    /// The fault that the download is waiting out.
    pub retrying: Option<String>,
}

impl Job {
    pub(super) fn new(child: &OSUpgradeProgress, version: &Version, task: Task) -> Self {
        let uid = child.metadata.uid.clone().unwrap_or_default();
        Self { child: uid, nonce: child.spec.retry_nonce.clone(), version: version.clone(), task }
    }

    pub(super) fn is_for(&self, child: &OSUpgradeProgress) -> bool {
        child.metadata.uid.as_ref() == Some(&self.child) && child.spec.retry_nonce == self.nonce
    }
}

impl Memory {
    pub fn finish_job(&mut self, outcome: Outcome) {
        if let Some((job, _)) = self.running.take() {
            self.outcomes.retain(|(earlier, _)| *earlier != job);
            self.outcomes.push((job, outcome));
        }
    }

    /// Drops the outcomes of what no child asks for now, so that a target that comes back is tried
    /// afresh.
    pub fn forget_unwanted(&mut self, children: &[Child]) {
        self.outcomes.retain(|(job, _)| {
            children.iter().any(|child| match &child.target {
                Some(Ok(target)) => job.is_for(&child.object) && job.version == target.version,
                _ => job.is_for(&child.object),
            })
        });
    }

    pub fn looked_at(&mut self, host: &Host, uptime: Duration) {
        self.faulty_since = host.fault().map(|_| self.faulty_since.unwrap_or(uptime));
    }

    /// How long the host has had a fault, if it has one.
    pub fn fault_age(&self, now: Now) -> Option<Duration> {
        self.faulty_since.map(|since| now.uptime.saturating_sub(since))
    }

    /// To be called before a status is sent, since it may arrive though its reply does not.
    pub fn reporting(&mut self, child: &OSUpgradeProgress) {
        if let Some(status) = child.status.as_ref().filter(|status| status.phase == Phase::Failed)
            && let Some(attempt) = &status.attempt
        {
            let failure = Failure::new(reason::REBOOT_FAILED, &status.message);
            self.unarmable.entry(attempt.id.clone()).or_insert(failure);
        }
    }

    pub fn failed_to_change(&mut self, change: &Change, failure: &Failure) {
        self.write_failure = Some(failure.clone());
        if let Change::Try(attempt) = change {
            self.unarmable.insert(attempt.id.clone(), failure.clone());
        }
    }

    /// Notes that the reboot command has run.
    pub fn rebooted(&mut self, result: Result<(), String>, uptime: Duration) {
        self.reboot_asked.get_or_insert(uptime);
        self.reboot_accepted = result.is_ok();
        let earlier = self.reboot_failure.as_ref().map_or(0, |(count, _)| *count);
        self.reboot_failure = result.err().map(|why| (earlier + 1, why));
    }

    /// Notes that the variables were written. A new trial's reboot starts with a clean slate.
    pub fn changed(&mut self, change: &Change) {
        (self.marked_good, self.write_failure) = (true, None);
        if matches!(change, Change::Try(_)) {
            (self.reboot_asked, self.reboot_accepted, self.reboot_failure) = (None, false, None);
        }
    }

    pub(super) fn why_unarmable(&self, attempt: &Attempt) -> Option<&Failure> {
        self.unarmable.get(&attempt.id)
    }

    pub(super) fn reboot_is_overdue(&self, patience: Duration, now: Now) -> bool {
        self.reboot_asked.is_some_and(|asked| now.uptime >= asked + patience)
    }

    pub(super) fn outcome(&self, job: &Job) -> Option<&Outcome> {
        self.outcomes.iter().find(|(done, _)| done == job).map(|(_, outcome)| outcome)
    }

    pub(super) fn activity(&self, job: &Job) -> Option<&Activity> {
        self.running.as_ref().filter(|(running, _)| running == job).map(|(_, activity)| activity)
    }
}
