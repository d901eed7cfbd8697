//! Removes what no OSUpgrade wants any more: OSUpgradeProgresses, cordons, taints and finalizers. It
//! also rebuilds locks that were lost.

use std::collections::{HashMap, HashSet};

use super::decisions::Decisions;
use super::image_urls::Redacted;
use super::write::{self, Write};
use super::{node_fields, outdated_taint};
use crate::rollout::{RolloutNode, RolloutState};
use crate::snapshot::{ClusterSnapshot, LockStep, Node, NodeProgress, OwedHooks};

/// `batch` is how many objects of each kind may be written in this plan.
pub(super) fn decide(decisions: &mut Decisions<'_>, rollouts: &[RolloutState<'_>], batch: usize) {
    let cluster = decisions.cluster;
    let by_uid: HashMap<&str, &RolloutState<'_>> =
        rollouts.iter().map(|rollout| (rollout.upgrade.uid.as_str(), rollout)).collect();
    let (mut owners, mut writes_left) = (HashSet::new(), batch);
    for progress in cluster.progresses.values() {
        let rollout = progress.owner.as_deref().and_then(|owner| by_uid.get(owner).copied());
        if rollout.is_some() || progress.has_finalizer() || progress.is_orphan {
            owners.extend(progress.owner.as_deref());
            clean_progress(decisions, progress, rollout, &mut writes_left);
        }
    }

    let mut has_dirty_nodes = outdated_taint::decide(decisions, rollouts, batch);
    for node in cluster.nodes.values().filter(|node| node_fields::looks_locked(&node.managed)) {
        if !cluster.locks.by_node.contains_key(&node.uid) {
            has_dirty_nodes = true;
            rebuild_lock(decisions, node, None, LockStep::Withdrawing);
        }
    }

    // A deleted OSUpgrade stays until all that it has caused is undone.
    for upgrade in cluster.upgrades.values() {
        let has_remains = has_dirty_nodes
            || owners.contains(upgrade.uid.as_str())
            || cluster.locks.by_node.values().any(|lock| lock.upgrade == upgrade.name);
        let wanted = !upgrade.deleting || (upgrade.has_finalizer() && has_remains);
        decisions.write(write::set_finalizer(upgrade, wanted));
    }
}

fn clean_progress(
    decisions: &mut Decisions<'_>,
    progress: &NodeProgress,
    rollout: Option<&RolloutState<'_>>,
    writes_left: &mut usize,
) {
    let (cluster, spec) = (decisions.cluster, &progress.spec);
    let lock = cluster.locks.by_node.get(&spec.node_uid);
    if lock.is_some_and(|lock| lock.progress_uid == progress.uid) {
        return;
    }
    let Some(node) = cluster.node(&spec.node_name, &spec.node_uid) else {
        let gone = cluster.gone(&spec.node_name, &spec.node_uid);
        return decisions
            .write_or_need(gone.map(|gone| write::remove_with_its_node(gone, progress)));
    };
    if progress.rebooting || (spec.hold_at.is_none() && !progress.is_orphan) {
        // The locks were lost, or someone removed `holdAt` by hand.
        if lock.is_none() {
            rebuild_lock(decisions, node, Some(progress), LockStep::Rebooting);
        }
        return;
    }
    let is_unwanted = match rollout {
        Some(rollout) => !is_wanted(cluster, rollout, node, progress),
        // If it has an owner that is gone, Kubernetes' garbage collector deletes it.
        None => progress.deleting || progress.is_orphan,
    };
    let write = match rollout {
        _ if is_unwanted => Some(write::remove(progress)),
        Some(rollout) => redact_kept_failure(rollout, node, progress),
        None => None,
    };
    // One that waits for someone else's finalizer needs no write, and takes no place in the batch.
    if let Some(write) = write.filter(|write| write.is_needed() && *writes_left > 0) {
        *writes_left -= 1;
        decisions.write(write);
    }
}

/// Staging takes stored credentials out of the objects of the rollout's own nodes. This does so
/// for a node that has left the rollout.
fn redact_kept_failure(
    rollout: &RolloutState<'_>,
    node: &Node,
    progress: &NodeProgress,
) -> Option<Write> {
    let is_kept =
        progress.failure().is_some() && !rollout.node(node).is_some_and(RolloutNode::is_owned);
    let stored = progress.spec.image.as_ref().filter(|_| is_kept)?;
    Some(write::redact_image(progress, Redacted::of_stored(&rollout.upgrade.uid, stored)?.image))
}

fn is_wanted(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &Node,
    progress: &NodeProgress,
) -> bool {
    let upgrade = rollout.upgrade;
    if upgrade.deleting {
        // Outcomes stay until the last reboot has ended, so that the status keeps its counts.
        let mut locks = cluster.locks.by_node.values();
        return progress.is_finished() && locks.any(|lock| lock.upgrade == upgrade.name);
    }
    // A failure is kept while its node is deselected, or the node would be tried again on its return.
    let has_failed = progress.failure().is_some();
    let is_newer_than_our_upgrade = progress.state.generation > upgrade.generation;
    let is_owned = rollout.node(node).is_some_and(RolloutNode::is_owned);
    let may_be_owned = is_owned || upgrade.undecodable.is_some();
    !progress.deleting && (may_be_owned || has_failed || is_newer_than_our_upgrade)
}

/// Gives a lock to a node that should have one, so that it is released like any other.
fn rebuild_lock(
    decisions: &mut Decisions<'_>,
    node: &Node,
    progress: Option<&NodeProgress>,
    step: LockStep,
) {
    if decisions.locks.contains_key(&node.uid) {
        return;
    }
    match decisions.cluster.fresh(node) {
        Err(needs) => decisions.need(needs),
        Ok(fresh) => {
            let mut lock = decisions.new_lock(&fresh, progress, step);
            if let Some(progress) = progress.filter(|progress| progress.rebooting) {
                lock.boot_id.clone_from(&progress.boot_id);
            }
            let owed = fresh.managed.lock.as_ref().and_then(|annotation| annotation.owed.clone());
            if let Some(owed) = owed.filter(OwedHooks::is_well_formed) {
                lock.upgrade.clone_from(&owed.upgrade);
                lock.hooks.owed = Some(owed);
            }
            decisions.locks.insert(node.uid.clone(), lock);
        }
    }
}
