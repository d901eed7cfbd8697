//! Brings back a node whose new system boots, but never starts the agent.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use osupgrade_boot::{Change, Outcome, Standing};

use crate::{
    machine::{Failure, Host, Slots, give_up, spell, way_back},
    notes::{self, Presence},
    system::{Setback, System},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
enum Duty {
    /// This is an ordinary boot, or has become one.
    MarkGood,
    Wait,
    Reboot(Change),
    /// Reboot with no write, for this reason: the try is spent, so that leads to the other slot.
    Escape(String),
    /// A reboot would not help.
    StandDown(String),
    /// Nothing can be told about this boot.
    Fail(Failure),
}

/// Returns once this boot is good, or a reboot is on its way.
pub fn guard(config: &Path) -> Result<()> {
    let mut has_waited = false;
    loop {
        let system = System::load(config);
        let (host, uptime) = (system.observe(), system.host.uptime()?);
        let escape = |why: &str| {
            tracing::warn!("this boot is not confirmed, so rebooting: {why}");
            system.escape()
        };
        let done = match duty(&host, uptime, Presence::deadline(&system.host)) {
            Duty::Fail(_) if notes::is_good(&system.host) => return Ok(()),
            Duty::Fail(failure) => bail!(failure),
            Duty::MarkGood => system
                .change(&Change::MarkGood, None)
                .inspect(|()| tracing::info!("this boot is good")),
            Duty::Reboot(change) => match system.change(&change, None) {
                Err(Setback::Lasting(failure))
                    if host.slots.as_ref().is_ok_and(Slots::reboot_leads_back) =>
                {
                    escape(&failure.message)
                }
                written => written.and_then(|()| escape("its trial is abandoned")),
            },
            Duty::Escape(why) => escape(&why),
            Duty::StandDown(why) => {
                tracing::error!("cannot leave this slot: {why}");
                return Ok(());
            }
            Duty::Wait => {
                if !std::mem::replace(&mut has_waited, true) {
                    announce(&host);
                }
                thread::sleep(POLL);
                continue;
            }
        };
        match done {
            Ok(()) => return Ok(()),
            Err(Setback::Passing(_)) => {}
            Err(Setback::Lasting(failure)) => bail!(failure),
        }
    }
}

fn announce(host: &Host) {
    let timeout = spell(host.confirm_timeout);
    match &host.slots {
        Ok(Slots { boot, .. }) => {
            tracing::info!("slot {} is on trial, and has {timeout} to be confirmed", boot.slot);
        }
        Err(failure) => {
            tracing::warn!("this boot is on trial, and has {timeout} to be confirmed: {failure}");
        }
    }
}

/// `agent` is the uptime by which a running agent will have decided.
fn duty(host: &Host, uptime: Duration, agent: Option<Duration>) -> Duty {
    let unconfirmed =
        || format!("no agent confirmed the boot within {}", spell(host.confirm_timeout));
    let is_judged = agent.is_some_and(|deadline| uptime < deadline);
    let when_late =
        |duty| if is_judged || uptime < host.confirm_timeout { Duty::Wait } else { duty };
    let slots @ Slots { boot, state, .. } = match &host.slots {
        Ok(slots) => slots,
        Err(failure) if host.try_is_spent => {
            return when_late(Duty::Escape(failure.message.clone()));
        }
        Err(failure) => return Duty::Fail(failure.clone()),
    };
    match &state.marker {
        // The variables were lost, and the boot script is guessing. This slot is the right one
        // only if an agent starts on it, and marks it good.
        None if host.try_is_spent && state.standing[boot.slot] == Standing::Spent => {
            when_late(Duty::Escape(unconfirmed()))
        }
        Some(marker) if slots.runs_unconfirmed() && marker.outcome == Outcome::Trial => {
            let change = give_up(boot, &marker.attempt, unconfirmed());
            when_late(match state.apply(boot, &change) {
                Ok(_) => Duty::Reboot(change),
                Err(refusal) => Duty::StandDown(refusal.to_string()),
            })
        }
        _ if !slots.runs_unconfirmed() => Duty::MarkGood,
        _ if is_judged => Duty::Wait,
        _ => way_back(state, boot).map_or_else(Duty::StandDown, Duty::Reboot),
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_boot::{Attempt, Boot, BootState, Slot};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(600);
    const LATE: Duration = Duration::from_secs(601);

    fn host(slots: Result<Slots, Failure>, try_is_spent: bool) -> Host {
        let (version, keys) = (Ok("v2".parse().unwrap()), Ok(Default::default()));
        Host { boot_id: "new".into(), version, slots, try_is_spent, keys, confirm_timeout: TIMEOUT }
    }

    fn duty_of(slots: &Slots, uptime: Duration, agent: Option<Duration>) -> Duty {
        duty(&host(Ok(slots.clone()), false), uptime, agent)
    }

    fn on_trial() -> Slots {
        let old = Boot { slot: Slot::A, id: "old".into() };
        let attempt = Attempt { slot: Slot::B, id: "try".into(), boot_id: old.id.clone() };
        let mut state = BootState::installed(Slot::A).apply(&old, &Change::Try(attempt)).unwrap();
        let boot = Boot { slot: state.power_on().unwrap(), id: "new".into() };
        Slots { boot, state, staged: None }
    }

    #[test]
    fn an_ordinary_boot_is_never_ended_however_long_it_lasts() {
        let slots = Slots { state: BootState::installed(Slot::B), ..on_trial() };
        assert_eq!(duty_of(&slots, LATE, None), Duty::MarkGood);
    }

    #[test]
    fn a_trial_is_left_to_a_running_agent_until_its_own_deadline() {
        assert_eq!(duty_of(&on_trial(), TIMEOUT / 2, None), Duty::Wait);
        assert_eq!(duty_of(&on_trial(), LATE, Some(LATE * 2)), Duty::Wait);
        assert!(matches!(duty_of(&on_trial(), LATE, Some(LATE)), Duty::Reboot(_)));
    }

    #[test]
    fn a_bootloader_that_returns_to_the_abandoned_slot_causes_no_loop() {
        let mut slots = on_trial();
        let Duty::Reboot(change) = duty_of(&slots, LATE, None) else { panic!() };
        slots.state = slots.state.apply(&slots.boot, &change).unwrap();
        assert!(matches!(duty_of(&slots, LATE, None), Duty::Reboot(_)));
        slots.boot.id = "again".into();
        assert!(matches!(duty_of(&slots, LATE, None), Duty::StandDown(_)));
    }

    #[test]
    fn the_only_bootable_slot_is_not_abandoned() {
        let mut slots = on_trial();
        slots.state.standing[Slot::A] = Standing::Disabled;
        assert!(matches!(duty_of(&slots, LATE, None), Duty::StandDown(_)));
    }

    #[test]
    fn a_host_that_cannot_be_read_is_rebooted_only_if_its_try_is_spent() {
        let unreadable = |spent| host(Err(Failure::new("SlotUnknown", "no slots")), spent);
        assert_eq!(duty(&unreadable(true), TIMEOUT / 2, None), Duty::Wait);
        assert_eq!(duty(&unreadable(true), LATE, None), Duty::Escape("no slots".into()));
        assert!(matches!(duty(&unreadable(false), LATE, None), Duty::Fail(_)));
    }

    #[test]
    fn a_slot_that_was_guessed_is_not_marked_good_until_an_agent_has_started() {
        let mut slots = on_trial();
        slots.state.marker = None;
        assert_eq!(duty(&host(Ok(slots.clone()), true), TIMEOUT / 2, None), Duty::Wait);
        assert!(matches!(duty(&host(Ok(slots.clone()), true), LATE, None), Duty::Escape(_)));
        assert_eq!(duty_of(&slots, LATE, None), Duty::MarkGood);
        slots.state = slots.state.apply(&slots.boot, &Change::MarkGood).unwrap();
        assert_eq!(duty(&host(Ok(slots), true), LATE, None), Duty::MarkGood);
    }
}
