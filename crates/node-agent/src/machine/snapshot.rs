//! What the agent has seen, as plain data.

use std::time::Duration;

use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::{Boot, BootState, Marker, Slot};
use osupgrade_catalog::{Checksum, IndexLink, Version};
use osupgrade_image::TrustedKeys;

use super::{Memory, Target, reason};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub node_name: String,
    pub node: NodeView,
    /// `None` until they have been listed once. They may be stale.
    pub children: Option<Vec<Child>>,
    pub host: Host,
    pub memory: Memory,
}

/// This machine's Node, as last read. One that does not exist has no UID and is not ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeView {
    pub uid: String,
    /// The boot on which the kubelet says that it is Ready, if it does.
    pub ready_on: Option<String>,
    /// Whether the last attempt to read it got an answer.
    pub is_fresh: bool,
}

#[derive(Clone, Debug)]
pub struct Child {
    pub object: OSUpgradeProgress,
    /// `None` until the parent has been looked up. A reboot or an outcome does not need it.
    pub target: Option<Result<Target, Failure>>,
    /// The UID of the OSUpgrade that `sourceRef` names, if that lookup found one.
    pub parent_uid: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub boot_id: String,
    pub version: Result<Version, Failure>,
    pub slots: Result<Slots, Failure>,
    /// Whether the boot script spent a try on this boot, and nobody has given it back. A plain
    /// reboot then leaves this slot, even if its variables cannot be read.
    pub try_is_spent: bool,
    pub keys: Result<TrustedKeys, Failure>,
    pub confirm_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slots {
    pub boot: Boot,
    pub state: BootState,
    pub staged: Option<Record>,
}

/// What was verified in the idle slot on this boot, and not written since.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// Of the file as downloaded.
    pub checksum: Checksum,
    /// Of the slot's first `size` bytes.
    pub digest: Checksum,
    pub size: u64,
    pub witness: Witness,
}

/// On whose word the digest is that of the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Witness {
    /// The whole file was downloaded.
    #[default]
    File,
    /// The index with this checksum.
    Index(Checksum),
    /// A child's status, which nobody signs.
    Status,
}

/// The signatures that a child brings for its image.
#[derive(Clone, Copy, Default)]
pub(super) struct Signatures<'a> {
    pub file: Option<&'a str>,
    pub index: Option<&'a IndexLink>,
}

/// Why something cannot be done, as a status gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }
}

impl Child {
    /// Whether it has come as far as its hold lets it.
    pub fn is_held(&self) -> bool {
        self.object.current_status().is_some_and(|status| status.reason == reason::HELD)
    }
}

impl Slots {
    pub fn idle(&self) -> Slot {
        self.boot.slot.other()
    }

    /// Whether the running slot is on trial, or has failed one.
    pub fn runs_unconfirmed(&self) -> bool {
        self.unsettled().is_some_and(|marker| marker.attempt.slot == self.boot.slot)
    }

    /// Whether a reboot leaves the running slot with no write of the variables.
    pub fn reboot_leads_back(&self) -> bool {
        self.state.next() == Some(self.idle())
    }

    /// The marker, while it forbids staging.
    pub(super) fn unsettled(&self) -> Option<&Marker> {
        self.state.open_trial(&self.boot)
    }
}

impl Host {
    /// What keeps the agent from knowing where the node stands.
    pub fn fault(&self) -> Option<&Failure> {
        self.slots.as_ref().err().or(self.version.as_ref().err())
    }

    /// By the keys of now, which may not be those of when the image was staged.
    pub(super) fn trusts(&self, checksum: Checksum, signed: Signatures) -> Result<(), Failure> {
        let keys = self.keys.as_ref().map_err(Failure::clone)?;
        let trust = keys.trust(checksum, signed.file, signed.index);
        trust.map(drop).map_err(|why| Failure::new(reason::SIGNATURE_INVALID, why))
    }

    /// Whether the very file is signed that the slot was verified by. An index can claim to be of
    /// any image, so the signature of one does not do for another, nor for the image.
    pub(super) fn trusts_record(&self, record: &Record, signed: Signatures) -> bool {
        let (checksum, signature) = match record.witness {
            Witness::File => (record.checksum, signed.file),
            Witness::Index(index) => (index, signed.index.and_then(|i| i.signature.as_deref())),
            Witness::Status => (record.checksum, None),
        };
        self.keys.as_ref().is_ok_and(|keys| keys.check(checksum, signature).is_ok())
    }

    /// No signature covers the digest in a status, so it counts only where none is asked for.
    pub(super) fn trusts_a_status(&self) -> bool {
        self.keys.as_ref().is_ok_and(TrustedKeys::is_empty)
    }

    /// Whether the node runs this version for good, and not on trial.
    pub(super) fn is_settled_on(&self, version: &Version) -> bool {
        self.version.as_ref() == Ok(version)
            && self.slots.as_ref().is_ok_and(|slots| slots.unsettled().is_none())
    }
}

impl Snapshot {
    pub fn api_is_away(&self) -> bool {
        self.children.is_none() || !self.node.is_fresh
    }

    /// Whether the running slot awaits a verdict, by its marker or, if that is lost, by a child.
    pub fn is_on_trial(&self) -> bool {
        let Ok(slots) = &self.host.slots else { return false };
        let tries_this_slot = |child: &&Child| {
            let attempt = child.object.status.as_ref().and_then(|status| status.attempt.as_ref());
            child.object.is_rebooting()
                && attempt.is_some_and(|a| a.slot.parse() == Ok(slots.boot.slot))
        };
        slots.runs_unconfirmed() || self.own_children().iter().any(tries_this_slot)
    }

    /// Whether a trial waits for something that only polling shows.
    pub fn is_mid_trial(&self) -> bool {
        self.host.slots.as_ref().is_ok_and(|slots| slots.unsettled().is_some())
            || self.own_children().iter().any(|child| child.object.is_rebooting())
    }

    /// This node's children: that of the job in hand first, then the oldest.
    pub fn own_children(&self) -> Vec<&Child> {
        let in_hand = self.memory.running.as_ref().map(|(job, _)| job);
        let mut own: Vec<_> = self.children.iter().flatten().filter(|c| self.owns(c)).collect();
        own.sort_by_key(|&Child { object, .. }| {
            let waits = !in_hand.is_some_and(|job| job.is_for(object));
            (waits, &object.metadata.creation_timestamp, &object.metadata.name)
        });
        own
    }

    fn owns(&self, Child { object, .. }: &Child) -> bool {
        let uid = &object.spec.node_uid;
        // A reboot is followed to its end even if the Node was registered anew meanwhile.
        object.spec.node_name == self.node_name
            && (uid.is_empty() || self.node.uid == *uid || self.marker_of(object).is_some())
    }

    /// The marker, if it is that of this child's reboot in progress.
    pub(super) fn marker_of(&self, child: &OSUpgradeProgress) -> Option<&Marker> {
        let attempt = child.status.as_ref().filter(|_| child.is_rebooting())?.attempt.as_ref()?;
        self.host.slots.as_ref().ok()?.state.marker.as_ref().filter(|m| m.attempt.id == attempt.id)
    }
}
