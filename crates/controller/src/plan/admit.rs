//! Which staged nodes are claimed next.

use super::budget::{Budget, Outages};
use super::draft::Draft;
use super::gates::{self, Gates};
use super::member::Member;
use super::roster::Roster;
use super::skew::Spread;
use super::wait::Wait;
use super::{Read, drain, order, settle};
use crate::fleet::{Health, Ledger, Node, Pod, Step};

/// How many nodes that cannot be drained now are passed over in search of one that can.
const LOOK_AHEAD: usize = 8;

/// Claims as many nodes as may go now. If none may, says why, unless all that are left are at work.
pub(super) fn claim_next<'a>(
    draft: &mut Draft<'a>,
    roster: &'a Roster<'a>,
    mut budget: Budget<'a>,
    outages: &'a Outages<'a>,
) -> Option<Wait> {
    let group = match order::turn(roster) {
        Ok(group) => group?,
        Err(wait) => return Some(wait),
    };
    for (uid, claim) in &draft.claims {
        if !draft.fleet.ledger.claims.contains_key(uid) {
            draft.fleet.nodes.get(&claim.node).into_iter().for_each(|node| budget.note_claim(node));
        }
    }

    let spread = Spread::of(draft.fleet, &roster.members);
    let queue = order::queue(draft.fleet, roster, outages, group);
    let (mut eligible, mut obstacle) = (Vec::new(), None);
    for member in queue.iter().copied().filter(|member| order::is_up_next(draft, member, &queue)) {
        match (unfit(roster, &spread, member.node), budget.check(member)) {
            (None, Ok(())) => eligible.push(member),
            _ if obstacle.is_some() => {}
            (Some(wait), _) => obstacle = Some(wait),
            (None, Err(excess)) => obstacle = Some(budget.explain(excess, member)),
        }
    }
    if eligible.is_empty() {
        return obstacle.or_else(|| order::laggard(roster, group));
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

/// What keeps a node from going, whatever the budget.
fn unfit(roster: &Roster<'_>, spread: &Spread<'_>, node: &Node) -> Option<Wait> {
    // Its pods could not stop, so its drain would time out and halt the rollout.
    if node.health == Health::Unreachable {
        return Some(Wait::Unreachable { node: node.name.clone() });
    }
    spread.objection(node, roster.route.image(node)?)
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
