//! Goes back to the other slot by hand.

use std::path::Path;

use anyhow::{Result, bail};
use osupgrade_boot::{BootChange, TrialOutcome};

use crate::host::System;

/// Reboots into the other slot, if that is known to be good. A trial is given up.
pub fn rollback(config: &Path) -> Result<()> {
    let system = System::load(config)?;
    let slots = system.slots(&system.disk()?)?;
    let (boot, cause) = (&slots.boot, String::from("someone ran osupgrade-agent rollback"));
    let change = match slots.open_trial() {
        None => BootChange::RollBack,
        Some(marker) if marker.attempt.slot != boot.slot => {
            system.change(&BootChange::Abandon { attempt: marker.attempt.clone(), cause }, None)?;
            println!("The trial of slot {} is called off; slot {} stays.", slots.idle(), boot.slot);
            return Ok(());
        }
        Some(marker) if marker.outcome == TrialOutcome::Pending => {
            slots.abandon_running(&marker.attempt, cause)
        }
        Some(_) => match slots.way_back() {
            Ok(change) => change,
            Err(why) => bail!(why),
        },
    };
    system.change(&change, None)?;
    println!("Slot {} boots next. Rebooting.", slots.idle());
    Ok(system.reboot_back()?)
}
