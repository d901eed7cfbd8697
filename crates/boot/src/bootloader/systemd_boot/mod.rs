//! systemd-boot, with a unified kernel image for each slot. `menu` has the scheme.

mod esp;
mod inspect;
mod menu;
mod names;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use osupgrade_catalog::{PartName, Uki};

use self::menu::{Menu, Step};
use self::names::Role;
pub(crate) use self::names::slot_on_trial;
use super::{Backend, BootFile, Storage};
use crate::{
    Boot, BootState, Error, Finding, Host, Slot, SlotDevices, SlotsConfig, SystemdBootConfig,
};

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
            if let Step::SetOneShot(slot) = step {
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
        let staged = self.directory().join(Role::Unlisted.name(slot));
        let current = self.image_of(&self.menu(&self.devices()?)?, slot);
        let current = current.unwrap_or_else(|_| staged.clone());
        Ok(Some((PartName::uki(), BootFile { staged, current })))
    }

    /// An image that the firmware cannot start may leave the machine at a prompt, with no reset.
    fn check_staged(&self, slot: Slot) -> Result<(), Error> {
        let slots = self.devices()?;
        let menu = self.menu(&slots)?;
        let (new, running) = (self.uki_of(&menu, slot)?, self.uki_of(&menu, slot.other())?);
        let problem = if new.machine != running.machine {
            "is for another architecture than the running one"
        } else if !new.is_signed && self.host.has_secure_boot() {
            "is not signed, and Secure Boot is on"
        } else if !slots.leads_only_to(&new.command_line, slot) {
            "does not lead to that slot's partitions: its command line needs usrhash=, roothash= \
             or a PARTUUID, and the catalog's parts need the partUUID that follows from it"
        } else {
            return Ok(());
        };
        Err(Error::Image(format!("the unified kernel image of slot {slot} {problem}")))
    }
}

impl SystemdBoot {
    fn devices(&self) -> Result<SlotDevices, Error> {
        SlotDevices::find(&self.host, &self.slots)
    }

    fn uki_of(&self, menu: &Menu, slot: Slot) -> Result<Uki, Error> {
        let path = self.image_of(menu, slot)?;
        self.read_uki(&path).map_err(|why| Error::Image(format!("{}: {why}", path.display())))
    }

    fn image_of(&self, menu: &Menu, slot: Slot) -> Result<PathBuf, Error> {
        let file = menu.files_of(slot).first().map(|file| self.directory().join(&file.name));
        file.ok_or_else(|| self.no_image(slot))
    }

    fn no_image(&self, slot: Slot) -> Error {
        Error::Bootloader(format!(
            "{} has no unified kernel image whose command line leads to slot {slot}, by usrhash=, \
             roothash= or a PARTUUID; entries in loader/entries are not supported",
            self.directory().display()
        ))
    }
}
