//! A slot switch: the node goes back to the system that its idle slot still holds. The slot is
//! booted on trial like a staged one, but nothing is downloaded and nothing is written to it.

use osupgrade_api::{Hold, OSUpgradeProgress, OSUpgradeProgressSpec, Phase};
use osupgrade_boot::{Hazard, SlotState, TrialOutcome};
use osupgrade_catalog::Version;

use super::{
    host_view::SlotsView,
    job::{Job, JobResult, Task},
    progress::NodeProgress,
    read_back,
    restore::AttemptId,
    snapshot::Now,
    staging::{Queue, refusal, retrying},
    status::StatusUpdate,
};
use crate::failure::{Failure, Reason};

/// The version that the spec asks to switch to, if it asks for that.
pub(super) fn requested_version(spec: &OSUpgradeProgressSpec) -> Option<Version> {
    spec.target_version.parse().ok().filter(|_| spec.switch_slot)
}

/// Fails with `NoWayBack`, and says why, unless the node can switch to its idle slot.
pub(crate) fn require_good(slots: &SlotsView) -> Result<(), Failure> {
    let idle = slots.idle();
    let last_trial = slots.state.marker.as_ref().filter(|marker| marker.attempt.slot == idle);
    let problem = match (last_trial.map(|marker| &marker.outcome), slots.state.slots[idle]) {
        _ if slots.can_switch() => return Ok(()),
        _ if slots.staged.is_some() => "holds an image that was only staged, and never booted",
        (Some(TrialOutcome::Pending | TrialOutcome::Abandoned { .. }), _) => {
            "has not been good since its last trial failed"
        }
        (_, SlotState::TriesExhausted) => "has no tries left in the bootloader",
        _ => "is not marked good in the bootloader: it is empty, half written or only staged",
    };
    Err(Failure::new(Reason::NoWayBack, format!("slot {idle} {problem}")))
}

/// Whether something that stops an upgrade of this host stops a switch too.
pub(crate) fn is_stopped_by(obstacle: &Failure, slots: &SlotsView) -> bool {
    match obstacle.reason {
        // A switch does not write the slot, so someone may have it mounted.
        Reason::SlotBusy => false,
        // These describe the running system, which may be the bad release. If there is a marker,
        // the other system passed the same checks when the node left it.
        Reason::Hazard(Hazard::NoGuard | Hazard::OtherUpdater) => slots.state.marker.is_none(),
        _ => true,
    }
}

/// The job that checks the host, and reads the slot's version. It is quick, so it runs again for
/// every change of the spec. That includes a new `verifyNonce`, and the lifting of the hold.
pub(super) fn check_job(object: &OSUpgradeProgress, version: &Version) -> Job {
    let request = format!("generation {}", object.metadata.generation.unwrap_or_default());
    let job = Job::new(object, version, Task::CheckSwitch(version.clone()));
    Job { read_back_request: Some(request), ..job }
}

impl<'a> Queue<'a> {
    /// Takes a switch as far as `holdAt` allows. `Ok(None)` leaves the status as it is, and an
    /// error says why the slot does not qualify.
    pub(super) fn switch(
        &mut self,
        progress: &'a NodeProgress,
        version: &Version,
        slots: &SlotsView,
        now: Now,
    ) -> Result<Option<StatusUpdate>, Failure> {
        require_good(slots)?;
        // The slot may be damaged, which only an image can repair.
        let last_switch = slots.state.abandoned_switch(slots.idle());
        let has_fallen_back = last_switch.is_some_and(|last| last.boot_id != slots.boot.id);
        if has_fallen_back && progress.object.spec.image.is_some() {
            let message = format!("the last switch to slot {} fell back", slots.idle());
            return Err(Failure::new(Reason::NoWayBack, message));
        }
        let job = check_job(&progress.object, version);
        let update = match self.seen.memory.result(&job) {
            Some(JobResult::Done) => return Ok(Some(self.after_check(progress, version, slots))),
            Some(JobResult::Failed(failure)) if failure.reason == Reason::NoWayBack => {
                return Err(failure.clone());
            }
            Some(JobResult::Failed(failure)) => return Ok(Some(refusal(progress, failure))),
            Some(JobResult::Retry(failure, at)) if now.uptime < *at => {
                return Ok(Some(retrying(progress, failure)));
            }
            None if progress.status().is_none() => {
                let message = format!("checking whether slot {} holds {version}", slots.idle());
                Some(StatusUpdate::new(Phase::Pending, Reason::Checking, message))
            }
            // The check ends in a moment, so it is not worth a write of its own.
            _ => None,
        };
        Ok(self.take_turn(progress, Some(job)).or(update))
    }

    fn after_check(
        &mut self,
        progress: &'a NodeProgress,
        version: &Version,
        slots: &SlotsView,
    ) -> StatusUpdate {
        let held = |phase| {
            let message = format!(
                "{version} is still in slot {}; waiting for its turn to reboot",
                slots.idle()
            );
            StatusUpdate::new(phase, Reason::Held, message)
        };
        let was_staged = progress.status().is_some_and(|status| status.phase == Phase::Staged);
        let update = match progress.object.spec.hold_at {
            Some(Hold::Download) if !was_staged => held(Phase::Pending),
            Some(_) => held(Phase::Staged),
            None => self.take_turn(progress, None).unwrap_or_else(|| {
                // A job that is still running may be writing the slot, so it has to stop first.
                if self.seen.memory.running.is_some() {
                    return held(Phase::Staged);
                }
                self.begin_reboot(
                    AttemptId::of_switch(&progress.object, version),
                    version,
                    slots.idle(),
                )
            }),
        };
        let was_read_back = read_back::request(progress).is_some();
        StatusUpdate { preflight_passed: true, was_read_back, ..update }
    }
}
