//! Which slot is running, and which slot a kernel command line leads to.
//!
//! The answer comes from the boot itself. Versions, file system UUIDs and file system labels are
//! part of an image, so both slots may have the same.

use osupgrade_catalog::{KernelCommandLine, PartName};

use super::{Identity, Partition, Slot, SlotDevices};
use crate::Error;
use crate::host::mounts::{self, Mounts};

impl SlotDevices {
    pub(crate) fn running(&self) -> Result<Slot, Error> {
        let line = self.host.command_line().map_err(|cause| {
            Error::SlotUnknown(format!("cannot read the host's /proc/cmdline: {cause}"))
        })?;
        let (mounted, named) = (self.under_system()?, self.named_by(&line)?);
        if let Some((mounted, named)) = mounted.zip(named).filter(|(one, two)| one != two) {
            return Err(Error::SlotUnknown(format!(
                "the bootloader started slot {named}, but / is on {}: check that slots.a and \
                 slots.b match the boot script, and that it passes root=PARTUUID=, not a UUID or LABEL",
                self.describe(mounted)
            )));
        }
        mounted.or(named).ok_or_else(|| {
            Error::SlotUnknown(format!(
                "cannot tell which slot is running: neither {} nor {} is under / or /usr, and the \
                 kernel command line names neither; have the boot script add osupgrade.slot=a or b",
                self.describe(Slot::A),
                self.describe(Slot::B),
            ))
        })
    }

    /// The slot that the host's `/` or `/usr` is read from.
    fn under_system(&self) -> Result<Option<Slot>, Error> {
        let devices = Mounts::of(&self.host).under_system(&self.host);
        let is_used =
            |partition: &&Partition| partition.device().is_some_and(|d| devices.contains(&d));
        let used = self.all_partitions().filter(is_used).map(|partition| partition.slot);
        one_of(used, "the host's system is read from partitions of both slots")
    }

    /// The slot that a kernel with this command line starts.
    pub(crate) fn named_by(&self, line: &KernelCommandLine) -> Result<Option<Slot>, Error> {
        let by_boot_name = |name| self.boot_names.slot_in_any_case(name);
        let ours = line.value("osupgrade.slot");
        let ours = ours.and_then(|name| name.parse().ok().or_else(|| by_boot_name(name)));
        let named = ours.into_iter().chain(line.value("rauc.slot").and_then(by_boot_name));

        let keys = ["root", "mount.usr", "systemd.verity_root_data", "systemd.verity_usr_data"];
        let devices = keys.into_iter().filter_map(|key| line.value(key));
        let uuids = line.partition_uuids().into_iter().map(|(_, uuid)| uuid.to_string());
        let slots = (named.chain(devices.filter_map(|device| self.of_device(device))))
            .chain(uuids.filter_map(|uuid| self.of_uuid(&uuid)));
        one_of(slots, "the kernel command line names both slots: fix the boot script")
    }

    /// Whether a kernel with this command line finds all that it looks for in `slot`.
    pub(crate) fn leads_only_to(&self, line: &KernelCommandLine, slot: Slot) -> bool {
        let has = |part: &str| self.partitions[slot].iter().any(|own| own.part.as_str() == part);
        let mut wanted = line.partition_uuids().into_iter().filter(|(part, _)| has(part));
        self.named_by(line) == Ok(Some(slot))
            && self.names_each_system_part(line, slot)
            && wanted.all(|(_, uuid)| self.of_uuid(&uuid.to_string()) == Some(slot))
    }

    /// A root that the command line leaves out is found by its label, and may be the other slot's.
    pub(crate) fn names_each_system_part(&self, line: &KernelCommandLine, slot: Slot) -> bool {
        let uuids = line.partition_uuids();
        let mut parts = self.partitions[slot].iter().map(|own| &own.part).filter(|p| p.is_system());
        parts.all(|part| {
            let mount = if part.as_str() == PartName::USR { "mount.usr" } else { "root" };
            let devices =
                [mount, &format!("systemd.verity_{part}_data")].map(|key| line.value(key));
            devices.into_iter().flatten().any(|device| self.of_device(device) == Some(slot))
                || uuids.iter().any(|(name, _)| name == part.as_str())
        })
    }

    /// The slot that a value of `root=` stands for.
    fn of_device(&self, root: &str) -> Option<Slot> {
        match root.split_once('=') {
            Some(("PARTUUID", id)) => self.of_uuid(&id.to_lowercase()),
            Some(("PARTLABEL", label)) => self.ask_the_host("partlabel", "PARTNAME", label),
            Some(_) => None,
            None if ["/dev/disk/by-uuid/", "/dev/disk/by-label/"]
                .iter()
                .any(|p| root.starts_with(p)) =>
            {
                None
            }
            None => self.with_identity(
                mounts::device_number(root)
                    .map(Identity::Device)
                    .or_else(|| Identity::at(&self.host, root)),
            ),
        }
    }

    /// The kernel and udev do not notice that a UUID has changed while the disk is in use, so the
    /// partition table is asked first.
    pub(crate) fn of_uuid(&self, uuid: &str) -> Option<Slot> {
        let Some(entries) = self.table_entries() else {
            return self.ask_the_host("partuuid", "PARTUUID", uuid);
        };
        let matching = entries.iter().filter(|(_, entry)| entry.uuid.to_string() == uuid);
        one_of(matching.map(|(partition, _)| partition.slot), "").ok()?
    }

    /// Asks udev's links, and the kernel on a host that has no udev.
    fn ask_the_host(&self, link: &str, key: &str, value: &str) -> Option<Slot> {
        let line = format!("{key}={value}");
        let kernel_agrees = |partition: &&Partition| {
            let uevent = |device| self.host.read_text(mounts::sysfs(device, "uevent")).ok();
            partition.device().and_then(uevent).is_some_and(|text| text.lines().any(|l| l == line))
        };
        let link = format!("/dev/disk/by-{link}/{}", value.replace(' ', r"\x20"));
        let linked = self.with_identity(Identity::at(&self.host, link));
        let known = self.all_partitions().filter(kernel_agrees).map(|partition| partition.slot);
        one_of(known.chain(linked), "").ok()?
    }

    fn with_identity(&self, identity: Option<Identity>) -> Option<Slot> {
        Some(self.all_partitions().find(|partition| Some(partition.identity) == identity)?.slot)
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
