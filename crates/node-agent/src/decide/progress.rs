//! One OSUpgradeProgress of this node, with what the agent has looked up for it.

use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressStatus, condition};
use osupgrade_boot::Slot;
use osupgrade_catalog::StagedRelease;

use super::target::Target;
use crate::failure::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct NodeProgress {
    pub object: OSUpgradeProgress,
    /// `None` until its OSUpgrade has been looked up. An object that is rebooting or finished does
    /// not need that.
    pub target: Option<Result<Target, Failure>>,
    /// The UID of the OSUpgrade that `sourceRef` names, if that lookup found one.
    pub parent_uid: Option<String>,
}

impl NodeProgress {
    pub(super) fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    /// The status, if it is about the target and nonce that the object has now.
    pub(super) fn status(&self) -> Option<&OSUpgradeProgressStatus> {
        let status = self.object.current_status()?;
        match &self.target {
            // An object with no image follows its OSUpgrade's target, but only up to the reboot.
            Some(Ok(target)) if !status.phase.is_finished() && !self.object.is_rebooting() => {
                let same = status.observed_target_version == target.version().as_str()
                    && status.observed_checksum.parse() == Ok(target.checksum());
                same.then_some(status)
            }
            _ => Some(status),
        }
    }

    /// Whether work on it has ended, so that only a new target or nonce starts it again.
    pub(crate) fn is_finished(&self) -> bool {
        self.object.current_status().is_some_and(|status| {
            let now_allowed = reason_in(status) == Reason::DowngradeNotAllowed
                && self.object.spec.allow_downgrade;
            status.phase.is_finished() && !now_allowed
        })
    }

    /// Whether it has come as far as its `holdAt` lets it.
    pub(crate) fn is_held(&self) -> bool {
        self.object.current_status().is_some_and(|status| reason_in(status) == Reason::Held)
    }

    pub(super) fn has_passed_preflight(&self) -> bool {
        self.status().is_some_and(|status| {
            condition::holds(&status.conditions, condition::UPGRADEABLE) == Some(true)
        })
    }
}

pub(super) fn reason_in(status: &OSUpgradeProgressStatus) -> Reason {
    status.reason.as_str().into()
}

/// The release that a status says is in `slot`.
pub(super) fn staged_in(status: &OSUpgradeProgressStatus, slot: Slot) -> Option<StagedRelease> {
    let staged = status.staged.as_ref().filter(|staged| staged.slot.parse() == Ok(slot))?;
    StagedRelease::from_status(status.observed_checksum.parse().ok()?, staged)
}
