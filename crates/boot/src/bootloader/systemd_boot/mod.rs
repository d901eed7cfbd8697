//! systemd-boot, with a unified kernel image for each slot. `entries` has the scheme.

mod entries;
mod inspect;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, iter};

use osupgrade_catalog::{PartName, Uki};

pub(crate) use self::entries::is_trial_entry;
use self::entries::{Menu, Role, SlotFile, Step};
use super::variables::Variables;
use super::{Backend, BootFile, Storage};
use crate::error::cannot;
use crate::{Boot, BootState, Error, Finding, Host, Slot, SlotDevices, SlotsConfig};
use crate::{SystemdBootConfig, durable};

const ONE_SHOT: &str = "LoaderEntryOneShot";
/// One sector, which is overwritten in place.
const MARKER: &str = "osupgrade.marker";

#[derive(Debug)]
pub(super) struct SystemdBoot {
    pub(super) host: Host,
    pub(super) config: SystemdBootConfig,
    pub(super) slots: SlotsConfig,
}

impl fmt::Display for SystemdBoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "systemd-boot ({})", self.config.esp.display())
    }
}

impl Backend for SystemdBoot {
    fn read(&self) -> Result<BootState, Error> {
        let (slots, variables) = (self.devices()?, self.variables()?);
        Ok(self.menu(&slots)?.state(slots.running()?, variables.marker(), variables.no_fallback()))
    }

    fn write(&self, _: &Boot, state: &BootState) -> Result<(), Error> {
        let slots = self.devices()?;
        let menu = self.menu(&slots)?;
        let steps = menu.steps_to(state).map_err(|slot| self.no_image(slot))?;
        for step in &steps {
            if let Step::Arm(slot) = step {
                self.check_staged(*slot)?;
            }
        }
        steps.into_iter().try_for_each(|step| self.take(step, state))
    }

    fn inspect(&self) -> Result<Vec<Finding>, Error> {
        self.examine()
    }

    fn storage(&self) -> Result<Vec<Storage>, Error> {
        let path = self.directory();
        Ok(vec![Storage {
            description: format!("the ESP's {}", path.display()),
            path,
            bytes: None,
        }])
    }

    fn file(&self, slot: Slot) -> Result<Option<(PartName, BootFile)>, Error> {
        let staged = self.directory().join(Role::Disabled.name(slot));
        let current = self.image_of(&self.menu(&self.devices()?)?, slot);
        let current = current.unwrap_or_else(|_| staged.clone());
        Ok(Some((PartName::uki(), BootFile { staged, current })))
    }

    /// An image that the firmware cannot start may leave the machine at a prompt, with no reset.
    fn check_staged(&self, slot: Slot) -> Result<(), Error> {
        let slots = self.devices()?;
        let menu = self.menu(&slots)?;
        let read = |slot| {
            let path = self.image_of(&menu, slot)?;
            let uki = self.read_uki(&path);
            uki.map_err(|why| Error::Image(format!("{}: {why}", path.display())))
        };
        let (new, running) = (read(slot)?, read(slot.other())?);
        let uuids = new.command_line.partition_uuids();
        let problem = if new.machine != running.machine {
            "is for another architecture than the running one"
        } else if !new.is_signed && self.host.has_secure_boot() {
            "is not signed, and Secure Boot is on"
        } else if slots.named_by(&new.command_line) != Ok(Some(slot))
            || uuids.iter().any(|(part, uuid)| {
                self.slots[slot].parts.contains_key(part.as_str())
                    && slots.of_uuid(&uuid.to_string()) != Some(slot)
            })
        {
            "does not lead to that slot's partitions: its command line needs usrhash=, roothash= \
             or a PARTUUID, and the catalog's parts need the partUUID that follows from it"
        } else {
            return Ok(());
        };
        Err(Error::Image(format!("the unified kernel image of slot {slot} {problem}")))
    }
}

impl SystemdBoot {
    /// The host's path of the entries.
    fn directory(&self) -> PathBuf {
        self.config.esp.join("EFI/Linux")
    }

    fn devices(&self) -> Result<SlotDevices, Error> {
        SlotDevices::find(&self.host, &self.slots)
    }

