//! Collects what the stages of one plan decide.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::action::Action;
use super::write::Write;
use crate::rollout::Blocker;
use crate::snapshot::{ClusterSnapshot, LockStep, Needs, Node, NodeLock, NodeProgress, Query};

/// The bounds of [`Decisions::batch_size`].
const SMALL_BATCH: usize = 16;
const FULL_BATCH: usize = 256;

/// What a locked node waits for, as `status.disrupted` shows it.
#[derive(Clone, Debug)]
pub(crate) struct WaitMessage {
    pub(crate) text: String,
    /// The reason, if it may need someone's help, as when a PodDisruptionBudget refuses an eviction.
    pub(crate) blocked: Option<&'static str>,
}

pub(crate) struct Decisions<'a> {
    pub(super) cluster: &'a ClusterSnapshot,
    pub(super) now: Timestamp,
    /// The locks as they are to be after this plan, by the Node's UID.
    pub(super) locks: BTreeMap<String, NodeLock>,
    /// What each locked node waits for, by the Node's UID.
    pub(crate) waits: BTreeMap<String, WaitMessage>,
    /// Why no further node was locked, by the name of the OSUpgrade.
    pub(crate) blockers: BTreeMap<&'a str, Blocker>,
    /// The first check that holds a node's soak, by the name of the OSUpgrade.
    pub(crate) held_soaks: BTreeMap<String, Blocker>,
    needs: BTreeSet<Query>,
    actions: Vec<Action>,
    recheck: Option<Timestamp>,
}

impl<'a> Decisions<'a> {
    pub(super) fn new(cluster: &'a ClusterSnapshot, now: Timestamp) -> Self {
        Self {
            cluster,
            now,
            locks: cluster.locks.by_node.clone(),
            waits: BTreeMap::new(),
            blockers: BTreeMap::new(),
            held_soaks: BTreeMap::new(),
            needs: BTreeSet::new(),
            actions: Vec::new(),
            recheck: None,
        }
    }

    /// All changes to the locks go into one write.
    pub(crate) fn finish(mut self) -> (BTreeSet<Query>, Vec<Action>) {
        let stored = &self.cluster.locks;
        if self.locks != stored.by_node {
            let resource_version = stored.resource_version.clone();
            self.actions.insert(0, Action::WriteLocks { resource_version, by_node: self.locks });
        }
        (self.needs, self.actions)
    }

    pub(crate) fn recheck(&self) -> Option<Timestamp> {
        self.recheck
    }

    /// How many writes of one kind may go to nodes that are in service. The controller plans again
    /// only when all writes have returned, so the batch is small while a locked node is on the move.
    pub(super) fn batch_size(&self) -> usize {
        match self.actions.is_empty() && self.locks == self.cluster.locks.by_node {
            true => FULL_BATCH,
            false => self.actions.len().clamp(SMALL_BATCH, FULL_BATCH),
        }
    }

    pub(super) fn need(&mut self, needs: Needs) {
        self.needs.extend(needs.0);
    }

    pub(super) fn write(&mut self, write: Write) {
        self.actions.extend(write.into_action());
    }

    /// Plans the write, or the reads that it is waiting for.
    pub(super) fn write_or_need(&mut self, write: Result<Write, Needs>) {
        match write {
            Ok(write) => self.write(write),
            Err(needs) => self.need(needs),
        }
    }

    /// Asks for another plan at this time, unless it has passed.
    pub(super) fn recheck_at(&mut self, at: Timestamp) {
        if at > self.now {
            self.recheck = Some(self.recheck.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// A new lock on the node, for the caller to complete and add to `locks`.
    pub(super) fn new_lock(
        &self,
        node: &Node,
        progress: Option<&NodeProgress>,
        step: LockStep,
    ) -> NodeLock {
        NodeLock {
            id: self.cluster.locks.resource_version.clone(),
            node: node.name.clone(),
            upgrade: progress.map(|p| p.spec.source_ref.name.clone()).unwrap_or_default(),
            progress_uid: progress.map(|p| p.uid.clone()).unwrap_or_default(),
            step,
            since: self.now,
            started: self.now,
            boot_id: node.boot_id.clone(),
            control_plane: node.is_control_plane(),
            ..NodeLock::default()
        }
    }
}
