//! From `rebooting` to `completed` or `failed`.
//!
//! `state` tells where the trial is from the marker and the running slot, whatever was cut short.
//! `old_slot` has what the agent does before the reboot and after a fallback, and `new_slot` what
//! it does on the slot that is being tried.

mod decision;
mod new_slot;
mod old_slot;
mod state;

use osupgrade_api::Phase;
use osupgrade_boot::{Attempt, BootChange, SlotState};
use osupgrade_catalog::Version;

use self::{
    decision::Decision,
    state::{TrialState, classify},
};
use super::{
    MANUAL_PREFIX,
    progress::NodeProgress,
    snapshot::{Now, Snapshot},
    status::StatusUpdate,
    step::Step,
};
use crate::failure::{Failure, Reason};

/// The object in phase `rebooting`. If there are two, the one that the marker names comes first.
pub(super) fn rebooting_progress<'a>(
    seen: &Snapshot,
    progresses: &[&'a NodeProgress],
) -> Option<&'a NodeProgress> {
    let rebooting = progresses.iter().copied().filter(|progress| progress.object.is_rebooting());
    rebooting.min_by_key(|progress| seen.marker_of(&progress.object).is_none())
}

pub(super) fn decide(seen: &Snapshot, progress: &NodeProgress, now: Now) -> Decision {
    let Some((attempt, version)) = attempt_of(progress) else {
        let message = "status.attempt does not say what was to be booted";
        return Decision::failed(Reason::RebootFailed, message);
    };
    let slots = match &seen.host.slots {
        Ok(slots) => slots,
        Err(failure) => return host_unreadable(seen, failure, now),
    };
    let slot = attempt.slot;
    let rolled_back = |cause: &str| {
        let message = format!("back on slot {} after trying {version}: {cause}", slot.other());
        Failure::new(Reason::RolledBack, message)
    };

    match classify(&attempt, &slots.boot, slots.state.marker.as_ref()) {
        TrialState::NotArmed => old_slot::arm(seen, progress, slots, attempt, &version),
        TrialState::RestartedUnarmed => Decision::failed(
            Reason::RebootFailed,
            format!(
                "the node restarted with slot {slot} not armed: the power was cut, or the \
                 bootloader's variables were lost"
            ),
        ),
        TrialState::BootedByAnother => {
            let message = format!("another upgrade has booted slot {slot}");
            Decision::failed(Reason::RebootFailed, message)
        }
        TrialState::Armed => old_slot::reboot_into_trial(seen, attempt, now),
        TrialState::FellBack => {
            let cause = old_slot::why_it_fell_back(slots, slot, progress.object.status.as_ref());
            let failure = rolled_back(&cause);
            old_slot::disarm(seen, attempt, cause, failure)
        }
        TrialState::Running => new_slot::judge(seen, slots, &attempt, Some(&version), now),
        TrialState::Confirmed => {
            let message = format!("runs {version} from slot {slot}");
            Decision::report(StatusUpdate::new(Phase::Completed, Reason::Upgraded, message))
        }
        TrialState::ConfirmedThenLeft => Decision::failed(
            Reason::Reverted,
            format!("{version} was confirmed in slot {slot}, but the node has left that slot"),
        ),
        TrialState::AbandonedButRunning { cause } => new_slot::go_back(seen, slots, cause, now),
        TrialState::Disarmed { cause } => Decision::failed(Reason::RebootFailed, cause),
        TrialState::RolledBack { cause } => {
            let cause = if cause.is_empty() { "its trial was abandoned" } else { cause };
            Decision::report(StatusUpdate::of(Phase::Failed, &rolled_back(cause)))
        }
    }
}

/// Sees a trial to its end when its OSUpgradeProgress is gone, or has not been listed because the
/// API server is unreachable.
pub(super) fn decide_without_progress(seen: &Snapshot, now: Now) -> Option<Step> {
    let slots = match &seen.host.slots {
        Ok(slots) => slots,
        Err(failure) => return host_unreadable(seen, failure, now).step,
    };
    let marker = slots.state.marker.as_ref()?;
    let (attempt, is_gone) = (&marker.attempt, seen.progresses.is_some());
    let abandon = |cause| Step::ChangeBoot(BootChange::Abandon { attempt: attempt.clone(), cause });
    match classify(attempt, &slots.boot, Some(marker)) {
        TrialState::Running => new_slot::judge(seen, slots, attempt, None, now).step,
        TrialState::FellBack => {
            // A slot with no tries left cannot boot, so disabling it can wait for the list, in
            // which a status may give a better cause.
            let can_boot = slots.state.slots[attempt.slot] == SlotState::Bootable;
            (can_boot || is_gone)
                .then(|| abandon(old_slot::why_it_fell_back(slots, attempt.slot, None)))
        }
        TrialState::Armed if attempt.id.starts_with(MANUAL_PREFIX) => None,
        TrialState::Armed => is_gone.then(|| abandon("its OSUpgradeProgress is gone".into())),
        TrialState::AbandonedButRunning { cause } => {
            new_slot::go_back(seen, slots, cause, now).step
        }
        _ => None,
    }
}

/// The attempt in the status, and the version that it must turn out to boot.
fn attempt_of(progress: &NodeProgress) -> Option<(Attempt, Version)> {
    let given = progress.object.status.as_ref()?.attempt.as_ref()?;
    let slot = given.slot.parse().ok()?;
    let attempt = Attempt { slot, id: given.id.clone(), boot_id: given.boot_id.clone() };
    Some((attempt, given.target_version.parse().ok()?))
}

/// The boot partition is mounted late in a boot and unmounted early in a shutdown, so the agent
/// waits `confirmTimeout` before it gives up.
fn host_unreadable(seen: &Snapshot, failure: &Failure, now: Now) -> Decision {
    if seen.memory.fault_age(now.uptime) < Some(seen.host.confirm_timeout) {
        Decision::report(StatusUpdate::of(Phase::Rebooting, failure))
    } else if seen.host.try_is_spent {
        new_slot::reboot_without_write(seen, &failure.message)
    } else {
        Decision::report(StatusUpdate::of(Phase::Failed, failure))
    }
}
