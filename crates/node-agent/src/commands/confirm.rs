//! Ends a trial by hand.

use std::path::Path;

use anyhow::Result;
use osupgrade_boot::BootChange;

use crate::host::System;

/// Keeps the running slot, whatever the checks would say. `fallback_fixed` also clears the hazard
/// `NoFallback`, which the agent could otherwise see fixed only by risking another trial.
pub fn confirm(config: &Path, fallback_fixed: bool) -> Result<()> {
    let system = System::load(config)?;
    let slots = system.slots(&system.disk()?)?;
    let running = slots.boot.slot;
    match slots.open_trial() {
        Some(marker) => {
            system.change(&BootChange::Confirm(marker.attempt.clone()), None)?;
            println!("Slot {running} is confirmed.");
        }
        None => {
            system.change(&BootChange::MarkGood, None)?;
            println!("No trial is in progress. Slot {running} is marked good.");
        }
    }
    if fallback_fixed {
        system.change(&BootChange::ClearNoFallback, None)?;
        println!("The hazard NoFallback is cleared. The next trial checks the boot script again.");
    }
    Ok(())
}
