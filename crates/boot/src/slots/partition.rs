//! One partition of a slot: finding it, and opening it.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use osupgrade_catalog::PartName;
use rustix::fs::{Dev, OFlags};

use crate::host::mounts::{self, Mounts};
use crate::{Error, Host, Place, Slot};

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

    pub(crate) fn at(host: &Host, path: impl AsRef<Path>) -> Option<Self> {
        Self::of(&fs::metadata(host.resolve(path).ok()?).ok()?)
    }

    fn of(metadata: &Metadata) -> Option<Self> {
        if metadata.file_type().is_block_device() {
            return Some(Self::Device(metadata.rdev()));
        }
        metadata
            .is_file()
            .then(|| Self::File { file_system: metadata.dev(), inode: metadata.ino() })
    }
}

/// A block device, or a plain file of fixed size that stands for one.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub(crate) slot: Slot,
    pub(crate) part: PartName,
    pub(crate) configured: Place,
    /// Where this process finds it.
    pub(crate) path: PathBuf,
    pub(crate) identity: Identity,
    /// Where this process finds its disk, and its number there. A logical volume has neither.
    pub(crate) on_disk: Option<(PathBuf, u32)>,
}

impl Partition {
    /// `None` if the place is a file on a boot partition.
    pub(super) fn find(
        host: &Host,
        slot: Slot,
        part: &PartName,
        place: &Place,
    ) -> Option<Result<Self, Error>> {
        let located = match place {
            Place::Device(path) => host.resolve(path).map(|path| (path, None)),
            Place::Partition { disk, number } => by_number(host, disk.as_deref(), number.get()),
            Place::File(_) => return None,
        };
        let found = located.and_then(|(path, on_disk)| {
            let identity = Identity::of(&fs::metadata(&path)?)
                .ok_or_else(|| io::Error::other("not a block device or a plain file"))?;
            let on_disk = on_disk.or_else(|| {
                let (disk, number) = mounts::place_on_disk(host, identity.device()?)?;
                Some((host.resolve(disk).ok()?, number))
            });
            Ok(Self {
                slot,
                part: part.clone(),
                configured: place.clone(),
                path,
                identity,
                on_disk,
            })
        });
        Some(found.map_err(|cause| {
            Error::SlotUnknown(format!("slot {slot} ({place}): {cause}; check slots.{slot}.{part}"))
        }))
    }

    /// The key of the configuration that names it.
    pub(crate) fn key(&self) -> String {
        format!("slots.{}.{}", self.slot, self.part)
    }

    pub(crate) fn device(&self) -> Option<Dev> {
        self.identity.device()
    }

    pub(crate) fn size(&self, host: &Host) -> Result<u64, Error> {
        let size = File::open(&self.path).and_then(|mut file| file.seek(SeekFrom::End(0)));
        size.map_err(|cause| self.cannot_open(host, &cause))
    }

    /// Refuses one that is mounted or mapped. It opens the device only to read: when one that was
    /// open for writing is closed, udev probes it again and may repoint its links.
    pub(super) fn check_unused(&self, host: &Host) -> Result<(), Error> {
        let mut options = File::options();
        match self.identity {
            Identity::Device(_) => drop(options.custom_flags(OFlags::EXCL.bits().cast_signed())),
            Identity::File { .. } => self.not_behind_a_loop(host)?,
        }
        options
            .read(true)
            .open(&self.path)
            .map(drop)
            .map_err(|cause| self.cannot_open(host, &cause))
    }

    /// Opens it for writing, and writes nothing.
    pub(super) fn check_writable(&self, host: &Host) -> Result<(), Error> {
        let opened = File::options().write(true).open(&self.path);
        opened.map(drop).map_err(|cause| self.cannot_open(host, &cause))
    }

    /// The kernel has no exclusive open for a plain file, which is mounted through a loop device.
    fn not_behind_a_loop(&self, host: &Host) -> Result<(), Error> {
        let devices = host.resolve("/sys/block").and_then(fs::read_dir);
        for name in devices.into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let name = name.display();
            let file = host.read_text(format!("/sys/block/{name}/loop/backing_file"));
            if file.is_ok_and(|file| Identity::at(host, file.trim_end()) == Some(self.identity)) {
                return Err(Error::SlotBusy(format!("{self} is in use by /dev/{name}: detach it")));
            }
        }
        Ok(())
    }

    fn cannot_open(&self, host: &Host, cause: &io::Error) -> Error {
        if cause.kind() != io::ErrorKind::ResourceBusy {
            return Error::SlotUnknown(format!("cannot open {self}: {cause}"));
        }
        let mounts = Mounts::of(host);
        Error::SlotBusy(match self.device().and_then(|device| mounts.of_device(device)) {
            Some(mount) => format!("{self} is mounted at {}: unmount it", mount.point.display()),
            None => format!("{self} is mounted or otherwise in use: release it"),
        })
    }
}

/// For messages: `slot b (/dev/mmcblk0p3)`, or `part boot of slot b (/dev/mmcblk0p2)`.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.part.is_system() {
            write!(f, "part {} of ", self.part)?;
        }
        write!(f, "slot {} ({})", self.slot, self.configured)
    }
}

/// Linux names a partition after its disk: `sda` has `sda2`, and `nvme0n1` has `nvme0n1p2`.
fn by_number(
    host: &Host,
    disk: Option<&Path>,
    number: u32,
) -> io::Result<(PathBuf, Option<(PathBuf, u32)>)> {
    let disk = disk.map(Path::to_owned).or_else(|| Mounts::of(host).system_disk(host));
    let unknown =
        || io::Error::other("cannot tell which disk the system runs from, so give `disk`");
    let disk = host.resolve(disk.ok_or_else(unknown)?)?;
    let mut path = disk.clone().into_os_string();
    let ends_in_digit = path.as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
    path.push(format!("{}{number}", if ends_in_digit { "p" } else { "" }));
    Ok((path.into(), Some((disk, number))))
}
