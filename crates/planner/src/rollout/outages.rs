//! Which nodes of the whole cluster are unavailable, and why.

use std::collections::HashSet;
use std::fmt;

use crate::snapshot::{ClusterSnapshot, Node};

pub(crate) struct Outages<'a> {
    cluster: &'a ClusterSnapshot,
    /// The nodes that an OSUpgradeProgress, ours or written by hand, may reboot at any moment.
    may_reboot: HashSet<&'a str>,
    pub(crate) control_plane: Vec<&'a Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    NotReady,
    BeingUpgraded,
    Cordoned,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotReady => "not Ready",
            Self::BeingUpgraded => "being upgraded",
            Self::Cordoned => "cordoned",
        })
    }
}

impl<'a> Outages<'a> {
    pub(super) fn of(cluster: &'a ClusterSnapshot) -> Self {
        let unheld = cluster.progresses.values().filter(|progress| progress.may_reboot_now());
        let may_reboot = unheld.filter_map(|progress| {
            let node = cluster.nodes.get(&progress.spec.node_name)?;
            let uid = &progress.spec.node_uid;
            (uid.is_empty() || *uid == node.uid).then_some(node.name.as_str())
        });
        let control_plane = cluster.nodes.values().filter(|node| node.is_control_plane()).collect();
        Self { cluster, may_reboot: may_reboot.collect(), control_plane }
    }

    pub(super) fn is_locked(&self, node: &Node) -> bool {
        self.cluster.locks.by_node.contains_key(&node.uid)
    }

    /// Why a node is unavailable, if it would be so even without a lock.
    pub(super) fn apart_from_lock(&self, node: &Node) -> Option<Outage> {
        if !node.is_ready() {
            Some(Outage::NotReady)
        } else if self.may_reboot.contains(node.name.as_str()) {
            Some(Outage::BeingUpgraded)
        } else {
            node.managed.unschedulable.then_some(Outage::Cordoned)
        }
    }

    pub(super) fn of_node(&self, node: &Node) -> Option<Outage> {
        if self.is_locked(node) { Some(Outage::BeingUpgraded) } else { self.apart_from_lock(node) }
    }
}
