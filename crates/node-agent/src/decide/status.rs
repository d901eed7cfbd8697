//! Builds the status of an OSUpgradeProgress. Every status that the agent writes is made here.

use osupgrade_api::{
    Abort, Attempt, OSUpgradeProgress, OSUpgradeProgressStatus, Phase, Staged,
    condition::{self, COMPLETED, FAILING, RELEASE_ACCEPTED, RUNNING, Statement, UPGRADEABLE},
};
use osupgrade_boot::Finding;
use osupgrade_catalog::Version;

use super::{
    host_view::HostView,
    progress::{NodeProgress, reason_in},
    snapshot::{Now, Snapshot},
};
use crate::failure::{Failure, Reason};

/// The part of a status that a decision chooses. [`apply`] fills in the rest.
#[derive(Clone, Debug)]
pub(super) struct StatusUpdate {
    pub(super) phase: Phase,
    pub(super) reason: Reason,
    pub(super) message: String,
    /// Bytes done, and bytes in all if that is known.
    pub(super) bytes: Option<(u64, Option<u64>)>,
    pub(super) preflight_passed: bool,
    /// Whether the slot has been read back for the spec's `verifyNonce`.
    pub(super) was_read_back: bool,
    /// `None` keeps what the status has, and so does a `None` for `attempt`.
    pub(super) staged: Option<Staged>,
    pub(super) attempt: Option<Attempt>,
}

impl StatusUpdate {
    pub(super) fn new(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            phase,
            reason,
            message,
            bytes: None,
            preflight_passed: false,
            was_read_back: false,
            staged: None,
            attempt: None,
        }
    }

    pub(super) fn of(phase: Phase, failure: &Failure) -> Self {
        Self::new(phase, failure.reason.clone(), &failure.message)
    }

    /// Keeps the phase, reason and message. The node's version and boot id are still refreshed.
    pub(super) fn unchanged(status: &OSUpgradeProgressStatus) -> Self {
        Self::new(status.phase, reason_in(status), &status.message)
    }

    pub(super) fn already_at(version: &Version) -> Self {
        Self::new(Phase::Completed, Reason::AlreadyAtVersion, format!("already runs {version}"))
    }

    pub(super) fn aborted(abort: &Abort) -> Self {
        Self::new(Phase::Failed, Reason::Other(abort.reason.clone()), &abort.message)
    }
}

/// The object with its new status, or `None` if that is the status which it has.
pub(super) fn apply(
    seen: &Snapshot,
    progress: &NodeProgress,
    update: StatusUpdate,
    now: Now,
) -> Option<OSUpgradeProgress> {
    let object = &progress.object;
    let old = object.status.as_ref();
    let starts_again = |status: &&OSUpgradeProgressStatus| {
        status.phase.is_finished() && !update.phase.is_finished()
    };
    let continued = progress.status().or(old.filter(|_| object.is_rebooting()));
    let mut status = (continued.filter(|status| !starts_again(status)).cloned())
        .unwrap_or_else(|| first_status(progress, now));

    let ended = status.completion_time.take().filter(|_| status.phase == update.phase);
    status.completion_time =
        update.phase.is_finished().then(|| ended.unwrap_or(condition::time(now.wall)));
    status.observed_generation = Some(object.metadata.generation.unwrap_or_default());
    status.boot_id.clone_from(&seen.host.boot_id);
    status.current_version = seen.host.version.as_ref().map(|v| v.to_string()).unwrap_or_default();
    status.bytes_done = update.bytes.map(|(done, _)| done);
    status.bytes_total = update.bytes.and_then(|(_, total)| total);
    status.progress = update.bytes.map(percentage).unwrap_or_default();
    set_conditions(&mut status, &update, &seen.host, now);
    if matches!(update.phase, Phase::Downloading | Phase::Writing) {
        status.staged = None;
    }
    if update.was_read_back {
        status.observed_verify_nonce.clone_from(&object.spec.verify_nonce);
    }
    status.staged = update.staged.or(status.staged);
    status.attempt = update.attempt.or(status.attempt);
    (status.phase, status.reason, status.message) =
        (update.phase, update.reason.to_string(), update.message);

    (old != Some(&status)).then(|| OSUpgradeProgress { status: Some(status), ..object.clone() })
}

