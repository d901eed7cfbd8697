//! Keeps the status of a child that has an outcome true to what the node runs.

use osupgrade_api::{OSUpgradeProgressStatus, Phase};
use osupgrade_catalog::Version;

use super::{Child, Snapshot, reason, report::Verdict};

impl Child {
    /// Whether only a new target or nonce starts work on it again.
    pub fn has_outcome(&self) -> bool {
        self.object.current_status().is_some_and(|status| {
            let now_allowed =
                status.reason == reason::DOWNGRADE_NOT_ALLOWED && self.object.spec.allow_downgrade;
            status.phase.is_finished() && !now_allowed
        })
    }
}

pub(super) fn decide(seen: &Snapshot, child: &Child) -> Option<Verdict> {
    let status = child.status()?;
    let Ok(target) = status.observed_target_version.parse::<Version>() else {
        return Some(Verdict::unchanged(status));
    };
    let veto = child.object.spec.abort.as_ref().filter(|abort| abort.overrides_completion());
    Some(match (status.phase, veto, &seen.host.version) {
        (Phase::Completed, Some(abort), _) => {
            Verdict::new(Phase::Failed, &abort.reason, &abort.message)
        }
        (Phase::Completed, _, Ok(found)) if was_reverted(seen, status, &target, found) => {
            let message = format!("the node had reached {target}, but now runs {found}");
            Verdict::new(Phase::Failed, reason::REVERTED, message)
        }
        (Phase::Failed | Phase::Rejected, None, _)
            if seen.host.is_settled_on(&target) && can_be_put_right(status) =>
        {
            already_at(&target)
        }
        _ => Verdict::unchanged(status),
    })
}

pub(super) fn already_at(version: &Version) -> Verdict {
    Verdict::new(Phase::Completed, reason::ALREADY_AT_VERSION, format!("already runs {version}"))
}

/// These failures are of the request, which stays wrong whatever the node runs.
fn can_be_put_right(status: &OSUpgradeProgressStatus) -> bool {
    ![reason::PARENT_NOT_FOUND, reason::IMAGE_NOT_FOUND].contains(&status.reason.as_str())
}

/// Whether the node has just left the target, with no later upgrade to explain it.
fn was_reverted(
    seen: &Snapshot,
    status: &OSUpgradeProgressStatus,
    target: &Version,
    found: &Version,
) -> bool {
    // An explained move was noted in `currentVersion`, and its marker may be gone by now.
    let had_moved_on = status.current_version.parse::<Version>().is_ok_and(|last| last != *target);
    let own_attempt = status.attempt.as_ref().map(|attempt| &attempt.id);
    let later_upgrade = seen.host.slots.as_ref().is_ok_and(|slots| {
        let marker = slots.state.marker.as_ref().map(|marker| &marker.attempt);
        marker.is_some_and(|last| last.slot == slots.boot.slot && Some(&last.id) != own_attempt)
    });
    found != target && !had_moved_on && !later_upgrade
}
