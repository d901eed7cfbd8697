//! A block device or a file of fixed size, used past the page cache.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use rustix::fs::OFlags;

use crate::{Error, sniff};

pub(crate) const TRANSFER: usize = 1 << 20;
/// What direct I/O asks of addresses, offsets and lengths.
const ALIGNMENT: usize = 4096;

/// How much a partition or a file can take.
pub(crate) struct Room {
    pub path: PathBuf,
    pub capacity: u64,
}

impl Room {
    /// `exact` says whether `needed` is the image's whole length, or only a part of it.
    pub(crate) fn check_fit(&self, needed: u64, exact: bool) -> Result<(), Error> {
        if needed <= self.capacity {
            return Ok(());
        }
        Err(Error::TooLarge { slot: self.path.clone(), capacity: self.capacity, needed, exact })
    }
}

/// Memory for one transfer, aligned for direct I/O.
pub(crate) struct Buffer {
    memory: Vec<u8>,
    start: usize,
    pub length: usize,
}

impl Buffer {
    pub(crate) fn new(capacity: usize) -> Self {
        let memory = vec![0; capacity + ALIGNMENT];
        Self { start: memory.as_ptr().align_offset(ALIGNMENT), memory, length: 0 }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.length]
    }

    pub(crate) fn space(&mut self, length: usize) -> &mut [u8] {
        &mut self.memory[self.start..][..length]
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Returns the part that was added.
    fn grow(&mut self, by: usize) -> &mut [u8] {
        self.length += by;
        &mut self.memory[self.start..][self.length - by..self.length]
    }
}

pub(crate) fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(ALIGNMENT).all(|part| *part == [0; ALIGNMENT][..part.len()])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Reading a slot that is in use: the running one.
    Peek,
}

pub(crate) struct Slot {
    file: File,
    /// Direct I/O is a flag of the file, so a transfer that turns it off must be the only one.
    mode: RwLock<()>,
    is_device: bool,
    pub path: PathBuf,
    pub capacity: u64,
}

impl Slot {
    pub(crate) fn open(path: &Path, access: Access) -> Result<Self, Error> {
        let slot = path.to_owned();
        match open(path, access) {
            Ok((file, capacity)) => {
                let is_device = file.metadata().is_ok_and(|about| !about.is_file());
                Ok(Self { file, mode: RwLock::new(()), is_device, path: slot, capacity })
            }
            Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => {
                Err(Error::SlotBusy { slot })
            }
            Err(cause) => Err(Error::SlotUnusable { slot, cause }),
        }
    }

    pub(crate) fn room(&self) -> Room {
        Room { path: self.path.clone(), capacity: self.capacity }
    }

    pub(crate) fn check_fit(&self, needed: u64, exact: bool) -> Result<(), Error> {
        self.room().check_fit(needed, exact)
    }

    pub(crate) fn differs(&self) -> Error {
        Error::SlotDiffers { slot: self.path.clone() }
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: u64) -> Result<(), Error> {
        self.check_fit(offset + buffer.length as u64, false)?;
        // Many disks can zero a range with no transfer and no wear. The read-back checks that too.
        if self.is_device
            && is_zeros(buffer.bytes())
            && direct::zero(&self.file, offset, buffer.length as u64).is_ok()
        {
            return Ok(());
        }
        self.transfer(buffer.length, || self.file.write_all_at(buffer.bytes(), offset))
            .map_err(|cause| Error::Write { slot: self.path.clone(), cause })
    }

    /// Erases the superblock, so that a bootloader that has lost its variables and tries each slot
    /// finds no half-written system here.
    pub(crate) fn erase_head(&self) -> Result<(), Error> {
        let mut zeros = Buffer::new(sniff::HEAD);
        zeros.length = self.capacity.min(sniff::HEAD as u64) as usize;
        self.write(&zeros, 0)?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.file.sync_all().map_err(|cause| Error::Write { slot: self.path.clone(), cause })
    }

