//! The two places that hold a system.

mod running;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustix::fs::{Dev, OFlags};
use serde::{Deserialize, Serialize};

use crate::host::mounts::Mounts;
use crate::{Boot, BootNames, Error, Host, PerSlot, Refusal, SlotsConfig};

/// Shown as `a` or `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    A,
    B,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }

    /// `A` or `B`: its name in the marker and, unless another is configured, in the boot script.
    pub(crate) fn letter(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::B => "B",
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.letter().to_ascii_lowercase())
    }
}

impl FromStr for Slot {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = Self::BOTH.into_iter().find(|s| s.letter().eq_ignore_ascii_case(name));
        named.ok_or_else(|| Error::SlotUnknown(format!("{name:?} is not a slot: use a or b")))
    }
}

/// What a path leads to, whichever name it goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Device(Dev),
    File { file_system: Dev, inode: u64 },
}

impl Identity {
    pub(crate) fn device(self) -> Option<Dev> {
        match self {
            Self::Device(device) => Some(device),
            Self::File { .. } => None,
        }
    }

    pub(crate) fn of(metadata: &Metadata) -> Option<Self> {
        if metadata.file_type().is_block_device() {
            return Some(Self::Device(metadata.rdev()));
        }
        metadata
            .is_file()
            .then(|| Self::File { file_system: metadata.dev(), inode: metadata.ino() })
    }
}

#[derive(Clone, Debug)]
struct Place {
    configured: PathBuf,
    path: PathBuf,
    identity: Identity,
}

/// The devices or files of the two slots. Both exist, and they are not the same.
#[derive(Clone, Debug)]
pub struct SlotDevices {
    host: Host,
    places: PerSlot<Place>,
    boot_names: BootNames,
}

impl SlotDevices {
    pub fn find(host: &Host, config: &SlotsConfig) -> Result<Self, Error> {
        let places = PerSlot::try_from_fn(|slot| {
            let configured = config[slot].root.clone();
            let find = || {
                let path = host.resolve(&configured)?;
                let identity = Identity::of(&fs::metadata(&path)?)
                    .ok_or_else(|| io::Error::other("not a block device or a plain file"))?;
                io::Result::Ok(Place { configured: configured.clone(), path, identity })
            };
            find().map_err(|cause| {
                let path = configured.display();
                Error::SlotUnknown(format!(
                    "slot {slot} ({path}): {cause}; check slots.{slot}.root"
                ))
            })
        })?;
        let slots = Self { host: host.clone(), places, boot_names: config.boot_names() };
        if slots.places.a.identity == slots.places.b.identity {
            let (a, b) = (slots.describe(Slot::A), slots.describe(Slot::B));
            return Err(Error::SlotUnknown(format!("{a} and {b} are the same device")));
        }
        if slots.boot_names.a.eq_ignore_ascii_case(&slots.boot_names.b) {
            let name = &slots.boot_names.a;
            return Err(Error::SlotUnknown(format!("both slots have the bootName {name}")));
        }
        Ok(slots)
    }

    /// This boot. It is an error if the running slot is not known for sure.
    pub fn boot(&self) -> Result<Boot, Error> {
        Ok(Boot { slot: self.running()?, id: self.host.boot_id()? })
    }

    /// Where this process finds the slot.
    pub fn path(&self, slot: Slot) -> &Path {
        &self.places[slot].path
    }

    /// For messages: `slot b (/dev/mmcblk0p3)`.
    pub fn describe(&self, slot: Slot) -> String {
        format!("slot {slot} ({})", self.places[slot].configured.display())
    }

    /// How many bytes the slot holds.
    pub fn size(&self, slot: Slot) -> Result<u64, Error> {
        let size = File::open(self.path(slot)).and_then(|mut file| file.seek(SeekFrom::End(0)));
        size.map_err(|cause| self.cannot_open(slot, &cause))
    }

    /// Opens the idle slot to read and write. Nothing can mount it until the file is closed.
    ///
    /// The running slot is refused, and so is one that is mounted or mapped.
    pub fn open_idle(&self, slot: Slot) -> Result<File, Error> {
        self.open_exclusively(slot, true)
    }

    /// Refuses the same slots as [`Self::open_idle`], with no effect on the host. When a device
    /// that was open for writing is closed, udev probes it again and may repoint its links.
    pub(crate) fn check_unused(&self, slot: Slot) -> Result<(), Error> {
        self.open_exclusively(slot, false).map(drop)
    }

    fn open_exclusively(&self, slot: Slot, for_writing: bool) -> Result<File, Error> {
        if slot == self.running()? {
            return Err(Refusal::Running(slot).into());
        }
        let mut options = File::options();
        options.read(true).write(for_writing);
        match self.places[slot].identity {
            Identity::Device(_) => drop(options.custom_flags(OFlags::EXCL.bits().cast_signed())),
            Identity::File { .. } => self.not_behind_a_loop(slot)?,
        }
        options.open(self.path(slot)).map_err(|cause| self.cannot_open(slot, &cause))
    }

    /// The kernel has no exclusive open for a plain file, which is mounted through a loop device.
    fn not_behind_a_loop(&self, slot: Slot) -> Result<(), Error> {
        let devices = self.host.resolve("/sys/block").and_then(fs::read_dir);
        for name in devices.into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let name = name.display();
            let file = self.host.read_text(format!("/sys/block/{name}/loop/backing_file"));
            if file.is_ok_and(|file| self.at_path(file.trim_end()) == Some(slot)) {
                let slot = self.describe(slot);
                return Err(Error::SlotBusy(format!("{slot} is in use by /dev/{name}: detach it")));
            }
        }
        Ok(())
    }

    fn cannot_open(&self, slot: Slot, cause: &io::Error) -> Error {
        let name = self.describe(slot);
        if cause.kind() != io::ErrorKind::ResourceBusy {
            return Error::SlotUnknown(format!("cannot open {name}: {cause}"));
        }
        let mounts = Mounts::of(&self.host);
        Error::SlotBusy(match self.device(slot).and_then(|device| mounts.of_device(device)) {
            Some(mount) => format!("{name} is mounted at {}: unmount it", mount.point.display()),
            None => format!("{name} is mounted or otherwise in use: release it"),
        })
    }

    pub(crate) fn identity(&self, slot: Slot) -> Identity {
        self.places[slot].identity
    }

    pub(crate) fn device(&self, slot: Slot) -> Option<Dev> {
        self.identity(slot).device()
    }

    /// The slot that the host's `path` leads to.
    fn at_path(&self, path: &str) -> Option<Slot> {
        let identity = Identity::of(&fs::metadata(self.host.resolve(path).ok()?).ok()?)?;
        Slot::BOTH.into_iter().find(|&slot| self.places[slot].identity == identity)
    }
}