    /// The files of a directory that have any content. `fsck.vfat` empties one of two that share
    /// their clusters.
    fn names_in(&self, directory: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.host.resolve(directory)?)? {
            let entry = entry?;
            if entry.metadata().is_ok_and(|about| about.is_file() && about.len() > 0) {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// A file that we have not named belongs to the slot that its command line leads to.
    fn menu(&self, slots: &SlotDevices) -> Result<Menu, Error> {
        let directory = self.directory();
        let names = self.names_in(&directory).map_err(|cause| {
            Error::Bootloader(format!(
                "cannot read {}: {cause}; bootloader.systemdBoot.esp must be where the partition \
                 with the unified kernel images is mounted",
                directory.display()
            ))
        })?;
        let slot_file = |name: String| {
            let is_entry = entries::is_entry(&name, ".efi");
            let slot = match entries::slot_in_name(&name) {
                Some(slot) if is_entry || name.eq_ignore_ascii_case(&Role::Disabled.name(slot)) => {
                    slot
                }
                None if is_entry => slots
                    .named_by(&self.read_uki(&directory.join(&name)).ok()?.command_line)
                    .ok()??,
                _ => return None,
            };
            Some(SlotFile { slot, name })
        };
        let one_shot = self.host.loader_variable(ONE_SHOT).map_err(cannot_use(ONE_SHOT))?;
        let is_armed = |&slot: &Slot| one_shot == Some(entries::one_shot_pattern(slot));
        let armed = Slot::BOTH.into_iter().find(is_armed);
        Ok(Menu { files: names.into_iter().filter_map(slot_file).collect(), armed })
    }

    fn image_of(&self, menu: &Menu, slot: Slot) -> Result<PathBuf, Error> {
        let file = menu.files_of(slot).first().map(|file| self.directory().join(&file.name));
        file.ok_or_else(|| self.no_image(slot))
    }

    fn no_image(&self, slot: Slot) -> Error {
        Error::Bootloader(format!(
            "{} has no unified kernel image whose command line leads to slot {slot}, by usrhash=, \
             roothash= or a PARTUUID; entries of Type #1 are not supported",
            self.directory().display()
        ))
    }

    fn read_uki(&self, path: &Path) -> io::Result<Uki> {
        Uki::read(File::open(self.host.resolve(path)?)?).map_err(io::Error::other)
    }

    fn variables(&self) -> Result<Variables, Error> {
        let path = self.directory().join(MARKER);
        match self.host.read_text(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Variables::default()),
            text => Ok(Variables::from_lines(&text.map_err(cannot(
                Error::Bootloader,
                "read",
                &path,
            ))?)),
        }
    }

    fn take(&self, step: Step, state: &BootState) -> Result<(), Error> {
        let directory = self.directory();
        let in_directory = |change: &dyn Fn(&Path) -> io::Result<()>| {
            let changed = self.host.resolve(&directory).and_then(|directory| {
                change(&directory)?;
                File::open(directory)?.sync_all()
            });
            changed.map_err(cannot(Error::Bootloader, "write in", &directory))
        };
        match step {
            Step::Rename { from, to } => in_directory(&|directory| {
                // FAT keeps a file's size and clusters in its name's entry, and writes those with it.
                let file = File::open(directory.join(&from))?;
                fs::rename(directory.join(&from), directory.join(&to))?;
                file.sync_all()
            }),
            Step::StoreMarker => {
                let mut variables = Variables::default();
                variables.set_shared(state);
                if variables == self.variables()? {
                    return Ok(());
                }
                let padded = variables.to_lines().into_iter().chain(iter::repeat(b'\n'));
                let sector = Vec::from_iter(padded.take(durable::SECTOR));
                in_directory(&|directory| {
                    let path = directory.join(MARKER);
                    let file =
                        File::options().write(true).create(true).truncate(false).open(path)?;
                    file.write_all_at(&sector, 0)?;
                    file.sync_all()
                })
            }
            Step::Arm(slot) => (self.host)
                .set_loader_variable(ONE_SHOT, &entries::one_shot_pattern(slot))
                .map_err(cannot_use(ONE_SHOT)),
            Step::Disarm => {
                self.host.remove_loader_variable(ONE_SHOT).map_err(cannot_use(ONE_SHOT))
            }
        }
    }
}

fn cannot_use(variable: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Bootloader(format!("cannot use the EFI variable {variable}: {cause}"))
}
