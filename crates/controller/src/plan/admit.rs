//! Which staged nodes are claimed next.

use super::budget::{Budget, Outages};
use super::draft::Draft;
use super::gates::{self, Gates};
use super::member::{Member, State};
use super::roster::Roster;
use super::wait::Wait;
use super::{Read, drain, settle};
use crate::fleet::{Fleet, Health, Ledger, Pod, Step};

/// How many nodes that cannot be drained now are passed over in search of one that can.
const LOOK_AHEAD: usize = 8;

/// Claims as many nodes as may go now. If none may, says why, unless all that are left are at work.
pub(super) fn claim_next<'a>(
    draft: &mut Draft<'a>,
    roster: &'a Roster<'a>,
    outages: &'a Outages<'a>,
) -> Option<Wait> {
    let group = match turn(roster) {
        Ok(group) => group?,
        Err(wait) => return Some(wait),
    };
    let mut budget = Budget::new(roster, outages);
    for (uid, claim) in &draft.claims {
        if !draft.fleet.ledger.claims.contains_key(uid) {
            draft.fleet.nodes.get(&claim.node).into_iter().for_each(|node| budget.note_claim(node));
        }
    }

    let queue = queue(draft.fleet, roster, outages, group);
    let (mut eligible, mut obstacle) = (Vec::new(), None);
    for member in queue.iter().copied().filter(|member| is_up_next(draft, member, &queue)) {
        let unfit = unfit(roster, outages, member);
        match (unfit, budget.check(member)) {
            (None, Ok(())) => eligible.push(member),
            _ if obstacle.is_some() => {}
            (Some(wait), _) => obstacle = Some(wait),
            (None, Err(excess)) => obstacle = Some(budget.explain(excess, member)),
        }
    }
    if eligible.is_empty() {
        return obstacle.or_else(|| laggard(roster, group));
    }
    match gates::check(draft, roster) {
        Gates::Closed(wait) => return Some(wait),
        Gates::Asked => {}
        Gates::Open => {
            let chosen = choose(draft, roster, budget, &eligible);
            chosen.into_iter().for_each(|(member, pods)| claim(draft, member, pods));
        }
    }
    None
}

/// The group whose nodes may be disrupted now; `None` when all are through.
fn turn(roster: &Roster<'_>) -> Result<Option<usize>, Wait> {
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

fn is_up_next(draft: &Draft<'_>, member: &Member<'_>, queue: &[&Member<'_>]) -> bool {
    let node = member.node;
    let is_free = match (member.claim, draft.claims.get(&node.uid)) {
        (None, claimed) => claimed.is_none() && !draft.fleet.ledger.claims.contains_key(&node.uid),
        (before, after) => before == after,
    };
    // Rebooting the controller's own node stalls the others until a successor leads.
    let yields_to = |other: &&Member<'_>| {
        other.node.uid != node.uid
            && other.node.health != Health::Unreachable
            && (other.node.is_control_plane() || !node.is_control_plane())
    };
    let goes_last = draft.fleet.own_node.as_ref() == Some(&node.name)
        && node.is_ready()
        && !node.marks.unschedulable;
    member.state == State::Staged && is_free && !(goes_last && queue.iter().any(yields_to))
}

/// What keeps a node from going, whatever the budget.
fn unfit(roster: &Roster<'_>, outages: &Outages<'_>, member: &Member<'_>) -> Option<Wait> {
    let node = member.node;
    // Its pods could not stop, so its drain would time out and halt the rollout.
    if node.health == Health::Unreachable {
        return Some(Wait::Unreachable { node: node.name.clone() });
    }
    let kubelet =
        roster.route.image(node)?.kubernetes_version.filter(|_| !node.is_control_plane())?;
    let in_rollout = |node| roster.member(node).is_some_and(Member::is_configured);
    let control_plane = outages.control_plane.iter().filter(|node| in_rollout(node));
    let control_plane = control_plane.filter_map(|node| node.kubelet).min()?;
    (kubelet > control_plane).then(|| Wait::Skew {
        node: node.name.clone(),
        kubelet,
        control_plane,
    })
}

/// What a group with no node ready to go waits for.
fn laggard(roster: &Roster<'_>, group: usize) -> Option<Wait> {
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

/// Fills the budget, with nodes that can be drained now before those that cannot. Chooses none
/// while it lacks the pods of any that it would.
fn choose<'a>(
    draft: &mut Draft<'a>,
    roster: &Roster<'_>,
    mut budget: Budget<'a>,
    eligible: &[&'a Member<'a>],
) -> Vec<(&'a Member<'a>, &'a [Pod])> {
    let fleet = draft.fleet;
    let (mut chosen, mut blocked, mut informed) = (Vec::new(), Vec::new(), true);
    for member in eligible.iter().copied() {
        if budget.check(member).is_err() {
            continue;
        }
        let Some(pods) = draft.pods(&member.node.name, draft.clock.now()) else {
            informed = false;
            budget.note_claim(member.node);
            continue;
        };
        let leaving = drain::leaving(fleet, &roster.spec.drain, pods);
        if !leaving.is_empty() && fleet.disruption_budgets.is_none() {
            draft.ask(Read::DisruptionBudgets);
            informed = false;
        }
        let budgets = fleet.disruption_budgets.as_deref().unwrap_or_default();
        if drain::blockers(&leaving, budgets).is_empty() {
            budget.note_claim(member.node);
            chosen.push((member, pods));
        } else {
            blocked.push((member, pods));
            if blocked.len() > LOOK_AHEAD {
                break;
            }
        }
    }
    for (member, pods) in blocked {
        if budget.check(member).is_ok() {
            budget.note_claim(member.node);
            chosen.push((member, pods));
        }
    }
    chosen.truncate(if informed { Ledger::CAPACITY.saturating_sub(draft.claims.len()) } else { 0 });
    chosen
}

fn claim(draft: &mut Draft<'_>, member: &Member<'_>, pods: &[Pod]) {
    let claim = draft.claim(member.node, member.child, Step::Claimed);
    claim.unready = settle::unready_daemon_sets(pods);
}
