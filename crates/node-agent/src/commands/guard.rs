//! Brings back a node whose new system boots, but never starts the agent.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use osupgrade_boot::{Change, Outcome};

use crate::{
    machine::{Slots, give_up, spell, way_back},
    presence::Presence,
    system::{Setback, System},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
enum Duty {
    /// This is an ordinary boot, or has become one.
    MarkGood,
    Wait,
    Reboot(Change),
    /// A reboot would not help.
    StandDown(String),
}

/// Returns once this boot is good, or a reboot is on its way.
pub fn guard(config: &Path) -> Result<()> {
    let system = System::load(config);
    let (disk, timeout) = (system.disk()?, system.config.confirm_timeout);
    let slot = disk.boot.slot;
    if system.slots(&disk)?.runs_unconfirmed() {
        tracing::info!("slot {slot} is on trial, and has {} to be confirmed", spell(timeout));
    }
    loop {
        let agent = Presence::deadline(&system.host);
        let done = match duty(&system.slots(&disk)?, system.host.uptime()?, timeout, agent) {
            Duty::MarkGood => system.change(&Change::MarkGood, None).map(|()| "is good"),
            Duty::Reboot(change) => {
                system.reboot(&change, None).map(|()| "is abandoned; rebooting")
            }
            Duty::StandDown(why) => {
                tracing::error!("cannot leave slot {slot}: {why}");
                return Ok(());
            }
            Duty::Wait => {
                thread::sleep(POLL);
                continue;
            }
        };
        match done {
            Ok(outcome) => {
                tracing::info!("slot {slot} {outcome}");
                return Ok(());
            }
            Err(Setback::Passing(_)) => {}
            Err(Setback::Lasting(failure)) => bail!(failure),
        }
    }
}

fn duty(slots: &Slots, uptime: Duration, timeout: Duration, agent: Option<Duration>) -> Duty {
    let Slots { boot, state, .. } = slots;
    let Some(marker) = state.marker.as_ref().filter(|_| slots.runs_unconfirmed()) else {
        return Duty::MarkGood;
    };
    if agent.is_some_and(|deadline| uptime < deadline) {
        return Duty::Wait;
    }
    let change = match marker.outcome {
        Outcome::Trial if uptime < timeout => return Duty::Wait,
        Outcome::Trial => {
            let cause = format!("no agent confirmed the boot within {}", spell(timeout));
            let change = give_up(boot, &marker.attempt, cause);
            state.apply(boot, &change).map(|_| change).map_err(|refusal| refusal.to_string())
        }
        _ => way_back(state, boot),
    };
    change.map_or_else(Duty::StandDown, Duty::Reboot)
}

#[cfg(test)]
mod tests {
    use osupgrade_boot::{Attempt, Boot, BootState, Slot, Standing};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(600);
    const LATE: Duration = Duration::from_secs(601);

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
        assert_eq!(duty(&slots, LATE, TIMEOUT, None), Duty::MarkGood);
    }

    #[test]
    fn a_trial_is_left_to_a_running_agent_until_its_own_deadline() {
        assert_eq!(duty(&on_trial(), TIMEOUT / 2, TIMEOUT, None), Duty::Wait);
        assert_eq!(duty(&on_trial(), LATE, TIMEOUT, Some(LATE * 2)), Duty::Wait);
        assert!(matches!(duty(&on_trial(), LATE, TIMEOUT, Some(LATE)), Duty::Reboot(_)));
    }

    #[test]
    fn a_bootloader_that_returns_to_the_abandoned_slot_causes_no_loop() {
        let mut slots = on_trial();
        let Duty::Reboot(change) = duty(&slots, LATE, TIMEOUT, None) else { panic!() };
        slots.state = slots.state.apply(&slots.boot, &change).unwrap();
        assert!(matches!(duty(&slots, LATE, TIMEOUT, None), Duty::Reboot(_)));
        slots.boot.id = "again".into();
        assert!(matches!(duty(&slots, LATE, TIMEOUT, None), Duty::StandDown(_)));
    }

    #[test]
    fn the_only_bootable_slot_is_not_abandoned() {
        let mut slots = on_trial();
        slots.state.standing[Slot::A] = Standing::Disabled;
        assert!(matches!(duty(&slots, LATE, TIMEOUT, None), Duty::StandDown(_)));
    }
}
