//! From `pending` until the status says `rebooting`: the preflight, the holds and the idle slot.

use osupgrade_api::{Attempt, Hold, Phase};
use osupgrade_boot::{Slot, SlotState};
use osupgrade_catalog::{StagedRelease, Version};

use super::{
    host_view::SlotsView,
    job::{Activity, Job, JobResult, Task},
    progress::{NodeProgress, staged_in},
    read_back,
    restore::{self, AttemptId},
    snapshot::{Now, Snapshot},
    status::StatusUpdate,
    switch,
    target::{Target, refuse_downgrade},
};
use crate::failure::{Failure, Reason};

/// Gives the idle slot to one OSUpgradeProgress at a time, in the order in which they are decided.
pub(super) struct Queue<'a> {
    pub(super) seen: &'a Snapshot,
    /// The one that has the slot, and that the others wait for.
    first: Option<&'a NodeProgress>,
    job: Option<Job>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(seen: &'a Snapshot, rebooting: Option<&'a NodeProgress>) -> Self {
        Self { seen, first: rebooting, job: None }
    }

    /// The job that should be running.
    pub(super) fn into_job(self) -> Option<Job> {
        self.job
    }

    pub(super) fn decide(&mut self, progress: &'a NodeProgress, now: Now) -> Option<StatusUpdate> {
        if progress.object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let (host, spec) = (&self.seen.host, &progress.object.spec);
        let target = progress.target.as_ref()?;
        let version = &match (target, switch::requested_version(spec)) {
            _ if progress.is_orphaned() => {
                return Some(waiting(progress, Reason::Orphaned, restore::ORPHANED.into()));
            }
            (Ok(target), _) => target.version().clone(),
            // A switch does without an image.
            (Err(failure), Some(version)) if failure.reason != Reason::ParentNotFound => version,
            (Err(failure), _) => return Some(refusal(progress, failure)),
        };
        let at_target = host.runs_confirmed(version);
        if let Some(abort) = spec.abort.as_ref().filter(|a| !at_target || a.overrides_completion())
        {
            return Some(StatusUpdate::aborted(abort));
        }
        if at_target {
            return Some(StatusUpdate::already_at(version));
        }
        let (slots, current) = match (&host.slots, &host.version) {
            (Ok(slots), Ok(current)) => (slots, current),
            (Err(failure), _) | (_, Err(failure)) => {
                return Some(self.host_unreadable(progress, failure, now));
            }
        };
        if let Some(marker) = slots.open_trial() {
            let message = format!("waiting for the trial of slot {} to end", marker.attempt.slot);
            return Some(waiting(progress, Reason::TrialInProgress, message));
        }
        if let Err(failure) = refuse_downgrade(current, version)
            && !spec.allow_downgrade
        {
            return Some(refusal(progress, &failure));
        }
        let mut why_no_switch = None;
        if spec.switch_slot {
            match self.switch(progress, version, slots, now) {
                Ok(update) => return update,
                Err(why) if spec.image.is_none() => {
                    let message =
                        format!("{why}; to go back, the node needs an image of {version}");
                    return Some(StatusUpdate::new(Phase::Rejected, why.reason, message));
                }
                // Once the image is being written, the slot's former content is of no interest.
                Err(why) => why_no_switch = slots.can_switch().then_some(why),
            }
        }
        let mut update = match target {
            Ok(target) => self.install(progress, target, current, slots, now),
            Err(failure) => refusal(progress, failure),
        };
        if let Some(why) = why_no_switch {
            update.message += &format!("; it needs the image, since {why}");
        }
        Some(update)
    }

    fn install(
        &mut self,
        progress: &'a NodeProgress,
        target: &Target,
        current: &Version,
        slots: &SlotsView,
        now: Now,
    ) -> StatusUpdate {
        if let Some(failure) = restore::unreported_failure(slots, progress, target) {
            return StatusUpdate::of(Phase::Failed, &failure);
        }
        let is_signed = || self.seen.host.check_signature(&target.release);
        if let Err(failure) = target.check_from(current).and_then(|()| is_signed()) {
            return refusal(progress, &failure);
        }
        self.preflight(progress, target, now).unwrap_or_else(|| StatusUpdate {
            preflight_passed: true,
            ..self.after_preflight(progress, target, slots, now)
        })
    }

    /// A host that has passed the preflight was readable before, so it gets `confirmTimeout` to
    /// become so again.
    fn host_unreadable(
        &self,
        progress: &NodeProgress,
        failure: &Failure,
        now: Now,
    ) -> StatusUpdate {
        let is_recent =
            self.seen.memory.fault_age(now.uptime) < Some(self.seen.host.confirm_timeout);
        if progress.has_passed_preflight() && is_recent {
            retrying(progress, failure)
        } else {
            refusal(progress, failure)
        }
    }

    /// The status while the preflight has not passed, or `None` once it has.
    fn preflight(
        &mut self,
        progress: &'a NodeProgress,
        target: &Target,
        now: Now,
    ) -> Option<StatusUpdate> {
        if progress.has_passed_preflight() {
            return None;
        }
        let job = Job::new(&progress.object, target.version(), Task::Probe(target.clone()));
        let update = match self.seen.memory.result(&job) {
            Some(JobResult::Done) => return None,
            Some(JobResult::Failed(failure)) => return Some(refusal(progress, failure)),
            Some(JobResult::Retry(failure, at)) if now.uptime < *at => {
                return Some(retrying(progress, failure));
            }
            Some(JobResult::Retry(failure, _)) => retrying(progress, failure),
            None => {
                let message = format!("checking the image of {}", target.version());
                StatusUpdate::new(Phase::Pending, Reason::Checking, message)
            }
        };
        Some(self.take_turn(progress, Some(job)).unwrap_or(update))
    }

    /// Goes as far as `holdAt` allows.
    fn after_preflight(
        &mut self,
        progress: &'a NodeProgress,
        target: &Target,
        slots: &SlotsView,
        now: Now,
    ) -> StatusUpdate {
        let (version, idle, hold) = (target.version(), slots.idle(), progress.object.spec.hold_at);
        let in_slot =
            slots.staged.as_ref().filter(|image| self.seen.host.trusts(image, &target.release));
        let held = || {
            let message = format!("{version} is in slot {idle}; waiting for its turn to reboot");
            StatusUpdate::new(Phase::Staged, Reason::Held, message)
        };
        // A held object stays `staged` even if another has overwritten the slot since. Otherwise
        // two held objects would overwrite each other's image for ever. But if nothing at all is
        // known of the slot, as after a reboot, it is checked now and not after the drain.
        let was_staged = progress.status().is_some_and(|status| status.phase == Phase::Staged);
        let stays_staged = was_staged && (slots.staged.is_some() || hold != Some(Hold::Reboot));
        let read_back_request = read_back::request(progress);
        if let Some(image) = in_slot.filter(|_| read_back_request.is_some()) {
            let job = verify_job(progress, target, image.clone());
            if !read_back::is_done(&self.seen.memory, &job) {
                return self.run_job(progress, job, idle, now);
            }
        }
        let update = match (hold, in_slot) {
            (Some(_), _) if stays_staged && read_back_request.is_none() => held(),
            (Some(Hold::Reboot), Some(image)) => {
                StatusUpdate { staged: Some(image.to_status(idle)), ..held() }
            }
            (Some(Hold::Reboot) | None, None) => self.fill_slot(progress, target, slots, now),
            (None, Some(image)) => self.take_turn(progress, None).unwrap_or_else(|| {
                // A job that is still running may be writing the slot, so it has to stop first.
                let update = match self.seen.memory.running {
                    Some(_) => held(),
                    None => {
                        let id = AttemptId::new(&progress.object, target.checksum());
                        self.begin_reboot(id, version, idle)
                    }
                };
                StatusUpdate { staged: Some(image.to_status(idle)), ..update }
            }),
            (Some(_), _) => {
                let message =
                    format!("{version} can be installed; waiting for its turn to download");
                StatusUpdate::new(Phase::Pending, Reason::Held, message)
            }
        };
        StatusUpdate { was_read_back: read_back_request.is_some() && in_slot.is_some(), ..update }
    }

    /// Gets the release into the slot. If the node's own record or the status says that it is there,
    /// reading it back will do, which needs no network. With keys, a status counts for nothing.
    fn fill_slot(
        &mut self,
        progress: &'a NodeProgress,
        target: &Target,
        slots: &SlotsView,
        now: Now,
    ) -> StatusUpdate {
        let (Snapshot { memory, host, .. }, idle) = (self.seen, slots.idle());
        let stage = || Job::new(&progress.object, target.version(), Task::Stage(target.clone()));
        let recorded =
            slots.recorded.clone().filter(|_| slots.state.slots[idle] == SlotState::Disabled);
        let reported = progress.status().and_then(|status| staged_in(status, idle));
        let verify = (recorded.into_iter().chain(reported))
            .find(|staged| host.trusts(staged, &target.release))
            .map(|staged| verify_job(progress, target, staged))
            .filter(|verify| !matches!(memory.result(verify), Some(JobResult::Failed(_))));
        self.run_job(progress, verify.unwrap_or_else(stage), idle, now)
    }

    /// Asks for a job that writes or reads the slot, and says how far it is.
    fn run_job(
        &mut self,
        progress: &'a NodeProgress,
        job: Job,
        idle: Slot,
        now: Now,
    ) -> StatusUpdate {
        let activity = self.seen.memory.activity(&job);
        let update = match self.seen.memory.result(&job) {
            Some(JobResult::Failed(failure)) => {
                // Staging finds these before it touches the slot.
                let untouched = matches!(
                    failure.reason,
                    Reason::SlotBusy
                        | Reason::SignatureInvalid
                        | Reason::LayoutMismatch
                        | Reason::Hazard(_)
                );
                let phase = if untouched { Phase::Rejected } else { Phase::Failed };
                return StatusUpdate::of(phase, failure);
            }
            Some(JobResult::Retry(failure, at)) if now.uptime < *at => {
                return retrying(progress, failure);
            }
            // The status keeps the error until the next try gets somewhere. If it changed with
            // every try, a server that is down would cause two writes for each.
            Some(JobResult::Retry(failure, _))
                if activity.is_none_or(|activity| activity.phase == Phase::Pending) =>
            {
                retrying(progress, failure)
            }
            _ => working(&job, activity, idle),
        };
        self.take_turn(progress, Some(job)).unwrap_or(update)
    }

    pub(super) fn begin_reboot(
        &self,
        id: AttemptId,
        version: &Version,
        slot: Slot,
    ) -> StatusUpdate {
        let attempt = Attempt {
            id: id.to_string(),
            slot: slot.to_string(),
            target_version: version.to_string(),
            boot_id: self.seen.host.boot_id.clone(),
        };
        let message = format!("rebooting into {version} in slot {slot}");
        StatusUpdate {
            attempt: Some(attempt),
            ..StatusUpdate::new(Phase::Rebooting, Reason::Rebooting, message)
        }
    }

    /// Gives the slot to `progress` and returns `None`, or returns a status that says who has it.
    pub(super) fn take_turn(
        &mut self,
        progress: &'a NodeProgress,
        job: Option<Job>,
    ) -> Option<StatusUpdate> {
        if let Some(first) = self.first {
            let message = format!("waiting for OSUpgradeProgress {} on this node", first.name());
            return Some(waiting(progress, Reason::Queued, message));
        }
        (self.first, self.job) = (Some(progress), job);
        None
    }
}

