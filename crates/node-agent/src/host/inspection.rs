//! The checks of the whole host, which `doctor` prints and the OSNode sums up.

use osupgrade_boot::{BootloaderConfig, Finding, Severity};
use osupgrade_catalog::Version;

use super::system::{System, obstacle};
use crate::{
    decide::{Inspection, SlotsView},
    failure::Failure,
};

impl System {
    /// Every check but `healthCommand`. It changes no slot and no variable.
    pub(crate) fn examine(&self) -> Vec<Finding> {
        if let Err(failure) = self.layout() {
            return vec![failure.into()];
        }
        let running = |version| Finding::ok(format!("the running version is {version}"));
        let mut findings = vec![self.version().map_or_else(Finding::from, running)];

        match self.lock().map_err(Failure::from).and_then(|lock| self.inspect(&lock)) {
            Ok(found) => findings.extend(found),
            Err(failure) => findings.push(failure.into()),
        }
        findings.extend(self.disk().ok().and_then(|disk| self.inspect_idle_content(&disk)));
        findings.push(match (self.stager(), self.config.trusted_keys.len()) {
            (Err(failure), _) => failure.into(),
            (Ok(_), 0) => Finding::warning(
                "no trustedKeys are set here: unless the chart sets some, unsigned images are accepted",
            ),
            (Ok(_), keys) => Finding::ok(format!("images must be signed; trusted keys: {keys}")),
        });
        findings.extend(self.examine_state_dir());
        findings
    }

    fn examine_state_dir(&self) -> Option<Finding> {
        let problem = match &self.config.state_dir {
            None if self.config.trusted_keys.is_empty() => return None,
            None => "no stateDir is set".to_owned(),
            Some(directory) => self.host.check_lasting(directory).err()?.to_string(),
        };
        Some(Finding::warning(format!(
            "{problem}; after a reboot, a signed release that is staged has to be downloaded again"
        )))
    }

    /// What the node could go back to without a download. `None` if its idle slot is not good.
    pub(crate) fn examine_way_back(&self) -> Option<Finding> {
        let (disk, lock) = (self.disk().ok()?, self.host.try_lock().ok()??);
        let idle = self.slots(&disk).ok().filter(SlotsView::can_switch)?.idle();
        Some(match self.idle_version(&disk, &lock) {
            Ok(version) => Finding::ok(format!("slot {idle} holds {version} to go back to")),
            Err(why) => Finding::warning(format!("going back would take a download: {why}")),
        })
    }

    /// `known` is the idle slot's version, if that was read before and the slot has not changed.
    pub(crate) fn inspection(&self, known: Option<Version>) -> Inspection {
        let bootloader = match self.config.bootloader {
            Some(BootloaderConfig::Grub(_)) => "grub",
            Some(BootloaderConfig::Uboot(_)) => "uboot",
            Some(BootloaderConfig::SystemdBoot(_)) => "systemdBoot",
            Some(BootloaderConfig::Custom(_)) => "custom",
            None => "",
        };
        let obstacles = self.examine().into_iter().filter_map(obstacle).collect();
        let idle_version = known.or_else(|| {
            let (disk, lock) = (self.disk().ok()?, self.host.try_lock().ok()??);
            let is_whole = |slots: &SlotsView| slots.can_switch() || slots.staged.is_some();
            self.slots(&disk).ok().filter(is_whole)?;
            self.idle_version(&disk, &lock).ok()
        });
        Inspection { bootloader, obstacles, idle_version }
    }
}

impl From<Failure> for Finding {
    fn from(Failure { reason, message }: Failure) -> Self {
        Self { severity: Severity::Error(reason.to_string()), message }
    }
}
