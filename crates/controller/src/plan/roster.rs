//! Which nodes belong to which upgrade and group, and what stops each upgrade as a whole.

use std::cmp::Reverse;
use std::collections::HashMap;

use osupgrade_api::{self as api, LabelSelector, OSUpgradeSpec};

use super::clock::Clock;
use super::member::{self, Member, Skip, State, Terms};
use super::route::{self, Route};
use super::target::{self, Target};
use super::wait::Wait;
use super::{calendar, halt, skew};
use crate::fleet::{Child, Fleet, Node, Upgrade};

const CONTROL_PLANE: &str = "control-plane";
const DEFAULT: &str = "default";

/// One upgrade and its nodes.
pub(crate) struct Roster<'a> {
    pub(crate) upgrade: &'a Upgrade,
    pub(crate) spec: &'a OSUpgradeSpec,
    pub(crate) target: Target<'a>,
    /// In order. An implicit group may be empty.
    pub(crate) groups: Vec<Group<'a>>,
    /// Every selected node, by name.
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) route: Route<'a>,
    /// Why nothing may start, staging included.
    pub(crate) stop: Option<Wait>,
    /// Why no disruption may start, for now.
    pub(crate) closed: Option<Wait>,
}

pub(crate) struct Group<'a> {
    pub(crate) name: &'a str,
    /// `None` for an implicit group.
    pub(crate) spec: Option<&'a api::Group>,
}

/// Our children, by the UIDs of their upgrade and their node.
type Children<'a> = HashMap<(&'a str, &'a str), &'a Child>;

/// A roster for every upgrade, in the order of their right to a node.
pub(super) fn assemble<'a>(fleet: &'a Fleet, clock: &Clock) -> Vec<Roster<'a>> {
    let children: Children<'a> = (fleet.children.values())
        .filter_map(|child| Some(((child.owner.as_deref()?, child.spec.node_uid.as_str()), child)))
        .collect();
    let mut upgrades: Vec<&Upgrade> = fleet.upgrades.values().collect();
    upgrades.sort_by_key(|u| (Reverse(u.spec.priority), Reverse(u.created), &u.name));

    let mut owners: HashMap<&str, &str> = HashMap::new();
    let mut rosters = Vec::new();
    for upgrade in upgrades {
        let mut target = target::resolve(upgrade);
        let groups = groups(&upgrade.spec, skew::goes_back(fleet, &target));
        let mut members = Vec::new();
        for node in fleet.nodes.values() {
            let child = children.get(&(upgrade.uid.as_str(), node.uid.as_str())).copied();
            let selected = match upgrade.unreadable {
                Some(_) => child.is_some(),
                None => selects(&upgrade.spec.node_selector, node),
            };
            if !selected {
                continue;
            }
            let claim = fleet.ledger.claims.get(&node.uid).filter(|c| c.upgrade == upgrade.name);
            let group = group_of(&groups, node);
            let mut member = Member { node, group, child, claim, state: State::Unassigned };
            member.state = match owners.get(node.uid.as_str()) {
                _ if node.is_skipped() => State::Skipped(Skip::Label),
                Some(owner) => State::Skipped(Skip::Taken((*owner).into())),
                None => {
                    let soak = groups[group].spec.map(|group| group.soak).unwrap_or_default();
                    let terms = Terms { spec: &upgrade.spec, goal: target.version.as_ref(), soak };
                    member::state(&member, &terms, clock)
                }
            };
            members.push(member);
        }
        target.check_platforms(&members);
        // A typo in a new upgrade must not take nodes from one that works.
        let has_resolved = target.release.is_ok() || !upgrade.status.version.history.is_empty();
        for Member { node, .. } in members.iter().filter(|_| has_resolved && !upgrade.deleting) {
            owners.entry(&node.uid).or_insert(&upgrade.name);
        }
        rosters.push(Roster::new(fleet, upgrade, target, groups, members, clock));
    }
    rosters
}

