use jiff::Timestamp;
use osupgrade_api::Rollout;

use super::step_result::{StepResult, Transition};
use crate::decide::node_fields;
use crate::rollout::{Blocker, NodeState, RolloutNode, RolloutState};
use crate::snapshot::{
    ClusterSnapshot, Fresh, LockStep, Needs, Node, NodeLock, NodeProgress, PodList, after,
};

/// All that a step may look at. None of its methods has a side effect.
pub(super) struct LockedNode<'a> {
    pub(super) cluster: &'a ClusterSnapshot,
    pub(super) now: Timestamp,
    pub(super) lock: &'a NodeLock,
    pub(super) node: &'a Node,
    /// The OSUpgradeProgress that the lock was taken for, unless it is gone.
    pub(super) progress: Option<&'a NodeProgress>,
    /// `None` once the node is no longer the OSUpgrade's, as when that is being deleted.
    pub(super) owner: Option<Owner<'a>>,
}

/// The rollout that a locked node belongs to.
#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub(super) rollout: &'a RolloutState<'a>,
    pub(super) node: &'a RolloutNode<'a>,
    pub(super) progress: &'a NodeProgress,
}

impl<'a> LockedNode<'a> {
    pub(super) fn new(
        cluster: &'a ClusterSnapshot,
        rollouts: &'a [RolloutState<'a>],
        lock: &'a NodeLock,
        node: &'a Node,
        progress: Option<&'a NodeProgress>,
        now: Timestamp,
    ) -> Self {
        let owner = rollouts.iter().find_map(|rollout| {
            let node = rollout.node(node).filter(|node| node.is_owned())?;
            let progress = progress.filter(|p| !p.deleting && !rollout.upgrade.deleting)?;
            (node.progress?.uid == progress.uid).then_some(Owner { rollout, node, progress })
        });
        Self { cluster, now, lock, node, progress, owner }
    }

    pub(super) fn fresh(&self) -> Result<Fresh<'a>, Needs> {
        self.cluster.fresh(self.node)
    }

    /// The result of a step that only wants to change to another, once the node is freshly read.
    pub(super) fn goto(&self, step: LockStep) -> Result<StepResult<'a>, Needs> {
        Ok(Transition::Goto(self.fresh()?, step).into())
    }

    /// The node's pods, and when they have to be listed again.
    pub(super) fn pods(&self) -> Result<(&'a PodList, Timestamp), Needs> {
        self.cluster.pods_on(&self.node.name, self.lock.since, self.now)
    }

    pub(super) fn is_annotated(&self) -> bool {
        node_fields::is_annotated(&self.node.managed, self.lock)
    }

    /// The owner, if it still wants the node to reboot and nothing forbids that now.
    pub(super) fn owner_wanting_reboot(&self) -> Option<Owner<'a>> {
        self.owner.filter(|Owner { rollout, node, .. }| {
            node.state == NodeState::Staged
                && node.may_be_moved()
                && self.is_annotated()
                && rollout.stop.as_ref().is_none_or(Blocker::lets_drains_finish)
                && rollout.closed_window.is_none()
                && rollout.missing_approval(node.group).is_none()
        })
    }

    /// When the current step will have taken `progressDeadline`.
    pub(super) fn deadline(&self) -> Timestamp {
        let deadline = match self.cluster.upgrades.get(&self.lock.upgrade) {
            Some(upgrade) => upgrade.spec.rollout.progress_deadline,
            None => Rollout::default().progress_deadline,
        };
        after(self.lock.since, deadline.get())
    }
}
