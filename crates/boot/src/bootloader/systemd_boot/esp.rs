//! Reading and writing the ESP and the EFI variables.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::iter;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use osupgrade_catalog::Uki;

use super::SystemdBoot;
use super::menu::{Menu, SlotFile, Step};
use super::names::{self, Role};
use crate::bootloader::variables::Variables;
use crate::error::cannot;
use crate::{BootState, Error, PerSlot, Slot, SlotDevices, durable};

pub(super) const IMAGES: &str = "EFI/Linux";
pub(super) const ENTRIES: &str = "loader/entries";
const ONE_SHOT: &str = "LoaderEntryOneShot";
/// One sector, which is overwritten in place.
const MARKER: &str = "osupgrade.marker";

/// Reading.
impl SystemdBoot {
    /// The host's path of the unified kernel images.
    pub(super) fn directory(&self) -> PathBuf {
        self.config.esp.join(IMAGES)
    }

    /// The files of a directory that have any content. `fsck.vfat` empties one of two that share
    /// their clusters.
    pub(super) fn names_in(&self, directory: &Path) -> io::Result<Vec<String>> {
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
    pub(super) fn menu(&self, slots: &SlotDevices) -> Result<Menu, Error> {
        let directory = self.directory();
        let images = self.names_in(&directory).map_err(|cause| {
            Error::Bootloader(format!(
                "cannot read {}: {cause}; bootloader.systemdBoot.esp must be where the partition \
                 with the unified kernel images is mounted",
                directory.display()
            ))
        })?;
        let slot_file = |name: String| {
            let is_listed = names::is_entry(&name, ".efi");
            let slot = match names::slot_in_name(&name) {
                Some(slot)
                    if is_listed || name.eq_ignore_ascii_case(&Role::Unlisted.name(slot)) =>
                {
                    slot
                }
                None if is_listed => slots
                    .named_by(&self.read_uki(&directory.join(&name)).ok()?.command_line)
                    .ok()??,
                _ => return None,
            };
            Some(SlotFile { slot, name })
        };
        let one_shot = self.host.loader_variable(ONE_SHOT).map_err(cannot_use(ONE_SHOT))?;
        Ok(Menu {
            files: images.into_iter().filter_map(slot_file).collect(),
            has_trial_entry: PerSlot::from_fn(|slot| !self.trial_entries(slot).is_empty()),
            armed: Slot::BOTH.into_iter().find(|&s| one_shot == Some(names::one_shot_pattern(s))),
        })
    }

    /// There is one at most, but the bootloader changes the counter in its name.
    fn trial_entries(&self, slot: Slot) -> Vec<String> {
        let mut entries = self.names_in(&self.config.esp.join(ENTRIES)).unwrap_or_default();
        entries.retain(|name| names::slot_on_trial(name) == Some(slot));
        entries
    }

    pub(super) fn read_uki(&self, path: &Path) -> io::Result<Uki> {
        Uki::read(File::open(self.host.resolve(path)?)?).map_err(io::Error::other)
    }

    pub(super) fn variables(&self) -> Result<Variables, Error> {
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
}

/// Writing. Each step is durable when it returns.
impl SystemdBoot {
    pub(super) fn take(&self, step: Step, state: &BootState) -> Result<(), Error> {
        match step {
            Step::Rename { from, to } => self.change(IMAGES, |directory| {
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
                self.change(IMAGES, |directory| {
                    write_sector(&directory.join(MARKER), variables.to_lines())
                })
            }
            Step::AddTrialEntry(slot) => self.change(ENTRIES, |directory| {
                let name = self.trial_entries(slot).pop();
                let name = name.unwrap_or_else(|| format!("{}+0.conf", names::trial_stem(slot)));
                let text = format!(
                    "title Trial of slot {slot}\nefi /{IMAGES}/{}\n",
                    Role::Unlisted.name(slot)
                );
                write_sector(&directory.join(name), text.into())
            }),
            Step::RemoveTrialEntry(slot) => self.change(ENTRIES, |directory| {
                self.trial_entries(slot)
                    .iter()
                    .try_for_each(|name| fs::remove_file(directory.join(name)))
            }),
            Step::SetOneShot(slot) => (self.host)
                .set_loader_variable(ONE_SHOT, &names::one_shot_pattern(slot))
                .map_err(cannot_use(ONE_SHOT)),
            Step::RemoveOneShot => {
                self.host.remove_loader_variable(ONE_SHOT).map_err(cannot_use(ONE_SHOT))
            }
        }
    }

    fn change(
        &self,
        directory: &str,
        change: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<(), Error> {
        let directory = self.config.esp.join(directory);
        let changed = self.host.resolve(&directory).and_then(|directory| {
            durable::create_directory(&directory)?;
            change(&directory)?;
            File::open(directory)?.sync_all()
        });
        changed.map_err(cannot(Error::Bootloader, "write in", &directory))
    }
}

/// Writes lines of text in place, padded with blank ones.
fn write_sector(path: &Path, text: Vec<u8>) -> io::Result<()> {
    let sector = Vec::from_iter(text.into_iter().chain(iter::repeat(b'\n')).take(durable::SECTOR));
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(&sector, 0)?;
    file.sync_all()
}

pub(super) fn cannot_use(variable: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Bootloader(format!("cannot use the EFI variable {variable}: {cause}"))
}
