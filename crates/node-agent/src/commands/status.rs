//! What runs, what boots next, and how the last trial went.

use std::path::Path;

use anyhow::Result;
use osupgrade_boot::{Marker, Slot, SlotState, TrialOutcome};

use crate::{decide::SlotsView, host::System};

pub fn status(config: &Path) -> Result<()> {
    let system = System::load(config)?;
    let disk = system.disk()?;
    let slots = system.slots(&disk)?;
    let version = system.version().map_or_else(|why| format!("unknown: {why}"), String::from);
    let next = slots.state.next().map_or("no slot has a try left".into(), |s| format!("slot {s}"));
    let staged = slots.staged.as_ref().map_or("nothing on this boot".into(), |record| {
        format!("{} ({} bytes) in slot {}", record.checksum, record.size(), slots.idle())
    });

    println!("Version:     {version}");
    println!("Running:     {}", describe(&disk.slots, &slots, slots.boot.slot));
    println!("Idle:        {}", describe(&disk.slots, &slots, slots.idle()));
    println!("Bootloader:  {}", disk.bootloader);
    println!("Next boot:   {next}");
    println!("Last trial:  {}", trial(&slots));
    println!("Staged:      {staged}");
    Ok(())
}

fn describe(places: &osupgrade_boot::SlotDevices, slots: &SlotsView, slot: Slot) -> String {
    let state = match slots.state.slots[slot] {
        SlotState::Bootable => "bootable",
        SlotState::TriesExhausted => "no tries left",
        SlotState::Disabled => "disabled",
    };
    format!("{}, {state}", places.describe(slot))
}

fn trial(slots: &SlotsView) -> String {
    let Some(Marker { attempt, outcome }) = &slots.state.marker else { return "none".into() };
    let outcome = match outcome {
        TrialOutcome::Pending if attempt.slot == slots.boot.slot => "running, not yet confirmed",
        TrialOutcome::Pending if attempt.boot_id == slots.boot.id => "armed for the next boot",
        TrialOutcome::Pending => "fell back",
        TrialOutcome::Confirmed => "confirmed",
        TrialOutcome::Abandoned { cause } if cause.is_empty() => "abandoned",
        TrialOutcome::Abandoned { cause } => &format!("abandoned: {cause}"),
    };
    format!("slot {}, {outcome}", attempt.slot)
}
