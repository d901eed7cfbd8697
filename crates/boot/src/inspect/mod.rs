//! The checks of a host that `doctor` and the preflight run. None of them writes anything.

mod content;
mod ext4;
mod panic;
mod placement;
mod slot_paths;
pub(crate) mod units;
mod version;

pub use content::inspect_idle_content;
pub use version::idle_version;

use crate::{
    Bootloader, BootloaderConfig, Error, Finding, Host, Slot, SlotDevices, SlotState, SlotsConfig,
};

/// Checks that the idle slot could be written, booted on trial, and left again if it is bad.
///
/// Hold the lock, or a slot that is being staged reads as busy.
pub fn inspect(host: &Host, slots: &SlotsConfig, bootloader: &BootloaderConfig) -> Vec<Finding> {
    let bootloader = Bootloader::new(host, bootloader, slots);
    let slots = slot_paths::check(host, slots).and_then(|()| SlotDevices::find(host, slots));
    let mut findings = Vec::new();
    if let Err(error) = slots.clone().and_then(|slots| inspect_slots(&slots, &mut findings)) {
        findings.push(error.into());
    }
    match (inspect_bootloader(&bootloader, &mut findings), &slots) {
        (Err(error), _) => findings.push(error.into()),
        (Ok(()), Ok(slots)) => findings.extend(placement::check(host, slots, &bootloader)),
        (Ok(()), Err(_)) => {}
    }
    findings.extend(panic::check(host));
    findings.extend(units::check(host));
    findings
}

fn inspect_slots(slots: &SlotDevices, found: &mut Vec<Finding>) -> Result<(), Error> {
    let running = slots.boot()?.slot;
    let idle = running.other();
    found.push(Finding::ok(format!("{} is running", slots.describe(running))));

    slots.check_unused(idle)?;
    for (partition, twin) in slots.pairs(idle) {
        let size = partition.size(slots.host())?;
        found.push(Finding::ok(format!("{partition} is idle and holds {} MiB", size >> 20)));
        if size < twin.size(slots.host())? {
            found.push(Finding::warning(format!(
                "{partition} is smaller than slot {running}, so an image may fit one and not the other"
            )));
        }
    }
    // If the boot partition is not mounted, the new file would land where no bootloader looks.
    if let Some((part, path)) =
        slots.files(running).iter().find(|(_, path)| !slots.host().has(path))
    {
        return Err(Error::SlotUnknown(format!(
            "slots.{running}.{part} is {}, but the running slot has no such file: correct it, or \
             mount its partition",
            path.display()
        )));
    }
    Ok(())
}

fn inspect_bootloader(bootloader: &Bootloader, found: &mut Vec<Finding>) -> Result<(), Error> {
    let state = bootloader.state()?;
    found.push(match state.next() {
        Some(slot) => Finding::ok(format!("{bootloader} boots slot {slot} next")),
        None if Slot::BOTH.iter().all(|&slot| state.slots[slot] == SlotState::Disabled) => {
            Finding::warning(format!("{bootloader} has both slots disabled"))
        }
        None => Finding::warning(format!(
            "{bootloader} has no tries left: enable the guard's unit, which marks each boot good"
        )),
    });
    found.extend(state.no_fallback.then(Finding::no_fallback));
    found.extend(bootloader.inspect()?);
    Ok(())
}
