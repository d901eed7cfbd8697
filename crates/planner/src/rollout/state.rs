use jiff::Timestamp;
use osupgrade_api::{Hold, OSUpgradeSpec};

use super::blocker::Blocker;
use super::budget::Budget;
use super::groups::Group;
use super::node::{self, RolloutNode};
use super::node_state::NodeState;
use super::path::UpgradePath;
use super::target::Target;
use super::way_back::awaits_retry;
use crate::snapshot::{LockStep, Needs, Node, NodeLock, Upgrade};

/// One OSUpgrade and its nodes, at one instant.
pub(crate) struct RolloutState<'a> {
    pub(crate) upgrade: &'a Upgrade,
    pub(crate) spec: &'a OSUpgradeSpec,
    pub(crate) target: Target<'a>,
    /// In the order in which they reboot. An implicit group may be empty.
    pub(crate) groups: Vec<Group<'a>>,
    /// Every selected node, sorted by name.
    pub(crate) nodes: Vec<RolloutNode<'a>>,
    pub(crate) path: UpgradePath<'a>,
    pub(crate) budget: Budget<'a>,
    /// Why nothing may start, not even a download.
    pub(crate) stop: Option<Blocker>,
    /// A kubelet that does not fit the API server. It is also in `stop`, unless something comes first.
    pub(crate) skew: Option<Blocker>,
    /// The next maintenance window, while none is open. Downloads go on meanwhile.
    pub(crate) closed_window: Option<Blocker>,
    /// A node that could not get its image, while nothing keeps it from trying again.
    pub(crate) missing_image: Option<Blocker>,
    /// When time alone will change any of this, as at the end of a window, a soak or a wait.
    pub(crate) next_change: Option<Timestamp>,
}

impl<'a> RolloutState<'a> {
    pub(crate) fn node(&self, node: &Node) -> Option<&RolloutNode<'a>> {
        node::find(&self.nodes, &node.name)
    }

    pub(crate) fn nodes_of(&self, group: usize) -> impl Iterator<Item = &RolloutNode<'a>> + Clone {
        self.nodes.iter().filter(move |node| node.group == group)
    }

    /// The nodes that a gate may yet hold: those whose turn is to come, and those that are locked and
    /// still in service.
    pub(crate) fn nodes_before_cordon(&self) -> impl Iterator<Item = &RolloutNode<'a>> {
        let is_serving = |lock: &NodeLock| lock.step == LockStep::Locked;
        self.nodes
            .iter()
            .filter(move |node| node.awaits_turn() || node.lock.is_some_and(is_serving))
    }

    /// Whether the node's OSUpgradeProgress may yet be written from the catalog's entry, or its agent
    /// may yet download that.
    pub(crate) fn needs_image(&self, node: &RolloutNode<'_>) -> bool {
        node.awaits_turn()
            || node.state == NodeState::Staged
            || !node.has_seen_nonce(&self.spec.retry_nonce)
            || node.progress.is_some_and(|progress| progress.state.is_way_back)
    }

    /// The nodes that began to download another image than the catalog now has for their version.
    pub(crate) fn on_replaced_image(&self) -> Vec<&'a str> {
        let has_replaced = |node: &RolloutNode<'_>| {
            let (progress, image) = (node.progress?, self.path.image(node.node)?);
            let has_begun =
                progress.spec.hold_at != Some(Hold::Download) && node.failure().is_none();
            let checksum = progress.spec.image.as_ref().filter(|_| has_begun)?.checksum.parse();
            Some(
                progress.target.as_ref() == Some(image.version())
                    && checksum != Ok(image.release.checksum()),
            )
        };
        self.nodes.iter().filter(|n| has_replaced(n) == Some(true)).map(RolloutNode::name).collect()
    }

    /// Blocks on a listed group that has no nodes: a mistyped selector must not skip the canary.
    pub(crate) fn empty_group(&self, group: usize) -> Option<Blocker> {
        let name = &self.groups[group].spec.filter(|_| self.target.rollback.is_none())?.name;
        let is_empty = !self.nodes_of(group).any(RolloutNode::is_owned);
        is_empty.then(|| Blocker::EmptyGroup { group: name.clone() })
    }

    /// Blocks on a group that has yet to be approved for the target.
    pub(crate) fn missing_approval(&self, group: usize) -> Option<Blocker> {
        let group = self.groups[group].spec.filter(|group| group.require_approval)?;
        let version = self.target.version.clone().filter(|_| self.target.rollback.is_none())?;
        let approved = self.spec.approvals.get(&group.name).and_then(|text| text.parse().ok());
        let group = group.name.clone();
        if approved.as_ref() != Some(&version) {
            return Some(Blocker::Approval { group, version });
        }
        // Git may still have the manifest that was rolled back, approval and all.
        awaits_retry(&self.upgrade.status, &version, &self.spec.retry_nonce)
            .then_some(Blocker::OldApproval { group, version })
    }

    /// Requires a recent catalog, whose read also began no earlier than `since`. A way back does not
    /// wait for one, since the site may be offline.
    pub(crate) fn require_recent_catalog(
        &self,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(), Needs> {
        match self.target.needs_no_catalog() {
            true => Ok(()),
            false => self.upgrade.require_recent_catalog(since, now),
        }
    }
}
