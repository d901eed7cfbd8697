//! Proofs that a part of the snapshot is current. Only this file can make one, so a write that takes
//! one as an argument cannot be planned from the cache alone.

use std::ops::Deref;

use super::cluster::ClusterSnapshot;
use super::locks::NodeLock;
use super::node::Node;
use super::query::{Needs, Query};

/// A Node that was read from the API server in this pass, with its OSUpgradeProgresses, their
/// OSUpgrades and the locks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fresh<'a>(&'a Node);

impl Deref for Fresh<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.0
    }
}

/// The API server has said in this pass that there is no Node with this UID.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gone<'a>(&'a str);

impl Gone<'_> {
    pub(crate) fn uid(&self) -> &str {
        self.0
    }
}

/// A lock whose annotation on the Node the watch has delivered. The cache of Nodes is then at least
/// as new as the lock, so it shows every other node that was out of service by then.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seen<'a>(&'a NodeLock);

impl Deref for Seen<'_> {
    type Target = NodeLock;

    fn deref(&self) -> &NodeLock {
        self.0
    }
}

/// A lock that the API server had in this pass. Its Node may be gone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FreshLock<'a>(&'a NodeLock);

impl Deref for FreshLock<'_> {
    type Target = NodeLock;

    fn deref(&self) -> &NodeLock {
        self.0
    }
}

impl ClusterSnapshot {
    pub(crate) fn fresh_lock<'a>(&self, lock: &'a NodeLock) -> Result<FreshLock<'a>, Needs> {
        self.require_fresh_read(&lock.node).map(|()| FreshLock(lock))
    }

    pub(crate) fn fresh<'a>(&self, node: &'a Node) -> Result<Fresh<'a>, Needs> {
        self.require_fresh_read(&node.name).map(|()| Fresh(node))
    }

    /// For a Node that [`Self::node`] does not find: the proof that the cache is right about that.
    pub(crate) fn gone<'a>(&self, name: &str, uid: &'a str) -> Result<Gone<'a>, Needs> {
        debug_assert!(self.node(name, uid).is_none());
        self.require_fresh_read(name).map(|()| Gone(uid))
    }

    /// `None` until the watch has caught up. There is nothing to ask for: its delivery starts a plan.
    pub(crate) fn seen<'a>(&self, lock: &'a NodeLock) -> Option<Seen<'a>> {
        (self.watch_confirmed_locks.get(&lock.node) == Some(&lock.id)).then_some(Seen(lock))
    }

    fn require_fresh_read(&self, node: &str) -> Result<(), Needs> {
        match self.freshly_read.contains(node) {
            true => Ok(()),
            false => Err(Query::Fresh(node.into()).into()),
        }
    }
}
