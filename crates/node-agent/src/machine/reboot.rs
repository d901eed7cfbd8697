//! From the write of `rebooting` to the outcome. The marker and the running slot say where in
//! that the node is, whatever was cut short.

use osupgrade_api::{OSUpgradeProgressStatus, Phase};
use osupgrade_boot::{Attempt, Change, Marker, Outcome as Trial, Slot, Standing};
use osupgrade_catalog::{IndexLink, Version};

use super::{
    Child, Failure, Job, Now, Outcome, Record, Slots, Snapshot, Step, Task, reason,
    report::Verdict,
    snapshot::Signatures,
    staging::{ORPHANED, record_in},
    target::index_link,
    trial,
};

/// How often the reboot command may fail before the trial is called off.
const REBOOT_TRIES: usize = 3;

/// What to report, and what to do on the host.
pub(super) type Decision = (Option<Verdict>, Option<Step>);

/// The `rebooting` child to deal with first. There is seldom a second.
pub(super) fn child_in_hand<'a>(seen: &Snapshot, children: &[&'a Child]) -> Option<&'a Child> {
    let rebooting = children.iter().copied().filter(|child| child.object.is_rebooting());
    rebooting.min_by_key(|child| seen.marker_of(&child.object).is_none())
}

pub(super) fn decide(seen: &Snapshot, child: &Child, now: Now) -> Decision {
    let Some((status, attempt, version)) = attempt_of(child) else {
        return failed(reason::REBOOT_FAILED, "status.attempt does not say what was to be booted");
    };
    let slots = match &seen.host.slots {
        Ok(slots) => slots,
        Err(failure) => return unreadable(seen, failure, now),
    };
    let slot = attempt.slot;
    let on_target = slots.boot.slot == slot;
    let same_boot = slots.boot.id == attempt.boot_id;
    let own = seen.marker_of(&child.object);
    let taken = slots.state.marker.as_ref().is_some_and(|marker| marker.attempt.slot == slot);

    match (own.map(|marker| &marker.outcome), on_target) {
        (None, false) if same_boot => arm(seen, child, status, slots, attempt, &version),
        (None, false) => failed(
            reason::REBOOT_FAILED,
            format!(
                "the node restarted with slot {slot} not armed: the power was cut, or the \
                 bootloader's variables were lost"
            ),
        ),
        (None, true) if taken => {
            failed(reason::REBOOT_FAILED, format!("another upgrade has booted slot {slot}"))
        }
        (Some(Trial::Trial), false) if same_boot => leave(seen, attempt, now),
        (Some(Trial::Trial), false) => {
            let cause = why_it_fell_back(slots, slot, Some(status));
            let outcome = Failure::new(reason::ROLLED_BACK, back_from(&version, slot, &cause));
            disarm(seen, attempt, cause, outcome)
        }
        (Some(Trial::Trial) | None, true) => {
            trial::decide(seen, slots, &attempt, Some(&version), now)
        }
        (Some(Trial::Confirmed), true) => {
            let message = format!("runs {version} from slot {slot}");
            (Some(Verdict::new(Phase::Completed, reason::UPGRADED, message)), None)
        }
        (Some(Trial::Confirmed), false) => failed(
            reason::REVERTED,
            format!("{version} was confirmed in slot {slot}, but the node has left that slot"),
        ),
        (Some(Trial::Abandoned { cause }), true) => trial::go_back(seen, slots, cause, now),
        (Some(Trial::Abandoned { cause }), false) if same_boot => {
            failed(reason::REBOOT_FAILED, cause)
        }
        (Some(Trial::Abandoned { cause }), false) => {
            let cause = if cause.is_empty() { "its trial was abandoned" } else { cause };
            failed(reason::ROLLED_BACK, back_from(&version, slot, cause))
        }
    }
}

/// Sees a trial to its end when its child is gone, or not known because the API server is away.
pub(super) fn without_child(seen: &Snapshot, now: Now) -> Option<Step> {
    let slots = match &seen.host.slots {
        Ok(slots) => slots,
        Err(failure) => return unreadable(seen, failure, now).1,
    };
    let Marker { attempt, outcome } = slots.state.marker.as_ref()?;
    match (outcome, slots.boot.slot == attempt.slot) {
        (Trial::Trial, true) => trial::decide(seen, slots, attempt, None, now).1,
        (Trial::Trial, false) if attempt.boot_id != slots.boot.id => {
            // A spent slot can wait for the list, in which its child may give a better cause.
            let is_urgent = slots.state.standing[attempt.slot] == Standing::Bootable;
            (is_urgent || seen.children.is_some())
                .then(|| abandon(attempt.clone(), why_it_fell_back(slots, attempt.slot, None)))
        }
        (Trial::Trial, false) => (seen.children.is_some())
            .then(|| abandon(attempt.clone(), "its OSUpgradeProgress is gone".into())),
        (Trial::Abandoned { cause }, true) => trial::go_back(seen, slots, cause, now).1,
        _ => None,
    }
}

fn attempt_of(child: &Child) -> Option<(&OSUpgradeProgressStatus, Attempt, Version)> {
    let status = child.object.status.as_ref()?;
    let given = status.attempt.as_ref()?;
    let slot: Slot = given.slot.parse().ok()?;
    let attempt = Attempt { slot, id: given.id.clone(), boot_id: given.boot_id.clone() };
    Some((status, attempt, given.target_version.parse().ok()?))
}

