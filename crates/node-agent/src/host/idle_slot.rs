//! Checking, filling and verifying the idle slot.

use std::{path::Path, sync::Arc};

use osupgrade_boot::{BootChange, Lock};
use osupgrade_catalog::Version;
use osupgrade_image::{Progress, SlotContent, SlotPaths, Source, StageError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::blocking,
    error::ActionError,
    system::{Disk, System, require_none},
};
use crate::{
    decide::{DigestSource, VerifiedImage, switch},
    failure::{Failure, Reason},
};

impl System {
    /// The preflight, which writes nothing.
    pub(crate) async fn probe(self: &Arc<Self>, source: &Source) -> Result<(), ActionError> {
        let stager = self.stager()?;
        let (disk, _lock) = self.lock_to_overwrite().await?;
        Ok(stager.probe(source, disk.idle_path()).await?)
    }

    /// The preflight of a slot switch. It fails with `NoWayBack` if the idle slot is not good, or
    /// does not hold `version`.
    pub(crate) fn check_switch(&self, version: &Version) -> Result<(), ActionError> {
        let (disk, lock) = (self.disk().map_err(ActionError::Transient)?, self.lock()?);
        let slots = self.slots(&disk).map_err(ActionError::Transient)?;
        switch::require_good(&slots)?;
        let message = match self.idle_version(&disk, &lock) {
            Ok(found) if found == *version => return Ok(self.require_fit_to_switch(&lock, &slots)?),
            Ok(found) => format!("slot {} holds {found}, not {version}", slots.idle()),
            Err(failure) => failure.message,
        };
        Err(Failure::new(Reason::NoWayBack, message).into())
    }

    /// Makes the idle slot unbootable, fills it, verifies it and records that.
    pub(crate) async fn stage(
        self: &Arc<Self>,
        source: &Source,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<VerifiedImage, ActionError> {
        let stager = self.stager()?;
        let (disk, lock) = self.lock_to_overwrite().await?;
        let (disk, lock) = (Arc::new(disk), Arc::new(lock));
        let before_write = {
            let (disk, lock) = (Arc::clone(&disk), Arc::clone(&lock));
            blocking(move || {
                lock.erase_staged()?;
                let disable = BootChange::Disable(disk.boot.slot.other());
                disk.bootloader.apply(&lock, &disk.boot, &disable).map(drop)
            })
        };
        let slots = SlotPaths { idle: disk.idle_path(), running: disk.slots.path(disk.boot.slot) };
        let image = match stager.stage(source, slots, progress, cancel, before_write).await {
            Ok(SlotContent { digest, length, index }) => {
                let digest_source = index.map_or(DigestSource::File, DigestSource::Index);
                VerifiedImage { checksum: source.checksum, digest, size: length, digest_source }
            }
            Err(StageError::Image(error)) => return Err(error.into()),
            Err(StageError::Hook(error)) => return Err(error.into()),
        };
        disk.record_staged(&lock, &image)?;
        Ok(image)
    }

    /// Reads the idle slot back, and records whether it holds `image`.
    pub(crate) async fn verify(
        self: &Arc<Self>,
        image: &VerifiedImage,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ActionError> {
        let (disk, lock) = self.lock_idle_slot().await?;
        let staged = SlotContent { digest: image.digest, length: image.size, index: None };
        match osupgrade_image::verify(disk.idle_path(), &staged, progress, cancel).await {
            Ok(()) => Ok(disk.record_staged(&lock, image)?),
            Err(error @ osupgrade_image::Error::Cancelled) => Err(error.into()),
            Err(error) => {
                // The damage is reported only once the record is gone. See `decide::read_back`.
                lock.erase_staged().map_err(|error| ActionError::Transient(error.into()))?;
                Err(error.into())
            }
        }
    }

    /// Locks the idle slot, and checks the host. Staging does this again after the preflight,
    /// because the configuration or the slot's content may have changed in between.
    async fn lock_to_overwrite(self: &Arc<Self>) -> Result<(Disk, Lock), ActionError> {
        let (disk, lock) = self.lock_idle_slot().await?;
        let system = Arc::clone(self);
        blocking(move || {
            require_none(system.inspect(&lock)?)?;
            require_none(system.inspect_idle_content(&disk))?;
            Ok((disk, lock))
        })
        .await
    }

    /// Takes the lock, and checks that the idle slot is not mounted, and that no trial needs it
    /// to fall back to.
    async fn lock_idle_slot(self: &Arc<Self>) -> Result<(Disk, Lock), ActionError> {
        let system = Arc::clone(self);
        blocking(move || {
            // If the host cannot be read, the next pass sees that too, and decides what it means.
            let (disk, lock) = (system.disk().map_err(ActionError::Transient)?, system.lock()?);
            let slots = system.slots(&disk).map_err(ActionError::Transient)?;
            let idle = disk.boot.slot.other();
            let allowed = slots.state.apply(&disk.boot, &BootChange::Disable(idle));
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

    fn record_staged(
        &self,
        lock: &Lock,
        image: &VerifiedImage,
    ) -> Result<(), osupgrade_boot::Error> {
        lock.record_staged(&osupgrade_boot::StagedRecord {
            slot: self.boot.slot.other(),
            checksum: image.checksum.to_string(),
            digest: image.digest.to_string(),
            size: image.size,
            digest_source: match image.digest_source {
                DigestSource::File => None,
                DigestSource::Index(checksum) => Some(checksum.to_string()),
                DigestSource::Status => Some("status".to_owned()),
            },
        })
    }
}
