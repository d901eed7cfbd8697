//! What the status says about a way back.

use osupgrade_api::{HistoryEntry, UpgradePhase};
use osupgrade_catalog::Version;

use super::overview::Overview;
use super::summary::Summary;
use crate::rollout::RolloutState;

/// How many values of `retryNonce` an entry of the history remembers.
const NONCES: usize = 8;

/// Marks the version that nodes are being taken back from, so that its approvals stop counting.
pub(super) fn mark_history(history: &mut [HistoryEntry], rollout: &RolloutState<'_>) {
    let Some(target) = &rollout.target.version else { return };
    let version = |entry: &HistoryEntry| entry.version.parse::<Version>().ok();
    let is_target = |entry: &HistoryEntry| version(entry).as_ref() == Some(target);
    let is_older = |entry: &HistoryEntry| version(entry).is_some_and(|version| version < *target);
    let goes_back =
        rollout.target.allows_downgrade || rollout.nodes.iter().any(|n| n.direction.is_back);
    let left = match rollout.target.rollback {
        Some(_) => history.first_mut().filter(|entry| is_target(entry)),
        None if goes_back => history.iter_mut().find(|e| !is_target(e)).filter(|e| !is_older(e)),
        None => None,
    };
    if let Some(entry) = left {
        let nonces = &mut entry.rolled_back.get_or_insert_default().retry_nonces;
        if nonces.len() < NONCES && !nonces.contains(&rollout.spec.retry_nonce) {
            nonces.push(rollout.spec.retry_nonce.clone());
        }
    }
}

/// While a rollback is under way, says so, and what it waits for. A dead node that keeps its lock is
/// then no work in progress.
pub(super) fn describe(overview: &Overview<'_>, mut summary: Summary) -> Summary {
    let rollout = overview.rollout;
    if rollout.target.rollback.is_none() || rollout.stop.is_some() {
        return summary;
    }
    let mut locked = rollout.nodes.iter().filter(|node| node.lock.is_some());
    let is_idle = locked.all(|node| node.failure().is_some() || node.awaits_turn());
    if let Some(blocker) = overview.blocker.filter(|_| is_idle && overview.sync_error.is_none()) {
        let message = format!("{blocker}{}", blocker.way_out_of_rollback());
        summary =
            Summary { phase: UpgradePhase::Waiting, reason: blocker.reason().into(), message };
    }
    let message = format!("rolling back from {}: {}", overview.target(), summary.message);
    Summary { message, ..summary }
}
