//! The host's slots and bootloader, as configured. Every write to either is made here.

mod idle_slot;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use osupgrade_boot::{Boot, Bootloader, BootloaderConfig, Change, Finding, Host, Lock};
use osupgrade_catalog::Version;
use osupgrade_image::{Stager, TrustedKeys};

use crate::{
    config::{Config, DEFAULT_CONFIG},
    machine::{self, Failure, Record, Witness, reason},
    notes,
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

/// Fails with the first of the findings that stops an upgrade.
fn require_none(findings: impl IntoIterator<Item = Finding>) -> Result<(), Failure> {
    let obstacle = |finding: Finding| Some(Failure::new(finding.reason()?, finding.message));
    findings.into_iter().find_map(obstacle).map_or(Ok(()), Err)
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
            try_is_spent: self.host.booted_on_trial() && !notes::is_good(&self.host),
            keys: TrustedKeys::parse(&self.config.trusted_keys)
                .map_err(|error| Failure::new(reason::CONFIG_INVALID, error)),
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

    /// What would stop a trial boot of this host, or keep it from falling back.
    pub(crate) fn inspect(&self, _lock: &Lock) -> Result<Vec<Finding>, Failure> {
        let (slots, bootloader) = self.layout()?;
        let mut findings = osupgrade_boot::inspect(&self.host, slots, bootloader);
        let Config { reboot_command, trial_reboot_command, accept_hazards, .. } = &self.config;
        let reboots =
            [reboot_command.as_ref()].into_iter().chain(trial_reboot_command.iter().map(Some));
        let unusable =
            reboots.filter_map(|argv| osupgrade_boot::check_reboot(&self.host, argv).err());
        findings.extend(unusable.map(Finding::from));
        Ok(findings.into_iter().map(|finding| finding.given(accept_hazards)).collect())
    }

    /// Whether writing the idle slot would destroy someone's data.
    pub(crate) fn inspect_idle_content(&self, disk: &Disk) -> Option<Finding> {
        let found = osupgrade_boot::inspect_idle_content(&disk.slots);
        Some(found.unwrap_or_else(|error| Some(error.into()))?.given(&self.config.accept_hazards))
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
        let witness = match staged.witness {
            Some(text) => text.parse().map_or(Witness::Status, Witness::Index),
            None => Witness::File,
        };
        Some(Record { checksum, digest, size: staged.size, witness })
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
        let (disk, lock) = (self.disk().map_err(Setback::Passing)?, self.lock()?);
        let verified = expected.is_some() && self.record(&disk.boot).as_ref() == expected;
        if matches!(change, Change::Try(_)) && !verified {
            let message = "the idle slot is no longer known to hold what was staged";
            return Err(Setback::Passing(Failure::new(reason::VERIFICATION_FAILED, message)));
        }
        // The host may have changed since the preflight, which can be days ago.
        if matches!(change, Change::Try(_))
            && disk.bootloader.state()?.open_trial(&disk.boot).is_none()
        {
            require_none(self.inspect(&lock)?)?;
        }
        let state = disk.bootloader.apply(&lock, &disk.boot, change)?;
        let in_doubt =
            state.open_trial(&disk.boot).is_some_and(|m| m.attempt.slot == disk.boot.slot);
        if !in_doubt && let Err(error) = notes::mark_good(&self.host) {
            tracing::warn!(%error, "cannot note under /run that this boot is good");
        }
        Ok(())
    }

    /// Makes `change`, which says where the reboot leads, and asks for the reboot.
    pub(crate) fn reboot(&self, change: &Change, expected: Option<&Record>) -> Result<(), Setback> {
        self.change(change, expected)?;
        let Config { reboot_command, trial_reboot_command, .. } = &self.config;
        let special = trial_reboot_command.as_ref().filter(|_| matches!(change, Change::Try(_)));
        Ok(osupgrade_boot::reboot(&self.host, special.or(reboot_command.as_ref()))?)
    }

    /// Asks for a reboot, and leaves the variables as they are.
    pub(crate) fn escape(&self) -> Result<(), Setback> {
        Ok(osupgrade_boot::reboot(&self.host, self.config.reboot_command.as_ref())?)
    }

    pub(crate) fn check_health(&self) -> Result<(), String> {
        let Some(command) = &self.config.health_command else { return Ok(()) };
        let timeout = HEALTH_TIMEOUT.min(self.config.confirm_timeout);
        let result = command.run(&self.host, timeout);
        result.map(drop).map_err(|failure| format!("healthCommand {command} {failure}"))
    }
}
