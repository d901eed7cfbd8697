//! Opens an ext2, ext3 or ext4 file system as a bootloader does: with no regard for its journal.
//!
//! A root that was not unmounted cleanly asks for its journal to be replayed, and ext4-view refuses
//! the journals of ext3 and of 32-bit ext4. A file that came with the image is never in the journal.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc::{CRC_32_ISCSI, Crc};
use ext4_view::{Ext4, Ext4Read};

/// Both the offset and the length of the superblock.
const SUPERBLOCK: usize = 1024;
/// The offsets of `s_feature_incompat` and `s_checksum` in it.
const FEATURES: usize = 0x60;
const CHECKSUM: usize = 0x3fc;
const NEEDS_RECOVERY: u8 = 0x4;

pub(super) fn open_without_journal(path: &Path) -> io::Result<Ext4> {
    Ext4::load(Box::new(SeemsClean(File::open(path)?))).map_err(io::Error::other)
}

/// Reads a file system, and clears `needs_recovery` in the copy of its superblock.
struct SeemsClean(File);

impl Ext4Read for SeemsClean {
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.0.read_exact_at(bytes, offset)?;
        if (offset, bytes.len()) == (SUPERBLOCK as u64, SUPERBLOCK) {
            let (fields, stored) = bytes.split_at_mut(CHECKSUM);
            let was_intact = *stored == checksum(fields);
            fields[FEATURES] &= !NEEDS_RECOVERY;
            if was_intact {
                stored.copy_from_slice(&checksum(fields));
            }
        }
        Ok(())
    }
}

/// CRC-32C, without the final inversion.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    (!Crc::<u32>::new(&CRC_32_ISCSI).checksum(bytes)).to_le_bytes()
}
