//! What the idle slot holds. A mistake in `slots` must not cost someone their data.
//!
//! A half-written slot is never taken for data, because staging erases the first 128 KiB before
//! anything else and every signature here lies within them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ext4_view::{Ext4, Ext4Error};

use super::ext4;
use crate::error::cannot;
use crate::slots::Partition;
use crate::{Error, Finding, Hazard, Host, SlotDevices};

const HEAD: usize = 128 << 10;

/// Any one of these makes an ext4 file system a system: a root, a `/usr`, or an OSTree sysroot.
const SIGNS_OF_A_SYSTEM: [&str; 5] =
    ["/etc/os-release", "/usr/lib/os-release", "/lib/os-release", "/sbin/init", "/ostree/deploy"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Ext4,
    Xfs,
    Btrfs,
    /// Holds the length in bytes of the entries that an empty allocation table has.
    Fat(usize),
    /// SquashFS or EROFS, which are built from a directory and never hold a machine's own data.
    /// Holds the kernel's name for it.
    ReadOnly(&'static str),
    /// A format whose content we cannot read, and which a system may have.
    Opaque(&'static str),
    /// A format that no slot's image has.
    NeverASystem(&'static str),
}

/// The offset and the bytes by which each format is known. The first match counts.
const SIGNATURES: [(usize, &[u8], Format); 21] = [
    (512, b"EFI PART", Format::NeverASystem("a partition table")),
    (4096, b"EFI PART", Format::NeverASystem("a partition table")),
    (0, b"hsqs", Format::ReadOnly("squashfs")),
    (1024, b"\xe2\xe1\xf5\xe0", Format::ReadOnly("erofs")),
    (0, b"XFSB", Format::Xfs),
    (0x1_0040, b"_BHRfS_M", Format::Btrfs),
    (54, b"FAT12   ", Format::Fat(3)),
    (54, b"FAT16   ", Format::Fat(4)),
    (82, b"FAT32   ", Format::Fat(12)),
    (1024, b"\x10\x20\xf5\xf2", Format::Opaque("an F2FS file system")),
    (0, b"LUKS\xba\xbe", Format::Opaque("an encrypted LUKS volume")),
    (3, b"NTFS    ", Format::NeverASystem("an NTFS file system")),
    (3, b"EXFAT   ", Format::NeverASystem("an exFAT file system")),
    (512, b"LABELONE", Format::NeverASystem("an LVM physical volume")),
    (0, b"\xfc\x4e\x2b\xa9", Format::NeverASystem("a member of a RAID array")),
    (4096, b"\xfc\x4e\x2b\xa9", Format::NeverASystem("a member of a RAID array")),
    (0, b"bluestore block device", Format::NeverASystem("a Ceph OSD")),
    (0x4000, b"\x01\x01\0\0\0\0\0\0\0\0\0\x01", Format::NeverASystem("a member of a ZFS pool")),
    (4086, b"SWAPSPACE2", Format::NeverASystem("swap space")),
    (257, b"ustar", Format::NeverASystem("a tar archive")),
    // Two bytes could match by chance inside another format, so this one comes last.
    (1080, b"\x53\xef", Format::Ext4),
];

/// The hazard `ForeignData`, if the idle slot holds something that is plainly no part of a system.
pub fn inspect_idle_content(slots: &SlotDevices) -> Result<Option<Finding>, Error> {
    let pairs = slots.pairs(slots.running()?.other());
    pairs
        .map(|(idle, running)| foreign_data(slots.host(), idle, running))
        .find_map(Result::transpose)
        .transpose()
}

fn foreign_data(
    host: &Host,
    idle: &Partition,
    running: &Partition,
) -> Result<Option<Finding>, Error> {
    let head_of = |Partition { path, .. }: &Partition| {
        read_head(path).map_err(cannot(Error::SlotUnknown, "read", path))
    };
    let head = head_of(idle)?;
    let Some(format) = format_of(&head) else { return Ok(None) };

    // Where we cannot look for files, a slot counts as a system if it is the running slot's twin.
    // A data partition that was named by mistake hardly ever has the same format and size.
    let is_twin =
        format_of(&head_of(running)?) == Some(format) && idle.size(host)? == running.size(host)?;
    let unless = |harmless: bool, content: &str| (!harmless).then(|| content.to_owned());
    let foreign = match format {
        Format::ReadOnly(_) => None,
        // A partition with a kernel or an application has files, and no os-release.
        Format::Ext4 | Format::Fat(_) if is_twin && !idle.part.is_system() => None,
        Format::Ext4 => foreign_files(&idle.path).unwrap_or_else(|_| {
            // Files may be hidden in a journal that cannot be replayed, so only a system will do.
            let files = ext4::open_without_journal(&idle.path);
            let is_harmless = is_twin || files.is_ok_and(|files| has_a_system(&files));
            unless(is_harmless, "an ext4 file system that cannot be read")
        }),
        Format::Xfs => unless(is_twin || is_empty_xfs(&head), "an XFS file system with files"),
        Format::Btrfs => unless(is_twin || is_new_btrfs(&head), "a btrfs file system in use"),
        Format::Fat(reserved) => {
            unless(is_empty_fat(&head, reserved), "a FAT file system with files")
        }
        Format::Opaque(content) => unless(is_twin, content),
        Format::NeverASystem(content) => Some(content.to_owned()),
    };
    Ok(foreign.map(|content| {
        let message = format!(
            "{idle} holds {content}, which an upgrade would destroy: correct {}, or erase the \
             slot with `wipefs --all`",
            idle.key()
        );
        Finding::hazard(Hazard::ForeignData, message)
    }))
}

/// The first [`HEAD`] bytes, padded with zeros.
pub(super) fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(HEAD as u64).read_to_end(&mut head)?;
    head.resize(HEAD, 0);
    Ok(head)
}

pub(super) fn format_of(head: &[u8]) -> Option<Format> {
    let known = SIGNATURES.iter().find(|(offset, magic, _)| head[*offset..].starts_with(magic));
    match known.map(|(.., format)| *format) {
        // fdisk can leave the superblock of an earlier file system behind the table that it writes.
        None | Some(Format::Ext4) if has_dos_partitions(head) => {
            Some(Format::NeverASystem("a partition table"))
        }
        format => format,
    }
}

fn has_dos_partitions(head: &[u8]) -> bool {
    let entries = || head[446..510].chunks(16);
    head[510..512] == [0x55, 0xaa]
        && entries().all(|entry| matches!(entry[0], 0 | 0x80))
        && entries().any(|entry| entry[4] != 0)
}

/// Describes an ext2, ext3 or ext4 file system that has files but no system.
fn foreign_files(path: &Path) -> Result<Option<String>, Ext4Error> {
    let file_system = Ext4::load_from_path(path)?;
    if has_a_system(&file_system) {
        return Ok(None);
    }
    for entry in file_system.read_dir("/")? {
        let name = entry?.file_name().display().to_string();
        if ![".", "..", "lost+found"].contains(&name.as_str()) {
            return Ok(Some(format!("an ext4 file system with /{name} and no os-release")));
        }
    }
    Ok(None)
}

fn has_a_system(file_system: &Ext4) -> bool {
    SIGNS_OF_A_SYSTEM.iter().any(|&path| file_system.symlink_metadata(path).is_ok())
}

fn bytes_at<const N: usize>(head: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| head[offset + index])
}

/// A new XFS uses three inodes: its root directory, and two for the real-time section.
fn is_empty_xfs(head: &[u8]) -> bool {
    let [allocated, free] = [128, 136].map(|offset| u64::from_be_bytes(bytes_at(head, offset)));
    allocated.saturating_sub(free) <= 3
}

/// `mkfs.btrfs` 6.2 commits six transactions. Small files are kept in the metadata and use no more
/// space, so after any further transaction the file system has to count as used.
fn is_new_btrfs(head: &[u8]) -> bool {
    let [generation, used] =
        [0x1_0048, 0x1_0078].map(|offset| u64::from_le_bytes(bytes_at(head, offset)));
    generation <= 6 && used <= 256 << 10
}

/// Whether the allocation table has no cluster in use, as far as it lies within the head.
fn is_empty_fat(head: &[u8], reserved: usize) -> bool {
    let field = |offset| usize::from(u16::from_le_bytes(bytes_at(head, offset)));
    let (sector_size, first_sector) = (field(11), field(14));
    // FAT32 has a zero here, and a wider field further on.
    let sectors = match field(22) {
        0 => field(36) | field(38) << 16,
        sectors => sectors,
    };
    let end = (first_sector + sectors).saturating_mul(sector_size).min(HEAD);
    let table = head.get(first_sector * sector_size + reserved..end);
    table.is_some_and(|table| table.iter().all(|&byte| byte == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(fields: &[(usize, [u8; 8])]) -> Vec<u8> {
        let mut head = vec![0; HEAD];
        for (offset, bytes) in fields {
            head[*offset..][..8].copy_from_slice(bytes);
        }
        head
    }

    /// The numbers are those that Debian 12's mkfs.xfs and mkfs.btrfs write, with no file and with
    /// one of five bytes.
    #[test]
    fn one_small_file_makes_xfs_and_btrfs_count_as_used() {
        let xfs = |free: u64| head(&[(128, 64_u64.to_be_bytes()), (136, free.to_be_bytes())]);
        assert_eq!([61, 60].map(|free| is_empty_xfs(&xfs(free))), [true, false]);

        let btrfs = |generation: u64| {
            head(&[(0x1_0048, generation.to_le_bytes()), (0x1_0078, 147_456_u64.to_le_bytes())])
        };
        assert_eq!([6, 7].map(|generation| is_new_btrfs(&btrfs(generation))), [true, false]);
    }
}