    pub(crate) fn read(
        &self,
        buffer: &mut Buffer,
        offset: u64,
        length: usize,
    ) -> Result<(), Error> {
        buffer.length = 0;
        self.read_more(buffer, offset, length)
    }

    /// Fills `bytes` from any offset, by way of `buffer`, which holds one transfer.
    pub(crate) fn read_unaligned(
        &self,
        buffer: &mut Buffer,
        mut offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        for part in bytes.chunks_mut(TRANSFER - ALIGNMENT) {
            let before = (offset % ALIGNMENT as u64) as usize;
            let (start, needed) = (offset - before as u64, before + part.len());
            let aligned = needed.next_multiple_of(ALIGNMENT);
            let fits = start + aligned as u64 <= self.capacity;
            self.read(buffer, start, if fits { aligned } else { needed })?;
            part.copy_from_slice(&buffer.bytes()[before..needed]);
            offset += part.len() as u64;
        }
        Ok(())
    }

    /// Adds `length` bytes to the buffer, even if they cannot be read.
    pub(crate) fn read_more(
        &self,
        buffer: &mut Buffer,
        offset: u64,
        length: usize,
    ) -> Result<(), Error> {
        let space = buffer.grow(length);
        self.transfer(length, || self.file.read_exact_at(space, offset))
            .map_err(|cause| Error::ReadBack { slot: self.path.clone(), cause })
    }

    /// Uses direct I/O. For an odd last block, or where the file system has none, it empties the
    /// cache instead: before, so that a read reaches the device, and after, so that none piles up.
    fn transfer(&self, length: usize, mut io: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        if length.is_multiple_of(ALIGNMENT) {
            let _shared = self.mode.read().unwrap_or_else(PoisonError::into_inner);
            match direct::bypass(&self.file, true).and_then(|()| io()) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                done => return done,
            }
        }
        let _alone = self.mode.write().unwrap_or_else(PoisonError::into_inner);
        direct::bypass(&self.file, false)?;
        direct::empty(&self.file)?;
        io()?;
        direct::empty(&self.file)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // A child between fork and exec shares the descriptor, and would keep the lock.
        let _ = self.file.unlock();
    }
}

/// Opens a slot exclusively, except for [`Access::Peek`].
fn open(path: &Path, access: Access) -> io::Result<(File, u64)> {
    let kind = path.metadata()?.file_type();
    let mut options = File::options();
    options.read(true).write(access == Access::Write);
    let mut file = if !kind.is_block_device() && !kind.is_file() {
        return Err(io::Error::other("it is neither a block device nor a regular file"));
    } else if access == Access::Peek {
        options.open(path)?
    } else if kind.is_block_device() {
        // The kernel refuses this while the device is mounted, and a mount while we hold it.
        options.custom_flags(OFlags::EXCL.bits().cast_signed()).open(path)?
    } else {
        let file = options.open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::ErrorKind::ResourceBusy.into(),
            TryLockError::Error(error) => error,
        })?;
        file
    };
    let capacity = file.seek(SeekFrom::End(0))?;
    Ok((file, capacity))
}

#[cfg(target_os = "linux")]
mod direct {
    use std::fs::File;
    use std::io;

    use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_setfl};

    pub(super) fn bypass(file: &File, on: bool) -> io::Result<()> {
        Ok(fcntl_setfl(file, if on { OFlags::DIRECT } else { OFlags::empty() })?)
    }

    pub(super) fn empty(file: &File) -> io::Result<()> {
        file.sync_data()?;
        Ok(fadvise(file, 0, None, Advice::DontNeed)?)
    }

    pub(super) fn zero(file: &File, offset: u64, length: u64) -> io::Result<()> {
        Ok(fallocate(file, FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE, offset, length)?)
    }
}

/// The kubectl plugin builds on other systems too, and opens no slot.
#[cfg(not(target_os = "linux"))]
mod direct {
    pub(super) fn bypass(_: &std::fs::File, _: bool) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn zero(_: &std::fs::File, _: u64, _: u64) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn empty(_: &std::fs::File) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
