//! On the slot that is being tried: keep it, or go back.

use std::time::Duration;

use osupgrade_api::Phase;
use osupgrade_boot::{Attempt, Boot, BootState, Change, Standing};
use osupgrade_catalog::Version;

use super::{
    Failure, Now, Slots, Snapshot, Step, reason,
    reboot::{Decision, failed},
    report::Verdict,
};

pub(super) const GOING_BACK: &str = "going back: ";

/// Judges the running slot. `version` is unknown when the trial has no child.
pub(super) fn decide(
    seen: &Snapshot,
    slots: &Slots,
    attempt: &Attempt,
    version: Option<&Version>,
    now: Now,
) -> Decision {
    let abandon = |cause: String| {
        let change = give_up(&slots.boot, attempt, cause.clone());
        if let Err(refusal) = slots.state.apply(&slots.boot, &change) {
            return failed(reason::ROLLBACK_FAILED, format!("{cause}; {refusal}"));
        }
        let unwritten = seen.memory.write_failure.as_ref();
        let cause = match unwritten.filter(|failure| !cause.contains(&failure.message)) {
            Some(failure) => format!("{cause}; {failure}"),
            None => cause,
        };
        if unwritten.is_some() && slots.reboot_leads_back() {
            return escape(seen, &cause);
        }
        (Some(rolling_back(&cause)), Some(Step::Boot(change)))
    };
    match (&seen.host.version, version) {
        (Err(failure), _) => return abandon(failure.message.clone()),
        (Ok(found), Some(wanted)) if found != wanted => {
            return abandon(format!("the image reports version {found}, not {wanted}"));
        }
        _ => {}
    }

    // Time in which the API server was away is not held against the image, up to one timeout.
    let (timeout, outage) = (seen.host.confirm_timeout, seen.memory.outage);
    if seen.api_is_away() {
        if outage < timeout {
            return (None, None);
        }
        return abandon(format!("the API server could not be reached for {}", spell(timeout)));
    }
    let (wait, step) = if seen.node.ready_on.as_ref() != Some(&slots.boot.id) {
        let message = format!("Node {} is not Ready on this boot", seen.node_name);
        (Failure::new(reason::NODE_NOT_READY, message), None)
    } else {
        match &seen.memory.health {
            None => return (None, Some(Step::CheckHealth)),
            Some(Ok(())) => {
                let confirm = Some(Step::Boot(Change::Confirm(attempt.clone())));
                let Some(failure) = &seen.memory.write_failure else { return (None, confirm) };
                (failure.clone(), confirm)
            }
            Some(Err(why)) => {
                (Failure::new(reason::HEALTH_CHECK_FAILED, why), Some(Step::CheckHealth))
            }
        }
    };
    if now.uptime >= timeout + outage {
        return abandon(format!("not confirmed within {}: {wait}", spell(timeout)));
    }
    let message = format!("slot {} is on trial: {wait}", attempt.slot);
    (Some(Verdict::new(Phase::Rebooting, wait.reason, message)), step)
}

/// Leaves a slot whose trial was abandoned.
pub(super) fn go_back(seen: &Snapshot, slots: &Slots, cause: &str, now: Now) -> Decision {
    let memory = &seen.memory;
    let change = match way_back(&slots.state, &slots.boot) {
        Ok(change) => change,
        Err(_) if memory.reboot_asked.is_some() => return (None, None),
        Err(why) => return failed(reason::ROLLBACK_FAILED, format!("{cause}; {why}")),
    };
    let verdict = match &memory.reboot_failure {
        Some((_, error)) => rolling_back(&format!("{cause}; but {error}")),
        None if memory.reboot_is_overdue(seen.host.confirm_timeout, now) => {
            rolling_back(&format!("{cause}; but the node does not reboot"))
        }
        None => rolling_back(cause),
    };
    (Some(verdict), (!memory.reboot_accepted).then_some(Step::Reboot(change)))
}

/// Leaves a slot whose try is spent, when the variables cannot be written or read.
pub(super) fn escape(seen: &Snapshot, cause: &str) -> Decision {
    let verdict = match &seen.memory.reboot_failure {
        Some((_, error)) => rolling_back(&format!("{cause}; but {error}")),
        None => rolling_back(cause),
    };
    (Some(verdict), (!seen.memory.reboot_accepted).then_some(Step::Escape))
}

/// Abandons the running slot. The marker then names this boot, for [`way_back`].
pub(crate) fn give_up(boot: &Boot, attempt: &Attempt, cause: String) -> Change {
    Change::Abandon { attempt: Attempt { boot_id: boot.id.clone(), ..attempt.clone() }, cause }
}

/// The change to repeat before rebooting out of an abandoned slot; or why a reboot would only
/// come back here, for ever.
pub(crate) fn way_back(state: &BootState, boot: &Boot) -> Result<Change, String> {
    let slot = boot.slot;
    let marker = state.marker.as_ref().ok_or("no trial was abandoned")?;
    if marker.attempt.boot_id != boot.id && state.standing[slot] == Standing::Disabled {
        return Err(format!(
            "slot {slot} was booted although it is disabled: repair the bootloader, and boot slot {}",
            slot.other()
        ));
    }
    let change = Change::Abandon { attempt: marker.attempt.clone(), cause: String::new() };
    state.apply(boot, &change).map(|_| change).map_err(|refusal| refusal.to_string())
}

fn rolling_back(cause: &str) -> Verdict {
    Verdict::new(Phase::Rebooting, reason::ROLLING_BACK, format!("{GOING_BACK}{cause}"))
}

pub(crate) fn spell(duration: Duration) -> osupgrade_api::Duration {
    duration.into()
}
