//! What the agent has read from the host, as plain data.

use std::time::Duration;

use osupgrade_boot::{Attempt, Boot, BootChange, BootState, Hazard, Marker, Slot, SlotState};
use osupgrade_catalog::{Release, StagedRelease, Version};
use osupgrade_image::TrustedKeys;

use crate::failure::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct HostView {
    pub boot_id: String,
    pub version: Result<Version, Failure>,
    pub slots: Result<SlotsView, Failure>,
    /// Whether the kernel command line says that the boot script used up a try for this boot, and
    /// the boot has not been marked good since. A plain reboot then leaves this slot, even if the
    /// bootloader's variables cannot be read.
    pub try_is_spent: bool,
    pub keys: Result<TrustedKeys, Failure>,
    pub confirm_timeout: Duration,
    pub accepted_hazards: Vec<Hazard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SlotsView {
    pub boot: Boot,
    pub state: BootState,
    /// What the idle slot was verified to hold during this boot, if it was not written since.
    pub staged: Option<StagedRelease>,
    /// What the record in `stateDir` says was last staged there, during any boot.
    pub recorded: Option<StagedRelease>,
}

impl SlotsView {
    pub(crate) fn idle(&self) -> Slot {
        self.boot.slot.other()
    }

    /// Whether the idle slot is good, or was good until a switch to it failed. A refused reboot or
    /// a power cut must not cost a node its only way back.
    pub(crate) fn can_switch(&self) -> bool {
        let (state, idle) = (&self.state, self.idle());
        (state.is_good(idle) || state.abandoned_switch(idle).is_some()) && self.staged.is_none()
    }

    /// The marker of a trial that has not ended. Neither slot may be written while there is one.
    pub(crate) fn open_trial(&self) -> Option<&Marker> {
        self.state.open_trial(&self.boot)
    }

    /// Whether the running slot is on trial, or has failed one.
    pub(super) fn runs_unconfirmed(&self) -> bool {
        self.open_trial().is_some_and(|marker| marker.attempt.slot == self.boot.slot)
    }

    /// Whether a reboot would leave the running slot, with the variables as they are.
    pub(crate) fn reboot_leads_back(&self) -> bool {
        self.state.next() == Some(self.idle())
    }

    /// The change that abandons the running slot. It puts this boot's id into the marker, by which
    /// [`Self::way_back`] can tell whether the node has rebooted since.
    pub(crate) fn abandon_running(&self, attempt: &Attempt, cause: String) -> BootChange {
        let attempt = Attempt { boot_id: self.boot.id.clone(), ..attempt.clone() };
        BootChange::Abandon { attempt, cause }
    }

    /// The change to repeat before rebooting out of an abandoned slot. It is an error if the reboot
    /// would only lead back here, since the node would then reboot for ever.
    pub(crate) fn way_back(&self) -> Result<BootChange, String> {
        let Self { boot, state, .. } = self;
        let marker = state.marker.as_ref().ok_or("no trial was abandoned")?;
        if marker.attempt.boot_id != boot.id && state.slots[boot.slot] == SlotState::Disabled {
            return Err(format!(
                "slot {} was booted although it is disabled: repair the bootloader, and boot slot {}",
                boot.slot,
                self.idle()
            ));
        }
        let change = BootChange::Abandon { attempt: marker.attempt.clone(), cause: String::new() };
        state.apply(boot, &change).map(|_| change).map_err(|refusal| refusal.to_string())
    }
}

impl HostView {
    /// The error that keeps the agent from knowing which slot or version the node runs.
    pub(crate) fn fault(&self) -> Option<&Failure> {
        self.slots.as_ref().err().or(self.version.as_ref().err())
    }

    /// Checks a release's signatures against the current keys, which may have changed since it was
    /// staged.
    pub(super) fn check_signature(&self, release: &Release) -> Result<(), Failure> {
        let keys = self.keys.as_ref().map_err(Failure::clone)?;
        keys.trust(release).map(drop).map_err(|why| Failure::new(Reason::SignatureInvalid, why))
    }

    /// Whether `staged` is this release, by digests that can be trusted.
    pub(super) fn trusts(&self, staged: &StagedRelease, release: &Release) -> bool {
        self.keys.as_ref().is_ok_and(|keys| keys.vouch_for(staged, release))
    }

    /// No signature covers the digest in a status, so it counts only on a node with no keys.
    pub(super) fn trusts_a_status(&self) -> bool {
        self.keys.as_ref().is_ok_and(TrustedKeys::is_empty)
    }

    /// Whether the node runs this version, and no trial is open.
    pub(super) fn runs_confirmed(&self, version: &Version) -> bool {
        self.version.as_ref() == Ok(version)
            && self.slots.as_ref().is_ok_and(|slots| slots.open_trial().is_none())
    }
}