fn verify_job(progress: &NodeProgress, target: &Target, image: StagedRelease) -> Job {
    let job = Job::new(&progress.object, target.version(), Task::Verify(image));
    Job { read_back_request: read_back::request(progress), ..job }
}

/// The status of a job that is running, or about to start.
fn working(job: &Job, activity: Option<&Activity>, idle: Slot) -> StatusUpdate {
    let Activity { phase, part, done, total, reusing, retrying, .. } =
        activity.cloned().unwrap_or_default();
    let (phase, reason) = match (&job.task, phase) {
        (Task::Verify(_), _) | (_, Phase::Verifying) => (Phase::Verifying, Reason::Verifying),
        (_, phase) if reusing => (phase, Reason::ReusingBlocks),
        (_, Phase::Writing) => (Phase::Writing, Reason::Writing),
        _ => (Phase::Downloading, Reason::Downloading),
    };
    let part = part.map(|part| format!("part {part} of ")).unwrap_or_default();
    let mut message = format!("{phase} {part}{} for slot {idle}", job.version);
    if let Some(pace) = activity.and_then(Activity::pace) {
        message += &format!(" at {pace}");
    }
    if reusing {
        message += "; looking for blocks that the node has";
    }
    if let Some(error) = retrying {
        message += &format!("; retrying: {error}");
    }
    StatusUpdate { bytes: Some((done, total)), ..StatusUpdate::new(phase, reason, message) }
}

