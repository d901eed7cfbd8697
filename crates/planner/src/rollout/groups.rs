//! The groups of an OSUpgrade, and which one a node is in.

use std::collections::BTreeMap;

use osupgrade_api::{self as api, Duration, LabelSelector, OSUpgradeSpec};

use crate::snapshot::{Node, NodeLock};

const CONTROL_PLANE: &str = "control-plane";
const DEFAULT: &str = "default";

#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub(crate) name: &'a str,
    /// `None` for `control-plane` and `default`, unless the spec lists them.
    pub(crate) spec: Option<&'a api::Group>,
    /// In a rollback, a group keeps its place in the order and its budget, and has no soak or checks.
    pub(super) is_going_back: bool,
}

impl Group<'_> {
    pub(crate) fn soak(&self) -> Duration {
        self.spec.filter(|_| !self.is_going_back).map(|group| group.soak).unwrap_or_default()
    }

    pub(crate) fn checks(&self) -> &[api::Check] {
        self.spec.filter(|_| !self.is_going_back).map_or(&[], |group| &group.checks)
    }
}

/// The listed groups and the two implicit ones, in the order in which they reboot.
pub(super) fn in_order(spec: &OSUpgradeSpec, control_plane_last: bool) -> Vec<Group<'_>> {
    let listed = &spec.rollout.groups;
    let implicit = |name| {
        listed.iter().all(|g| g.name != name).then_some(Group {
            name,
            spec: None,
            is_going_back: false,
        })
    };
    let listed = listed.iter().map(|group| Group {
        name: &group.name,
        spec: Some(group),
        is_going_back: false,
    });
    let mut groups: Vec<_> = listed.chain(implicit(DEFAULT)).collect();
    if let Some(control_plane) = implicit(CONTROL_PLANE) {
        groups.insert(if control_plane_last { groups.len() } else { 0 }, control_plane);
    }
    groups
}

/// The index of the group that a node was in when it was locked, if that group still exists.
pub(super) fn index_in_lock(groups: &[Group<'_>], lock: &NodeLock) -> Option<usize> {
    groups.iter().position(|group| lock.group.as_deref() == Some(group.name))
}

/// The index of the first group that selects the node, or else of its implicit group.
pub(super) fn index_of(groups: &[Group<'_>], node: &Node) -> usize {
    let implicit = if node.is_control_plane() { CONTROL_PLANE } else { DEFAULT };
    let matches = |group: &Group<'_>| match group.spec {
        // An admin lists an implicit group without a selector to give it a soak time or another
        // place in the order. That must not make it select every node.
        Some(api::Group { node_selector: None, name, .. })
            if name == CONTROL_PLANE || name == DEFAULT =>
        {
            false
        }
        Some(spec) => selects(&spec.node_selector, &node.labels),
        None => false,
    };
    let position = groups.iter().position(matches);
    position.or_else(|| groups.iter().position(|group| group.name == implicit)).unwrap_or_default()
}

pub(super) fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector.as_ref().is_none_or(|selector| selector.matches(labels))
}