/// Arms the trial, once the slot is known to hold what the child staged.
fn arm(
    seen: &Snapshot,
    child: &Child,
    status: &OSUpgradeProgressStatus,
    slots: &Slots,
    attempt: Attempt,
    version: &Version,
) -> Decision {
    if let Some(failure) = seen.memory.why_unarmable(&attempt) {
        return failed(failure.reason, &failure.message);
    }
    // A restore can bring back a status too. The parent is not read again during a reboot.
    if child.object.is_made_by_controller() && child.object.owner_uid().is_none() {
        return failed(reason::ORPHANED, ORPHANED);
    }
    let Some(record) = record_in(status, attempt.slot) else {
        return failed(
            reason::VERIFICATION_FAILED,
            "status.staged does not say what the slot holds",
        );
    };
    let index = index_of(child);
    let signed = Signatures { file: signature_of(child), index: index.as_ref() };
    if let Err(failure) = seen.host.trusts(record.checksum, signed) {
        return failed(failure.reason, failure.message);
    }
    let is_it = |staged: &Record| Record { witness: record.witness, ..*staged } == record;
    if slots.staged.as_ref().is_some_and(|s| is_it(s) && seen.host.trusts_record(s, signed)) {
        return (None, seen.memory.running.is_none().then_some(Step::Boot(Change::Try(attempt))));
    }
    if !seen.host.trusts_a_status() {
        return failed(
            reason::VERIFICATION_FAILED,
            "the slot is no longer known to hold the signed image",
        );
    }
    let job = Job::new(&child.object, version, Task::Verify(record));
    match seen.memory.outcome(&job) {
        Some(Outcome::Failed(failure)) => failed(failure.reason, &failure.message),
        _ => (None, Some(Step::Start(job))),
    }
}

fn signature_of(child: &Child) -> Option<&str> {
    match (&child.object.spec.image, &child.target) {
        (Some(image), _) => Some(image.signature.as_str()).filter(|text| !text.is_empty()),
        (None, target) => target.as_ref()?.as_ref().ok()?.signature.as_deref(),
    }
}

fn index_of(child: &Child) -> Option<IndexLink> {
    match (&child.object.spec.image, &child.target) {
        (Some(image), _) => index_link(image.index.as_ref()?).ok(),
        (None, target) => target.as_ref()?.as_ref().ok()?.index.as_deref().cloned(),
    }
}

/// Reboots into an armed trial, or calls it off if that does not happen.
fn leave(seen: &Snapshot, attempt: Attempt, now: Now) -> Decision {
    let (memory, patience) = (&seen.memory, seen.host.confirm_timeout);
    let cause = if let Some(failure) = memory.why_unarmable(&attempt) {
        failure.message.clone()
    } else if let Some((REBOOT_TRIES.., error)) = &memory.reboot_failure {
        error.clone()
    } else if memory.reboot_is_overdue(patience, now) {
        format!("the node was still up {} after the reboot command", trial::spell(patience))
    } else {
        return (None, (!memory.reboot_accepted).then_some(Step::Reboot(Change::Try(attempt))));
    };
    let outcome = format!("{cause}; slot {} is still armed", attempt.slot);
    disarm(seen, attempt, cause, Failure::new(reason::REBOOT_FAILED, outcome))
}

fn why_it_fell_back(slots: &Slots, slot: Slot, status: Option<&OSUpgradeProgressStatus>) -> String {
    // An agent that could not write the marker has left its cause in the status.
    match status.and_then(|status| status.message.strip_prefix(trial::GOING_BACK)) {
        Some(cause) => cause.into(),
        None if slots.state.standing[slot] == Standing::Bootable => format!(
            "the bootloader recorded no try of slot {slot}: it ignores its variables, or cannot \
             save them"
        ),
        None => format!("slot {slot} did not boot, or restarted before it was confirmed"),
    }
}

fn back_from(version: &Version, slot: Slot, cause: &str) -> String {
    format!("back on slot {} after trying {version}: {cause}", slot.other())
}

/// Ends a trial from the old slot. The outcome follows from the marker, or is `unwritten` if that
/// cannot be written.
fn disarm(seen: &Snapshot, attempt: Attempt, cause: String, unwritten: Failure) -> Decision {
    let verdict = seen.memory.write_failure.as_ref().map(|failure| {
        let mut verdict = Verdict::of(Phase::Failed, &unwritten);
        if !cause.contains(&failure.message) {
            verdict.message += &format!("; {failure}");
        }
        verdict
    });
    (verdict, Some(abandon(attempt, cause)))
}

fn abandon(attempt: Attempt, cause: String) -> Step {
    Step::Boot(Change::Abandon { attempt, cause })
}

/// The boot partition comes late in a boot and goes early in a shutdown, so this may pass.
fn unreadable(seen: &Snapshot, failure: &Failure, now: Now) -> Decision {
    if seen.memory.fault_age(now) < Some(seen.host.confirm_timeout) {
        (Some(Verdict::of(Phase::Rebooting, failure)), None)
    } else if seen.host.try_is_spent {
        trial::escape(seen, &failure.message)
    } else {
        failed(failure.reason, &failure.message)
    }
}

pub(super) fn failed(why: &str, message: impl Into<String>) -> Decision {
    (Some(Verdict::new(Phase::Failed, why, message)), None)
}
