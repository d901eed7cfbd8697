//! How many of a rollout's nodes are out of service, and whether one more may go.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::blocker::Blocker;
use super::delay::{Delay, Delays};
use super::groups::{self, Group};
use super::node::RolloutNode;
use super::node_state::{NodeState, SkipReason};
use super::outages::{Outage, Outages};
use crate::snapshot::{DisruptionLocks, LockStep, Node, Upgrade};

/// A limit that one more node would break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit<'a> {
    ControlPlane,
    Overall,
    Group,
    Topology,
    /// It would break none, if this released node did not still have its place.
    Delay(Delay<'a>),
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
    delays: Delays<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) allowed: usize,
    pub(crate) unavailable: usize,
    /// How many of the unavailable nodes are being upgraded.
    upgrading: usize,
}

impl<'a> Budget<'a> {
    pub(super) fn new(
        upgrade: &'a Upgrade,
        groups: &[Group<'a>],
        nodes: &[RolloutNode<'a>],
        delays: Delays<'a>,
        outages: Rc<Outages<'a>>,
    ) -> Self {
        let rollout = &upgrade.spec.rollout;
        // The skip label is how an admin writes off a dead node, so such a node is outside the
        // budget once it is no longer locked.
        let counted = nodes.iter().filter(|node| {
            !matches!(node.state, NodeState::Skipped(SkipReason::Label | SkipReason::NotLinux))
                || outages.is_locked(node.node)
        });
        let mut sizes = vec![0; groups.len()];
        counted.clone().for_each(|node| sizes[node.group] += 1);
        let allowed = rollout.max_unavailable.floor_of(sizes.iter().sum());
        let overall =
            Usage { allowed: allowed.clamp(1, DisruptionLocks::CAPACITY), ..Usage::default() };
        let of_group = |(group, size): (&Group<'a>, usize)| {
            let own = group.spec.and_then(|group| group.max_unavailable);
            let allowed = own.map_or(overall.allowed, |amount| amount.floor_of(size).max(1));
            (group.name, Usage { allowed, ..Usage::default() })
        };
        let mut budget = Self {
            outages: Rc::clone(&outages),
            overall,
            groups: groups.iter().zip(sizes).map(of_group).collect(),
            unavailable: BTreeMap::new(),
            topology_key: &rollout.topology_key,
            domain: None,
            just_locked: HashSet::new(),
            delays,
        };
        for node in counted {
            if let Some(outage) = outages.of_node(node.node) {
                budget.count(node.name(), node.group, outage);
            }
            if outages.is_locked(node.node) {
                budget.domain = Some(node.domain);
            }
        }
        for lock in outages.of_deleted_nodes.iter().filter(|lock| lock.upgrade == upgrade.name) {
            let group = groups::index_in_lock(groups, lock).unwrap_or_default();
            budget.count(&lock.node, group, Outage::BeingUpgraded);
            budget.domain = lock.domain.as_deref().or(budget.domain);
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
            self.count(selected.name(), selected.group, Outage::BeingUpgraded);
            self.domain = Some(selected.domain);
        }
    }

    /// Counts each name once. A node that was already unavailable may now be being upgraded too.
    fn count(&mut self, name: &'a str, group: usize, outage: Outage) {
        let earlier = self.unavailable.insert(name, (group, outage)).map(|(_, earlier)| earlier);
        let starts_upgrading = outage == Outage::BeingUpgraded && earlier != Some(outage);
        for usage in [&mut self.overall, &mut self.groups[group].1] {
            usage.unavailable += usize::from(earlier.is_none());
            usage.upgrading += usize::from(starts_upgrading);
        }
    }

    /// Whether a node, locked or not, may be taken out of service.
    pub(crate) fn check(&self, node: &RolloutNode<'a>) -> Result<(), Limit<'a>> {
        if self.has_control_plane_outage(node.node) {
            return Err(Limit::ControlPlane);
        }
        let more = usize::from(self.outages.of_node(node.node) != Some(Outage::BeingUpgraded));
        let fits = |usage: Usage| match node.lock.map(|lock| lock.step) {
            // It has stayed out of service since its last reboot, and may be on its way back.
            Some(LockStep::PostBoot) => true,
            // Taking it leaves no fewer nodes in service. But the image may be bad, and these nodes
            // may recover by themselves, so no more of them try it at once than of any others.
            _ if self.outages.is_out_anyway(node.node) => usage.upgrading + more <= usage.allowed,
            _ => usage.unavailable + more <= usage.allowed,
        };
        if !fits(self.overall) {
            return Err(Limit::Overall);
        }
        if !fits(self.groups[node.group].1) {
            return Err(Limit::Group);
        }
        if node.lock.is_none() && self.domain.is_some_and(|domain| domain != node.domain) {
            return Err(Limit::Topology);
        }
        self.delay_in_the_way(node, fits).map_or(Ok(()), |delay| Err(Limit::Delay(*delay)))
    }

    /// Applies the same four limits again, with each node in its delay counted as still being upgraded.
    fn delay_in_the_way(
        &self,
        node: &RolloutNode<'a>,
        fits: impl Fn(Usage) -> bool,
    ) -> Option<&Delay<'a>> {
        let all = self.delays.before(node).iter();
        let of_group = all.clone().filter(|delay| delay.group == node.group);
        let with_delay = |mut usage: Usage, delay: &Delay<'_>| {
            let outage = self.unavailable.get(delay.node).map(|(_, outage)| *outage);
            usage.unavailable += usize::from(outage.is_none());
            usage.upgrading += usize::from(outage != Some(Outage::BeingUpgraded));
            usage
        };
        if !fits(all.clone().fold(self.overall, with_delay)) {
            return all.clone().next();
        }
        if !fits(of_group.clone().fold(self.groups[node.group].1, with_delay)) {
            return of_group.clone().next();
        }
        all.clone().rfind(|delay| {
            delay.domain != node.domain || (delay.is_control_plane && node.node.is_control_plane())
        })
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
        let deleted = self.outages.of_deleted_nodes.iter();
        let deleted = deleted.filter(|lock| lock.control_plane && node.is_control_plane());
        (all.iter().filter(|other| other.uid != node.uid).filter_map(outage))
            .chain(deleted.map(|lock| (lock.node.as_str(), Outage::BeingUpgraded)))
            .filter(move |(_, outage)| !(are_all_cordoned && *outage == Outage::Cordoned))
    }

    pub(crate) fn explain(&self, limit: Limit<'a>, node: &RolloutNode<'a>) -> Blocker {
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
            Limit::Delay(Delay { node, until, .. }) => Blocker::Delay { node: node.into(), until },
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
