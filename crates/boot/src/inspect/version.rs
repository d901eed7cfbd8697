//! The version in the idle slot, read from its own os-release. Nothing is written to the slot.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use osupgrade_catalog::{decode_text, os_release_value};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::content::{Format, format_of, read_head};
use super::ext4;
use crate::{Error, SlotDevices};

/// The last one is for a slot that holds only `/usr`.
const OS_RELEASE: [&str; 3] = ["/etc/os-release", "/usr/lib/os-release", "/lib/os-release"];
const MAX_BYTES: u64 = 64 << 10;

/// The value of `key` in the idle slot's os-release. Hold the lock, so that nobody writes the slot.
pub fn idle_version(slots: &SlotDevices, key: &str) -> Result<String, Error> {
    let idle = slots.boot()?.slot.other();
    let name = slots.describe(idle);
    let bytes = os_release_in(&slots.system(idle).path).map_err(|cause| {
        Error::VersionUnknown(format!("cannot read the os-release of {name}: {cause}"))
    })?;
    os_release_value(&decode_text(&bytes), key)
        .map_err(|problem| Error::VersionUnknown(format!("the os-release of {name} {problem}")))
}

fn os_release_in(slot: &Path) -> io::Result<Vec<u8>> {
    match format_of(&read_head(slot)?) {
        // The kernel would replay the journal and free orphans, even for a read-only mount.
        Some(Format::Ext4) => {
            let files = ext4::open_without_journal(slot)?;
            read_first(|path| files.open(path).ok())
        }
        // These have no way to write. The kernel that boots them knows their compression, and the
        // agent's container has none of the tools that unpack them.
        Some(Format::ReadOnly(file_system)) => {
            let root = mount_detached(file_system, slot).map_err(|cause| {
                io::Error::other(format!("its {file_system} cannot be mounted: {cause}"))
            })?;
            // An absolute link must lead into the slot, and not to the running system's file.
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let open =
                |path: &str| openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
            read_first(|path| open(path).ok().map(File::from))
        }
        _ => Err(io::Error::other("it holds no ext4, SquashFS or EROFS file system")),
    }
}

fn read_first<F: Read>(open: impl FnMut(&str) -> Option<F>) -> io::Result<Vec<u8>> {
    let file = OS_RELEASE.into_iter().find_map(open).ok_or(io::Error::other("it has none"))?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A read-only mount that has no mount point. It ends with its descriptor, so a process that is
/// killed leaves nothing mounted.
fn mount_detached(file_system: &str, device: &Path) -> io::Result<OwnedFd> {
    let context = mount::fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", device)?;
    mount::fsconfig_set_flag(&context, "ro")?;
    mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}
