//! What a node's OSUpgradeProgress should ask for, and when its agent has to start over.

use jiff::Timestamp;
use osupgrade_api::{Hold, ImageRef, OSUpgradeProgressSpec, SourceRef};
use osupgrade_catalog::Version;

use super::write::{self, Write};
use crate::rollout::{RolloutNode, RolloutState, missing_image};
use crate::snapshot::{ControllerState, NodeProgress, Reason};

/// Creates or updates the node's OSUpgradeProgress, so that it asks for this version.
pub(super) fn assign(
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    version: &Version,
    image: Option<&ImageRef>,
    now: Timestamp,
) -> Write {
    let (upgrade, direction) = (rollout.upgrade, &node.direction);
    let (is_way_back, goal) = (direction.is_way_back, direction.goal(&rollout.target));
    // Only another target makes the node's last move one that this rollout did not make.
    let has_same_goal = node.progress.is_some_and(|progress| progress.state.goal.as_ref() == goal);
    let keeps_origin = is_way_back || has_same_goal || direction.running == Some(version);
    let spec = OSUpgradeProgressSpec {
        node_name: node.name().into(),
        node_uid: node.node.uid.clone(),
        source_ref: SourceRef { name: upgrade.name.clone() },
        target_version: version.to_string(),
        image: image.cloned(),
        allow_downgrade: direction.allows_downgrade,
        switch_slot: direction.is_back || image.is_none(),
        hold_at: Some(Hold::Download),
        retry_nonce: upgrade.spec.retry_nonce.clone(),
        ..OSUpgradeProgressSpec::default()
    };
    let has_delay = !upgrade.spec.rollout.delay_between_nodes.get().is_zero();
    let state = ControllerState {
        generation: upgrade.generation,
        goal: goal.cloned(),
        came_from: node.progress.filter(|_| keeps_origin).and_then(|p| p.state.came_from.clone()),
        is_way_back,
        nonce: spec.retry_nonce.clone(),
        failure: node.earlier_failure(),
        earlier_release: (node.progress.filter(|_| has_delay))
            .and_then(NodeProgress::last_release_after_reboot),
        // A node that has not been released since its last reboot still owes these.
        ready_before_reboot: node.progress.and_then(|p| p.state.ready_before_reboot.clone()),
        ..ControllerState::default()
    };
    match node.progress {
        Some(progress) => reassign(node, progress, spec, state, now),
        None => write::create_progress(upgrade, node.node, spec, state),
    }
}

/// Makes the agent start over only if it has to. A node that is doing fine goes on undisturbed.
fn reassign(
    node: &RolloutNode<'_>,
    progress: &NodeProgress,
    spec: OSUpgradeProgressSpec,
    state: ControllerState,
    now: Timestamp,
) -> Write {
    let old = &progress.spec;
    let failure = progress.failure();
    let failed_with = |reason| failure.as_ref().is_some_and(|failure| failure.reason == reason);
    let has_new_target = progress.target != spec.target_version.parse().ok();
    let is_retried = !node.has_seen_nonce(&state.nonce)
        && (failure.is_some() || (!progress.is_finished() && old.image != spec.image));
    let has_new_entry = old.hold_at == Some(Hold::Download)
        && spec.image.is_some()
        && !state.is_way_back
        && old.image != spec.image
        && !progress.is_finished()
        && failure.is_none();
    let is_going_back = old.allow_downgrade && !progress.is_finished() && failure.is_none();
    let downgrade_rule_changed = old.allow_downgrade != spec.allow_downgrade
        && (is_going_back || failed_with(Reason::DowngradeNotAllowed));

    if has_new_target || (is_retried && old.retry_nonce != spec.retry_nonce) {
        // A node that failed its soak runs the target, and will not reboot. It has to soak again.
        let soaks_from = (failed_with(Reason::SoakFailed) && !has_new_target).then_some(now);
        write::restart(progress, spec, ControllerState { soaks_from, ..state })
    } else if missing_image::is_due(node, now) {
        // The agent needs a new nonce. Each spec has another generation, so none comes twice.
        let retry_nonce = format!("download-retry-{}", progress.generation);
        let earlier_download_failed = progress.state.download_failed;
        let spec = OSUpgradeProgressSpec { retry_nonce, ..spec };
        write::restart(progress, spec, ControllerState { earlier_download_failed, ..state })
    } else if is_retried
        || downgrade_rule_changed
        || has_new_entry
        || progress.has_left_its_target()
    {
        // An agent starts over only for another target or nonce, and neither has changed. So the
        // object is removed, and a later plan creates a new one.
        write::remove(progress)
    } else {
        let ControllerState { generation, goal, nonce, is_way_back, .. } = state;
        write::remember(
            progress,
            ControllerState { generation, goal, nonce, is_way_back, ..progress.state.clone() },
        )
    }
}
