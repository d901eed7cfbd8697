//! Which nodes of the whole cluster are unavailable, and why.

use std::collections::HashSet;
use std::fmt;

use crate::snapshot::{ClusterSnapshot, Node, NodeLock};

pub(crate) struct Outages<'a> {
    cluster: &'a ClusterSnapshot,
    /// The nodes that an OSUpgradeProgress, ours or written by hand, may reboot at any moment.
    may_reboot: HashSet<&'a str>,
    pub(crate) control_plane: Vec<&'a Node>,
    /// The locks whose Node has been deleted.
    pub(super) of_deleted_nodes: Vec<&'a NodeLock>,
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
        let locks = &cluster.locks.by_node;
        // A locked node keeps the role that it had, whatever becomes of its labels.
        let is_control_plane = |node: &&Node| {
            node.is_control_plane() || locks.get(&node.uid).is_some_and(|lock| lock.control_plane)
        };
        let deleted = locks.iter().filter(|(uid, lock)| cluster.node(&lock.node, uid).is_none());
        Self {
            cluster,
            may_reboot: may_reboot.collect(),
            control_plane: cluster.nodes.values().filter(is_control_plane).collect(),
            of_deleted_nodes: deleted.map(|(_, lock)| lock).collect(),
        }
    }

    /// Whether a deleted Node of this name has hooks yet to run, which a new turn must not cross.
    pub(crate) fn owes_hooks_for(&self, name: &str) -> bool {
        self.of_deleted_nodes.iter().any(|lock| lock.node == name && lock.hooks.owed.is_some())
    }

    pub(super) fn is_locked(&self, node: &Node) -> bool {
        self.cluster.locks.by_node.contains_key(&node.uid)
    }

    /// Whether a node would be unavailable even without a lock.
    pub(super) fn is_out_anyway(&self, node: &Node) -> bool {
        !node.is_ready()
            || node.managed.unschedulable
            || self.may_reboot.contains(node.name.as_str())
    }

    pub(super) fn of_node(&self, node: &Node) -> Option<Outage> {
        if self.is_locked(node) || self.may_reboot.contains(node.name.as_str()) {
            Some(Outage::BeingUpgraded)
        } else if !node.is_ready() {
            Some(Outage::NotReady)
        } else {
            node.managed.unschedulable.then_some(Outage::Cordoned)
        }
    }
}
