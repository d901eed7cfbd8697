//! Steers evicted pods to nodes that are done, so that most move once, by a `PreferNoSchedule`
//! taint on the nodes that have yet to be drained.

use std::collections::HashSet;

use super::draft::Draft;
use super::member::{Member, State};
use super::roster::Roster;
use super::wait::Wait;
use super::{marks, order};
use crate::fleet::{Marks, Node};

/// Returns whether a taint is left that should not be.
pub(super) fn steer(draft: &mut Draft<'_>, rosters: &[Roster<'_>], batch: usize) -> bool {
    let fleet = draft.fleet;
    let due: HashSet<&str> = rosters.iter().flat_map(due).map(|node| node.uid.as_str()).collect();
    let is_free =
        |node: &&Node| !fleet.ledger.claims.contains_key(&node.uid) && !marks::any(&node.marks);
    let wrong = fleet
        .nodes
        .values()
        .filter(is_free)
        .filter(|n| n.marks.outdated != due.contains(n.uid.as_str()));
    let mut has_strays = false;
    for (index, node) in wrong.enumerate() {
        has_strays |= node.marks.outdated;
        if index < batch {
            draft.mark(node, Marks { outdated: !node.marks.outdated, ..node.marks.clone() });
        }
    }
    has_strays
}

/// Only while nodes may be drained: through a soak or a wait for approval, the taint would send
/// every new pod to the canary.
fn due<'a>(roster: &'a Roster<'a>) -> impl Iterator<Item = &'a Node> {
    let is_waiting =
        |m: &&Member<'_>| matches!(m.state, State::Checked | State::Staging | State::Staged);
    let turn = order::turn(roster).ok().flatten().filter(|_| roster.spec.drain.enabled);
    let mut next = turn.into_iter().flat_map(|group| roster.members_of(group)).filter(is_waiting);
    // Neither a wait for the next download nor a catalog that is away for a moment is a reason to
    // write to every Node twice.
    let is_suspended =
        next.clone().next().is_some() || roster.stop.as_ref().is_some_and(Wait::lets_drains_finish);
    let has_refuge = roster.members.iter().any(|member| member.state == State::Done);
    let is_active = has_refuge && next.any(|member| member.state == State::Staged);
    (roster.members.iter().filter(is_waiting))
        .map(|member| member.node)
        .filter(move |node| is_active || (is_suspended && node.marks.outdated))
}
