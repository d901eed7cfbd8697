//! Which OSUpgrade a node belongs to. Only selectors and `priority` decide that. If an object's age
//! or the state of its catalog did, a node could pass unnoticed to an OSUpgrade that lacks the
//! freezes, groups and gates of its own.

use std::collections::BTreeMap;

use osupgrade_api::OSUpgradeSpec;

use super::groups::selects;

/// The names of the OSUpgrades with the highest priority among those that select a node with these
/// labels. A single one owns the node. Several are a tie, in which none of them moves it.
pub fn owners<'a>(
    upgrades: impl IntoIterator<Item = (&'a str, &'a OSUpgradeSpec)>,
    labels: &BTreeMap<String, String>,
) -> Vec<&'a str> {
    let (mut owners, mut highest) = (Vec::new(), i32::MIN);
    for (name, spec) in upgrades {
        if spec.priority >= highest && selects(&spec.node_selector, labels) {
            if spec.priority > highest {
                (highest, owners) = (spec.priority, Vec::new());
            }
            owners.push(name);
        }
    }
    owners
}

/// One OSUpgrade's right to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership<'a> {
    Ours,
    /// It belongs to the OSUpgrade of this name.
    Theirs(&'a str),
    /// The OSUpgrade of this name selects it too, at the same priority.
    Tied(&'a str),
    /// It is no longer selected, but is still locked. It stays in the rollout until its release.
    Deselected,
}

impl<'a> Ownership<'a> {
    /// The right of the OSUpgrade `name`, given what [`owners`] found.
    pub(super) fn of(name: &str, owners: &[&'a str]) -> Self {
        match (owners.iter().find(|owner| **owner != name), owners.contains(&name)) {
            (None, true) => Self::Ours,
            (Some(other), true) => Self::Tied(other),
            (Some(other), false) => Self::Theirs(other),
            (None, false) => Self::Deselected,
        }
    }
}
