//! What `doctor` and the preflight have to say about a host's slots and bootloader.

use crate::{Bootloader, BootloaderConfig, Error, Host, Slot, Slots, SlotsConfig, Standing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A check that passed.
    Ok,
    /// An upgrade works, but is less safe than it could be.
    Warning,
    /// An upgrade must not start.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// The reason to give in a status. Empty unless this is an error.
    pub reason: &'static str,
    /// What was found, and what to do about it.
    pub message: String,
}

impl Finding {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, reason: "", message: message.into() }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, reason: "", message: message.into() }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Self { severity: Severity::Error, reason: error.reason(), message: error.to_string() }
    }
}

/// Checks that the idle slot could be written and then booted on trial. Writes nothing.
///
/// Hold the lock, or a slot that is being staged reads as busy.
pub fn inspect(host: &Host, slots: &SlotsConfig, bootloader: &BootloaderConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = inspect_slots(host, slots, &mut findings) {
        findings.push(error.into());
    }
    if let Err(error) = inspect_bootloader(&Bootloader::new(host, bootloader), &mut findings) {
        findings.push(error.into());
    }
    findings.extend(hang_after_panic(host));
    findings
}

fn inspect_slots(host: &Host, config: &SlotsConfig, found: &mut Vec<Finding>) -> Result<(), Error> {
    let slots = Slots::find(host, config)?;
    let running = slots.boot()?.slot;
    let idle = running.other();
    found.push(Finding::ok(format!("{} is running", slots.describe(running))));

    slots.open_idle(idle)?;
    let (size, name) = (slots.size(idle)?, slots.describe(idle));
    found.push(Finding::ok(format!("{name} is idle and holds {} MiB", size >> 20)));
    if size < slots.size(running)? {
        found.push(Finding::warning(format!(
            "{name} is smaller than slot {running}, so an image may fit one and not the other"
        )));
    }
    Ok(())
}

fn inspect_bootloader(bootloader: &Bootloader, found: &mut Vec<Finding>) -> Result<(), Error> {
    let state = bootloader.state()?;
    found.push(match state.next() {
        Some(slot) => Finding::ok(format!("{bootloader} boots slot {slot} next")),
        None if Slot::BOTH.iter().all(|&slot| state.standing[slot] == Standing::Disabled) => {
            Finding::warning(format!("{bootloader} has both slots disabled"))
        }
        None => Finding::warning(format!(
            "{bootloader} has no tries left: enable the guard's unit, which marks each boot good"
        )),
    });
    found.extend(bootloader.inspect()?);
    Ok(())
}

fn hang_after_panic(host: &Host) -> Option<Finding> {
    (host.read_text("/proc/sys/kernel/panic").ok()?.trim() == "0").then(|| {
        Finding::warning(
            "a kernel that panics will hang, not fall back: add panic=10 to its command line",
        )
    })
}
