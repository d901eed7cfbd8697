//! The commands that run on a host, with no cluster.

mod doctor;
mod guard;
mod status;
mod write;

use std::path::Path;

use anyhow::{Result, bail};
pub use doctor::doctor;
pub use guard::guard;
use osupgrade_boot::{Change, Outcome};
pub use status::status;
pub use write::write;

use crate::{
    machine::{give_up, way_back},
    system::System,
};

/// Keeps the running slot, whatever the checks would say.
pub fn confirm(config: &Path) -> Result<()> {
    let system = System::load(config);
    let slots = system.slots(&system.disk()?)?;
    let running = slots.boot.slot;
    match slots.state.open_trial(&slots.boot) {
        Some(marker) => {
            system.change(&Change::Confirm(marker.attempt.clone()), None)?;
            println!("Slot {running} is confirmed.");
        }
        None => {
            system.change(&Change::MarkGood, None)?;
            println!("No trial is in progress. Slot {running} is marked good.");
        }
    }
    Ok(())
}

/// Reboots into the other slot, if that is known to be good. A trial is given up.
pub fn rollback(config: &Path) -> Result<()> {
    let system = System::load(config);
    let slots = system.slots(&system.disk()?)?;
    let (boot, cause) = (&slots.boot, String::from("someone ran osupgrade-agent rollback"));
    let change = match slots.state.open_trial(boot) {
        None => Change::RollBack,
        Some(marker) if marker.attempt.slot != boot.slot => {
            system.change(&Change::Abandon { attempt: marker.attempt.clone(), cause }, None)?;
            println!("The trial of slot {} is called off; slot {} stays.", slots.idle(), boot.slot);
            return Ok(());
        }
        Some(marker) if marker.outcome == Outcome::Trial => give_up(boot, &marker.attempt, cause),
        Some(_) => match way_back(&slots.state, boot) {
            Ok(change) => change,
            Err(why) => bail!(why),
        },
    };
    system.change(&change, None)?;
    println!("Slot {} boots next. Rebooting.", slots.idle());
    Ok(system.reboot(&change, None)?)
}
