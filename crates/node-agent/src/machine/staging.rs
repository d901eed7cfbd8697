//! From `pending` to the write of `rebooting`: the preflight, the holds and the idle slot.

use osupgrade_api::{Attempt, Hold, OSUpgradeProgressStatus, Phase, Staged, condition};
use osupgrade_boot::{Hazard, Marker, Slot};

use super::{
    Child, Failure, Job, Now, Outcome, Record, Slots, Snapshot, Target, Task, Witness, finished,
    reason,
    report::Verdict,
    restore::{self, AttemptId},
};

pub(super) const ORPHANED: &str = "the OSUpgrade that this object was made for is gone, as after a \
    restore from backup; the agent does nothing for it, and the controller removes it";

/// Hands the idle slot to one child at a time, in the order in which they are decided.
pub(super) struct Queue<'a> {
    seen: &'a Snapshot,
    /// The child that the others wait for.
    first: Option<&'a Child>,
    job: Option<Job>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(seen: &'a Snapshot, rebooting: Option<&'a Child>) -> Self {
        Self { seen, first: rebooting, job: None }
    }

    /// The job that should be running.
    pub(super) fn into_job(self) -> Option<Job> {
        self.job
    }

    pub(super) fn decide(&mut self, child: &'a Child, now: Now) -> Option<Verdict> {
        if child.object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let (host, spec) = (&self.seen.host, &child.object.spec);
        let target = child.target.as_ref()?;
        if child.is_orphaned() {
            return Some(waiting(child, reason::ORPHANED, ORPHANED.into()));
        }
        let target = match target {
            Ok(target) => target,
            Err(failure) if failure.reason == reason::PARENT_NOT_FOUND => {
                return Some(Verdict::of(Phase::Failed, failure));
            }
            Err(failure) => return Some(refusal(child, failure)),
        };
        let at_target = host.is_settled_on(&target.version);
        if let Some(abort) = spec.abort.as_ref().filter(|a| !at_target || a.overrides_completion())
        {
            return Some(Verdict::new(Phase::Failed, &abort.reason, &abort.message));
        }
        if at_target {
            return Some(finished::already_at(&target.version));
        }
        let (slots, current) = match (&host.slots, &host.version) {
            (Ok(slots), Ok(current)) => (slots, current),
            (Err(failure), _) | (_, Err(failure)) => {
                // On a host that has passed the preflight, a fault may well go away again.
                let waits = child.status().is_some_and(passed_preflight)
                    && self.seen.memory.fault_age(now) < Some(host.confirm_timeout);
                return Some(if waits {
                    retrying(child, failure)
                } else {
                    refusal(child, failure)
                });
            }
        };
        if let Some(marker) = slots.unsettled() {
            let message = format!("waiting for the trial of slot {} to end", marker.attempt.slot);
            return Some(waiting(child, reason::TRIAL_IN_PROGRESS, message));
        }
        if let Some(marker) = restore::unreported_failure(slots, child, target.checksum) {
            return Some(failed_before(target, marker));
        }
        let allowed = target.check_from(current, spec.allow_downgrade);
        if let Err(failure) =
            allowed.and_then(|()| host.trusts(target.checksum, target.signatures()))
        {
            return Some(refusal(child, &failure));
        }
        Some(self.preflight(child, target, now).unwrap_or_else(|| Verdict {
            preflight_passed: true,
            ..self.advance(child, target, slots, now)
        }))
    }

    /// Where the child stands, until its preflight has passed.
    fn preflight(&mut self, child: &'a Child, target: &Target, now: Now) -> Option<Verdict> {
        if child.status().is_some_and(passed_preflight) {
            return None;
        }
        let job = Job::new(&child.object, &target.version, Task::Probe(target.clone()));
        let checking = format!("checking the image of {}", target.version);
        let verdict = match self.seen.memory.outcome(&job) {
            Some(Outcome::Done) => return None,
            Some(Outcome::Failed(failure)) => return Some(refusal(child, failure)),
            Some(Outcome::Retry(failure, at)) if now.uptime < *at => {
                return Some(retrying(child, failure));
            }
            Some(Outcome::Retry(failure, _)) => retrying(child, failure),
            None => Verdict::new(Phase::Pending, reason::CHECKING, checking),
        };
        Some(self.take_turn(child, Some(job)).unwrap_or(verdict))
    }

    fn advance(&mut self, child: &'a Child, target: &Target, slots: &Slots, now: Now) -> Verdict {
        let (version, idle, hold) = (&target.version, slots.idle(), child.object.spec.hold_at);
        let record = slots.staged.as_ref().filter(|record| {
            record.checksum == target.checksum
                && self.seen.host.trusts_record(record, target.signatures())
        });
        let held = || {
            let message = format!("{version} is in slot {idle}; waiting for its turn to reboot");
            Verdict::new(Phase::Staged, reason::HELD, message)
        };
        // It stays staged even if another has taken the slot since, or two held children would
        // overwrite each other for ever. With no record at all, as after a reboot, the slot is
        // checked now rather than after the drain.
        let undisturbed = slots.staged.is_some() || hold != Some(Hold::Reboot);
        let was_staged = child.status().is_some_and(|status| status.phase == Phase::Staged);
        match (hold, record) {
            (Some(_), _) if was_staged && undisturbed => held(),
            (Some(Hold::Reboot), Some(record)) => {
                Verdict { staged: staged(record, idle), ..held() }
            }
            (Some(Hold::Reboot) | None, None) => self.fill_slot(child, target, idle, now),
            (None, Some(record)) => self.take_turn(child, None).unwrap_or_else(|| {
                // The slot is armed only when nobody writes it.
                let verdict = match self.seen.memory.running {
                    Some(_) => held(),
                    None => self.begin_reboot(child, target, idle),
                };
                Verdict { staged: staged(record, idle), ..verdict }
            }),
            (Some(_), _) => {
                let message =
                    format!("{version} can be installed; waiting for its turn to download");
                Verdict::new(Phase::Pending, reason::HELD, message)
            }
        }
    }

    /// Verifies what the child staged before, if that may still be there; or else stages.
    fn fill_slot(&mut self, child: &'a Child, target: &Target, idle: Slot, now: Now) -> Verdict {
        let (memory, version) = (&self.seen.memory, &target.version);
        let job = |task| Job::new(&child.object, version, task);
        let verify = (child.status().and_then(|status| record_in(status, idle)))
            .filter(|_| self.seen.host.trusts_a_status())
            .map(|record| job(Task::Verify(record)))
            .filter(|verify| !matches!(memory.outcome(verify), Some(Outcome::Failed(_))));
        let job = verify.unwrap_or_else(|| job(Task::Stage(target.clone())));

        let activity = memory.activity(&job);
        let untouched = |why: &str| {
            [reason::SLOT_BUSY, reason::SIGNATURE_INVALID].contains(&why)
                || why.parse::<Hazard>().is_ok()
        };
        let setback = match memory.outcome(&job) {
            Some(Outcome::Failed(failure)) if untouched(failure.reason) => {
                return Verdict::of(Phase::Rejected, failure);
            }
            Some(Outcome::Failed(failure)) => return Verdict::of(Phase::Failed, failure),
            Some(Outcome::Retry(failure, at)) if now.uptime < *at => {
                return retrying(child, failure);
            }
            // Until it gets anywhere, it may well be the same fault again.
            Some(Outcome::Retry(failure, _))
                if activity.is_none_or(|a| a.phase == Phase::Pending) =>
            {
                Some(retrying(child, failure))
            }
            _ => None,
        };
        let verifies = matches!(job.task, Task::Verify(_));
        if let Some(verdict) = self.take_turn(child, Some(job)).or(setback) {
            return verdict;
        }
        let (phase, why, doing) = match activity.map(|activity| activity.phase) {
            _ if verifies => (Phase::Verifying, reason::VERIFYING, "verifying"),
            Some(Phase::Verifying) => (Phase::Verifying, reason::VERIFYING, "verifying"),
            Some(Phase::Writing) => (Phase::Writing, reason::WRITING, "writing"),
            _ => (Phase::Downloading, reason::DOWNLOADING, "downloading"),
        };
        let mut message = format!("{doing} {version} for slot {idle}");
        if activity.is_some_and(|activity| activity.reusing) {
            message = format!("{message}; looking for blocks that the node has");
        }
        if let Some(fault) = activity.and_then(|activity| activity.retrying.as_ref()) {
            message = format!("{message}; retrying: {fault}");
        }
        let bytes = activity.map_or((0, None), |activity| (activity.done, activity.total));
        Verdict { bytes: Some(bytes), ..Verdict::new(phase, why, message) }
    }

    fn begin_reboot(&self, child: &Child, target: &Target, slot: Slot) -> Verdict {
        let attempt = Attempt {
            id: AttemptId::new(&child.object, target.checksum).to_string(),
            slot: slot.to_string(),
            target_version: target.version.to_string(),
            boot_id: self.seen.host.boot_id.clone(),
        };
        let message = format!("rebooting into {} in slot {slot}", target.version);
        Verdict {
            attempt: Some(attempt),
            ..Verdict::new(Phase::Rebooting, reason::REBOOTING, message)
        }
    }

    /// Gives the child the slot, or says whom it waits for.
    fn take_turn(&mut self, child: &'a Child, job: Option<Job>) -> Option<Verdict> {
        if let Some(first) = self.first {
            let message = format!("waiting for OSUpgradeProgress {} on this node", first.name());
            return Some(waiting(child, reason::QUEUED, message));
        }
        (self.first, self.job) = (Some(child), job);
        None
    }
}

