//! When failed nodes halt a rollout.

use osupgrade_api::Rollout;

use super::blocker::{Blocker, FirstFailure};
use super::groups::Group;
use super::node::RolloutNode;
use super::node_state::{FailureLimit, NodeState};
use super::target::Target;
use super::way_back::{Rollback, Stays};
use crate::snapshot::Reason;

pub(super) fn halt(
    rollout: &Rollout,
    target: &Target<'_>,
    groups: &[Group<'_>],
    nodes: &[RolloutNode<'_>],
) -> Option<Blocker> {
    let configured = nodes.iter().filter(|node| node.is_configured()).count();
    let over = |limit, name, allowed| {
        let counts = |n: &&RolloutNode<'_>| n.failure().is_some_and(|f| f.limit == Some(limit));
        let mut failed = nodes.iter().filter(counts);
        let count = failed.clone().count();
        let first = failed.next().filter(|_| count > allowed).and_then(describe)?;
        Some(Blocker::Failures { limit: name, allowed, count, first })
    };
    let too_many =
        over(FailureLimit::MaxFailures, "maxFailures", rollout.max_failures.floor_of(configured));
    if let Some(rollback) = target.rollback {
        let has_ended = too_many.is_some() || nodes.iter().all(RolloutNode::is_finished);
        return end_of_rollback(rollback, target, nodes).filter(|_| has_ended);
    }
    too_many
        .or_else(|| {
            let allowed = rollout.max_staging_failures.ceil_of(configured);
            over(FailureLimit::MaxStagingFailures, "maxStagingFailures", allowed)
        })
        .or_else(|| only_failed(groups, nodes))
        .or_else(|| nodes.iter().find_map(no_fallback))
}

/// A rollback ends as a halt, since the nodes do not run what the spec asks for.
fn end_of_rollback(
    rollback: Rollback<'_>,
    target: &Target<'_>,
    nodes: &[RolloutNode<'_>],
) -> Option<Blocker> {
    let from = target.version.clone()?;
    let not_back = nodes.iter().filter(|node| node.is_owned()).filter_map(|node| {
        match (node.direction.way_back.as_ref()?, node.failure()) {
            (Err(Stays::NotMoved), _) | (Ok(_), None) => None,
            (Err(why), _) => Some(format!("{} {why}", node.name())),
            (Ok(to), Some(failure)) => {
                Some(format!("{} is not back on {to}: {}", node.name(), failure.why.message))
            }
        }
    });
    let cause = match rollback {
        Rollback::Automatic(stored) => Some(format!("{}: {}", stored.reason, stored.message)),
        Rollback::Requested => None,
    };
    Some(Blocker::RolledBack { from, cause, not_back: not_back.collect() })
}

/// Only a trial shows whether a boot script can fall back. The node that found out got through its
/// own, but the others probably have the same script.
fn no_fallback(node: &RolloutNode<'_>) -> Option<Blocker> {
    let hazard = node.progress?.report.as_ref()?.not_upgradeable.as_ref()?;
    (hazard.reason == Reason::NoFallback && node.is_configured())
        .then(|| Blocker::NoFallback { node: node.name().into(), message: hazard.message.clone() })
}

/// Within the limits too, a rollout halts when it has nothing but failed nodes left, or when no node
/// succeeded in a group that later groups wait for.
fn only_failed(groups: &[Group<'_>], nodes: &[RolloutNode<'_>]) -> Option<Blocker> {
    let count = nodes.iter().filter_map(RolloutNode::failure).count();
    if count == 0 {
        return None;
    }
    if nodes.iter().all(RolloutNode::is_finished) {
        let first = nodes.iter().find_map(describe)?;
        return Some(Blocker::OnlyFailed { group: None, count, first });
    }
    groups.iter().enumerate().find_map(|(index, group)| {
        let mut own = nodes.iter().filter(|node| node.group == index);
        let is_lost =
            |n: &RolloutNode<'_>| matches!(n.state, NodeState::Skipped(_) | NodeState::Failed(_));
        let first = own.clone().all(is_lost).then(|| own.find_map(describe))??;
        let holds_up = nodes.iter().any(|node| node.group > index && !node.is_finished());
        holds_up.then(|| Blocker::OnlyFailed { group: Some(group.name.into()), count, first })
    })
}

fn describe(node: &RolloutNode<'_>) -> Option<FirstFailure> {
    let is_stuck = node.progress.is_some_and(|progress| progress.failure().is_none());
    Some(FirstFailure { failure: node.failure_entry()?, is_stuck })
}
