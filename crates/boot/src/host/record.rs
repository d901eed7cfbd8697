//! The record of what the idle slot holds.
//!
//! The copy under `/run` says that the slot was verified during this boot. The copy in the
//! configured `stateDir` outlasts a reboot, and says only what to verify the slot against.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use osupgrade_catalog::{Checksum, PartName, StagedPart, StagedRelease};
use serde::{Deserialize, Serialize};

use super::lock::DIRECTORY;
use crate::error::cannot;
use crate::{Error, Host, Lock, Slot, durable};

const NAME: &str = "staged.json";

/// A stored format, which docs/reference/host-state.md specifies.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(rename = "bootID")]
    boot_id: String,
    slot: Slot,
    checksum: Checksum,
    #[serde(flatten)]
    root: Option<StagedPart>,
    /// Those other than `root`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<PartName, StagedPart>,
}

impl Record {
    fn into_staged(self) -> Option<StagedRelease> {
        let mut parts = self.parts;
        parts.extend(self.root.map(|root| (PartName::root(), root)));
        (!parts.is_empty()).then_some(StagedRelease { checksum: self.checksum, parts })
    }
}

/// A record that is damaged counts as none. To act on one, hold the lock.
impl Host {
    /// What was verified in `slot` during this boot.
    pub fn staged(&self, slot: Slot) -> Option<StagedRelease> {
        let (record, boot_id) = (self.record(DIRECTORY.as_ref(), slot)?, self.boot_id().ok()?);
        (record.boot_id == boot_id).then_some(record)?.into_staged()
    }

    /// What was last staged in `slot`, during any boot.
    pub fn recorded(&self, state_dir: &Path, slot: Slot) -> Option<StagedRelease> {
        self.record(state_dir, slot)?.into_staged()
    }

    /// Records a release, once it has been read back from the slot.
    pub fn record_staged(
        &self,
        _: &Lock,
        state_dir: Option<&Path>,
        slot: Slot,
        staged: &StagedRelease,
    ) -> Result<(), Error> {
        let mut parts = staged.parts.clone();
        let (boot_id, root) = (self.boot_id()?, parts.remove(PartName::ROOT));
        let record = Record { boot_id, slot, checksum: staged.checksum, root, parts };
        self.change_both(state_dir, |path| {
            path.parent().map(durable::create_directory).transpose()?;
            durable::replace(path, &serde_json::to_vec(&record)?)
        })
    }

    /// Forgets what is staged. Every writer of a slot does this first.
    pub fn erase_staged(&self, _: &Lock, state_dir: Option<&Path>) -> Result<(), Error> {
        self.change_both(state_dir, |path| match fs::remove_file(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }

    fn record(&self, directory: &Path, slot: Slot) -> Option<Record> {
        let text = self.read_text(directory.join(NAME)).ok()?;
        serde_json::from_str(&text).ok().filter(|record: &Record| record.slot == slot)
    }

    /// A lasting copy that is missing or out of date costs a download at worst. So a full data
    /// partition does not stop an upgrade.
    fn change_both(
        &self,
        state_dir: Option<&Path>,
        change: impl Fn(&Path) -> io::Result<()>,
    ) -> Result<(), Error> {
        let change_in = |directory: &Path| {
            let path = directory.join(NAME);
            self.resolve(&path).and_then(|path| change(&path)).map_err(cannot(
                Error::Host,
                "write",
                &path,
            ))
        };
        if let Some(Err(error)) = state_dir.map(change_in) {
            tracing::warn!("{error}");
        }
        change_in(DIRECTORY.as_ref())
    }
}
