//! The host's slots, bootloader and commands, as the configuration describes them.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use osupgrade_boot::{
    Boot, BootChange, Bootloader, BootloaderConfig, Finding, Host, Inhibitors, Lock,
};
use osupgrade_catalog::{StagedRelease, Version};
use osupgrade_image::{Stager, TrustedKeys};

use super::{error::ActionError, run_state};
use crate::{
    config::{Config, DEFAULT_CONFIG},
    decide::{HostView, SlotsView, switch},
    failure::{Failure, Reason},
};

/// How long to wait for the lock. A write of the variables takes far less, so whoever holds it for
/// longer is staging an image.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

/// The host and its configuration. It is loaded anew for each pass, and caches nothing.
#[derive(Debug)]
pub(crate) struct System {
    pub(crate) config: Config,
    pub(crate) host: Host,
    /// What is wrong with the configuration, if anything is.
    invalid: Option<Failure>,
}

/// The slots and the bootloader, once they have been found on the host.
#[derive(Debug)]
pub(crate) struct Disk {
    pub(crate) slots: osupgrade_boot::SlotDevices,
    pub(crate) bootloader: Bootloader,
    pub(crate) boot: Boot,
}

/// The failure that a finding means, if it stops an upgrade.
pub(super) fn obstacle(finding: Finding) -> Option<Failure> {
    Some(Failure::new(finding.reason()?.into(), finding.message))
}

/// Fails with the first of the findings that stops an upgrade.
pub(super) fn require_none(findings: impl IntoIterator<Item = Finding>) -> Result<(), Failure> {
    findings.into_iter().find_map(obstacle).map_or(Ok(()), Err)
}

/// Reading the host.
impl System {
    /// It fails if the first file cannot be read. The host's root is then unknown, and a guess
    /// could make the agent read, write or reboot the wrong machine.
    ///
    /// With any other mistake in the configuration, the system refuses to change the slots or the
    /// variables, and says why.
    pub(crate) fn load(config: &Path) -> Result<Arc<Self>, Failure> {
        let (config, invalid) = Config::load(config)?;
        Ok(Self::new(config, invalid))
    }

    /// The guard runs on the host itself, so with the default file its root is `/` whatever that
    /// file has. It must still be able to leave a new image whose file is broken.
    pub(crate) fn load_for_guard(config: &Path) -> Result<Arc<Self>, Failure> {
        match Self::load(config) {
            Err(failure) if config == Path::new(DEFAULT_CONFIG) => {
                Ok(Self::new(Config::default(), Some(failure)))
            }
            loaded => loaded,
        }
    }

    fn new(config: Config, invalid: Option<Failure>) -> Arc<Self> {
        Arc::new(Self { host: Host::new(&config.host_root), config, invalid })
    }

    /// What is known of the host when [`Self::load`] has failed: nothing.
    pub(crate) fn unknown_host(failure: &Failure) -> HostView {
        HostView {
            boot_id: String::new(),
            version: Err(failure.clone()),
            slots: Err(failure.clone()),
            try_is_spent: false,
            keys: Err(failure.clone()),
            confirm_timeout: Config::default().confirm_timeout,
            accepted_hazards: Vec::new(),
        }
    }

    pub(crate) fn observe(&self) -> HostView {
        HostView {
            boot_id: self.host.boot_id().unwrap_or_default(),
            version: self.version(),
            slots: self.disk().and_then(|disk| self.slots(&disk)),
            try_is_spent: self.host.booted_on_trial() && !run_state::is_good(&self.host),
            keys: TrustedKeys::parse(&self.config.trusted_keys)
                .map_err(|error| Failure::new(Reason::ConfigInvalid, error)),
            confirm_timeout: self.config.confirm_timeout,
            accepted_hazards: self.config.accept_hazards.clone(),
        }
    }

    pub(crate) fn version(&self) -> Result<Version, Failure> {
        self.parse_version("os-release", &self.host.version(&self.config.version_key)?)
    }

    pub(super) fn idle_version(&self, disk: &Disk, _lock: &Lock) -> Result<Version, Failure> {
        let text = osupgrade_boot::idle_version(&disk.slots, &self.config.version_key)?;
        self.parse_version("the idle slot's os-release", &text)
    }

    fn parse_version(&self, file: &str, text: &str) -> Result<Version, Failure> {
        let key = &self.config.version_key;
        text.parse().map_err(|error| {
            Failure::new(Reason::VersionUnknown, format!("{file} has {key}={text:?}: {error}"))
        })
    }

    pub(crate) fn disk(&self) -> Result<Disk, Failure> {
        let (slots, bootloader) = self.layout()?;
        let bootloader = Bootloader::new(&self.host, bootloader, slots);
        let slots = osupgrade_boot::SlotDevices::find(&self.host, slots)?;
        Ok(Disk { boot: slots.boot()?, slots, bootloader })
    }

