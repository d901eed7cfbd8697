//! How long a file system says that it is.
//!
//! An image that was cut before its checksum was taken passes every other check. It may even boot,
//! and then fail on whichever files lay past the cut.

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// Also ext2 and ext3.
    Ext4,
    SquashFs,
    Erofs,
    Xfs,
    Btrfs,
    F2fs,
    Fat,
}

impl FileSystem {
    /// The file system that starts with these bytes, if it is one that we know.
    pub fn of(head: &[u8]) -> Option<Self> {
        let head = Head(head);
        // The magic numbers of ext4 and FAT are short enough to occur in an encrypted image.
        let is_ext4 = head.has(1080, b"\x53\xef") && head.le(1048, 4).is_some_and(|log| log <= 6);
        let is_fat =
            head.has(510, b"\x55\xaa") && (head.has(54, b"FAT1") || head.has(82, b"FAT32"));
        let candidates = [
            (head.has(0, b"hsqs"), Self::SquashFs),
            (head.has(0, b"XFSB"), Self::Xfs),
            (head.has(1024, b"\xe2\xe1\xf5\xe0"), Self::Erofs),
            (head.has(1024, b"\x10\x20\xf5\xf2"), Self::F2fs),
            (is_ext4, Self::Ext4),
            (is_fat, Self::Fat),
            (head.has(0x1_0040, b"_BHRfS_M"), Self::Btrfs),
        ];
        candidates.into_iter().find_map(|(matches, kind)| matches.then_some(kind))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::SquashFs => "SquashFS",
            Self::Erofs => "EROFS",
            Self::Xfs => "XFS",
            Self::Btrfs => "Btrfs",
            Self::F2fs => "F2FS",
            Self::Fat => "FAT",
        }
    }

    /// In bytes. The comments give the kernel's names for the fields.
    fn length(self, head: &Head) -> Option<u64> {
        let power_of_two = |log: u64| 1_u64.checked_shl(u32::try_from(log).ok()?);
        let (blocks, block_size) = match self {
            // s_blocks_count_lo, with s_blocks_count_hi under the feature 64bit; s_log_block_size
            Self::Ext4 => {
                let high = if head.le(1120, 4)? & 0x80 == 0 { 0 } else { head.le(1360, 4)? };
                (high << 32 | head.le(1028, 4)?, power_of_two(10 + head.le(1048, 4)?)?)
            }
            // bytes_used, which is here since s_major 4
            Self::SquashFs => (head.le(40, 8).filter(|_| head.le(28, 2) == Some(4))?, 1),
            // blocks; blkszbits
            Self::Erofs => (head.le(1060, 4)?, power_of_two(head.le(1036, 1)?)?),
            // sb_dblocks; sb_blocksize
            Self::Xfs => (head.be(8, 8)?, head.be(4, 4)?),
            // dev_item.total_bytes
            Self::Btrfs => (head.le(0x1_00d1, 8)?, 1),
            // block_count; log_blocksize
            Self::F2fs => (head.le(1060, 8)?, power_of_two(head.le(1040, 4)?)?),
            // sectors, or total_sect where that is 0; sector_size
            Self::Fat => (head.le(19, 2).filter(|n| *n > 0).or(head.le(32, 4))?, head.le(11, 2)?),
        };
        blocks.checked_mul(block_size)
    }
}

/// Refuses an image of `length` bytes that is shorter than the file system in its `head`.
pub fn check_length(head: &[u8], length: u64) -> Result<(), Error> {
    let Some(kind) = FileSystem::of(head) else { return Ok(()) };
    match kind.length(&Head(head)) {
        Some(needed) if needed > length => {
            Err(Error::CutShort { file_system: kind.name(), needed, length })
        }
        _ => Ok(()),
    }
}

struct Head<'a>(&'a [u8]);

impl Head<'_> {
    fn has(&self, offset: usize, magic: &[u8]) -> bool {
        self.0.get(offset..offset + magic.len()) == Some(magic)
    }

    /// A little-endian number of `width` bytes.
    fn le(&self, offset: usize, width: usize) -> Option<u64> {
        Some(self.0.get(offset..offset + width)?.iter().rev().fold(0, append_byte))
    }

    /// A big-endian number of `width` bytes.
    fn be(&self, offset: usize, width: usize) -> Option<u64> {
        Some(self.0.get(offset..offset + width)?.iter().fold(0, append_byte))
    }
}

fn append_byte(number: u64, byte: &u8) -> u64 {
    number << 8 | u64::from(*byte)
}
