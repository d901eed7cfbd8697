use jiff::Timestamp;
use osupgrade_api::{Disruption, DisruptionStep, NodeCounts, UpgradePhase, condition};

use super::counts;
use super::recall::Recall;
use crate::decide::{Decisions, WaitMessage};
use crate::rollout::{Blocker, RolloutNode, RolloutState, listing};
use crate::snapshot::{ClusterSnapshot, LockStep, NodeLock};

/// What every part of one OSUpgrade's status is worked out from.
pub(super) struct Overview<'a> {
    pub(super) rollout: &'a RolloutState<'a>,
    pub(super) counts: NodeCounts,
    /// The locked nodes by name, each with the reason if it is blocked.
    pub(super) disrupted: Vec<(Disruption, Option<&'static str>)>,
    /// Why no further node was locked.
    pub(super) blocker: Option<&'a Blocker>,
    /// A check that holds a node's soak.
    pub(super) held_soak: Option<&'a Blocker>,
    pub(super) recall: Option<Recall>,
    pub(super) sync_error: Option<&'a String>,
    /// Whether every configured node is done and released.
    pub(super) is_complete: bool,
    /// Whether the OSUpgrade is being deleted and has no node out. Its OSUpgradeProgresses are then
    /// being removed, so the counts stay as they last were.
    pub(super) is_being_dismantled: bool,
    /// A node that another OSUpgrade selects at the same priority.
    pub(super) tie: Option<Blocker>,
    /// Says that the catalog's entry has changed under some nodes.
    pub(super) changed_entry: Option<String>,
    pub(super) now: Timestamp,
}

impl<'a> Overview<'a> {
    pub(super) fn new(
        cluster: &'a ClusterSnapshot,
        rollout: &'a RolloutState<'a>,
        decisions: &'a Decisions<'a>,
        now: Timestamp,
    ) -> Self {
        let name = rollout.upgrade.name.as_str();
        let locks = cluster.locks.by_node.iter().filter(|(_, lock)| lock.upgrade == name);
        let mut disrupted: Vec<_> =
            locks.map(|(uid, lock)| disruption(lock, decisions.waits.get(uid))).collect();
        disrupted.sort_by(|(a, _), (b, _)| a.node.cmp(&b.node));
        let old = &rollout.upgrade.status;
        let is_being_dismantled = rollout.upgrade.deleting && disrupted.is_empty();
        let counts =
            if is_being_dismantled { old.nodes } else { counts::tally(rollout.nodes.iter()) };
        // An API server that changes later does not undo a rollout that was complete.
        let was_reached = old.last_known_good_version.parse().ok() == rollout.target.version;
        let held_soak = decisions.held_soaks.get(name);
        Self {
            is_complete: counts::is_done(&counts)
                && rollout.target.rollback.is_none()
                && disrupted.is_empty()
                && is_target_sure(rollout)
                && (rollout.skew.is_none() || was_reached),
            is_being_dismantled,
            tie: rollout.nodes.iter().find_map(RolloutNode::tie),
            changed_entry: changed_entry(rollout),
            // A planned wait raises no alert, so it must not hide a check that holds a soak.
            blocker: match decisions.blockers.get(name) {
                Some(wait) if wait.is_planned() => held_soak.or(Some(wait)),
                other => other,
            },
            held_soak,
            recall: Recall::of(rollout),
            sync_error: cluster.sync_errors.get(name),
            rollout,
            counts,
            disrupted,
            now,
        }
    }

    pub(super) fn target(&self) -> String {
        self.rollout.target.version.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    /// The target once it is reached, and until then the version that was reached `before`.
    pub(super) fn last_reached(&self, is_reached: bool, before: &str) -> String {
        if is_reached && self.rollout.target.rollback.is_none() {
            self.target()
        } else {
            before.into()
        }
    }
}

/// While a channel cannot be read, the target is the one in the status. That may have come from
/// another channel, so nodes that run it do not complete a spec that has been edited since.
fn is_target_sure(rollout: &RolloutState<'_>) -> bool {
    let (status, generation) = (&rollout.upgrade.status, rollout.upgrade.generation);
    let was_complete = status.phase == Some(UpgradePhase::Completed)
        && status.observed_generation == Some(generation);
    rollout.target.catalog.is_ok() || !rollout.spec.desired_version.is_empty() || was_complete
}

fn changed_entry(rollout: &RolloutState<'_>) -> Option<String> {
    let nodes = Some(rollout.on_replaced_image()).filter(|nodes| !nodes.is_empty())?;
    Some(format!(
        "the catalog's entry has changed since {} began to download it; change spec.retryNonce to \
         stage the new image on those that have not rebooted",
        listing(&nodes)
    ))
}

fn disruption(lock: &NodeLock, wait: Option<&WaitMessage>) -> (Disruption, Option<&'static str>) {
    let (step, usual) = match lock.step {
        LockStep::Locked => (DisruptionStep::Draining, "cordoning the node"),
        LockStep::Cordoned | LockStep::Draining => {
            (DisruptionStep::Draining, "moving its pods away")
        }
        LockStep::Rebooting => (DisruptionStep::Rebooting, "the reboot is under way"),
        LockStep::PostBoot | LockStep::Releasing | LockStep::Withdrawing => {
            (DisruptionStep::Settling, "putting the node back in service")
        }
    };
    let since = if step == DisruptionStep::Draining { lock.started } else { lock.since };
    let is_away = matches!(lock.step, LockStep::Rebooting | LockStep::PostBoot);
    let owed = if is_away && lock.hooks.running.is_none() { lock.hooks.owed_notice() } else { "" };
    let disruption = Disruption {
        node: lock.node.clone(),
        step,
        since: Some(condition::time(since)),
        message: format!("{}{owed}", wait.map_or(usual, |wait| &wait.text)),
    };
    (disruption, wait.and_then(|wait| wait.blocked))
}