/// A wait. It keeps the result of the preflight, and the phase `staged` unless the slot has yet to
/// be read back again.
fn waiting(progress: &NodeProgress, reason: Reason, message: String) -> StatusUpdate {
    let is_staged = progress.status().is_some_and(|status| status.phase == Phase::Staged);
    let is_in_doubt =
        !progress.object.spec.verify_nonce.is_empty() && read_back::request(progress).is_some();
    let phase = if is_staged && !is_in_doubt { Phase::Staged } else { Phase::Pending };
    StatusUpdate {
        preflight_passed: progress.has_passed_preflight(),
        ..StatusUpdate::new(phase, reason, message)
    }
}

pub(super) fn retrying(progress: &NodeProgress, failure: &Failure) -> StatusUpdate {
    waiting(progress, failure.reason.clone(), format!("retrying: {failure}"))
}

/// `rejected` if the node was judged unfit before anything was touched, and otherwise `failed`.
pub(super) fn refusal(progress: &NodeProgress, failure: &Failure) -> StatusUpdate {
    let has_begun =
        progress.status().is_some_and(|s| !matches!(s.phase, Phase::Pending | Phase::Rejected));
    let phase = match failure.reason {
        // The controller counts this one as a skipped node.
        Reason::DowngradeNotAllowed => Phase::Rejected,
        // These say nothing about the node.
        Reason::DownloadFailed | Reason::ParentNotFound => Phase::Failed,
        _ if has_begun => Phase::Failed,
        _ => Phase::Rejected,
    };
    StatusUpdate::of(phase, failure)
}
