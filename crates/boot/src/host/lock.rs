//! The lock that the agent, the guard and the host commands share under `/run/osupgrade`.

use std::fs::{self, File, TryLockError};

use crate::error::cannot;
use crate::{Error, Host};

pub(super) const DIRECTORY: &str = "/run/osupgrade";

/// Whoever writes a slot or the bootloader's variables holds this, from the read that the write
/// depends on. Dropping it unlocks.
///
/// It is an `flock`, so it ends with its process, and two threads exclude each other too.
#[derive(Debug)]
pub struct Lock {
    file: File,
}

impl Host {
    /// Takes the lock, unless someone else has it. Whoever stages a slot holds it throughout.
    pub fn try_lock(&self) -> Result<Option<Lock>, Error> {
        let lock = self.open_lock()?;
        match lock.file.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(e)) => Err(cannot(Error::Host, "lock", DIRECTORY.as_ref())(e)),
        }
    }

    fn open_lock(&self) -> Result<Lock, Error> {
        // With a wrong hostRoot, this fails before anything is created.
        self.boot_id()?;
        let open = || {
            let directory = self.resolve(DIRECTORY)?;
            fs::create_dir_all(&directory)?;
            let file = File::options().create(true).append(true).open(directory.join("lock"))?;
            Ok(Lock { file })
        };
        open().map_err(cannot(Error::Host, "create a lock in", DIRECTORY.as_ref()))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file would not unlock it while a process that another thread has forked, and
        // that has yet to exec, still has a copy of the descriptor.
        self.file.unlock().ok();
    }
}
