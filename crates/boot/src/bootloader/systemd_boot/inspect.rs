//! Whatever would keep systemd-boot from giving a slot exactly one trial.

use std::fs;
use std::path::Path;

use osupgrade_catalog::PartName;
use rustix::fs::{Access, access};

use super::SystemdBoot;
use super::esp::{ENTRIES, IMAGES, cannot_use};
use super::menu::Menu;
use super::names::{self, DUPLICATE};
use crate::error::cannot;
use crate::host::efi;
use crate::host::mounts::Mounts;
use crate::inspect::units;
use crate::{Error, Finding, Hazard, Slot};

/// The first that takes a wildcard in `LoaderEntryOneShot`.
const OLDEST_VERSION: u32 = 252;
/// systemd-boot reads entries from two partitions, and `loader.conf` from only one of them.
const MOUNT_POINTS: [&str; 3] = ["/efi", "/boot", "/boot/efi"];

impl SystemdBoot {
    pub(super) fn examine(&self) -> Result<Vec<Finding>, Error> {
        let slots = self.devices()?;
        let (menu, running) = (self.menu(&slots)?, slots.running()?);
        if self.slots.a.parts.contains_key(PartName::UKI) {
            let message = "the part uki goes to the ESP by itself: remove it from `slots`";
            return Err(Error::SlotUnknown(message.into()));
        }
        self.image_of(&menu, running)?;
        // systemd would look for the others by their labels, and could find those of a staged slot.
        let line = self.host.command_line().unwrap_or_default();
        if !slots.names_each_system_part(&line, running) {
            return Err(Error::Bootloader(format!(
                "the kernel command line does not name each of the parts root and usr that slot {running} has: add \
                 root=PARTUUID= or mount.usr=PARTUUID=, or take that part out of `slots`"
            )));
        }
        self.check_loader()?;
        self.check_no_default()?;
        self.check_one_file_each(&menu)?;
        self.check_no_other_entry(&menu)?;

        let mut findings = Vec::from_iter(self.check_room(&menu, running)?);
        if units::is_available(&self.host, "systemd-bless-boot.service") {
            findings.push(Finding::hazard(
                Hazard::OtherUpdater,
                "systemd-bless-boot.service would keep a new system before it has been checked: \
                 mask it in every image",
            ));
        }
        if units::is_enabled(&self.host, "systemd-boot-update.service") {
            findings.push(Finding::hazard(
                Hazard::OtherUpdater,
                "systemd-boot-update.service would replace the bootloader during a trial, and that \
                 has no fallback: mask it in every image",
            ));
        }
        Ok(findings)
    }

    fn check_loader(&self) -> Result<(), Error> {
        let info = self.host.loader_variable("LoaderInfo").map_err(cannot_use("LoaderInfo"))?;
        let info = info.unwrap_or_default();
        let version = info.strip_prefix("systemd-boot ").and_then(|version| {
            version
                .trim_start_matches('v')
                .split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        });
        if version < Some(OLDEST_VERSION) {
            return Err(Error::Bootloader(format!(
                "the EFI variable LoaderInfo is {info:?}: the machine must be started by \
                 systemd-boot {OLDEST_VERSION} or later, and mount efivarfs"
            )));
        }
        // Firmware that cannot set variables once Linux runs, as many a U-Boot, gets a read-only mount.
        for directory in [Path::new(efi::DIRECTORY), &self.directory()] {
            let writable =
                self.host.resolve(directory).and_then(|d| Ok(access(d, Access::WRITE_OK)?));
            writable.map_err(cannot(Error::Bootloader, "write in", directory))?;
        }
        Ok(())
    }

