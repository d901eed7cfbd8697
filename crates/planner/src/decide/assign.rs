//! What a node's OSUpgradeProgress should ask for, and when its agent has to start over.

use jiff::Timestamp;
use osupgrade_api::{Hold, ImageRef, IndexRef, OSUpgradeProgressSpec, SourceRef, reason};
use osupgrade_catalog::Image;

use super::write::{self, Write};
use crate::rollout::{RolloutNode, RolloutState};
use crate::snapshot::{ControllerState, NodeProgress};

/// Creates or updates the node's OSUpgradeProgress, so that it asks for this image.
pub(super) fn assign(
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    image: &Image,
    now: Timestamp,
) -> Write {
    let upgrade = rollout.upgrade;
    let spec = OSUpgradeProgressSpec {
        node_name: node.name().into(),
        node_uid: node.node.uid.clone(),
        source_ref: SourceRef { name: upgrade.name.clone() },
        target_version: image.version.to_string(),
        image: Some(image_ref(image)),
        allow_downgrade: rollout.target.allows_downgrade,
        hold_at: Some(Hold::Download),
        retry_nonce: upgrade.spec.retry_nonce.clone(),
        ..OSUpgradeProgressSpec::default()
    };
    let state = ControllerState {
        generation: upgrade.generation,
        goal: rollout.target.version.clone(),
        nonce: spec.retry_nonce.clone(),
        failure: node.earlier_failure(),
        ..ControllerState::default()
    };
    match node.progress {
        Some(progress) => reassign(node, progress, spec, state, now),
        None => write::create_progress(upgrade, node.node, spec, state),
    }
}

fn image_ref(image: &Image) -> ImageRef {
    ImageRef {
        url: image.url.clone(),
        url_key: String::new(),
        checksum: image.checksum.to_string(),
        size: image.size,
        signature: image.signature.clone().unwrap_or_default(),
        requires: image.requires.clone(),
        index: image.index.as_ref().map(|index| IndexRef {
            url: index.url.clone(),
            url_key: String::new(),
            checksum: index.checksum.to_string(),
            signature: index.signature.clone().unwrap_or_default(),
        }),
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
    let is_going_back = old.allow_downgrade && !progress.is_finished() && failure.is_none();
    let downgrade_rule_changed = old.allow_downgrade != spec.allow_downgrade
        && (is_going_back || failed_with(reason::DOWNGRADE_NOT_ALLOWED));

    if has_new_target || (is_retried && old.retry_nonce != spec.retry_nonce) {
        // A node that failed its soak runs the target, and will not reboot. It has to soak again.
        let soaks_from = (failed_with(reason::SOAK_FAILED) && !has_new_target).then_some(now);
        write::restart(progress, spec, ControllerState { soaks_from, ..state })
    } else if is_retried || downgrade_rule_changed {
        // An agent starts over only for another target or nonce, and neither has changed. So the
        // object is removed, and a later plan creates a new one.
        write::remove(progress)
    } else {
        let ControllerState { generation, goal, nonce, .. } = state;
        write::remember(
            progress,
            ControllerState { generation, goal, nonce, ..progress.state.clone() },
        )
    }
}
