//! Where each node goes when a rollout is undone: back to what it ran before, or nowhere.

use std::fmt;

use osupgrade_api::{OSUpgradeStatus, RollbackStatus};
use osupgrade_catalog::{Catalog, Version};

use crate::snapshot::{Inventory, Node, NodeProgress, Upgrade};

/// Why an OSUpgrade is taking its nodes back from its target.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rollback<'a> {
    /// `onFailure: Rollback` has decided so, and has stored that in the status.
    Automatic(&'a RollbackStatus),
    /// `spec.rollbackFrom` names the target.
    Requested,
}

impl<'a> Rollback<'a> {
    pub(super) fn of(upgrade: &'a Upgrade, target: Option<&Version>) -> Option<Self> {
        let is_target = |text: &str| target.is_some() && text.parse().ok().as_ref() == target;
        let stored = upgrade.status.rollback.as_ref().filter(|stored| {
            is_target(&stored.from) && stored.retry_nonce == upgrade.spec.retry_nonce
        });
        let requested = is_target(&upgrade.spec.rollback_from).then_some(Self::Requested);
        stored.map(Self::Automatic).or(requested).filter(|_| upgrade.undecodable.is_none())
    }
}

/// Whether nodes were taken back from `version` while `retryNonce` had the value that it has now.
pub fn awaits_retry(status: &OSUpgradeStatus, version: &Version, retry_nonce: &str) -> bool {
    let history = status.version.history.iter();
    let entries = history.filter(|entry| entry.version.parse().as_ref() == Ok(version));
    let mut nonces = entries.flat_map(|entry| &entry.rolled_back).flat_map(|r| &r.retry_nonces);
    nonces.any(|nonce| nonce == retry_nonce)
}

/// Why a node does not go back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stays {
    NotMoved,
    /// Going back to this version would take a control-plane node back a minor release.
    ControlPlane(Version),
    /// It came from this version, which the catalog blocks.
    Blocked(Version),
}

impl fmt::Display for Stays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotMoved => write!(f, "was not moved by this rollout, so it does not go back"),
            Self::ControlPlane(version) => write!(
                f,
                "does not go back to {version}: that has an older minor release of Kubernetes, or an \
                 unknown one, and a control-plane node may have changed etcd's data for the newer"
            ),
            Self::Blocked(version) => {
                write!(f, "does not go back to {version}: the catalog blocks it")
            }
        }
    }
}

/// What is known of one node's past.
pub(super) struct Past<'a> {
    pub(super) upgrade: &'a Upgrade,
    pub(super) node: &'a Node,
    pub(super) progress: Option<&'a NodeProgress>,
    pub(super) inventory: Option<&'a Inventory>,
}

impl<'a> Past<'a> {
    /// An OSUpgradeProgress is written before the OSNode is, so it counts first.
    pub(super) fn running(&self) -> Option<&'a Version> {
        let reported = self.progress.and_then(|progress| progress.current_version.as_ref());
        reported.or_else(|| self.inventory?.version.as_ref())
    }

    /// The version that the node goes back to, if the rollout to `target` is undone.
    pub(super) fn way_back(&self, target: Option<&Version>) -> Result<&'a Version, Stays> {
        let (version, kubelet_minor) = self.origin(target).ok_or(Stays::NotMoved)?;
        let has_left = self.progress.is_some_and(|p| p.state.is_way_back && p.has_attempted());
        match self.upgrade.catalog.ready() {
            _ if has_left => Ok(version),
            Some(catalog) if catalog.is_blocked(version) => Err(Stays::Blocked(version.clone())),
            catalog if self.takes_control_plane_back(catalog, version, kubelet_minor) => {
                Err(Stays::ControlPlane(version.clone()))
            }
            _ => Ok(version),
        }
    }

    /// What it ran before this rollout moved it, with the minor release of its kubelet then. Its
    /// OSUpgradeProgress knows that, unless it was deleted since. Then its OSNode still does.
    fn origin(&self, target: Option<&Version>) -> Option<(&'a Version, Option<u32>)> {
        let state = self.progress.map(|progress| &progress.state);
        let stored = state.and_then(|state| state.came_from.as_ref());
        let stored = stored.map(|origin| (&origin.version, origin.kubelet_minor));
        let listed = || {
            let inventory = self.inventory.filter(|i| i.version.as_ref() == target)?;
            let last = inventory.last_move.as_ref().filter(|_| self.running() == target)?;
            (last.upgrade == self.upgrade.name).then_some((&last.from, None))
        };
        let origin = match self.progress {
            Some(progress) if progress.state.is_way_back => {
                return Some((progress.target.as_ref()?, stored.and_then(|(_, minor)| minor)));
            }
            Some(progress) if progress.rebooting => stored,
            _ => stored.filter(|(version, _)| Some(*version) != self.running()).or_else(listed),
        };
        origin.filter(|(version, _)| !self.was_left_by_going_back(version, target))
    }

    /// Undoing such a move would return the node to the very version that it was taken off.
    fn was_left_by_going_back(&self, origin: &Version, target: Option<&Version>) -> bool {
        let mut history = self.upgrade.status.version.history.iter();
        match target.and_then(|target| origin.partial_cmp(target)) {
            Some(order) => order.is_gt(),
            None => {
                history.any(|e| e.rolled_back.is_some() && e.version.parse().as_ref() == Ok(origin))
            }
        }
    }

    /// A kubelet that has not reported since the reboot still shows its old version, so the catalog
    /// is asked too. An earlier release that nothing tells counts as older.
    fn takes_control_plane_back(
        &self,
        catalog: Option<&Catalog>,
        to: &Version,
        minor: Option<u32>,
    ) -> bool {
        let listed = |version: &Version| {
            Some(catalog?.image(version, &self.node.platform).ok()?.kubernetes_version?.minor)
        };
        let now =
            self.node.kubelet.map(|kubelet| kubelet.minor).max(self.running().and_then(listed));
        let before = minor.or_else(|| listed(to));
        self.node.is_control_plane() && before < now
    }
}
