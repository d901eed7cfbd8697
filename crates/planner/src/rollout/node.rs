use osupgrade_api::Failure;
use osupgrade_catalog::Version;

use super::blocker::Blocker;
use super::direction::Direction;
use super::node_state::{self, NodeFailure, NodeState, SkipReason};
use super::ownership::Ownership;
use super::way_back::{Past, Stays};
use crate::snapshot::{
    Inventory, LockStep, Node, NodeLock, NodeProgress, Reason, ReasonAndMessage, Upgrade,
};

/// One node in one OSUpgrade, which selects it or still has it locked.
pub(crate) struct RolloutNode<'a> {
    pub(crate) node: &'a Node,
    /// An index into the rollout's groups.
    pub(crate) group: usize,
    /// The node's value of `topologyKey`. The nodes that have none form one domain.
    pub(crate) domain: &'a str,
    pub(crate) progress: Option<&'a NodeProgress>,
    /// This OSUpgrade's lock on the node.
    pub(crate) lock: Option<&'a NodeLock>,
    pub(super) ownership: Ownership<'a>,
    pub(crate) inventory: Option<&'a Inventory>,
    pub(crate) direction: Direction<'a>,
    pub(crate) state: NodeState,
}

impl<'a> RolloutNode<'a> {
    pub(crate) fn name(&self) -> &'a str {
        &self.node.name
    }

    /// Whether the OSUpgrade may act on the node at all.
    pub(crate) fn is_owned(&self) -> bool {
        use SkipReason::{Label, NotLinux, OwnedBy};
        !matches!(self.state, NodeState::Skipped(Label | NotLinux | OwnedBy(_)))
    }

    /// Whether the OSUpgrade may start anything new on it. If not, it still sees a reboot through.
    pub(crate) fn may_be_moved(&self) -> bool {
        self.is_owned() && self.ownership == Ownership::Ours
    }

    pub(crate) fn tie(&self) -> Option<Blocker> {
        let Ownership::Tied(other) = self.ownership else { return None };
        self.is_owned()
            .then(|| Blocker::PriorityTie { node: self.name().into(), other: other.into() })
    }

    /// Why it is left alone, if it is.
    pub(crate) fn skip_reason(&self) -> Option<String> {
        match &self.state {
            NodeState::Skipped(reason) => Some(reason.to_string()),
            _ => None,
        }
    }

    /// Whether it counts in `status.nodes.configured`.
    pub(crate) fn is_configured(&self) -> bool {
        !matches!(self.state, NodeState::Skipped(_))
    }

    /// Whether nothing is left to do for it on the current hop, so that later groups may start.
    pub(crate) fn is_finished(&self) -> bool {
        use NodeState::{Ahead, Done, Failed, Skipped};
        matches!(self.state, Skipped(_) | Ahead | Done | Failed(_))
    }

    /// Whether its turn is still to come. That includes a node which never became healthy after its
    /// last reboot and has a new target: it goes again without being released in between.
    pub(crate) fn awaits_turn(&self) -> bool {
        use NodeState::{AwaitingImage, Checked, Checking, Staged, Staging, Unassigned};
        self.lock.is_none_or(|lock| lock.step == LockStep::PostBoot)
            && matches!(
                self.state,
                Unassigned | Checking | Checked | Staging | AwaitingImage { .. } | Staged
            )
    }

    pub(crate) fn has_seen_nonce(&self, nonce: &str) -> bool {
        node_state::has_seen_nonce(self.progress, self.lock, nonce)
    }

    /// How its last attempt failed, for as long as the next has no outcome. A wait for its image
    /// is neither a failure nor an outcome.
    pub(crate) fn earlier_failure(&self) -> Option<ReasonAndMessage> {
        let progress = self.progress?;
        if matches!(self.state, NodeState::AwaitingImage { .. }) {
            return progress.state.failure.clone();
        }
        let unretried = progress.failure().filter(|f| f.reason != Reason::DowngradeNotAllowed);
        unretried.or_else(|| progress.state.failure.clone().filter(|_| !progress.is_finished()))
    }

    pub(crate) fn failure(&self) -> Option<&NodeFailure> {
        match &self.state {
            NodeState::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    /// Its failure, as `status.failures` lists it.
    pub(crate) fn failure_entry(&self) -> Option<Failure> {
        let ReasonAndMessage { reason, message } = self.failure()?.why.clone();
        Some(Failure { node: self.name().into(), reason: reason.into(), message })
    }

    pub(crate) fn running_version(&self) -> Option<&'a Version> {
        self.direction.running
    }

    /// Where it would go if this OSUpgrade's rollout to `target` were undone.
    pub(crate) fn way_back(
        &self,
        upgrade: &'a Upgrade,
        target: Option<&Version>,
    ) -> Result<&'a Version, Stays> {
        let Self { node, progress, inventory, .. } = *self;
        Past { upgrade, node, progress, inventory }.way_back(target)
    }

    /// Whether it failed on the version that it runs, and may be doing harm there: it never became
    /// healthy and is still locked, or it failed its soak.
    pub(crate) fn is_unhealthy_on_its_version(&self) -> bool {
        self.lock.is_some_and(|lock| lock.step == LockStep::PostBoot)
            || self.earlier_failure().is_some_and(|failure| failure.reason == Reason::SoakFailed)
    }

    /// The version that its OSUpgradeProgress asks for.
    pub(super) fn assigned_version(&self) -> Option<&'a Version> {
        self.progress?.target.as_ref()
    }

    /// What its agent last said about the work in progress.
    pub(crate) fn agent_message(&self) -> &'a str {
        match self.progress.and_then(|progress| progress.report.as_ref()) {
            Some(report) if !report.why.message.is_empty() => &report.why.message,
            Some(_) => "its agent is at work",
            None => "its agent has not reported",
        }
    }
}

/// Looks a node up in a list that is sorted by name.
pub(super) fn find<'n, 'a>(
    nodes: &'n [RolloutNode<'a>],
    name: &str,
) -> Option<&'n RolloutNode<'a>> {
    nodes.binary_search_by(|node| node.name().cmp(name)).ok().map(|index| &nodes[index])
}
