//! Checking, filling and verifying the idle slot.

use std::{path::Path, sync::Arc};

use osupgrade_boot::{BootChange, BootFile, Lock, Slot};
use osupgrade_catalog::{Release, StagedRelease, Version};
use osupgrade_image::{Destinations, Progress, StageError, Stager};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::blocking,
    error::ActionError,
    system::{Disk, System, require_none},
};
use crate::{
    decide::switch,
    failure::{Failure, Reason},
};

/// The idle slot, for as long as nobody else may write it.
struct IdleSlot {
    system: Arc<System>,
    disk: Disk,
    lock: Lock,
}

impl System {
    /// The preflight, which writes nothing.
    pub(crate) async fn probe(self: &Arc<Self>, release: &Release) -> Result<(), ActionError> {
        let stager = self.stager()?;
        let idle = self.lock_to_overwrite(release).await?;
        Ok(stager.probe(release, &idle.destinations(|file| &file.staged)?).await?)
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
        stager: &Stager,
        release: &Release,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<StagedRelease, ActionError> {
        let idle = self.lock_to_overwrite(release).await?;
        let slot = idle.destinations(|file| &file.staged)?;
        let before_write = {
            let (idle, release) = (Arc::clone(&idle), release.clone());
            blocking(move || idle.give_up(&release))
        };
        let staged = match stager.stage(release, &slot, progress, cancel, before_write).await {
            Ok(staged) => staged,
            Err(StageError::Image(error)) => return Err(error.into()),
            Err(StageError::Hook(error)) => return Err(error.into()),
        };
        let release = release.clone();
        blocking(move || {
            idle.disk.slots.name_partitions(&idle.lock, idle.slot(), &release)?;
            idle.record(&staged)?;
            Ok(staged)
        })
        .await
    }

    /// Reads the idle slot back, and records whether it holds `staged`.
    pub(crate) async fn verify(
        self: &Arc<Self>,
        staged: &StagedRelease,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ActionError> {
        let idle = self.lock_idle_slot().await?;
        let slot = idle.destinations(|file| &file.current)?;
        let damage = match osupgrade_image::verify(staged, &slot, progress, cancel).await {
            Err(error @ osupgrade_image::Error::Cancelled) => return Err(error.into()),
            Err(error) => error.into(),
            Ok(()) => match idle.record(staged) {
                // Someone has changed the partition table since the slot was staged.
                Err(error @ osupgrade_boot::Error::Image(_)) => {
                    Failure::new(Reason::VerificationFailed, error).into()
                }
                recorded => return Ok(recorded?),
            },
        };
        // The damage is reported only once the record is gone. See `decide::read_back`.
        idle.erase_record().map_err(|error| ActionError::Transient(error.into()))?;
        Err(damage)
    }

    /// Locks the idle slot, and checks the host. Staging does this again after the preflight,
    /// because the configuration or the slot's content may have changed in between.
    async fn lock_to_overwrite(
        self: &Arc<Self>,
        release: &Release,
    ) -> Result<Arc<IdleSlot>, ActionError> {
        let (idle, release) = (self.lock_idle_slot().await?, release.clone());
        blocking(move || {
            let IdleSlot { system, disk, lock } = &idle;
            require_none(system.inspect(lock)?)?;
            require_none(system.inspect_idle_content(disk))?;
            disk.slots.check_names(idle.slot(), &release)?;
            Ok(Arc::new(idle))
        })
        .await
    }

    /// Takes the lock, and checks that the idle slot is not mounted, and that no trial needs it
    /// to fall back to.
    async fn lock_idle_slot(self: &Arc<Self>) -> Result<IdleSlot, ActionError> {
        let system = Arc::clone(self);
        blocking(move || {
            // If the host cannot be read, the next pass sees that too, and decides what it means.
            let (disk, lock) = (system.disk().map_err(ActionError::Transient)?, system.lock()?);
            let slots = system.slots(&disk).map_err(ActionError::Transient)?;
            let allowed = slots.state.apply(&disk.boot, &BootChange::Disable(slots.idle()));
            allowed.map_err(osupgrade_boot::Error::from)?;
            disk.slots.check_idle(slots.idle())?;
            Ok(IdleSlot { system, disk, lock })
        })
        .await
    }
}

impl IdleSlot {
    fn slot(&self) -> Slot {
        self.disk.boot.slot.other()
    }

    fn destinations(&self, path: fn(&BootFile) -> &Path) -> Result<Destinations, ActionError> {
        self.disk.destinations(&self.system.host, path)
    }

    /// From here on, nothing takes the slot for a system.
    fn give_up(&self, release: &Release) -> Result<(), osupgrade_boot::Error> {
        let Self { disk, lock, .. } = self;
        self.erase_record()?;
        disk.bootloader.apply(lock, &disk.boot, &BootChange::Disable(self.slot()))?;
        disk.slots.unname_partitions(lock, self.slot(), release)
    }

    /// Records what was read back, unless the bootloader could not start it.
    fn record(&self, staged: &StagedRelease) -> Result<(), osupgrade_boot::Error> {
        let System { host, config, .. } = &*self.system;
        self.disk.bootloader.check_staged(self.slot())?;
        host.record_staged(&self.lock, config.state_dir.as_deref(), self.slot(), staged)
    }

    fn erase_record(&self) -> Result<(), osupgrade_boot::Error> {
        self.system.host.erase_staged(&self.lock, self.system.config.state_dir.as_deref())
    }
}
