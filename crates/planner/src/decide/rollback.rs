//! `onFailure: Rollback`. The decision is stored in the OSUpgrade's status, and nodes are sent back only
//! once a later plan has read it there. So a crash cannot lose it, and it does not end when the failures
//! that caused it go away.

use std::collections::HashSet;

use osupgrade_api::{HistoryState, OnFailure, RollbackStatus, condition};

use super::decisions::Decisions;
use super::write::{self, Write};
use crate::rollout::{FailureLimit, Rollback, RolloutNode, RolloutState};
use crate::snapshot::{Needs, Reason, ReasonAndMessage, one_line};

pub(super) fn decide(decisions: &mut Decisions<'_>, rollout: &RolloutState<'_>) {
    let upgrade = rollout.upgrade;
    match rollout.target.rollback {
        _ if upgrade.deleting || upgrade.undecodable.is_some() => {}
        Some(Rollback::Automatic(_)) => {}
        _ if upgrade.status.rollback.is_some() => decisions.write(write::end_rollback(upgrade)),
        Some(Rollback::Requested) => {}
        None => begin(decisions, rollout).into_iter().for_each(|w| decisions.write_or_need(w)),
    }
}

fn begin(decisions: &Decisions<'_>, rollout: &RolloutState<'_>) -> Option<Result<Write, Needs>> {
    let (spec, upgrade) = (rollout.spec, rollout.upgrade);
    let from = rollout
        .target
        .version
        .as_ref()
        .filter(|_| spec.rollout.on_failure == OnFailure::Rollback)?;
    // A node that joins a fleet long after its rollout, and fails, says little about the image.
    let entry =
        upgrade.status.version.history.first().filter(|e| e.version.parse().as_ref() == Ok(from));
    if entry.is_some_and(|entry| entry.state == HistoryState::Completed) {
        return None;
    }
    let configured = rollout.nodes.iter().filter(|node| node.is_configured());
    let allowed = spec.rollout.max_failures.floor_of(configured.clone().count());
    let failed = configured.clone().filter_map(|node| Some((node, failure_on_image(node)?)));
    let failed = Vec::from_iter(failed.take(allowed + 1));
    let (first, why) = failed.first().filter(|_| failed.len() > allowed)?;

    let ways = configured.filter_map(|node| node.way_back(upgrade, Some(from)).ok());
    let to = match Vec::from_iter(HashSet::<_>::from_iter(ways))[..] {
        [only] => only.to_string(),
        _ => String::new(),
    };
    let decision = RollbackStatus {
        from: from.to_string(),
        to,
        reason: why.reason.as_str().into(),
        message: one_line(&format!("{}: {}", first.name(), why.message), 1024),
        since: Some(condition::time(decisions.now)),
        retry_nonce: spec.retry_nonce.clone(),
    };
    let fresh = Needs::all(failed.iter().map(|(node, _)| decisions.cluster.fresh(node.node)));
    Some(fresh.map(|failed| write::begin_rollback(&failed, upgrade, decision)))
}

/// A failure that speaks against the image, which one before the reboot does not. Nor does one on a
/// way back count: undoing that would return to the version that was being left.
fn failure_on_image<'n>(node: &'n RolloutNode<'_>) -> Option<&'n ReasonAndMessage> {
    let failure = node.failure().filter(|f| f.limit == Some(FailureLimit::MaxFailures))?;
    let progress = node.progress.filter(|progress| !progress.spec.switch_slot)?;
    let has_tried = match failure.why.reason {
        Reason::RolledBack | Reason::SoakFailed => true,
        Reason::RebootFailed => false,
        _ => progress.has_attempted(),
    };
    has_tried.then_some(&failure.why)
}
