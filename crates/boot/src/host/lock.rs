//! What the agent, the guard and the host commands share under `/run/osupgrade`.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::cannot;
use crate::{Error, Host, Slot, durable};

const DIRECTORY: &str = "/run/osupgrade";

/// Whoever writes a slot or the bootloader's variables holds this, from the read that the write
/// depends on. Dropping it unlocks.
///
/// It is an `flock`, so it ends with its process, and two threads exclude each other too.
#[derive(Debug)]
pub struct Lock {
    file: File,
    record: PathBuf,
    boot_id: String,
}

/// An image that was written to a slot and verified during this boot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StagedRecord {
    pub slot: Slot,
    /// Of the file as downloaded.
    pub checksum: String,
    /// Of the first `size` bytes of the slot.
    pub digest: String,
    pub size: u64,
    /// Where the expected digest came from: the checksum of an index, or `status`. `None` means the
    /// downloaded file itself.
    #[serde(rename = "witness", default, skip_serializing_if = "Option::is_none")]
    pub digest_source: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct RecordFile {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(flatten)]
    staged: StagedRecord,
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

    /// What is staged. A record that is damaged, or left from another boot, counts as none.
    ///
    /// To act on the answer, hold the lock.
    pub fn staged(&self) -> Option<StagedRecord> {
        let text = self.read_text(format!("{DIRECTORY}/staged.json")).ok()?;
        let record: RecordFile = serde_json::from_str(&text).ok()?;
        (record.boot_id == self.boot_id().ok()?).then_some(record.staged)
    }

    fn open_lock(&self) -> Result<Lock, Error> {
        let boot_id = self.boot_id()?;
        let open = || {
            let directory = self.resolve(DIRECTORY)?;
            fs::create_dir_all(&directory)?;
            let file = File::options().create(true).append(true).open(directory.join("lock"))?;
            Ok(Lock { file, record: directory.join("staged.json"), boot_id })
        };
        open().map_err(cannot(Error::Host, "create a lock in", DIRECTORY.as_ref()))
    }
}

impl Lock {
    /// Forgets what is staged. Every writer of a slot does this first.
    pub fn erase_staged(&self) -> Result<(), Error> {
        match fs::remove_file(&self.record) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            other => other.map_err(cannot(Error::Host, "remove", &self.record)),
        }
    }

    /// Records an image, once it has been read back from the slot.
    pub fn record_staged(&self, staged: &StagedRecord) -> Result<(), Error> {
        let record = RecordFile { boot_id: self.boot_id.clone(), staged: staged.clone() };
        let write = || durable::replace(&self.record, &serde_json::to_vec(&record)?);
        write().map_err(cannot(Error::Host, "write", &self.record))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file would not unlock it while a process that another thread has forked, and
        // that has yet to exec, still has a copy of the descriptor.
        self.file.unlock().ok();
    }
}