impl<'a> Roster<'a> {
    fn new(
        fleet: &Fleet,
        upgrade: &'a Upgrade,
        target: Target<'a>,
        groups: Vec<Group<'a>>,
        mut members: Vec<Member<'a>>,
        clock: &Clock,
    ) -> Self {
        let spec = &upgrade.spec;
        let route = route::find(fleet, spec, &target, &mut members);
        let (closed, malformed) = match calendar::closed(&spec.rollout.windows, clock) {
            Ok(closed) => (closed, None),
            Err(problem) => (None, Some(Wait::InvalidSpec(problem))),
        };
        let refused = target.release.as_ref().err().cloned();
        let (passing, lasting) = match refused {
            Some(wait) if wait.lets_drains_finish() => (Some(wait), None),
            other => (None, other),
        };
        let mut roster = Self { upgrade, spec, target, groups, members, route, stop: None, closed };
        roster.stop = (upgrade.deleting.then_some(Wait::Deleting))
            .or(malformed)
            .or(spec.paused.then_some(Wait::Paused))
            .or(lasting)
            .or_else(|| halt::by_failures(&roster))
            .or_else(|| roster.route.obstacle.clone())
            .or_else(|| calendar::frozen(&spec.rollout.freezes, clock))
            .or(passing);
        roster
    }

    pub(crate) fn member(&self, node: &Node) -> Option<&Member<'a>> {
        let index = self.members.binary_search_by(|member| member.node.name.cmp(&node.name));
        index.ok().map(|index| &self.members[index])
    }

    pub(crate) fn members_of(&self, group: usize) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(move |member| member.group == group)
    }

    pub(crate) fn allows_downgrade(&self) -> bool {
        member::allows_downgrade(self.spec, self.target.version.as_ref())
    }

    /// Whether a named group is empty: a mistyped selector must not skip the canary.
    pub(super) fn lacks_nodes(&self, group: usize) -> Option<Wait> {
        let name = &self.groups[group].spec?.name;
        let is_empty = !self.members_of(group).any(Member::is_owned);
        is_empty.then(|| Wait::EmptyGroup { group: name.clone() })
    }

    /// Whether the group has yet to be approved for the target.
    pub(super) fn lacks_approval(&self, group: usize) -> Option<Wait> {
        let group = self.groups[group].spec.filter(|group| group.require_approval)?;
        let version = self.target.version.as_ref()?;
        let approved = self.spec.approvals.get(&group.name).and_then(|text| text.parse().ok());
        (approved.as_ref() != Some(version))
            .then(|| Wait::Approval { group: group.name.clone(), version: version.clone() })
    }

    /// The node's value of `topologyKey`. Nodes without one are a domain together.
    pub(super) fn domain(&self, node: &'a Node) -> &'a str {
        node.labels.get(&self.spec.rollout.topology_key).map_or("", String::as_str)
    }
}

fn groups(spec: &OSUpgradeSpec, control_plane_last: bool) -> Vec<Group<'_>> {
    let named = &spec.rollout.groups;
    let implicit =
        |name| named.iter().all(|g| g.name != name).then_some(Group { name, spec: None });
    let named = named.iter().map(|group| Group { name: &group.name, spec: Some(group) });
    let mut groups: Vec<_> = named.chain(implicit(DEFAULT)).collect();
    if let Some(control_plane) = implicit(CONTROL_PLANE) {
        groups.insert(if control_plane_last { groups.len() } else { 0 }, control_plane);
    }
    groups
}

fn group_of(groups: &[Group<'_>], node: &Node) -> usize {
    let home = if node.is_control_plane() { CONTROL_PLANE } else { DEFAULT };
    let matches = |group: &Group<'_>| match group.spec {
        // Naming an implicit group, to give it a soak time or a place, does not widen it.
        Some(api::Group { node_selector: None, name, .. })
            if name == CONTROL_PLANE || name == DEFAULT =>
        {
            false
        }
        Some(spec) => selects(&spec.node_selector, node),
        None => false,
    };
    let position = groups.iter().position(matches);
    position.or_else(|| groups.iter().position(|group| group.name == home)).unwrap_or_default()
}

fn selects(selector: &Option<LabelSelector>, node: &Node) -> bool {
    selector.as_ref().is_none_or(|selector| selector.matches(&node.labels))
}
