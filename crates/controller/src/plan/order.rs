//! Whose turn it is: which group, and which of its nodes.

use super::budget::Outages;
use super::draft::Draft;
use super::member::{Member, State};
use super::roster::Roster;
use super::wait::Wait;
use crate::fleet::{Fleet, Health};

/// The group whose nodes may be disrupted now; `None` when all are through.
pub(super) fn turn(roster: &Roster<'_>) -> Result<Option<usize>, Wait> {
    if let Some(stop) = &roster.stop {
        return Err(stop.clone());
    }
    let unfinished = roster.members.iter().filter(|member| !member.is_through());
    let Some(group) = unfinished.map(|member| member.group).min() else { return Ok(None) };
    if let Some(empty) = (0..group).find_map(|earlier| roster.lacks_nodes(earlier)) {
        return Err(empty);
    }
    let is_under_way = |m: &Member<'_>| matches!(m.state, State::Settling | State::Soaking { .. });
    if roster.members_of(group).all(|member| member.is_through() || is_under_way(member)) {
        return Ok(Some(group));
    }
    let held = roster.route.undecided.clone().or_else(|| roster.lacks_approval(group));
    held.or_else(|| roster.closed.clone()).map_or(Ok(Some(group)), Err)
}

/// The nodes of a group that have yet to go, in order: first those that are out of service anyway,
/// then the control plane, then by topology domain. The controller's own is last.
pub(super) fn queue<'a>(
    fleet: &Fleet,
    roster: &'a Roster<'a>,
    outages: &Outages<'_>,
    group: usize,
) -> Vec<&'a Member<'a>> {
    let mut queue: Vec<_> = roster.members_of(group).filter(|member| member.is_queued()).collect();
    queue.sort_by_cached_key(|Member { node, .. }| {
        let is_own = fleet.own_node.as_ref() == Some(&node.name);
        (!outages.is_unavailable(node), !node.is_control_plane(), is_own, roster.domain(node))
    });
    queue
}

pub(super) fn is_up_next(draft: &Draft<'_>, member: &Member<'_>, queue: &[&Member<'_>]) -> bool {
    let node = member.node;
    let is_free = match (member.claim, draft.claims.get(&node.uid)) {
        (None, claimed) => claimed.is_none() && !draft.fleet.ledger.claims.contains_key(&node.uid),
        (before, after) => before == after,
    };
    // Rebooting the controller's own node stalls the others until a successor leads.
    let yields_to = |other: &&Member<'_>| {
        other.node.uid != node.uid
            && other.node.health != Health::Unreachable
            && other.node.is_control_plane() == node.is_control_plane()
    };
    let goes_last = draft.fleet.own_node.as_ref() == Some(&node.name)
        && node.is_ready()
        && !node.marks.unschedulable;
    member.state == State::Staged && is_free && !(goes_last && queue.iter().any(yields_to))
}

/// What a group with no node ready to go waits for.
pub(super) fn laggard(roster: &Roster<'_>, group: usize) -> Option<Wait> {
    let mut members = roster.members_of(group);
    let unstaged = |m: &&Member<'_>| matches!(m.state, State::Checking | State::Staging);
    if let Some(member) = members.clone().find(unstaged) {
        return Some(Wait::Node {
            node: member.node.name.clone(),
            cause: member.last_word().into(),
        });
    }
    let soaks = members.by_ref().filter_map(|member| match member.state {
        State::Soaking { until } => Some(until),
        _ => None,
    });
    soaks.max().map(|until| Wait::Soak { group: roster.groups[group].name.into(), until })
}
