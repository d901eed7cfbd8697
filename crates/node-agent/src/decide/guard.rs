//! What the boot guard does: it brings back a node whose new system never starts the agent.

use std::time::Duration;

use osupgrade_boot::{BootChange, SlotState, TrialOutcome};

use super::host_view::{HostView, SlotsView};
use crate::failure::Failure;

#[derive(Debug, PartialEq)]
pub(crate) enum GuardStep {
    /// This is an ordinary boot, or has become one.
    MarkGood,
    Wait,
    /// Make this change, which abandons the running slot, and reboot.
    Reboot(BootChange),
    /// Reboot with no write, for this reason: the try is spent, so that leads to the other slot.
    RebootWithoutWrite(String),
    /// A reboot would not lead to a better system, for this reason.
    Stay(String),
    /// The host cannot be read, and nothing says that this boot is a trial.
    Fail(Failure),
}

/// `agent` is the uptime by which a running agent will have decided.
pub(crate) fn decide(host: &HostView, uptime: Duration, agent: Option<Duration>) -> GuardStep {
    let unconfirmed = || {
        format!(
            "no agent confirmed the boot within {}",
            osupgrade_api::Duration::from(host.confirm_timeout)
        )
    };
    let is_judged = agent.is_some_and(|deadline| uptime < deadline);
    let when_late =
        |step| if is_judged || uptime < host.confirm_timeout { GuardStep::Wait } else { step };
    let slots @ SlotsView { boot, state, .. } = match &host.slots {
        Ok(slots) => slots,
        Err(failure) if host.try_is_spent => {
            return when_late(GuardStep::RebootWithoutWrite(failure.message.clone()));
        }
        Err(failure) => return GuardStep::Fail(failure.clone()),
    };
    match &state.marker {
        // The variables were lost, and the boot script is guessing. This slot is the right one
        // only if an agent starts on it, and marks it good.
        None if host.try_is_spent && state.slots[boot.slot] == SlotState::TriesExhausted => {
            when_late(GuardStep::RebootWithoutWrite(unconfirmed()))
        }
        Some(marker) if slots.runs_unconfirmed() && marker.outcome == TrialOutcome::Pending => {
            let change = slots.abandon_running(&marker.attempt, unconfirmed());
            when_late(match state.apply(boot, &change) {
                Ok(_) => GuardStep::Reboot(change),
                Err(refusal) => GuardStep::Stay(refusal.to_string()),
            })
        }
        _ if !slots.runs_unconfirmed() => GuardStep::MarkGood,
        _ if is_judged => GuardStep::Wait,
        _ => slots.way_back().map_or_else(GuardStep::Stay, GuardStep::Reboot),
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_boot::{Attempt, Boot, BootState, Slot};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(600);
    const LATE: Duration = Duration::from_secs(601);

    fn host(slots: Result<SlotsView, Failure>, try_is_spent: bool) -> HostView {
        let (version, keys) = (Ok("v2".parse().unwrap()), Ok(Default::default()));
        HostView {
            boot_id: "new".into(),
            version,
            slots,
            try_is_spent,
            keys,
            confirm_timeout: TIMEOUT,
            accepted_hazards: Vec::new(),
        }
    }

    fn step_for(slots: &SlotsView, uptime: Duration, agent: Option<Duration>) -> GuardStep {
        decide(&host(Ok(slots.clone()), false), uptime, agent)
    }

    fn on_trial() -> SlotsView {
        let old = Boot { slot: Slot::A, id: "old".into() };
        let attempt = Attempt { slot: Slot::B, id: "try".into(), boot_id: old.id.clone() };
        let mut state =
            BootState::installed(Slot::A).apply(&old, &BootChange::Try(attempt)).unwrap();
        let boot = Boot { slot: state.power_on().unwrap(), id: "new".into() };
        SlotsView { boot, state, staged: None, recorded: None }
    }

    #[test]
    fn an_ordinary_boot_is_never_ended_however_long_it_lasts() {
        let slots = SlotsView { state: BootState::installed(Slot::B), ..on_trial() };
        assert_eq!(step_for(&slots, LATE, None), GuardStep::MarkGood);
    }

    #[test]
    fn a_trial_is_left_to_a_running_agent_until_its_own_deadline() {
        assert_eq!(step_for(&on_trial(), TIMEOUT / 2, None), GuardStep::Wait);
        assert_eq!(step_for(&on_trial(), LATE, Some(LATE * 2)), GuardStep::Wait);
        assert!(matches!(step_for(&on_trial(), LATE, Some(LATE)), GuardStep::Reboot(_)));
    }

    #[test]
    fn a_bootloader_that_returns_to_the_abandoned_slot_causes_no_loop() {
        let mut slots = on_trial();
        let GuardStep::Reboot(change) = step_for(&slots, LATE, None) else { panic!() };
        slots.state = slots.state.apply(&slots.boot, &change).unwrap();
        assert!(matches!(step_for(&slots, LATE, None), GuardStep::Reboot(_)));
        slots.boot.id = "again".into();
        assert!(matches!(step_for(&slots, LATE, None), GuardStep::Stay(_)));
    }

    #[test]
    fn the_only_bootable_slot_is_not_abandoned() {
        let mut slots = on_trial();
        slots.state.slots[Slot::A] = SlotState::Disabled;
        assert!(matches!(step_for(&slots, LATE, None), GuardStep::Stay(_)));
    }

    #[test]
    fn a_host_that_cannot_be_read_is_rebooted_only_if_its_try_is_spent() {
        let unreadable = |spent| host(Err(Failure::new("SlotUnknown".into(), "no slots")), spent);
        assert_eq!(decide(&unreadable(true), TIMEOUT / 2, None), GuardStep::Wait);
        assert_eq!(
            decide(&unreadable(true), LATE, None),
            GuardStep::RebootWithoutWrite("no slots".into())
        );
        assert!(matches!(decide(&unreadable(false), LATE, None), GuardStep::Fail(_)));
    }

    #[test]
    fn a_slot_that_was_guessed_is_not_marked_good_until_an_agent_has_started() {
        let mut slots = on_trial();
        slots.state.marker = None;
        assert_eq!(decide(&host(Ok(slots.clone()), true), TIMEOUT / 2, None), GuardStep::Wait);
        assert!(matches!(
            decide(&host(Ok(slots.clone()), true), LATE, None),
            GuardStep::RebootWithoutWrite(_)
        ));
        assert_eq!(step_for(&slots, LATE, None), GuardStep::MarkGood);
        slots.state = slots.state.apply(&slots.boot, &BootChange::MarkGood).unwrap();
        assert_eq!(decide(&host(Ok(slots), true), LATE, None), GuardStep::MarkGood);
    }
}
