//! How many of a rollout's nodes are out of service, and whether one more may go.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use osupgrade_api::Rollout;

use super::blocker::Blocker;
use super::groups::Group;
use super::node::RolloutNode;
use super::node_state::{NodeState, SkipReason};
use super::outages::{Outage, Outages};
use crate::snapshot::{DisruptionLocks, Node};

/// A limit that one more node would break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    ControlPlane,
    Overall,
    Group,
    Topology,
}

/// One OSUpgrade's limits, and the nodes that count against them.
#[derive(Clone)]
pub(crate) struct Budget<'a> {
    pub(crate) outages: Rc<Outages<'a>>,
    overall: Usage,
    groups: Vec<(&'a str, Usage)>,
    /// The unavailable nodes by name, each with the index of its group.
    unavailable: BTreeMap<&'a str, (usize, Outage)>,
    topology_key: &'a str,
    /// The topology domain that has locked nodes.
    domain: Option<&'a str>,
    /// The UIDs of the nodes that were locked earlier in this plan, which `outages` does not know of.
    just_locked: HashSet<&'a str>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) allowed: usize,
    pub(crate) unavailable: usize,
}

impl<'a> Budget<'a> {
    pub(super) fn new(
        rollout: &'a Rollout,
        groups: &[Group<'a>],
        nodes: &[RolloutNode<'a>],
        outages: Rc<Outages<'a>>,
    ) -> Self {
        // The skip label is how an admin writes off a dead node, so such a node is outside the
        // budget once it is no longer locked.
        let counted = nodes.iter().filter(|node| {
            node.state != NodeState::Skipped(SkipReason::Label) || outages.is_locked(node.node)
        });
        let mut sizes = vec![0; groups.len()];
        counted.clone().for_each(|node| sizes[node.group] += 1);
        let allowed = rollout.max_unavailable.floor_of(sizes.iter().sum());
        let overall =
            Usage { allowed: allowed.clamp(1, DisruptionLocks::CAPACITY), unavailable: 0 };
        let of_group = |(group, size): (&Group<'a>, usize)| {
            let own = group.spec.and_then(|group| group.max_unavailable);
            let allowed = own.map_or(overall.allowed, |amount| amount.floor_of(size).max(1));
            (group.name, Usage { allowed, unavailable: 0 })
        };
        let mut budget = Self {
            outages: Rc::clone(&outages),
            overall,
            groups: groups.iter().zip(sizes).map(of_group).collect(),
            unavailable: BTreeMap::new(),
            topology_key: &rollout.topology_key,
            domain: None,
            just_locked: HashSet::new(),
        };
        for node in counted {
            if let Some(outage) = outages.of_node(node.node) {
                budget.count(node, outage);
            }
            if outages.is_locked(node.node) {
                budget.domain = Some(node.domain);
            }
        }
        budget
    }

    pub(crate) fn overall(&self) -> Usage {
        self.overall
    }

    /// How many of a group's nodes may be out at once.
    pub(crate) fn allowed_in(&self, group: usize) -> usize {
        self.groups[group].1.allowed.min(self.overall.allowed)
    }

    /// Counts a node that this plan has locked, for this OSUpgrade or another. `selected` is that
    /// node in this rollout, if the rollout selects it.
    pub(crate) fn add_lock(&mut self, node: &'a Node, selected: Option<&RolloutNode<'a>>) {
        self.just_locked.insert(&node.uid);
        if let Some(selected) = selected {
            self.count(selected, Outage::BeingUpgraded);
            self.domain = Some(selected.domain);
        }
    }

    fn count(&mut self, node: &RolloutNode<'a>, outage: Outage) {
        if self.unavailable.insert(node.name(), (node.group, outage)).is_none() {
            self.overall.unavailable += 1;
            self.groups[node.group].1.unavailable += 1;
        }
    }

    /// Whether a node, locked or not, may be taken out of service.
    pub(crate) fn check(&self, node: &RolloutNode<'a>) -> Result<(), Limit> {
        if self.control_plane_outages(node.node).next().is_some() {
            return Err(Limit::ControlPlane);
        }
        // Taking a node that is unavailable anyway leaves no fewer nodes in service.
        if self.outages.apart_from_lock(node.node).is_none() {
            let more = usize::from(!self.outages.is_locked(node.node));
            let fits = |usage: Usage| usage.unavailable + more <= usage.allowed;
            if !fits(self.overall) {
                return Err(Limit::Overall);
            }
            if !fits(self.groups[node.group].1) {
                return Err(Limit::Group);
            }
        }
        match self.domain {
            Some(domain) if node.lock.is_none() && domain != node.domain => Err(Limit::Topology),
            _ => Ok(()),
        }
    }

    /// For a control-plane node, the other ones that are unavailable, by name.
    fn control_plane_outages(&self, node: &Node) -> impl Iterator<Item = (&'a str, Outage)> {
        let all = if node.is_control_plane() { &self.outages.control_plane[..] } else { &[] };
        // Some admins keep all such nodes cordoned. A cordon alone then says nothing of their health.
        let has_admins_cordon =
            |n: &&Node| n.managed.unschedulable && n.managed.cordoned_by.is_none();
        let are_all_cordoned = all.iter().all(has_admins_cordon);
        let outage = |other: &&'a Node| match self.just_locked.contains(other.uid.as_str()) {
            true => Some((other.name.as_str(), Outage::BeingUpgraded)),
            false => Some((other.name.as_str(), self.outages.of_node(other)?)),
        };
        (all.iter().filter(|other| other.uid != node.uid).filter_map(outage))
            .filter(move |(_, outage)| !(are_all_cordoned && *outage == Outage::Cordoned))
    }

    pub(crate) fn explain(&self, limit: Limit, node: &RolloutNode<'a>) -> Blocker {
        match limit {
            Limit::ControlPlane => {
                Blocker::ControlPlane { out: describe(self.control_plane_outages(node.node)) }
            }
            Limit::Overall => self.exhausted(None),
            Limit::Group => self.exhausted(Some(node.group)),
            Limit::Topology => Blocker::Topology {
                key: self.topology_key.into(),
                busy: self.domain.unwrap_or_default().into(),
            },
        }
    }

    /// Names the nodes that use up the budget of a group, or of the whole rollout.
    pub(crate) fn exhausted(&self, group: Option<usize>) -> Blocker {
        let nodes = self.unavailable.iter().filter(|(_, (own, _))| group.is_none_or(|g| g == *own));
        Blocker::Budget {
            group: group.map(|group| self.groups[group].0.into()),
            allowed: group.map_or(self.overall, |group| self.groups[group].1).allowed,
            unavailable: describe(nodes.map(|(name, (_, outage))| (*name, *outage))),
        }
    }

    /// Whether this is a control-plane node, and another one is unavailable.
    pub(crate) fn has_control_plane_outage(&self, node: &Node) -> bool {
        self.control_plane_outages(node).next().is_some()
    }
}

fn describe<'a>(nodes: impl Iterator<Item = (&'a str, Outage)>) -> Vec<String> {
    nodes.map(|(name, outage)| format!("{name} ({outage})")).collect()
}
