//! On the slot that is being tried: keep it, or go back.

use osupgrade_api::{Duration, Phase};
use osupgrade_boot::{Attempt, BootChange};
use osupgrade_catalog::Version;

use super::decision::Decision;
use crate::{
    decide::{
        host_view::SlotsView,
        snapshot::{Now, Snapshot},
        status::StatusUpdate,
        step::Step,
    },
    failure::{Failure, Reason},
};

/// Confirms the running slot, waits for its checks, or abandons it. `version` is `None` if the
/// trial's OSUpgradeProgress is gone.
pub(super) fn judge(
    seen: &Snapshot,
    slots: &SlotsView,
    attempt: &Attempt,
    version: Option<&Version>,
    now: Now,
) -> Decision {
    let write_failure = seen.memory.write_failure.as_ref();
    let abandon = |cause| abandon(seen, slots, attempt, cause, write_failure);
    match (&seen.host.version, version) {
        (Err(failure), _) => return abandon(failure.message.clone()),
        (Ok(found), Some(wanted)) if found != wanted => {
            return abandon(format!("the image reports version {found}, not {wanted}"));
        }
        _ => {}
    }

    // An outage of the API server extends the deadline, but only by one timeout: it may be the new
    // image that has broken the network.
    let (timeout, outage) = (seen.host.confirm_timeout, seen.memory.outage);
    let limit = Duration::from(timeout);
    if seen.api_is_unreachable() {
        if outage < timeout {
            return Decision::default();
        }
        return abandon(format!("the API server could not be reached for {limit}"));
    }

    let confirm = Step::ChangeBoot(BootChange::Confirm(attempt.clone()));
    let is_ready = seen.node.ready_on.as_ref() == Some(&slots.boot.id);
    let (obstacle, step) = match (is_ready, &seen.memory.health, write_failure) {
        (false, ..) => {
            let message = format!("Node {} is not Ready on this boot", seen.node_name);
            (Failure::new(Reason::NodeNotReady, message), None)
        }
        (true, None, _) => return Decision::act(Step::CheckHealth),
        (true, Some(Err(why)), _) => {
            (Failure::new(Reason::HealthCheckFailed, why), Some(Step::CheckHealth))
        }
        (true, Some(Ok(())), None) => return Decision::act(confirm),
        (true, Some(Ok(())), Some(failure)) => (failure.clone(), Some(confirm)),
    };
    if now.uptime >= timeout + outage {
        let cause = format!("not confirmed within {limit}: {obstacle}");
        let also = write_failure.filter(|failure| **failure != obstacle);
        return self::abandon(seen, slots, attempt, cause, also);
    }
    let message = format!("slot {} is on trial: {obstacle}", attempt.slot);
    Decision { status: Some(StatusUpdate::new(Phase::Rebooting, obstacle.reason, message)), step }
}

/// Gives the running slot up. `also` is an error to report beside the cause.
fn abandon(
    seen: &Snapshot,
    slots: &SlotsView,
    attempt: &Attempt,
    cause: String,
    also: Option<&Failure>,
) -> Decision {
    let change = slots.abandon_running(attempt, cause.clone());
    if let Err(refusal) = slots.state.apply(&slots.boot, &change) {
        return Decision::failed(Reason::RollbackFailed, format!("{cause}; {refusal}"));
    }
    let cause = match also {
        Some(failure) => format!("{cause}; {failure}"),
        None => cause,
    };
    if seen.memory.write_failure.is_some() && slots.reboot_leads_back() {
        return reboot_without_write(seen, &cause);
    }
    Decision::rolling_back(&cause, Some(Step::ChangeBoot(change)))
}

/// Reboots out of a slot whose trial was abandoned.
pub(super) fn go_back(seen: &Snapshot, slots: &SlotsView, cause: &str, now: Now) -> Decision {
    let memory = &seen.memory;
    match slots.way_back() {
        Ok(change) => {
            let is_stuck = memory.reboot_failure.is_none()
                && memory.reboot_is_overdue(seen.host.confirm_timeout, now.uptime);
            let but = if is_stuck { "; but the node does not reboot" } else { "" };
            reboot(seen, &format!("{cause}{but}"), Step::Reboot(change))
        }
        // The shutdown has begun, so what the variables read now may not be the truth.
        Err(_) if memory.reboot_asked.is_some() => Decision::default(),
        Err(why) => Decision::failed(Reason::RollbackFailed, format!("{cause}; {why}")),
    }
}

/// Leaves a slot that has used its one try, when the variables cannot be written or read.
pub(super) fn reboot_without_write(seen: &Snapshot, cause: &str) -> Decision {
    reboot(seen, cause, Step::RebootWithoutWrite)
}

/// Repeats `step` until the reboot command has succeeded.
fn reboot(seen: &Snapshot, cause: &str, step: Step) -> Decision {
    let step = (!seen.memory.reboot_accepted).then_some(step);
    match &seen.memory.reboot_failure {
        Some((_, error)) => Decision::rolling_back(&format!("{cause}; but {error}"), step),
        None => Decision::rolling_back(cause, step),
    }
}
