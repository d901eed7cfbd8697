//! After `completed`, `failed` or `rejected`: keeps the status true to what the node runs.

use osupgrade_api::{OSUpgradeProgressStatus, Phase};
use osupgrade_catalog::Version;

use super::{
    progress::{NodeProgress, reason_in},
    snapshot::Snapshot,
    status::StatusUpdate,
};
use crate::failure::Reason;

pub(super) fn decide(seen: &Snapshot, progress: &NodeProgress) -> Option<StatusUpdate> {
    let status = progress.status()?;
    let Ok(target) = status.observed_target_version.parse::<Version>() else {
        return Some(StatusUpdate::unchanged(status));
    };
    let abort = progress.object.spec.abort.as_ref().filter(|abort| abort.overrides_completion());
    // These say that the object is wrong, which stays so whatever the node runs.
    let is_bad_request =
        matches!(reason_in(status), Reason::ParentNotFound | Reason::ImageNotFound);
    Some(match (status.phase, abort, &seen.host.version) {
        (Phase::Completed, Some(abort), _) => StatusUpdate::aborted(abort),
        (Phase::Completed, _, Ok(found)) if was_reverted(seen, status, &target, found) => {
            let message = format!("the node had reached {target}, but now runs {found}");
            StatusUpdate::new(Phase::Failed, Reason::Reverted, message)
        }
        (Phase::Failed | Phase::Rejected, None, _)
            if seen.host.runs_confirmed(&target) && !is_bad_request =>
        {
            StatusUpdate::already_at(&target)
        }
        _ => StatusUpdate::unchanged(status),
    })
}

/// Whether the node has just left the target, and no later upgrade explains that.
fn was_reverted(
    seen: &Snapshot,
    status: &OSUpgradeProgressStatus,
    target: &Version,
    found: &Version,
) -> bool {
    // If a later upgrade moved the node before, `currentVersion` shows it. The marker of that
    // upgrade may have been overwritten since.
    let had_moved_on = status.current_version.parse::<Version>().is_ok_and(|last| last != *target);
    let own_attempt = status.attempt.as_ref().map(|attempt| &attempt.id);
    let later_upgrade = seen.host.slots.as_ref().is_ok_and(|slots| {
        let marker = slots.state.marker.as_ref().map(|marker| &marker.attempt);
        marker.is_some_and(|last| last.slot == slots.boot.slot && Some(&last.id) != own_attempt)
    });
    found != target && !had_moved_on && !later_upgrade
}
