//! The host's slots and bootloader, as configured. Every write to either is made here.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use osupgrade_boot::{Boot, Bootloader, BootloaderConfig, Change, Finding, Host, Lock, Severity};
use osupgrade_catalog::Version;
use osupgrade_image::{Progress, Source, StageError, Staged, Stager};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    blocking,
    config::{Config, DEFAULT_CONFIG},
    machine::{self, Failure, Record, reason},
};

/// Long enough for anyone's write of the variables. Whoever holds the lock for longer is staging.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct System {
    pub(crate) config: Config,
    pub(crate) host: Host,
    invalid: Option<Failure>,
}

#[derive(Debug)]
pub(crate) struct Disk {
    pub(crate) slots: osupgrade_boot::Slots,
    pub(crate) bootloader: Bootloader,
    pub(crate) boot: Boot,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Setback {
    /// The same attempt may work later.
    #[error(transparent)]
    Passing(Failure),
    #[error(transparent)]
    Lasting(#[from] Failure),
}

impl From<Setback> for Failure {
    fn from((Setback::Passing(failure) | Setback::Lasting(failure)): Setback) -> Self {
        failure
    }
}

impl From<osupgrade_boot::Error> for Failure {
    fn from(error: osupgrade_boot::Error) -> Self {
        Self::new(error.reason(), error)
    }
}

impl From<osupgrade_boot::Error> for Setback {
    fn from(error: osupgrade_boot::Error) -> Self {
        Self::Lasting(error.into())
    }
}

impl From<osupgrade_image::Error> for Setback {
    fn from(error: osupgrade_image::Error) -> Self {
        let kind = if error.is_transient() { Self::Passing } else { Self::Lasting };
        kind(Failure::new(error.reason(), error))
    }
}

/// Reading.
impl System {
    /// A bad configuration gives a system that refuses to do anything, and says why.
    pub(crate) fn load(config: &Path) -> Arc<Self> {
        let (config, invalid) = Config::load(config);
        Arc::new(Self { host: Host::new(&config.host_root), config, invalid })
    }

    pub(crate) fn observe(&self) -> machine::Host {
        machine::Host {
            boot_id: self.host.boot_id().unwrap_or_default(),
            version: self.version(),
            slots: self.disk().and_then(|disk| self.slots(&disk)),
            confirm_timeout: self.config.confirm_timeout,
        }
    }

    pub(crate) fn version(&self) -> Result<Version, Failure> {
        let key = &self.config.version_key;
        let text = self.host.version(key)?;
        text.parse().map_err(|error| {
            Failure::new(reason::VERSION_UNKNOWN, format!("os-release has {key}={text:?}: {error}"))
        })
    }

    pub(crate) fn disk(&self) -> Result<Disk, Failure> {
        let (slots, bootloader) = self.layout()?;
        let slots = osupgrade_boot::Slots::find(&self.host, slots)?;
        Ok(Disk { boot: slots.boot()?, slots, bootloader: Bootloader::new(&self.host, bootloader) })
    }

    pub(crate) fn slots(&self, disk: &Disk) -> Result<machine::Slots, Failure> {
        let (boot, state) = (disk.boot.clone(), disk.bootloader.state()?);
        Ok(machine::Slots { staged: self.record(&boot), boot, state })
    }

    /// What would stop an upgrade of this host, or make it less safe.
    pub(crate) fn inspect(&self, _lock: &Lock) -> Result<Vec<Finding>, Failure> {
        let (slots, bootloader) = self.layout()?;
        let mut findings = osupgrade_boot::inspect(&self.host, slots, bootloader);
        let Config { reboot_command, trial_reboot_command, .. } = &self.config;
        let reboots =
            [reboot_command.as_ref()].into_iter().chain(trial_reboot_command.iter().map(Some));
        let unusable =
            reboots.filter_map(|argv| osupgrade_boot::check_reboot(&self.host, argv).err());
        findings.extend(unusable.map(Finding::from));
        Ok(findings)
    }

    pub(crate) fn stager(&self) -> Result<Stager, Failure> {
        Stager::new(&self.config.download, self.host.root(), &self.config.trusted_keys)
            .map_err(|error| Failure::new(reason::CONFIG_INVALID, error))
    }

    pub(crate) fn layout(
        &self,
    ) -> Result<(&osupgrade_boot::SlotsConfig, &BootloaderConfig), Failure> {
        let unset = |why, what| {
            let message = format!("{what}: set it in the chart or in the host's {DEFAULT_CONFIG}");
            Err(Failure::new(why, message))
        };
        match (&self.invalid, &self.config.slots, &self.config.bootloader) {
            (Some(failure), ..) => Err(failure.clone()),
            (_, None, _) => unset(reason::SLOT_UNKNOWN, "no A/B layout is configured in `slots`"),
            (_, _, None) => unset(reason::CONFIG_INVALID, "no `bootloader` is configured"),
            (None, Some(slots), Some(bootloader)) => Ok((slots, bootloader)),
        }
    }

    fn record(&self, boot: &Boot) -> Option<Record> {
        let staged = self.host.staged().filter(|staged| staged.slot == boot.slot.other())?;
        let (checksum, digest) = (staged.checksum.parse().ok()?, staged.digest.parse().ok()?);
        Some(Record { checksum, digest, size: staged.size })
    }
}

/// The bootloader, and the configured commands. These block.
impl System {
    pub(crate) fn lock(&self) -> Result<Lock, Setback> {
        let started = Instant::now();
        while started.elapsed() < LOCK_PATIENCE {
            match self.host.try_lock()? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(Duration::from_millis(25)),
            }
        }
        let message = "another osupgrade-agent process is working on the idle slot: wait for it, \
                       or pause the upgrade";
        Err(Setback::Passing(Failure::new(reason::SLOT_BUSY, message)))
    }

    /// Writes the variables. A slot is armed only while it is on record as holding `expected`.
    pub(crate) fn change(&self, change: &Change, expected: Option<&Record>) -> Result<(), Setback> {
        let (disk, lock) = (self.disk()?, self.lock()?);
        let verified = expected.is_some() && self.record(&disk.boot).as_ref() == expected;
        if matches!(change, Change::Try(_)) && !verified {
            let message = "the idle slot is no longer known to hold what was staged";
            return Err(Setback::Passing(Failure::new(reason::VERIFICATION_FAILED, message)));
        }
        disk.bootloader.apply(&lock, &disk.boot, change)?;
        Ok(())
    }

    /// Makes `change`, which says where the reboot leads, and asks for the reboot.
    pub(crate) fn reboot(&self, change: &Change, expected: Option<&Record>) -> Result<(), Setback> {
        self.change(change, expected)?;
        let Config { reboot_command, trial_reboot_command, .. } = &self.config;
        let special = trial_reboot_command.as_ref().filter(|_| matches!(change, Change::Try(_)));
        Ok(osupgrade_boot::reboot(&self.host, special.or(reboot_command.as_ref()))?)
    }

    pub(crate) fn check_health(&self) -> Result<(), String> {
        let Some(command) = &self.config.health_command else { return Ok(()) };
        let timeout = HEALTH_TIMEOUT.min(self.config.confirm_timeout);
        let result = command.run(&self.host, timeout);
        result.map(drop).map_err(|failure| format!("healthCommand {command} {failure}"))
    }
}

/// The idle slot.
impl System {
    /// The preflight, which writes nothing.
    pub(crate) async fn probe(self: &Arc<Self>, source: &Source) -> Result<(), Setback> {
        let stager = self.stager()?;
        let (disk, lock) = self.claim_idle_slot().await?;
        let system = Arc::clone(self);
        let (findings, _lock) = blocking(move || (system.inspect(&lock), lock)).await;
        if let Some(error) = findings?.iter().find(|found| found.severity == Severity::Error) {
            return Err(Failure::new(error.reason, &error.message).into());
        }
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
        let (disk, lock) = self.claim_idle_slot().await?;
        let (disk, lock) = (Arc::new(disk), Arc::new(lock));
        let before_write = {
            let (disk, lock) = (Arc::clone(&disk), Arc::clone(&lock));
            blocking(move || {
                lock.erase_staged()?;
                let disable = Change::Disable(disk.boot.slot.other());
                disk.bootloader.apply(&lock, &disk.boot, &disable).map(drop)
            })
        };
        let record =
            match stager.stage(source, disk.idle_path(), progress, cancel, before_write).await {
                Ok(Staged { digest, length }) => {
                    Record { checksum: source.checksum, digest, size: length }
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
        let staged = Staged { digest: record.digest, length: record.size };
        osupgrade_image::verify(disk.idle_path(), &staged, progress, cancel).await?;
        Ok(disk.put_on_record(&lock, record)?)
    }

    /// Takes the lock, and checks that the idle slot is neither mounted nor a trial's way back.
    async fn claim_idle_slot(self: &Arc<Self>) -> Result<(Disk, Lock), Setback> {
        let system = Arc::clone(self);
        blocking(move || {
            let (disk, lock) = (system.disk()?, system.lock()?);
            let idle = disk.boot.slot.other();
            let allowed = disk.bootloader.state()?.apply(&disk.boot, &Change::Disable(idle));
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
        })
    }
}
