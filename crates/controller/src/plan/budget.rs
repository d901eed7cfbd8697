//! How many nodes are out of service, and whether one more may go.

use std::collections::HashSet;

use super::member::{Member, Skip, State};
use super::roster::Roster;
use super::wait::Wait;
use crate::fleet::{Fleet, Ledger, Node};

/// Which nodes of the whole cluster are unavailable, and why.
pub(crate) struct Outages<'a> {
    fleet: &'a Fleet,
    /// Nodes with a child, ours or not, that may reboot them at any moment.
    loose: HashSet<&'a str>,
    pub(super) control_plane: Vec<&'a Node>,
}

impl<'a> Outages<'a> {
    pub(super) fn of(fleet: &'a Fleet) -> Self {
        let loose = fleet.children.values().filter(|child| child.is_loose()).filter_map(|child| {
            let node = fleet.nodes.get(&child.spec.node_name)?;
            let uid = &child.spec.node_uid;
            (uid.is_empty() || *uid == node.uid).then_some(node.name.as_str())
        });
        let control_plane = fleet.nodes.values().filter(|node| node.is_control_plane()).collect();
        Self { fleet, loose: loose.collect(), control_plane }
    }

    fn is_claimed(&self, node: &Node) -> bool {
        self.fleet.ledger.claims.contains_key(&node.uid)
    }

    /// Why a node does not serve, leaving aside any claim.
    fn impairment(&self, node: &Node) -> Option<&'static str> {
        if !node.is_ready() {
            Some("not Ready")
        } else if self.loose.contains(node.name.as_str()) {
            Some("being upgraded")
        } else {
            node.marks.unschedulable.then_some("cordoned")
        }
    }

    fn cause(&self, node: &Node) -> Option<&'static str> {
        if self.is_claimed(node) { Some("being upgraded") } else { self.impairment(node) }
    }

    pub(super) fn is_unavailable(&self, node: &Node) -> bool {
        self.cause(node).is_some()
    }
}

/// A limit that one more node would break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Excess {
    ControlPlane,
    Overall,
    Group,
    Topology,
}

/// One upgrade's limits, and what is counted against them.
#[derive(Clone)]
pub(crate) struct Budget<'a> {
    roster: &'a Roster<'a>,
    outages: &'a Outages<'a>,
    overall: Share,
    groups: Vec<Share>,
    /// The topology domain that has claimed nodes.
    domain: Option<&'a str>,
    /// UIDs of the nodes claimed in this plan, which `outages` does not know of.
    taken: HashSet<&'a str>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) allowed: usize,
    pub(crate) unavailable: usize,
}

impl<'a> Budget<'a> {
    pub(super) fn new(roster: &'a Roster<'a>, outages: &'a Outages<'a>) -> Self {
        let mut sizes = vec![0; roster.groups.len()];
        let mut groups = vec![Share::default(); roster.groups.len()];
        let mut domain = None;
        for member in roster.members.iter().filter(|member| counts(member, outages)) {
            sizes[member.group] += 1;
            groups[member.group].unavailable += usize::from(outages.is_unavailable(member.node));
            if outages.is_claimed(member.node) {
                domain = Some(roster.domain(member.node));
            }
        }
        let allowed = roster.spec.rollout.max_unavailable.floor_of(sizes.iter().sum());
        let overall = Share {
            allowed: allowed.clamp(1, Ledger::CAPACITY),
            unavailable: groups.iter().map(|share| share.unavailable).sum(),
        };
        for ((share, size), group) in groups.iter_mut().zip(sizes).zip(&roster.groups) {
            let own = group.spec.and_then(|group| group.max_unavailable);
            share.allowed = own.map_or(overall.allowed, |amount| amount.floor_of(size).max(1));
        }
        Self { roster, outages, overall, groups, domain, taken: HashSet::new() }
    }

    pub(crate) fn overall(&self) -> Share {
        self.overall
    }

