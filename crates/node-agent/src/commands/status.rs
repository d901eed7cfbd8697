//! What runs, what boots next, and how the last trial went.

use std::path::Path;

use anyhow::Result;
use osupgrade_boot::{Marker, Outcome, Slot, Standing};

use crate::{machine::Slots, system::System};

pub fn status(config: &Path) -> Result<()> {
    let system = System::load(config);
    let disk = system.disk()?;
    let slots = system.slots(&disk)?;
    let version = system.version().map_or_else(|why| format!("unknown: {why}"), String::from);
    let next = slots.state.next().map_or("no slot has a try left".into(), |s| format!("slot {s}"));
    let staged = slots.staged.as_ref().map_or("nothing on this boot".into(), |record| {
        format!("{} ({} bytes) in slot {}", record.checksum, record.size, slots.idle())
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

fn describe(places: &osupgrade_boot::Slots, slots: &Slots, slot: Slot) -> String {
    let standing = match slots.state.standing[slot] {
        Standing::Bootable => "bootable",
        Standing::Spent => "no tries left",
        Standing::Disabled => "disabled",
    };
    format!("{}, {standing}", places.describe(slot))
}

fn trial(slots: &Slots) -> String {
    let Some(Marker { attempt, outcome }) = &slots.state.marker else { return "none".into() };
    let outcome = match outcome {
        Outcome::Trial if attempt.slot == slots.boot.slot => "running, not yet confirmed",
        Outcome::Trial if attempt.boot_id == slots.boot.id => "armed for the next boot",
        Outcome::Trial => "fell back",
        Outcome::Confirmed => "confirmed",
        Outcome::Abandoned { cause } if cause.is_empty() => "abandoned",
        Outcome::Abandoned { cause } => &format!("abandoned: {cause}"),
    };
    format!("slot {}, {outcome}", attempt.slot)
}