    pub(crate) fn slots(&self, disk: &Disk) -> Result<SlotsView, Failure> {
        let (boot, state) = (disk.boot.clone(), disk.bootloader.state()?);
        let idle = boot.slot.other();
        let recorded = self.config.state_dir.as_ref().and_then(|dir| self.host.recorded(dir, idle));
        Ok(SlotsView { staged: self.host.staged(idle), recorded, boot, state })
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

    /// Fails with the first finding that stops a slot switch.
    pub(super) fn require_fit_to_switch(
        &self,
        lock: &Lock,
        slots: &SlotsView,
    ) -> Result<(), Failure> {
        let mut obstacles = self.inspect(lock)?.into_iter().filter_map(obstacle);
        obstacles.find(|found| switch::is_stopped_by(found, slots)).map_or(Ok(()), Err)
    }

    /// Whether writing the idle slot would destroy someone's data.
    pub(crate) fn inspect_idle_content(&self, disk: &Disk) -> Option<Finding> {
        let found = osupgrade_boot::inspect_idle_content(&disk.slots);
        Some(found.unwrap_or_else(|error| Some(error.into()))?.given(&self.config.accept_hazards))
    }

    pub(crate) fn stager(&self) -> Result<Stager, Failure> {
        Stager::new(&self.config.download, self.host.root(), &self.config.trusted_keys)
            .map_err(|error| Failure::new(Reason::ConfigInvalid, error))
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
            (_, None, _) => unset(Reason::SlotUnknown, "no A/B layout is configured in `slots`"),
            (_, _, None) => unset(Reason::ConfigInvalid, "no `bootloader` is configured"),
            (None, Some(slots), Some(bootloader)) => Ok((slots, bootloader)),
        }
    }
}

/// Changing the bootloader's variables, and running the configured commands. These calls block.
impl System {
    pub(crate) fn lock(&self) -> Result<Lock, ActionError> {
        let started = Instant::now();
        while started.elapsed() < LOCK_TIMEOUT {
            match self.host.try_lock()? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(Duration::from_millis(25)),
            }
        }
        let message = "another osupgrade-agent process is working on the idle slot: wait for it, \
                       or pause the upgrade";
        Err(ActionError::Transient(Failure::new(Reason::SlotBusy, message)))
    }

    /// Writes the variables. To arm a trial, the idle slot must still hold `expected` or, if
    /// nothing was staged, still be good: someone may have run `write` since the caller decided.
    pub(crate) fn change(
        &self,
        change: &BootChange,
        expected: Option<&StagedRelease>,
    ) -> Result<(), ActionError> {
        let (disk, lock) = (self.disk().map_err(ActionError::Transient)?, self.lock()?);
        if matches!(change, BootChange::Try(_)) {
            let slots = self.slots(&disk)?;
            let is_armed = slots.open_trial().is_some();
            let is_whole = expected.is_some() || is_armed || slots.can_switch();
            if !is_whole || slots.staged.as_ref() != expected {
                let message = "the idle slot is no longer known to hold what was to be booted";
                let failure = Failure::new(Reason::VerificationFailed, message);
                return Err(ActionError::Transient(failure));
            }
            // The host may have changed since the preflight, which can be days ago.
            match expected {
                _ if is_armed => {}
                Some(_) => require_none(self.inspect(&lock)?)?,
                None => self.require_fit_to_switch(&lock, &slots)?,
            }
        }
        let state = disk.bootloader.apply(&lock, &disk.boot, change)?;
        let in_doubt =
            state.open_trial(&disk.boot).is_some_and(|m| m.attempt.slot == disk.boot.slot);
        if !in_doubt && let Err(error) = run_state::mark_good(&self.host) {
            tracing::warn!(%error, "cannot note under /run that this boot is good");
        }
        Ok(())
    }

    /// Makes sure that `change` is in place, and asks for a reboot.
    pub(crate) fn reboot(
        &self,
        change: &BootChange,
        expected: Option<&StagedRelease>,
    ) -> Result<(), ActionError> {
        self.change(change, expected)?;
        if !matches!(change, BootChange::Try(_)) {
            return self.reboot_back();
        }
        let Config { reboot_command, trial_reboot_command, .. } = &self.config;
        let command = trial_reboot_command.as_ref().or(reboot_command.as_ref());
        Ok(osupgrade_boot::reboot(&self.host, command, Inhibitors::Respect)?)
    }

    /// Asks for the reboot that leaves the running slot. It does not write the variables.
    pub(crate) fn reboot_back(&self) -> Result<(), ActionError> {
        let command = self.config.reboot_command.as_ref();
        Ok(osupgrade_boot::reboot(&self.host, command, Inhibitors::Ignore)?)
    }

    pub(crate) fn check_health(&self) -> Result<(), String> {
        let Some(command) = &self.config.health_command else { return Ok(()) };
        let timeout = HEALTH_TIMEOUT.min(self.config.confirm_timeout);
        let result = command.run(&self.host, timeout);
        result.map(drop).map_err(|failure| format!("healthCommand {command} {failure}"))
    }
}