/// What a status says is in `slot`.
pub(super) fn record_in(status: &OSUpgradeProgressStatus, slot: Slot) -> Option<Record> {
    let staged = status
        .staged
        .as_ref()
        .filter(|staged| staged.slot == slot.to_string() && staged.size > 0)?;
    let checksum = status.observed_checksum.parse().ok()?;
    Some(Record {
        checksum,
        digest: staged.digest.parse().ok()?,
        size: staged.size,
        witness: Witness::Status,
    })
}

fn failed_before(target: &Target, marker: &Marker) -> Verdict {
    let cause = match &marker.outcome {
        osupgrade_boot::Outcome::Abandoned { cause } if !cause.is_empty() => cause,
        _ => "it was not confirmed",
    };
    let version = &target.version;
    let message =
        format!("the node tried {version} for an earlier OSUpgrade, and left it: {cause}");
    Verdict::new(Phase::Failed, reason::ROLLED_BACK, message)
}

fn staged(record: &Record, slot: Slot) -> Option<Staged> {
    Some(Staged { slot: slot.to_string(), digest: record.digest.to_string(), size: record.size })
}

fn passed_preflight(status: &OSUpgradeProgressStatus) -> bool {
    condition::holds(&status.conditions, condition::UPGRADEABLE) == Some(true)
}

/// A wait, which takes back neither a preflight that passed nor what is staged.
fn waiting(child: &Child, why: &str, message: String) -> Verdict {
    let status = child.status();
    let phase = status.map(|status| status.phase).filter(|phase| *phase == Phase::Staged);
    Verdict {
        preflight_passed: status.is_some_and(passed_preflight),
        ..Verdict::new(phase.unwrap_or(Phase::Pending), why, message)
    }
}

fn retrying(child: &Child, failure: &Failure) -> Verdict {
    waiting(child, failure.reason, format!("retrying: {failure}"))
}

/// `rejected` promises that nothing was touched, and that the fault is not the image server's.
fn refusal(child: &Child, failure: &Failure) -> Verdict {
    let begun =
        child.status().is_some_and(|s| !matches!(s.phase, Phase::Pending | Phase::Rejected));
    let skipped = failure.reason == reason::DOWNGRADE_NOT_ALLOWED;
    let fails = (begun && !skipped) || failure.reason == reason::DOWNLOAD_FAILED;
    Verdict::of(if fails { Phase::Failed } else { Phase::Rejected }, failure)
}
