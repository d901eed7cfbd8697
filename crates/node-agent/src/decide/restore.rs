//! What keeps a restore from backup from rebooting a node.
//!
//! A restore gives every object a new UID, and drops its owner and its status. Two things follow.
//! An OSUpgradeProgress may come back with its hold lifted, although its node is not drained. And
//! the cluster forgets which nodes have failed, so only their boot markers still know.

use std::fmt;

use osupgrade_api::{OSUpgradeProgress, condition};
use osupgrade_boot::{Attempt, BootChange, Marker, TrialOutcome};
use osupgrade_catalog::{Checksum, Version};

use super::{host_view::SlotsView, progress::NodeProgress, snapshot::Snapshot, target::Target};
use crate::failure::{Failure, Reason};

pub(super) const ORPHANED: &str = "the OSUpgrade that this object was made for is gone, as after a \
    restore from backup; the agent does nothing for it, and the controller removes it";

/// The id of a trial boot: `UID-GENERATION.IMAGE.OWNER`.
///
/// The two hashes are part of the id, and not variables of their own, so that the guard of any
/// release keeps them when it abandons the trial.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct AttemptId {
    unique: String,
    image: u32,
    owner: u32,
}

impl AttemptId {
    pub(super) fn new(object: &OSUpgradeProgress, image: impl fmt::Display) -> Self {
        // A second attempt takes a change of spec, so the generation tells attempts apart.
        let uid = object.metadata.uid.as_deref().unwrap_or_default();
        Self {
            unique: format!("{uid:.13}-{}", object.metadata.generation.unwrap_or_default()),
            image: crc32fast::hash(image.to_string().as_bytes()),
            owner: crc32fast::hash(object.owner_uid().unwrap_or_default().as_bytes()),
        }
    }

    pub(super) fn of_switch(object: &OSUpgradeProgress, version: &Version) -> Self {
        let id = Self::new(object, version);
        Self { unique: format!("{}{}", Attempt::SWITCH_PREFIX, id.unique), ..id }
    }

    /// `None` for an id without the hashes, as release 0.1.0 wrote them.
    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.rsplitn(3, '.');
        let mut hash = || u32::from_str_radix(parts.next()?, 16).ok();
        let (owner, image) = (hash()?, hash()?);
        Some(Self { unique: parts.next()?.to_owned(), image, owner })
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:08x}.{:08x}", self.unique, self.image, self.owner)
    }
}

impl NodeProgress {
    /// Whether the controller made this object for an OSUpgrade that no longer exists. Nobody
    /// drains the node for such an object, or checks that its image is still wanted.
    pub(super) fn is_orphaned(&self) -> bool {
        let owner = self.object.owner_uid();
        self.object.is_made_by_controller()
            && (owner.is_none() || owner != self.parent_uid.as_deref())
    }

    /// `Failing` stays true across a retry, so this is still known once the nonce has changed.
    fn has_reported_a_failure(&self) -> bool {
        let holds = |status: &_| condition::holds(status, condition::FAILING) == Some(true);
        self.object.status.as_ref().is_some_and(|status| holds(&status.conditions))
    }
}

/// The failure to report, if the marker shows that the node fell back from this very image while
/// another OSUpgrade had the node.
pub(super) fn unreported_failure(
    slots: &SlotsView,
    progress: &NodeProgress,
    target: &Target,
) -> Option<Failure> {
    let (marker, tried) = failed_trial(slots)?;
    let own = AttemptId::new(&progress.object, target.checksum());
    let is_news = tried.image == own.image && tried.owner != own.owner;
    if !is_news || !progress.object.is_made_by_controller() || progress.has_reported_a_failure() {
        return None;
    }
    let cause = match &marker.outcome {
        TrialOutcome::Abandoned { cause } if !cause.is_empty() => cause,
        _ => "it was not confirmed",
    };
    let version = target.version();
    let message =
        format!("the node tried {version} for an earlier OSUpgrade, and left it: {cause}");
    Some(Failure::new(Reason::RolledBack, message))
}

/// Writes the new owner into the marker once it has been told of the failure. Otherwise deleting
/// the OSUpgradeProgress would bring the same report again, and not a retry.
pub(super) fn note_new_owner(seen: &Snapshot) -> Option<BootChange> {
    // A job holds the lock that a write of the variables needs.
    let slots = seen.host.slots.as_ref().ok().filter(|_| seen.memory.running.is_none())?;
    let (marker, tried) = failed_trial(slots)?;
    let reported = |progress: &&NodeProgress| {
        let checksum: Checksum = progress.object.spec.image.as_ref()?.checksum.parse().ok()?;
        let own = AttemptId::new(&progress.object, checksum);
        let counts = progress.object.owner_uid().is_some() && progress.has_reported_a_failure();
        (counts && own.image == tried.image).then_some(own.owner)
    };
    let owners: Vec<_> = seen.own_progresses().iter().filter_map(reported).collect();
    let owner = *owners.last().filter(|_| !owners.contains(&tried.owner))?;
    let new_id = AttemptId { owner, ..tried }.to_string();
    Some(BootChange::RenameAbandoned { id: marker.attempt.id.clone(), new_id })
}

/// The marker, if the node is back on its old slot after a trial.
fn failed_trial(slots: &SlotsView) -> Option<(&Marker, AttemptId)> {
    let marker = slots.state.marker.as_ref()?;
    let has_failed = marker.outcome != TrialOutcome::Confirmed && slots.open_trial().is_none();
    has_failed.then_some(marker).zip(AttemptId::parse(&marker.attempt.id))
}
