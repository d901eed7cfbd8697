//! Where each node would go in a rollback.

use jiff::Timestamp;
use osupgrade_catalog::{LookupError, Version};

use crate::rollout::{self, NodeState, RolloutNode, SkipReason, Stays};
use crate::snapshot::{CatalogState, ClusterSnapshot};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeWayBack {
    pub name: String,
    pub running: Option<Version>,
    pub way: WayBack,
    /// It is a control-plane node in the middle of a reboot, so its Kubernetes version is not known.
    pub may_cross_a_minor_release: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WayBack {
    NotMoved,
    /// It boots its idle slot, or has done so.
    Switch {
        to: Version,
    },
    /// Its idle slot no longer has the version, and the catalog does.
    Download {
        to: Version,
    },
    /// It needs a download too, and `why` says what keeps the catalog from being read.
    Unverified {
        to: Version,
        why: String,
    },
    /// It cannot or must not go back. `why` goes on from the node's name.
    Refused {
        why: String,
    },
}

/// For each node that the OSUpgrade owns, its way `to` that version, or else to what it ran before the
/// rollout. Control-plane nodes with the label `skip` are listed too, since a new target would apply to
/// them once that is removed. `cluster` needs no pods and no locks.
pub fn ways_back(
    cluster: &ClusterSnapshot,
    name: &str,
    to: Option<&Version>,
    now: Timestamp,
) -> Vec<NodeWayBack> {
    let rollouts = rollout::evaluate(cluster, now);
    let Some(rollout) = rollouts.iter().find(|rollout| rollout.upgrade.name == name) else {
        return Vec::new();
    };
    let (upgrade, target) = (rollout.upgrade, rollout.target.version.as_ref());
    let describe = |node: &RolloutNode<'_>| {
        let running = node.running_version();
        let way = match to.map_or_else(|| node.way_back(upgrade, target), Ok) {
            _ if !node.is_owned() => WayBack::NotMoved,
            Ok(_) if to.is_some() && to == running => WayBack::NotMoved,
            Ok(to) => way_to(node, to, &upgrade.catalog),
            Err(Stays::NotMoved) => WayBack::NotMoved,
            Err(why) => WayBack::Refused { why: why.to_string() },
        };
        let may_reboot = node.progress.is_some_and(|p| p.rebooting || p.spec.hold_at.is_none());
        NodeWayBack {
            name: node.name().into(),
            running: running.cloned(),
            way,
            may_cross_a_minor_release: node.node.is_control_plane() && may_reboot,
        }
    };
    let is_listed = |node: &&RolloutNode<'_>| {
        let has_label = node.state == NodeState::Skipped(SkipReason::Label);
        node.is_owned() || (has_label && node.node.is_control_plane())
    };
    rollout.nodes.iter().filter(is_listed).map(describe).collect()
}

fn way_to(node: &RolloutNode<'_>, version: &Version, catalog: &CatalogState) -> WayBack {
    let bootable = node.inventory.and_then(|inventory| inventory.bootable.as_ref());
    let obstacle = node.inventory.and_then(|inventory| inventory.obstacle.as_ref());
    if let Some(obstacle) = obstacle.filter(|_| node.running_version() != Some(version)) {
        return WayBack::Refused { why: format!("cannot boot another system: {obstacle}") };
    }
    let to = version.clone();
    let listed = match catalog {
        CatalogState::Ready(catalog) => Ok(catalog.image(version, &node.node.platform)),
        CatalogState::Unavailable(why) | CatalogState::Invalid(why) => Err(why.clone()),
        CatalogState::Loading => Err("the catalog has not been read".into()),
    };
    match listed {
        Ok(Err(LookupError::Blocked { .. })) => {
            WayBack::Refused { why: Stays::Blocked(to).to_string() }
        }
        _ if [node.running_version(), bootable].contains(&Some(version)) => WayBack::Switch { to },
        Ok(Ok(_)) => WayBack::Download { to },
        Ok(Err(error)) => {
            WayBack::Refused { why: format!("cannot boot {to} from its idle slot, and {error}") }
        }
        Err(why) => WayBack::Unverified { to, why },
    }
}
