//! The host's mounts, and the block devices that they rest on.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, major, makedev, minor};

use crate::Host;

/// Deeper than any real stack of overlays or device-mapper targets.
const MAX_DEPTH: usize = 8;

/// A line of `mountinfo`.
#[derive(Debug)]
pub(crate) struct Mount {
    pub(crate) device: Dev,
    pub(crate) point: PathBuf,
    pub(crate) fs_type: String,
    source: String,
    options: String,
}

/// The mounts that the host's init sees, in the order in which they were made.
pub(crate) struct Mounts(Vec<Mount>);

impl Mounts {
    /// Empty if the host does not say.
    pub(crate) fn of(host: &Host) -> Self {
        let text = host.read_text("/proc/1/mountinfo").unwrap_or_default();
        Self(text.lines().filter_map(Mount::parse).collect())
    }

    /// The mount that holds the host's `path`.
    pub(crate) fn holding(&self, host: &Host, path: &Path) -> Option<&Mount> {
        let path = Path::new("/").join(host.resolve(path).ok()?.strip_prefix(host.root()).ok()?);
        let above = self.0.iter().filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    pub(crate) fn of_device(&self, device: Dev) -> Option<&Mount> {
        self.0.iter().find(|mount| mount.device == device)
    }

    /// The devices from which the host reads `/` and `/usr`, and all that those are mapped onto.
    pub(crate) fn under_system(&self, host: &Host) -> Vec<Dev> {
        let mut devices = self.under_usr(host);
        devices.extend(self.under_root(host));
        with_backing(host, devices)
    }

    /// The host's path of the disk with `/usr`, or else of that with `/`.
    pub(crate) fn system_disk(&self, host: &Host) -> Option<PathBuf> {
        let disk_under = |devices| {
            with_backing(host, devices).into_iter().find_map(|device| place_on_disk(host, device))
        };
        Some(disk_under(self.under_usr(host)).or_else(|| disk_under(self.under_root(host)))?.0)
    }

    /// systemd-sysext lays an overlay over `/usr`, so every mount at that point counts.
    fn under_usr(&self, host: &Host) -> Vec<Dev> {
        let mounts = self.0.iter().filter(|mount| mount.point == Path::new("/usr"));
        mounts
            .flat_map(|mount| [Some(mount.device), block_device(host, &mount.source)])
            .flatten()
            .collect()
    }

    fn under_root(&self, host: &Host) -> Vec<Dev> {
        let mut devices: Vec<_> = fs::metadata(host.root()).map(|m| m.dev()).into_iter().collect();
        let Some(root) = self.holding(host, Path::new("/")) else { return devices };
        // If `/` is an overlay, the system is in its lower directories. One that was mounted in the
        // initramfs is often gone, and its path now leads into some other mount. So a lower
        // directory counts only if it is itself a mount point.
        let lower = root.lower_directories();
        let lower = self.0.iter().filter(|mount| lower.contains(&mount.point));
        for mount in lower.chain([root]) {
            devices.push(mount.device);
            // btrfs reports a device number of its own.
            devices.extend(block_device(host, &mount.source));
        }
        devices
    }
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' '), file_system.split(' '));
        Some(Self {
            device: device_number(mount.nth(2)?)?,
            point: unescape(mount.nth(1)?).into(),
            fs_type: file_system.next()?.to_owned(),
            source: unescape(file_system.next()?),
            options: file_system.next()?.to_owned(),
        })
    }

    fn lower_directories(&self) -> Vec<PathBuf> {
        let options = self.options.split(',').filter_map(|option| option.split_once('='));
        let lists = options.filter(|(name, _)| matches!(*name, "lowerdir" | "lowerdir+"));
        lists.flat_map(|(_, list)| list.split(':')).map(|path| unescape(path).into()).collect()
    }
}

fn unescape(field: &str) -> String {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", r"\")
}

/// Reads `major:minor`.
pub(crate) fn device_number(text: &str) -> Option<Dev> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

fn block_device(host: &Host, path: &str) -> Option<Dev> {
    let metadata = fs::metadata(host.resolve(path).ok()?).ok()?;
    metadata.file_type().is_block_device().then(|| metadata.rdev())
}

/// The host's path of a device's entry in sysfs.
pub(crate) fn sysfs(device: Dev, entry: &str) -> String {
    format!("/sys/dev/block/{}:{}/{entry}", major(device), minor(device))
}

/// If `device` is a partition: its disk, and the byte of the disk at which it starts.
pub(crate) fn partition(host: &Host, device: Dev) -> Option<(Dev, u64)> {
    // sysfs counts in units of 512 bytes, whatever the disk's sector size.
    let start: u64 = host.read_text(sysfs(device, "start")).ok()?.trim().parse().ok()?;
    Some((device_number(&host.read_text(sysfs(device, "../dev")).ok()?)?, start * 512))
}

/// The path of the disk that `device` is, or is a partition of, or is mapped onto.
pub(crate) fn disk_name(host: &Host, device: Dev) -> Option<String> {
    let lowest = with_backing(host, vec![device]).pop()?;
    name_of(host, partition(host, lowest).map_or(lowest, |(disk, _)| disk))
}

/// If `device` is a partition: the host's path of its disk, and its number.
pub(crate) fn place_on_disk(host: &Host, device: Dev) -> Option<(PathBuf, u32)> {
    let number = host.read_text(sysfs(device, "partition")).ok()?.trim().parse().ok()?;
    Some((name_of(host, partition(host, device)?.0)?.into(), number))
}

fn name_of(host: &Host, device: Dev) -> Option<String> {
    let uevent = host.read_text(sysfs(device, "uevent")).ok()?;
    uevent.lines().find_map(|line| Some(format!("/dev/{}", line.strip_prefix("DEVNAME=")?)))
}

/// `devices`, and all that they are mapped onto by dm-verity, dm-crypt, LVM or RAID.
pub(crate) fn with_backing(host: &Host, mut devices: Vec<Dev>) -> Vec<Dev> {
    let backing = |&device: &Dev| {
        let entries = host.resolve(sysfs(device, "slaves")).and_then(fs::read_dir);
        entries.into_iter().flatten().filter_map(move |entry| {
            let entry = format!("slaves/{}/dev", entry.ok()?.file_name().display());
            device_number(&host.read_text(sysfs(device, &entry)).ok()?)
        })
    };
    let mut layer = devices.clone();
    for _ in 0..MAX_DEPTH {
        layer = layer.iter().flat_map(backing).collect();
        devices.extend(&layer);
    }
    devices
}
