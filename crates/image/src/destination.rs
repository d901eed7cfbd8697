//! Where the parts of a release go: each to a partition, or to a file on a mounted boot partition.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use osupgrade_catalog::{Part, PartName};

use crate::Error;
use crate::slot::{Access, Room, Slot};

pub type Destinations = BTreeMap<PartName, Destination>;

#[derive(Clone, Debug)]
pub struct Destination {
    pub idle: PathBuf,
    /// The same part of the running slot. It is only ever read.
    pub running: PathBuf,
    /// `None` for a partition, or for a file of fixed size that stands for one.
    pub file: Option<FileSpace>,
}

/// The space for a file that is created, or made as long as its part. In bytes.
#[derive(Clone, Copy, Debug)]
pub struct FileSpace {
    /// On its file system.
    pub free: u64,
    /// The length of the file that it takes the place of.
    pub replaced: u64,
}

impl Destination {
    pub fn partition(idle: impl Into<PathBuf>, running: impl Into<PathBuf>) -> Self {
        Self { idle: idle.into(), running: running.into(), file: None }
    }

    pub(crate) fn is_file(&self) -> bool {
        self.file.is_some()
    }

    /// How much `part` may have once decoded. It fails if something else is using the partition.
    pub(crate) fn room(&self, part: &Part) -> Result<Room, Error> {
        match part.size.filter(|_| self.is_file()) {
            Some(capacity) => Ok(Room { path: self.idle.clone(), capacity }),
            None => Ok(Slot::open(&self.idle, Access::Read)?.room()),
        }
    }

    /// A file keeps its old content as far as it is long enough, since a delta can reuse that.
    pub(crate) fn open(&self, part: &Part) -> Result<Slot, Error> {
        if let Some(size) = part.size.filter(|_| self.is_file()) {
            self.set_length(size)?;
        }
        Slot::open(&self.idle, Access::Write)
    }

    /// Makes the file and its name durable, at this length.
    pub(crate) fn set_length(&self, length: u64) -> Result<(), Error> {
        let resize = || {
            let file = File::options().write(true).create(true).truncate(false).open(&self.idle)?;
            file.set_len(length)?;
            file.sync_all()?;
            File::open(self.idle.parent().unwrap_or(Path::new("/")))?.sync_all()
        };
        resize().map_err(|cause: io::Error| Error::Write { slot: self.idle.clone(), cause })
    }

    pub(crate) fn erase_head(&self) -> Result<(), Error> {
        if self.is_file() && fs::exists(&self.idle).is_ok_and(|exists| !exists) {
            return Ok(());
        }
        Slot::open(&self.idle, Access::Write)?.erase_head()
    }
}

/// Gives each part its destination. With a part left out, a slot would mix two releases.
pub(crate) fn pair<'a, T>(
    parts: &'a BTreeMap<PartName, T>,
    slot: &'a Destinations,
) -> Result<Vec<(&'a PartName, &'a T, &'a Destination)>, Error> {
    if !parts.keys().eq(slot.keys()) {
        let (release, slot) = (PartName::list(parts.keys()), PartName::list(slot.keys()));
        return Err(Error::OtherParts { release, slot });
    }
    Ok(parts.iter().zip(slot.values()).map(|((name, part), place)| (name, part, place)).collect())
}

/// Checks that the files fit together, as they usually share one boot partition.
pub(crate) fn check_room(parts: &[(&PartName, &Part, &Destination)]) -> Result<(), Error> {
    let mut taken = 0_u64;
    for (name, part, destination) in parts {
        let Some(FileSpace { free, replaced }) = destination.file else { continue };
        let needed = part.size.ok_or_else(|| Error::SizeUnknown((*name).clone()))?;
        let room = free.saturating_sub(taken) + replaced;
        if needed > room {
            return Err(Error::NoRoom { file: destination.idle.clone(), room, needed });
        }
        taken += needed.saturating_sub(replaced);
    }
    Ok(())
}