    /// A default is started whatever its counter says, so neither a fallback nor a confirmed
    /// upgrade would last.
    fn check_no_default(&self) -> Result<(), Error> {
        let refuse = |source: &str, fix: &str| {
            Err(Error::Bootloader(format!(
                "{source} chooses an entry, which would be started whichever slot is good: {fix}"
            )))
        };
        for name in ["LoaderEntryDefault", "LoaderEntryPreferred"] {
            if self.host.loader_variable(name).map_err(cannot_use(name))?.is_some() {
                let verb = name.trim_start_matches("LoaderEntry").to_ascii_lowercase();
                return refuse(
                    &format!("the EFI variable {name}"),
                    &format!("run `bootctl set-{verb} ''`"),
                );
            }
        }
        for partition in MOUNT_POINTS.map(Path::new).into_iter().chain([&*self.config.esp]) {
            let path = partition.join("loader/loader.conf");
            let text = self.host.read_text(&path).unwrap_or_default();
            let mut keys = text.lines().filter_map(|line| line.split_whitespace().next());
            if let Some(key) = keys.find(|key| ["default", "preferred"].contains(key)) {
                return refuse(&format!("`{key}` in {}", path.display()), "remove that line");
            }
        }
        Ok(())
    }

    fn check_one_file_each(&self, menu: &Menu) -> Result<(), Error> {
        let directory = self.directory();
        let names =
            self.names_in(&directory).map_err(cannot(Error::Bootloader, "read", &directory))?;
        let is_left_over = |name: &&String| {
            let has_lost_its_long_name = name.to_ascii_lowercase().starts_with("osupgr~");
            name.ends_with(DUPLICATE) || (has_lost_its_long_name && !names::is_entry(name, ".efi"))
        };
        let doubled =
            Slot::BOTH.into_iter().flat_map(|slot| menu.files_of(slot).into_iter().skip(1));
        match names.iter().filter(is_left_over).chain(doubled.map(|file| &file.name)).next() {
            Some(name) => Err(Error::Bootloader(format!(
                "{} is a second file of one slot, which can have only one. If a power cut left it, \
                 unmount the partition and run fsck.vfat; then remove one of the two if both remain",
                directory.join(name).display()
            ))),
            None => Ok(()),
        }
    }

    fn check_no_other_entry(&self, menu: &Menu) -> Result<(), Error> {
        // Listing a directory makes systemd mount its partition, so the mounts are read after that.
        let is_another_partition = |point: &&Path| {
            self.names_in(point).ok();
            let mounts = Mounts::of(&self.host);
            let [own, esp] =
                [point, &*self.config.esp].map(|path| mounts.holding(&self.host, path));
            own.is_some_and(|own| {
                own.point == **point && Some(own.device) != esp.map(|esp| esp.device)
            })
        };
        let others = MOUNT_POINTS.map(Path::new).into_iter().filter(is_another_partition);
        for partition in others.chain([&*self.config.esp]) {
            for (directory, extension) in [(IMAGES, ".efi"), (ENTRIES, ".conf")] {
                let directory = partition.join(directory);
                let is_foreign = |name: &&String| {
                    let is_ours = menu.files.iter().any(|file| file.name == **name)
                        || names::slot_on_trial(name).is_some();
                    names::is_entry(name, extension)
                        && names::tries_left(name) != Some(0)
                        && !(is_ours && partition == self.config.esp)
                };
                if let Some(name) =
                    self.names_in(&directory).unwrap_or_default().iter().find(is_foreign)
                {
                    return Err(Error::Bootloader(format!(
                        "the entry {} belongs to neither slot, and might be started in their place: \
                         remove it, or end its name in +0{extension} so that it comes last",
                        directory.join(name).display()
                    )));
                }
            }
        }
        Ok(())
    }

    /// The preflight checks that a release fits. This tells beforehand that none is likely to.
    fn check_room(&self, menu: &Menu, running: Slot) -> Result<Option<Finding>, Error> {
        let length = |slot| {
            let path = self.host.resolve(self.image_of(menu, slot).ok()?).ok()?;
            Some(fs::metadata(path).ok()?.len())
        };
        let (needed, replaced) = (length(running).unwrap_or(0), length(running.other()));
        let room = self.host.free_bytes(&self.directory())? + replaced.unwrap_or(0);
        let message = format!(
            "{} has room for {} MiB, and the running unified kernel image has {} MiB: make room \
             for a second one",
            self.config.esp.display(),
            room >> 20,
            needed.div_ceil(1 << 20)
        );
        Ok(match replaced {
            _ if room >= needed => None,
            // A slot switch needs no room.
            Some(_) => Some(Finding::warning(message)),
            None => Some(Error::Bootloader(message).into()),
        })
    }
}
