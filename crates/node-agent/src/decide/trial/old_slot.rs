//! On the old slot: arming a trial, rebooting into it, and cleaning up after one that failed.

use osupgrade_api::{Duration, OSUpgradeProgressStatus, Phase};
use osupgrade_boot::{Attempt, BootChange, Slot, SlotState};
use osupgrade_catalog::{Release, Version};

use super::decision::{Decision, cause_of_rolling_back};
use crate::{
    decide::{
        host_view::SlotsView,
        job::{Job, JobResult, Task},
        progress::{NodeProgress, staged_in},
        restore,
        snapshot::{Now, Snapshot},
        status::StatusUpdate,
        step::Step,
        switch,
        target::Target,
    },
    failure::{Failure, Reason},
};

/// How often the reboot command may fail before the trial is called off.
const REBOOT_TRIES: usize = 3;

/// Arms the trial, once the slot is known to hold the image that the status describes.
pub(super) fn arm(
    seen: &Snapshot,
    progress: &NodeProgress,
    slots: &SlotsView,
    attempt: Attempt,
    version: &Version,
) -> Decision {
    let failed = |failure| Decision::report(StatusUpdate::of(Phase::Failed, failure));
    let (object, host) = (&progress.object, &seen.host);
    if let Some(failure) = seen.memory.failed_attempts.get(&attempt.id) {
        return failed(failure);
    }
    // A restore can bring back a status too. The OSUpgrade is not read again during a reboot.
    if object.is_made_by_controller() && object.owner_uid().is_none() {
        return Decision::failed(Reason::Orphaned, restore::ORPHANED);
    }
    let promised = object.status.as_ref().and_then(|status| staged_in(status, attempt.slot));
    let has_installed_an_image = promised.is_some() && !slots.can_switch();
    if object.spec.switch_slot && !has_installed_an_image {
        return arm_switch(seen, progress, slots, attempt, version);
    }
    let Some(promised) = promised else {
        let message = "status.staged does not say what the slot holds";
        return Decision::failed(Reason::VerificationFailed, message);
    };
    let release = release_of(progress);
    if let Some(Err(failure)) = release.as_ref().map(|release| host.check_signature(release)) {
        return failed(&failure);
    }

    let is_trusted = |staged| {
        host.trusts_a_status()
            || release.as_ref().is_some_and(|release| host.trusts(staged, release))
    };
    if slots
        .staged
        .as_ref()
        .is_some_and(|staged| staged.has_the_content_of(&promised) && is_trusted(staged))
    {
        return try_slot(seen, attempt);
    }
    if !host.trusts_a_status() {
        let message = "the slot is no longer known to hold the signed image";
        return Decision::failed(Reason::VerificationFailed, message);
    }
    let job = Job::new(object, version, Task::Verify(promised));
    match seen.memory.result(&job) {
        Some(JobResult::Failed(failure)) => failed(failure),
        _ => Decision::act(Step::Start(job)),
    }
}

/// Arms the trial of a slot switch, once this process has seen the version in the slot.
fn arm_switch(
    seen: &Snapshot,
    progress: &NodeProgress,
    slots: &SlotsView,
    attempt: Attempt,
    version: &Version,
) -> Decision {
    let job = switch::check_job(&progress.object, version);
    match (&switch::require_good(slots), seen.memory.result(&job)) {
        (Err(failure), _) | (_, Some(JobResult::Failed(failure))) => {
            Decision::report(StatusUpdate::of(Phase::Failed, failure))
        }
        (_, Some(JobResult::Done)) => try_slot(seen, attempt),
        _ => Decision::act(Step::Start(job)),
    }
}

/// A job that is still running may be writing the slot, so it has to stop first.
fn try_slot(seen: &Snapshot, attempt: Attempt) -> Decision {
    let step = seen.memory.running.is_none().then_some(BootChange::Try(attempt));
    Decision { status: None, step: step.map(Step::ChangeBoot) }
}

/// An agent that restarts during a reboot does not look the target up again, so the spec comes first.
fn release_of(progress: &NodeProgress) -> Option<Release> {
    let spec = &progress.object.spec;
    let in_spec = spec.image.as_ref().map(|image| Target::from_image(&spec.target_version, image));
    let target = in_spec.or_else(|| progress.target.clone()).and_then(Result::ok);
    target.map(|target| target.release)
}

/// Reboots into an armed trial, or calls it off if the reboot does not happen.
pub(super) fn reboot_into_trial(seen: &Snapshot, attempt: Attempt, now: Now) -> Decision {
    let (memory, timeout) = (&seen.memory, seen.host.confirm_timeout);
    let cause = if let Some(failure) = memory.failed_attempts.get(&attempt.id) {
        failure.message.clone()
    } else if let Some((REBOOT_TRIES.., error)) = &memory.reboot_failure {
        error.clone()
    } else if memory.reboot_is_overdue(timeout, now.uptime) {
        format!("the node was still up {} after the reboot command", Duration::from(timeout))
    } else if memory.reboot_accepted {
        return Decision::default();
    } else {
        return Decision::act(Step::Reboot(BootChange::Try(attempt)));
    };
    let message = format!("{cause}; slot {} is still armed", attempt.slot);
    disarm(seen, attempt, cause, Failure::new(Reason::RebootFailed, message))
}

pub(super) fn why_it_fell_back(
    slots: &SlotsView,
    slot: Slot,
    status: Option<&OSUpgradeProgressStatus>,
) -> String {
    match status.and_then(cause_of_rolling_back) {
        Some(cause) => cause.to_owned(),
        None if slots.state.slots[slot] == SlotState::Bootable => format!(
            "the bootloader recorded no try of slot {slot}: it ignores its variables, or cannot \
             save them"
        ),
        None => format!("slot {slot} did not boot, or restarted before it was confirmed"),
    }
}

/// Abandons a trial from the old slot. The next decision reads the marker, and reports the end.
/// If the marker cannot be written, this reports `if_unwritable` instead.
pub(super) fn disarm(
    seen: &Snapshot,
    attempt: Attempt,
    cause: String,
    if_unwritable: Failure,
) -> Decision {
    let status = seen.memory.write_failure.as_ref().map(|failure| {
        let mut update = StatusUpdate::of(Phase::Failed, &if_unwritable);
        let is_the_cause = seen.memory.failed_attempts.get(&attempt.id) == Some(failure);
        if !is_the_cause {
            update.message += &format!("; cannot disable slot {}: {failure}", attempt.slot);
        }
        update
    });
    Decision { status, step: Some(Step::ChangeBoot(BootChange::Abandon { attempt, cause })) }
}
