//! Turns a verdict into a status. Every status that the agent writes is made here.

use osupgrade_api::{
    Attempt, OSUpgradeProgress, OSUpgradeProgressStatus, Phase, Staged,
    condition::{self, Statement},
};

use super::{Child, Failure, Now, Snapshot, reason};

/// Where a child stands.
#[derive(Clone, Debug, Default)]
pub(super) struct Verdict {
    pub(super) phase: Phase,
    pub(super) reason: String,
    pub(super) message: String,
    /// Bytes done, and in all.
    pub(super) bytes: Option<(u64, Option<u64>)>,
    pub(super) preflight_passed: bool,
    pub(super) staged: Option<Staged>,
    pub(super) attempt: Option<Attempt>,
}

impl Verdict {
    pub(super) fn new(phase: Phase, reason: &str, message: impl Into<String>) -> Self {
        Self { phase, reason: reason.into(), message: message.into(), ..Self::default() }
    }

    pub(super) fn of(phase: Phase, failure: &Failure) -> Self {
        Self::new(phase, failure.reason, &failure.message)
    }

    /// What the status says already.
    pub(super) fn unchanged(status: &OSUpgradeProgressStatus) -> Self {
        Self::new(status.phase, &status.reason, &status.message)
    }
}

impl Child {
    /// The status, if it is about the target and nonce that the child has now.
    pub(super) fn status(&self) -> Option<&OSUpgradeProgressStatus> {
        let status = self.object.current_status()?;
        match &self.target {
            // A child with no image follows its parent, but only up to the reboot.
            Some(Ok(target)) if !status.phase.is_finished() && !self.object.is_rebooting() => {
                let same = status.observed_target_version == target.version.as_str()
                    && status.observed_checksum.parse() == Ok(target.checksum);
                same.then_some(status)
            }
            _ => Some(status),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }
}

/// The child with its new status, unless that would change nothing.
pub(super) fn of(
    seen: &Snapshot,
    child: &Child,
    verdict: Verdict,
    now: Now,
) -> Option<OSUpgradeProgress> {
    let old = child.object.status.as_ref();
    let going_on = child.status().or(old.filter(|_| child.object.is_rebooting()));
    let reopened = |status: &&OSUpgradeProgressStatus| {
        status.phase.is_finished() && !verdict.phase.is_finished()
    };
    let mut status =
        going_on.filter(|s| !reopened(s)).cloned().unwrap_or_else(|| start(child, now));

    let ended = status.completion_time.take().filter(|_| status.phase == verdict.phase);
    status.completion_time =
        verdict.phase.is_finished().then(|| ended.unwrap_or(condition::time(now.wall)));
    status.observed_generation = Some(child.object.metadata.generation.unwrap_or_default());
    status.boot_id.clone_from(&seen.host.boot_id);
    status.current_version = seen.host.version.as_ref().map(|v| v.to_string()).unwrap_or_default();
    status.bytes_done = verdict.bytes.map(|(done, _)| done);
    status.bytes_total = verdict.bytes.and_then(|(_, total)| total);
    status.progress = verdict.bytes.map(progress).unwrap_or_default();
    set_conditions(&mut status, &verdict, now);
    if matches!(verdict.phase, Phase::Downloading | Phase::Writing) {
        status.staged = None;
    }
    status.staged = verdict.staged.or(status.staged);
    status.attempt = verdict.attempt.or(status.attempt);
    (status.phase, status.reason, status.message) =
        (verdict.phase, verdict.reason, verdict.message);

    (old != Some(&status))
        .then(|| OSUpgradeProgress { status: Some(status), ..child.object.clone() })
}

/// The status with which work on a target and nonce begins. Only `Failing` carries over.
fn start(child: &Child, now: Now) -> OSUpgradeProgressStatus {
    let spec = &child.object.spec;
    let target = child.target.as_ref().and_then(|target| target.as_ref().ok());
    let earlier = child.object.status.iter().flat_map(|status| &status.conditions);
    OSUpgradeProgressStatus {
        observed_target_version: target
            .map_or_else(|| spec.target_version.clone(), |target| target.version.to_string()),
        observed_checksum: (spec.image.as_ref().map(|image| image.checksum.clone()))
            .or_else(|| target.map(|target| target.checksum.to_string()))
            .unwrap_or_default(),
        observed_retry_nonce: spec.retry_nonce.clone(),
        started_time: Some(condition::time(now.wall)),
        conditions: earlier.filter(|c| c.type_ == condition::FAILING).cloned().collect(),
        ..Default::default()
    }
}

fn set_conditions(status: &mut OSUpgradeProgressStatus, verdict: &Verdict, now: Now) {
    use condition::{COMPLETED, FAILING, RELEASE_ACCEPTED, RUNNING, UPGRADEABLE};
    let Verdict { phase, reason: why, message, .. } = verdict;
    let because = |holds| Statement::new(holds, why, message);
    let fine = |holds| Statement::new(holds, "AsExpected", "");
    let failed = matches!(phase, Phase::Failed | Phase::Rejected);
    let has = |type_| condition::find(&status.conditions, type_).is_some();

    let failing = match phase {
        _ if failed => Some(because(true)),
        Phase::Completed => Some(fine(false)),
        _ => (!has(FAILING)).then(|| fine(false)),
    };
    let bad_release = [reason::SIGNATURE_INVALID, reason::IMAGE_NOT_FOUND].contains(&why.as_str());
    let accepted = if failed && bad_release { because(false) } else { fine(true) };
    let upgradeable = match phase {
        Phase::Rejected => Some(because(false)),
        Phase::Completed => Some(fine(true)),
        _ if verdict.preflight_passed => Some(fine(true)),
        Phase::Pending => Some(Statement::unknown(message)),
        // A failure gives no verdict on a preflight that it cut short.
        _ => {
            let conditions = &status.conditions;
            (condition::holds(conditions, UPGRADEABLE).is_none())
                .then(|| Statement::unknown(message))
        }
    };

    let generation = status.observed_generation;
    for (type_, statement) in [
        (RUNNING, Some(because(!phase.is_finished()))),
        (COMPLETED, Some(because(*phase == Phase::Completed))),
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

fn progress((done, total): (u64, Option<u64>)) -> String {
    match total {
        Some(total) if total > 0 => format!("{}%", (done.saturating_mul(100) / total).min(100)),
        _ => format!("{}Mi", done >> 20),
    }
}
