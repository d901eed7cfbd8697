//! Checking, filling and verifying the idle slot.

use std::{path::Path, sync::Arc};

use osupgrade_boot::{Change, Lock};
use osupgrade_image::{Progress, SlotContent, SlotPaths, Source, StageError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Disk, Setback, System, require_none};
use crate::{
    blocking,
    machine::{Record, Witness},
};

impl System {
    /// The preflight, which writes nothing.
    pub(crate) async fn probe(self: &Arc<Self>, source: &Source) -> Result<(), Setback> {
        let stager = self.stager()?;
        let (disk, _lock) = self.claim_to_overwrite().await?;
        Ok(stager.probe(source, disk.idle_path()).await?)
    }

    /// Makes the idle slot unbootable, fills it, verifies it and records that.
    pub(crate) async fn stage(
        self: &Arc<Self>,
        source: &Source,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<Record, Setback> {
        let stager = self.stager()?;
        let (disk, lock) = self.claim_to_overwrite().await?;
        let (disk, lock) = (Arc::new(disk), Arc::new(lock));
        let before_write = {
            let (disk, lock) = (Arc::clone(&disk), Arc::clone(&lock));
            blocking(move || {
                lock.erase_staged()?;
                let disable = Change::Disable(disk.boot.slot.other());
                disk.bootloader.apply(&lock, &disk.boot, &disable).map(drop)
            })
        };
        let slots = SlotPaths { idle: disk.idle_path(), running: disk.slots.path(disk.boot.slot) };
        let record = match stager.stage(source, slots, progress, cancel, before_write).await {
            Ok(SlotContent { digest, length, index }) => {
                let witness = index.map_or(Witness::File, Witness::Index);
                Record { checksum: source.checksum, digest, size: length, witness }
            }
            Err(StageError::Image(error)) => return Err(error.into()),
            Err(StageError::Hook(error)) => return Err(error.into()),
        };
        disk.put_on_record(&lock, &record)?;
        Ok(record)
    }

    /// Reads the idle slot back, and records it if it holds what `record` says.
    pub(crate) async fn verify(
        self: &Arc<Self>,
        record: &Record,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), Setback> {
        let (disk, lock) = self.claim_idle_slot().await?;
        let staged = SlotContent { digest: record.digest, length: record.size, index: None };
        osupgrade_image::verify(disk.idle_path(), &staged, progress, cancel).await?;
        Ok(disk.put_on_record(&lock, record)?)
    }

    /// Takes the idle slot, and checks the host. Staging does this again after the preflight,
    /// because the configuration or the slot's content may have changed in between.
    async fn claim_to_overwrite(self: &Arc<Self>) -> Result<(Disk, Lock), Setback> {
        let (disk, lock) = self.claim_idle_slot().await?;
        let system = Arc::clone(self);
        blocking(move || {
            require_none(system.inspect(&lock)?)?;
            require_none(system.inspect_idle_content(&disk))?;
            Ok((disk, lock))
        })
        .await
    }

    /// Takes the lock, and checks that the idle slot is neither mounted nor a trial's way back.
    async fn claim_idle_slot(self: &Arc<Self>) -> Result<(Disk, Lock), Setback> {
        let system = Arc::clone(self);
        blocking(move || {
            // A host that cannot be read is judged by the next look at it.
            let (disk, lock) = (system.disk().map_err(Setback::Passing)?, system.lock()?);
            let slots = system.slots(&disk).map_err(Setback::Passing)?;
            let idle = disk.boot.slot.other();
            let allowed = slots.state.apply(&disk.boot, &Change::Disable(idle));
            allowed.map_err(osupgrade_boot::Error::from)?;
            disk.slots.open_idle(idle)?;
            Ok((disk, lock))
        })
        .await
    }
}

impl Disk {
    fn idle_path(&self) -> &Path {
        self.slots.path(self.boot.slot.other())
    }

    fn put_on_record(&self, lock: &Lock, record: &Record) -> Result<(), osupgrade_boot::Error> {
        lock.record_staged(&osupgrade_boot::Staged {
            slot: self.boot.slot.other(),
            checksum: record.checksum.to_string(),
            digest: record.digest.to_string(),
            size: record.size,
            witness: match record.witness {
                Witness::File => None,
                Witness::Index(checksum) => Some(checksum.to_string()),
                Witness::Status => Some("status".to_owned()),
            },
        })
    }
}
