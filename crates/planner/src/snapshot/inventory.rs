use std::net::SocketAddr;

use osupgrade_api::condition::UPGRADEABLE;
use osupgrade_api::{IdleSlotState, OSNode};
use osupgrade_catalog::Version;

/// Reasons of `Upgradeable=False` that stop the writing of an image, and need not stop a slot switch.
const ALLOW_A_SWITCH: [&str; 4] = ["ForeignData", "SlotBusy", "NoGuard", "OtherUpdater"];

/// A node's OSNode: what its agent says of it, with or without an OSUpgrade.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub name: String,
    pub resource_version: String,
    /// The UID of the Node that owns it.
    pub node_uid: String,
    pub version: Option<Version>,
    /// The version in its idle slot, if the node can switch to that.
    pub bootable: Option<Version>,
    /// What would make its agent refuse even a slot switch.
    pub obstacle: Option<String>,
    /// How it came to run `version`, if an OSUpgrade took it there.
    pub last_move: Option<LastMove>,
    /// Where its agent serves images to other nodes, if it does.
    pub peer_address: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastMove {
    pub from: Version,
    /// The name of the OSUpgrade.
    pub upgrade: String,
}

impl From<OSNode> for Inventory {
    fn from(OSNode { metadata, status, .. }: OSNode) -> Self {
        let status = status.unwrap_or_default();
        let version = status.version.parse().ok();
        let mut owners = metadata.owner_references.into_iter().flatten();
        let idle = status.idle_slot.filter(|idle| idle.state == IdleSlotState::Bootable);
        let mut arrivals = status.history.into_iter().filter(|attempt| {
            attempt.to.parse().ok() == version && attempt.from.parse().ok() != version
        });
        let obstacle = status.conditions.into_iter().find(|c| {
            c.type_ == UPGRADEABLE && c.status == "False" && !ALLOW_A_SWITCH.contains(&&*c.reason)
        });
        Self {
            obstacle: obstacle.map(|condition| condition.message),
            name: metadata.name.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            node_uid: owners.find(|o| o.kind == "Node").map(|o| o.uid).unwrap_or_default(),
            bootable: idle.and_then(|idle| idle.version.parse().ok()),
            last_move: arrivals.next().and_then(|attempt| {
                Some(LastMove { from: attempt.from.parse().ok()?, upgrade: attempt.upgrade })
            }),
            peer_address: status.peer_address.parse().ok(),
            version,
        }
    }
}
