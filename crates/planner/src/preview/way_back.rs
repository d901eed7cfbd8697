//! Where each node would go if an OSUpgrade's rollout were undone.

use jiff::Timestamp;
use osupgrade_catalog::Version;
use serde::Serialize;

use crate::rollout::{self, RolloutNode, Stays};
use crate::snapshot::ClusterSnapshot;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeWayBack {
    pub name: String,
    pub running: Option<Version>,
    /// The version in its idle slot, if it can switch to that.
    pub bootable: Option<Version>,
    #[serde(flatten)]
    pub way: WayBack,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "way", rename_all = "camelCase")]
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
    /// Neither has, as far as `cluster` shows.
    Missing {
        to: Version,
    },
    /// It must not go back. `why` goes on from the node's name.
    Refused {
        why: String,
    },
}

/// For each node that the OSUpgrade owns. `cluster` needs no pods and no locks.
pub fn ways_back(cluster: &ClusterSnapshot, name: &str, now: Timestamp) -> Vec<NodeWayBack> {
    let rollouts = rollout::evaluate(cluster, now);
    let Some(rollout) = rollouts.iter().find(|rollout| rollout.upgrade.name == name) else {
        return Vec::new();
    };
    let (upgrade, target) = (rollout.upgrade, rollout.target.version.as_ref());
    let describe = |node: &RolloutNode<'_>| {
        let (running, bootable) =
            (node.running_version(), node.inventory.and_then(|i| i.bootable.as_ref()));
        let is_listed =
            |to| upgrade.catalog.ready().is_some_and(|c| c.image(to, &node.node.platform).is_ok());
        let way = match node.way_back(upgrade, target) {
            Err(Stays::NotMoved) => WayBack::NotMoved,
            Err(why) => WayBack::Refused { why: why.to_string() },
            Ok(to) if [running, bootable].contains(&Some(to)) => WayBack::Switch { to: to.clone() },
            Ok(to) if is_listed(to) => WayBack::Download { to: to.clone() },
            Ok(to) => WayBack::Missing { to: to.clone() },
        };
        NodeWayBack {
            name: node.name().into(),
            running: running.cloned(),
            bootable: bootable.cloned(),
            way,
        }
    };
    rollout.nodes.iter().filter(|node| node.is_owned()).map(describe).collect()
}