    /// How many of a group's nodes may be out at once.
    pub(super) fn allowed_in(&self, group: usize) -> usize {
        self.groups[group].allowed.min(self.overall.allowed)
    }

    /// Also counts a node that another upgrade has claimed in this plan.
    pub(super) fn note_claim(&mut self, node: &'a Node) {
        let is_new = self.taken.insert(&node.uid) && !self.outages.is_unavailable(node);
        if let Some(member) = self.roster.member(node) {
            self.overall.unavailable += usize::from(is_new);
            self.groups[member.group].unavailable += usize::from(is_new);
            self.domain = Some(self.roster.domain(node));
        }
    }

    /// Whether a node, claimed or not, may be taken out of service.
    pub(super) fn check(&self, member: &Member<'a>) -> Result<(), Excess> {
        let node = member.node;
        if self.control_plane_out(node).next().is_some() {
            return Err(Excess::ControlPlane);
        }
        // One that is impaired already costs nothing.
        if self.outages.impairment(node).is_none() {
            let fits = |share: Share| {
                share.unavailable + usize::from(!self.outages.is_claimed(node)) <= share.allowed
            };
            if !fits(self.overall) {
                return Err(Excess::Overall);
            }
            if !fits(self.groups[member.group]) {
                return Err(Excess::Group);
            }
        }
        match self.domain {
            Some(domain) if member.claim.is_none() && domain != self.roster.domain(node) => {
                Err(Excess::Topology)
            }
            _ => Ok(()),
        }
    }

    /// The control-plane nodes that keep this one, if it is such a node, from going.
    pub(super) fn control_plane_out(&self, node: &Node) -> impl Iterator<Item = &'a Node> {
        let others = if node.is_control_plane() { &self.outages.control_plane[..] } else { &[] };
        // Some clusters keep all such nodes cordoned. Then a cordon alone says nothing.
        let is_kept_cordoned = |n: &&Node| n.marks.unschedulable && n.marks.cordoned_by.is_none();
        let by_custom = others.iter().all(is_kept_cordoned);
        others.iter().copied().filter(move |other| {
            let cause = self.cause(other);
            other.uid != node.uid && cause.is_some() && !(by_custom && cause == Some("cordoned"))
        })
    }

    pub(super) fn explain(&self, excess: Excess, member: &Member<'a>) -> Wait {
        match excess {
            Excess::ControlPlane => {
                Wait::ControlPlane { out: self.describe(self.control_plane_out(member.node)) }
            }
            Excess::Overall => self.exhausted(None),
            Excess::Group => self.exhausted(Some(member.group)),
            Excess::Topology => Wait::Topology {
                key: self.roster.spec.rollout.topology_key.clone(),
                busy: self.domain.unwrap_or_default().into(),
            },
        }
    }

    /// Who uses up the budget of a group, or of the whole.
    pub(crate) fn exhausted(&self, group: Option<usize>) -> Wait {
        let members = self.roster.members.iter().filter(|member| counts(member, self.outages));
        let members = members.filter(|member| group.is_none_or(|group| member.group == group));
        Wait::Budget {
            group: group.map(|group| self.roster.groups[group].name.into()),
            allowed: group.map_or(self.overall, |group| self.groups[group]).allowed,
            unavailable: self.describe(members.map(|member| member.node)),
        }
    }

    fn cause(&self, node: &Node) -> Option<&'static str> {
        let taken = self.taken.contains(node.uid.as_str());
        if taken { Some("being upgraded") } else { self.outages.cause(node) }
    }

    fn describe(&self, nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
        nodes.filter_map(|node| Some(format!("{} ({})", node.name, self.cause(node)?))).collect()
    }
}

/// The skip label is how an admin writes off a dead node, so such a node is outside the budget,
/// unless an upgrade still has it.
fn counts(member: &Member<'_>, outages: &Outages<'_>) -> bool {
    member.state != State::Skipped(Skip::Label) || outages.is_claimed(member.node)
}
