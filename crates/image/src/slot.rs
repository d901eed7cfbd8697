//! A block device or a file of fixed size, held exclusively and used past the page cache.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::Error;

pub(crate) const BLOCK: usize = 2 << 20;
/// What direct I/O asks of addresses, offsets and lengths.
const ALIGNMENT: usize = 4096;

/// Memory for one transfer, aligned for direct I/O.
pub(crate) struct Block {
    memory: Vec<u8>,
    start: usize,
    pub length: usize,
}

impl Block {
    pub(crate) fn new() -> Self {
        let memory = vec![0; BLOCK + ALIGNMENT];
        Self { start: memory.as_ptr().align_offset(ALIGNMENT), memory, length: 0 }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.length]
    }

    pub(crate) fn space(&mut self, length: usize) -> &mut [u8] {
        &mut self.memory[self.start..][..length]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Slot {
    file: File,
    pub path: PathBuf,
    pub capacity: u64,
}

impl Slot {
    pub(crate) fn open(path: &Path, access: Access) -> Result<Self, Error> {
        let slot = path.to_owned();
        match open_exclusively(path, access) {
            Ok((file, capacity)) => Ok(Self { file, path: slot, capacity }),
            Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => {
                Err(Error::SlotBusy { slot })
            }
            Err(cause) => Err(Error::SlotUnusable { slot, cause }),
        }
    }

    /// `exact` says whether `needed` is the image's whole length, or only a part of it.
    pub(crate) fn check_fit(&self, needed: u64, exact: bool) -> Result<(), Error> {
        if needed <= self.capacity {
            return Ok(());
        }
        Err(Error::TooLarge { slot: self.path.clone(), capacity: self.capacity, needed, exact })
    }

    pub(crate) fn write(&self, block: &Block, offset: u64) -> Result<(), Error> {
        self.check_fit(offset + block.length as u64, false)?;
        self.transfer(block.length, || self.file.write_all_at(block.bytes(), offset))
            .map_err(|cause| Error::Write { slot: self.path.clone(), cause })
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.file.sync_all().map_err(|cause| Error::Write { slot: self.path.clone(), cause })
    }

    pub(crate) fn read(&self, block: &mut Block, offset: u64, length: usize) -> Result<(), Error> {
        block.length = length;
        self.transfer(length, || self.file.read_exact_at(block.space(length), offset))
            .map_err(|cause| Error::ReadBack { slot: self.path.clone(), cause })
    }

    /// Uses direct I/O. For an odd last block, or where the file system has none, it empties the
    /// cache instead: before, so that a read reaches the device, and after, so that none piles up.
    fn transfer(&self, length: usize, mut io: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        if length.is_multiple_of(ALIGNMENT) {
            match cache::bypass(&self.file, true).and_then(|()| io()) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                done => return done,
            }
        }
        cache::bypass(&self.file, false)?;
        cache::empty(&self.file)?;
        io()?;
        cache::empty(&self.file)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // A child between fork and exec shares the descriptor, and would keep the lock.
        let _ = self.file.unlock();
    }
}

fn open_exclusively(path: &Path, access: Access) -> io::Result<(File, u64)> {
    let kind = path.metadata()?.file_type();
    let mut options = File::options();
    options.read(true).write(access == Access::Write);
    let mut file = if kind.is_block_device() {
        // The kernel refuses this while the device is mounted, and a mount while we hold it.
        options.custom_flags(OFlags::EXCL.bits().cast_signed()).open(path)?
    } else if kind.is_file() {
        let file = options.open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::ErrorKind::ResourceBusy.into(),
            TryLockError::Error(error) => error,
        })?;
        file
    } else {
        return Err(io::Error::other("it is neither a block device nor a regular file"));
    };
    let capacity = file.seek(SeekFrom::End(0))?;
    Ok((file, capacity))
}

#[cfg(target_os = "linux")]
mod cache {
    use std::fs::File;
    use std::io;

    use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};

    pub(super) fn bypass(file: &File, on: bool) -> io::Result<()> {
        Ok(fcntl_setfl(file, if on { OFlags::DIRECT } else { OFlags::empty() })?)
    }

    pub(super) fn empty(file: &File) -> io::Result<()> {
        file.sync_data()?;
        Ok(fadvise(file, 0, None, Advice::DontNeed)?)
    }
}

/// The kubectl plugin builds on other systems too, and opens no slot.
#[cfg(not(target_os = "linux"))]
mod cache {
    pub(super) fn bypass(_: &std::fs::File, _: bool) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn empty(_: &std::fs::File) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