/// The status with which work on a target and nonce begins. Only `Failing` carries over.
fn first_status(progress: &NodeProgress, now: Now) -> OSUpgradeProgressStatus {
    let spec = &progress.object.spec;
    let target = progress.target.as_ref().and_then(|target| target.as_ref().ok());
    let earlier = progress.object.status.as_ref();
    let failing = earlier.and_then(|status| condition::find(&status.conditions, FAILING));
    OSUpgradeProgressStatus {
        observed_target_version: target
            .map_or_else(|| spec.target_version.clone(), |target| target.version().to_string()),
        observed_checksum: (spec.image.as_ref().map(|image| image.checksum.clone()))
            .or_else(|| target.map(|target| target.checksum().to_string()))
            .unwrap_or_default(),
        observed_retry_nonce: spec.retry_nonce.clone(),
        started_time: Some(condition::time(now.wall)),
        conditions: failing.into_iter().cloned().collect(),
        ..Default::default()
    }
}

fn set_conditions(
    status: &mut OSUpgradeProgressStatus,
    update: &StatusUpdate,
    host: &HostView,
    now: Now,
) {
    let StatusUpdate { phase, reason, message, .. } = update;
    let explained = |holds| Statement::new(holds, reason.to_string(), message);
    let as_expected = |holds| Statement::new(holds, "AsExpected", "");
    let failed = matches!(phase, Phase::Failed | Phase::Rejected);

    // `None` leaves a condition as it is.
    let failing = match phase {
        _ if failed => Some(explained(true)),
        Phase::Completed => Some(as_expected(false)),
        _ => condition::find(&status.conditions, FAILING).is_none().then(|| as_expected(false)),
    };
    let bad_release = matches!(reason, Reason::SignatureInvalid | Reason::ImageNotFound);
    let accepted = if failed && bad_release { explained(false) } else { as_expected(true) };
    let upgradeable = match phase {
        Phase::Rejected => Some(explained(false)),
        Phase::Completed => upgradeable_when_completed(host),
        _ if update.preflight_passed => Some(as_expected(true)),
        Phase::Pending => Some(Statement::unknown(message)),
        // A failure keeps the result of the preflight, or says that there is none.
        _ => (condition::holds(&status.conditions, UPGRADEABLE).is_none())
            .then(|| Statement::unknown(message)),
    };

    let generation = status.observed_generation;
    for (type_, statement) in [
        (RUNNING, Some(explained(!phase.is_finished()))),
        (COMPLETED, Some(explained(*phase == Phase::Completed))),
        (FAILING, failing),
        (RELEASE_ACCEPTED, Some(accepted)),
        (UPGRADEABLE, upgradeable),
    ] {
        if let Some(statement) = statement {
            condition::set(&mut status.conditions, type_, statement, generation, now.wall);
        }
    }
    for condition in &mut status.conditions {
        condition.observed_generation = generation;
    }
}

/// A node that completed with `NoFallback` says so here. The controller then reboots no further
/// node, since the others are likely to have the same boot script.
fn upgradeable_when_completed(host: &HostView) -> Option<Statement> {
    let no_fallback = host.slots.as_ref().ok()?.state.no_fallback;
    let finding = no_fallback.then(|| Finding::no_fallback().given(&host.accepted_hazards));
    let obstacle = finding.and_then(|f| Some(Statement::new(false, f.reason()?, &f.message)));
    Some(obstacle.unwrap_or_else(|| Statement::new(true, "AsExpected", "")))
}

/// `45%`, or the mebibytes so far if the total is not known.
fn percentage((done, total): (u64, Option<u64>)) -> String {
    match total {
        Some(total) if total > 0 => format!("{}%", (done.saturating_mul(100) / total).min(100)),
        _ => format!("{}Mi", done >> 20),
    }
}
