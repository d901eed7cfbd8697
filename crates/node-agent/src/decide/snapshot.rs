//! Everything that a decision may depend on.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;
use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::Marker;

use super::{host_view::HostView, job::Job, memory::Memory, progress::NodeProgress};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub node_name: String,
    pub node: NodeView,
    /// The OSUpgradeProgress objects in the watch cache, which may be stale. `None` until they
    /// have been listed once.
    pub progresses: Option<Vec<NodeProgress>>,
    pub host: HostView,
    pub memory: Memory,
}

/// This machine's Node, as last read. One that does not exist has no UID and is not ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeView {
    pub uid: String,
    /// If the Node is Ready, the boot id that its kubelet reported with that.
    pub ready_on: Option<String>,
    /// Whether the last attempt to read it got an answer.
    pub is_fresh: bool,
}

/// The time. Only `uptime` decides anything, since many boards boot with a wrong clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub uptime: Duration,
    /// For the timestamps in a status.
    pub wall: Timestamp,
}

impl Snapshot {
    pub(crate) fn api_is_unreachable(&self) -> bool {
        self.progresses.is_none() || !self.node.is_fresh
    }

    /// Whether the running slot is on trial. The marker says so or, if it was lost, a status does.
    pub(crate) fn is_on_trial(&self) -> bool {
        let Ok(slots) = &self.host.slots else { return false };
        let tries_this_slot = |NodeProgress { object, .. }: &&NodeProgress| {
            let attempt = object.status.as_ref().and_then(|status| status.attempt.as_ref());
            object.is_rebooting() && attempt.is_some_and(|a| a.slot.parse() == Ok(slots.boot.slot))
        };
        slots.runs_unconfirmed() || self.own_progresses().iter().any(tries_this_slot)
    }

    /// Whether a trial is about to be armed, is armed, or is running.
    pub(crate) fn is_mid_trial(&self) -> bool {
        self.host.slots.as_ref().is_ok_and(|slots| slots.open_trial().is_some())
            || self.own_progresses().iter().any(|progress| progress.object.is_rebooting())
    }

    /// The objects that are for this node, in the order in which they get the idle slot: the one
    /// whose job is running, then the oldest.
    pub(crate) fn own_progresses(&self) -> Vec<&NodeProgress> {
        let running = self.memory.running.as_ref().map(|(job, _)| job);
        let mut own: Vec<_> = self.progresses.iter().flatten().filter(|p| self.owns(p)).collect();
        own.sort_by_key(|&NodeProgress { object, .. }| {
            let waits = !running.is_some_and(|job| job.is_for(object));
            (waits, &object.metadata.creation_timestamp, &object.metadata.name)
        });
        own
    }

    /// Whom the job may ask for its image. They are no part of the job, so that a change of them
    /// does not start it over.
    pub(crate) fn peers_for(&self, job: &Job) -> Vec<SocketAddr> {
        let objects = self.progresses.iter().flatten().map(|progress| &progress.object);
        let peers = objects.filter(|object| job.is_for(object)).flat_map(|o| &o.spec.peers);
        peers.filter_map(|peer| peer.parse().ok()).collect()
    }

    fn owns(&self, NodeProgress { object, .. }: &NodeProgress) -> bool {
        let uid = &object.spec.node_uid;
        // A reboot is followed to its end even if the Node was registered anew meanwhile.
        object.spec.node_name == self.node_name
            && (uid.is_empty() || self.node.uid == *uid || self.marker_of(object).is_some())
    }

    /// The marker, if it is that of this object's reboot in progress.
    pub(super) fn marker_of(&self, object: &OSUpgradeProgress) -> Option<&Marker> {
        let attempt = object.status.as_ref().filter(|_| object.is_rebooting())?.attempt.as_ref()?;
        self.host.slots.as_ref().ok()?.state.marker.as_ref().filter(|m| m.attempt.id == attempt.id)
    }
}
