//! Which slot is running.
//!
//! The answer comes from the boot itself. Versions, file system UUIDs and file system labels are
//! part of an image, so both slots may have the same.

use super::{Slot, SlotDevices};
use crate::Error;
use crate::host::mounts::{self, Mounts};

impl SlotDevices {
    pub(super) fn running(&self) -> Result<Slot, Error> {
        let (mounted, named) = (self.under_root()?, self.on_command_line()?);
        if let Some((mounted, named)) = mounted.zip(named).filter(|(one, two)| one != two) {
            return Err(Error::SlotUnknown(format!(
                "the bootloader started slot {named}, but / is on {}: check that slots.a and \
                 slots.b match the boot script, and that it passes root=PARTUUID=, not a UUID or LABEL",
                self.describe(mounted)
            )));
        }
        mounted.or(named).ok_or_else(|| {
            Error::SlotUnknown(format!(
                "cannot tell which slot is running: neither {} nor {} is under /, and the kernel \
                 command line names neither; have the boot script add osupgrade.slot=a or b",
                self.describe(Slot::A),
                self.describe(Slot::B),
            ))
        })
    }

    /// The slot that the host's `/` is read from.
    fn under_root(&self) -> Result<Option<Slot>, Error> {
        let devices =
            mounts::with_backing(&self.host, Mounts::of(&self.host).under_root(&self.host));
        let used = |&slot: &Slot| self.device(slot).is_some_and(|device| devices.contains(&device));
        one_of(Slot::BOTH.into_iter().filter(used), "the host's / is read from both slots")
    }

    /// The slot that the bootloader meant to start.
    fn on_command_line(&self) -> Result<Option<Slot>, Error> {
        let words = self.host.kernel_parameters().map_err(|cause| {
            Error::SlotUnknown(format!("cannot read the host's /proc/cmdline: {cause}"))
        })?;
        // The last of a repeated parameter wins, as in the kernel.
        let value = |name| words.iter().rev().find_map(|w| w.strip_prefix(name)?.strip_prefix('='));
        let by_boot_name = |name| self.boot_names.slot_in_any_case(name);
        let ours = value("osupgrade.slot").and_then(|n| n.parse().ok().or_else(|| by_boot_name(n)));
        let named = ours.into_iter().chain(value("rauc.slot").and_then(by_boot_name));
        let roots = ["root", "systemd.verity_root_data"].into_iter().filter_map(value);
        let slots = named.chain(roots.filter_map(|root| self.named_by(root)));
        one_of(slots, "the kernel command line names both slots: fix the boot script")
    }

    /// The slot that a value of `root=` stands for.
    fn named_by(&self, root: &str) -> Option<Slot> {
        match root.split_once('=') {
            Some(("PARTUUID", id)) => self.partition("partuuid", "PARTUUID", &id.to_lowercase()),
            Some(("PARTLABEL", label)) => self.partition("partlabel", "PARTNAME", label),
            Some(_) => None,
            None if ["/dev/disk/by-uuid/", "/dev/disk/by-label/"]
                .iter()
                .any(|p| root.starts_with(p)) =>
            {
                None
            }
            None => match mounts::device_number(root) {
                Some(device) => Slot::BOTH.into_iter().find(|&s| self.device(s) == Some(device)),
                None => self.at_path(root),
            },
        }
    }

    /// Asks udev's links, and the kernel on a host that has no udev.
    fn partition(&self, link: &str, key: &str, value: &str) -> Option<Slot> {
        let line = format!("{key}={value}");
        let kernel_agrees = |&slot: &Slot| {
            let uevent = |device| self.host.read_text(mounts::sysfs(device, "uevent")).ok();
            self.device(slot).and_then(uevent).is_some_and(|text| text.lines().any(|l| l == line))
        };
        let linked = self.at_path(&format!("/dev/disk/by-{link}/{}", value.replace(' ', r"\x20")));
        one_of(Slot::BOTH.into_iter().filter(kernel_agrees).chain(linked), "").ok()?
    }
}

/// The slot that all the evidence names, if there is any.
fn one_of(mut slots: impl Iterator<Item = Slot>, conflict: &str) -> Result<Option<Slot>, Error> {
    let first = slots.next();
    if slots.any(|slot| Some(slot) != first) {
        return Err(Error::SlotUnknown(format!("cannot tell which slot is running: {conflict}")));
    }
    Ok(first)
}
