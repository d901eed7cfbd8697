//! The node's last attempts, as its OSNode lists them. Each is copied from the status of an
//! OSUpgradeProgress, and stays when that object goes.

use osupgrade_api::{
    AttemptOutcome, NodeAttempt, OSNodeStatus, OSUpgradeProgress, OSUpgradeProgressStatus, Phase,
};
use osupgrade_catalog::Version;

use super::{os_node::shorten, progress::reason_in};
use crate::failure::Reason;

/// The versions from which it can be told what a node ran before an attempt.
pub(super) struct Versions<'a> {
    pub(super) running: Option<&'a Version>,
    /// What the idle slot holds, or else what the OSNode last said that the node runs.
    pub(super) previous: Option<&'a Version>,
}

/// The history with the attempts that have ended in `objects`, which come oldest first.
///
/// An attempt is known by its OSUpgrade, target and start, which its status keeps. So adding it
/// again after a restart changes nothing, and a later verdict on it replaces the earlier one.
pub(super) fn with_attempts(
    history: &[NodeAttempt],
    objects: &[&OSUpgradeProgress],
    versions: &Versions,
) -> Vec<NodeAttempt> {
    let ended: Vec<_> = objects.iter().filter_map(|object| attempt_of(object, versions)).collect();
    let ended = &ended[ended.len().saturating_sub(OSNodeStatus::MAX_HISTORY)..];

    let mut history = history.to_vec();
    for attempt in ended {
        match history.iter_mut().find(|known| is_same(known, attempt)) {
            Some(known) if known.outcome == attempt.outcome => {}
            Some(known) => *known = NodeAttempt { from: known.from.clone(), ..attempt.clone() },
            None => history.insert(0, attempt.clone()),
        }
    }
    // An attempt whose object is still there has to stay, or the next pass would add it as new.
    let can_go = |known: &NodeAttempt| !ended.iter().any(|attempt| is_same(known, attempt));
    // The controller repeats a failed download for as long as the link is down. Only the last of
    // those stays, or a few hours offline would push out everything else.
    history.dedup_by(|earlier, later| {
        let is_download =
            |a: &NodeAttempt| Reason::from(a.reason.as_str()) == Reason::DownloadFailed;
        let is_repeated = (&earlier.upgrade, &earlier.to) == (&later.upgrade, &later.to);
        is_repeated && is_download(earlier) && is_download(later) && can_go(earlier)
    });
    while history.len() > OSNodeStatus::MAX_HISTORY {
        history.remove(history.iter().rposition(can_go).unwrap_or(history.len() - 1));
    }
    history
}

fn is_same(a: &NodeAttempt, b: &NodeAttempt) -> bool {
    (&a.upgrade, &a.to, &a.started_time) == (&b.upgrade, &b.to, &b.started_time)
}

fn attempt_of(object: &OSUpgradeProgress, versions: &Versions) -> Option<NodeAttempt> {
    let status = object.status.as_ref()?;
    let to: Version = status.observed_target_version.parse().ok()?;
    let outcome = outcome_of(status)?;
    let from = match versions.running {
        Some(running) if *running == to => versions.previous.filter(|previous| **previous != to),
        // It completed, and the node has moved on since.
        _ if outcome == AttemptOutcome::Completed => None,
        running => running,
    };
    let word = |text: &str| shorten(text, OSNodeStatus::MAX_WORD);
    Some(NodeAttempt {
        from: word(from.map_or("", Version::as_str)),
        to: word(to.as_str()),
        outcome,
        reason: word(&status.reason),
        upgrade: object.spec.source_ref.name.clone(),
        started_time: status.started_time.clone(),
        completion_time: status.completion_time.clone(),
    })
}

fn outcome_of(status: &OSUpgradeProgressStatus) -> Option<AttemptOutcome> {
    match (status.phase, reason_in(status)) {
        // The node had nothing to do.
        (_, Reason::AlreadyAtVersion | Reason::DowngradeNotAllowed) => None,
        (Phase::Completed, _) => Some(AttemptOutcome::Completed),
        (Phase::Failed | Phase::Rejected, _) => Some(AttemptOutcome::Failed),
        _ => None,
    }
}
