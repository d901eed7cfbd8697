//! The nodes that are in service: gives each an OSUpgradeProgress for the current target, lets a few
//! download at a time, and fails those that stall or do not last their soak.

use osupgrade_api::reason;

use super::assign::assign;
use super::decisions::Decisions;
use super::write;
use crate::rollout::{NodeState, RolloutNode, RolloutState};
use crate::snapshot::{ClusterSnapshot, LockStep, NodeProgress, ReasonAndMessage, after};

/// `batch` is how many nodes may be assigned in this plan.
pub(super) fn decide(decisions: &mut Decisions<'_>, rollout: &RolloutState<'_>, mut batch: usize) {
    if rollout.upgrade.deleting || !rollout.upgrade.has_finalizer() {
        return;
    }
    let cluster = decisions.cluster;
    let mut checked = Vec::new();
    for node in rollout.nodes.iter().filter(|node| may_be_written(cluster, rollout, node)) {
        let is_outdated =
            node.state == NodeState::Unassigned || !node.has_seen_nonce(&rollout.spec.retry_nonce);
        match (node.progress, rollout.path.image(node.node)) {
            (_, Some(image)) if is_outdated => {
                if batch > 0 {
                    batch -= 1;
                    decisions.write(assign(rollout, node, image, decisions.now));
                }
            }
            (Some(progress), _) if node.state == NodeState::Checked => {
                checked.push((node, progress))
            }
            (Some(progress), _) => supervise(decisions, rollout, node, progress),
            (None, _) => {}
        }
    }
    if rollout.stop.is_none() {
        let staging = rollout.nodes.iter().filter(|node| node.state == NodeState::Staging).count();
        let room = (rollout.spec.rollout.max_staging as usize).saturating_sub(staging);
        checked.sort_by_key(|(node, _)| (node.group, !node.node.is_control_plane(), node.domain));
        for (_, progress) in checked.into_iter().take(room) {
            decisions.write(write::allow_download(progress));
        }
    }
}

/// Whether this stage may write the node's OSUpgradeProgress: its agent is held, and no step of a
/// disruption is working on it.
fn may_be_written(
    cluster: &ClusterSnapshot,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
) -> bool {
    let Some(progress) = node.progress else { return node.is_owned() };
    let lock = cluster.locks.by_node.get(&node.node.uid).filter(|l| l.progress_uid == progress.uid);
    // A node that stays unhealthy after its reboot may get another target, such as a rollback's.
    let is_free = lock.map_or(progress.spec.hold_at.is_some(), |l| l.step == LockStep::PostBoot);
    node.is_owned()
        && is_free
        && !progress.rebooting
        && !progress.deleting
        && progress.state.generation <= rollout.upgrade.generation
}

/// Records the failures that only the controller can see.
fn supervise(
    decisions: &mut Decisions<'_>,
    rollout: &RolloutState<'_>,
    node: &RolloutNode<'_>,
    progress: &NodeProgress,
) {
    let why = match node.state {
        NodeState::Checking | NodeState::Staging => {
            let deadline = rollout.spec.rollout.progress_deadline;
            let due = after(progress.progressed, deadline.get());
            if decisions.now < due {
                return decisions.recheck_at(due);
            }
            let message = format!("no progress for {deadline}: {}", node.agent_message());
            ReasonAndMessage::new(reason::PROGRESS_DEADLINE_EXCEEDED, message)
        }
        NodeState::Soaking { .. } if !node.node.is_ready() => ReasonAndMessage::new(
            reason::SOAK_FAILED,
            "the node stopped being Ready during its soak",
        ),
        _ => return,
    };
    let fresh = decisions.cluster.fresh(node.node);
    decisions.write_or_need(fresh.map(|fresh| write::abort(fresh, progress, why)));
}
