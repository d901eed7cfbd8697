//! Reads and stores a [`BootState`] on a real machine.

mod custom;
mod grub;
mod systemd_boot;
mod uboot;
mod variables;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use osupgrade_catalog::PartName;

pub(crate) use self::systemd_boot::slot_on_trial;
#[cfg(any(test, fuzzing))]
pub use self::{grub::fuzz::fuzz_grub_block, uboot::fuzz::fuzz_uboot_environment};
use crate::{Boot, BootChange, BootState, BootloaderConfig, Error, Finding, Host, Lock};
use crate::{Slot, SlotsConfig};

/// A back end reads a [`BootState`] from its bootloader's variables, and stores one. It does not
/// decide which changes are safe; [`BootState::apply`] does.
trait Backend: fmt::Display + fmt::Debug + Send + Sync {
    fn read(&self) -> Result<BootState, Error>;

    /// Stores `state` so that a power cut at any instant leaves a whole system to boot.
    fn write(&self, boot: &Boot, state: &BootState) -> Result<(), Error>;

    /// Looks for whatever would stop a write, or a fallback.
    fn inspect(&self) -> Result<Vec<Finding>, Error>;

    /// Where the variables are kept.
    fn storage(&self) -> Result<Vec<Storage>, Error>;

    /// Takes the lock that the bootloader's own tools use, if they have one.
    fn lock(&self) -> Result<Option<File>, Error> {
        Ok(None)
    }

    /// Whether [`Self::read`] shows that a boot has used up a try.
    fn shows_spent_tries(&self) -> bool {
        true
    }

    /// The part of a slot that this bootloader keeps among its own files, if it does.
    fn file(&self, _: Slot) -> Result<Option<(PartName, BootFile)>, Error> {
        Ok(None)
    }

    /// Refuses a staged slot that this bootloader could not start.
    fn check_staged(&self, _: Slot) -> Result<(), Error> {
        Ok(())
    }
}

/// The host's paths of a part that is a file.
#[derive(Clone, Debug)]
pub struct BootFile {
    /// Where it is while its slot is disabled.
    pub staged: PathBuf,
    /// Where it is now, if it exists.
    pub current: PathBuf,
}

/// A place that holds a bootloader's variables.
pub(crate) struct Storage {
    /// For messages: `the environment in /dev/mmcblk0 at offset …`.
    pub(crate) description: String,
    /// The host's path of a device, file or directory.
    pub(crate) path: PathBuf,
    /// The part of it that is used, if the variables are at an offset.
    pub(crate) bytes: Option<Range<u64>>,
}

/// A host's bootloader. It keeps nothing in memory; each call reads the host anew.
#[derive(Debug)]
pub struct Bootloader(Box<dyn Backend>);

impl Bootloader {
    pub fn new(host: &Host, config: &BootloaderConfig, slots: &SlotsConfig) -> Self {
        let (host, names) = (host.clone(), slots.boot_names());
        Self(match config.clone() {
            BootloaderConfig::Grub(config) => Box::new(grub::Grub { host, config, names }),
            BootloaderConfig::Uboot(config) => Box::new(uboot::Uboot { host, config, names }),
            BootloaderConfig::SystemdBoot(config) => {
                Box::new(systemd_boot::SystemdBoot { host, config, slots: slots.clone() })
            }
            BootloaderConfig::Custom(config) => Box::new(custom::Custom { host, config, names }),
        })
    }

    /// The state now. To act on it, take the lock first.
    pub fn state(&self) -> Result<BootState, Error> {
        self.0.read()
    }

    /// Makes `change` durable and gives the new state. Writes nothing if nothing changes.
    pub fn apply(
        &self,
        _lock: &Lock,
        boot: &Boot,
        change: &BootChange,
    ) -> Result<BootState, Error> {
        let _tools_lock = self.0.lock()?;
        let before = self.0.read()?;
        let mut after = before.apply(boot, change)?;
        after.no_fallback &= self.0.shows_spent_tries();
        self.0.write(boot, &after)?;
        if after != before {
            tracing::debug!(bootloader = %self, ?change, "changed the boot state");
        }
        Ok(after)
    }

    /// The part of a slot that the bootloader keeps among its own files, if it does.
    pub fn file(&self, slot: Slot) -> Result<Option<(PartName, BootFile)>, Error> {
        self.0.file(slot)
    }

    /// Refuses a staged slot that the bootloader could not start.
    pub fn check_staged(&self, slot: Slot) -> Result<(), Error> {
        self.0.check_staged(slot)
    }

    pub(crate) fn inspect(&self) -> Result<Vec<Finding>, Error> {
        self.0.inspect()
    }

    pub(crate) fn storage(&self) -> Result<Vec<Storage>, Error> {
        self.0.storage()
    }
}

/// For messages: `GRUB (/boot/grub/grubenv)`.
impl fmt::Display for Bootloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
