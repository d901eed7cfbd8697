//! Ends a trial by hand.

use std::path::Path;

use anyhow::Result;
use osupgrade_boot::BootChange;

use crate::host::System;

/// Keeps the running slot, whatever the checks would say.
pub fn confirm(config: &Path) -> Result<()> {
    let system = System::load(config);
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
    Ok(())
}
