//! The state of one node in one OSUpgrade. Every [`NodeState`] is computed in this file.

use std::fmt;

use jiff::Timestamp;
use osupgrade_api::{Duration, Hold, OSUpgradeSpec, Phase};
use osupgrade_catalog::{KubernetesVersion, Version};

use super::direction::Direction;
use super::ownership::Ownership;
use super::target::Target;
use super::way_back::Stays;
use super::{boot, missing_image, names};
use crate::snapshot::{AgentReport, Node, NodeLock, NodeProgress, Reason, ReasonAndMessage, after};

/// In the order in which a node goes through them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NodeState {
    Skipped(SkipReason),
    /// It has no OSUpgradeProgress for the current target and nonce.
    Unassigned,
    /// The target takes several hops. This node is past the current one, and waits for the others.
    Ahead,
    /// Its agent has yet to pass the preflight.
    Checking,
    /// It has passed the preflight, and waits for its turn to download.
    Checked,
    Staging,
    /// It could not get its image, and starts over at this time.
    AwaitingImage {
        until: Timestamp,
    },
    /// Its idle slot holds the image. It waits for its turn, or is being drained.
    Staged,
    Rebooting,
    /// It runs its target, and is still locked.
    PostBoot,
    Soaking {
        until: Timestamp,
    },
    Done,
    Failed(NodeFailure),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SkipReason {
    Label,
    /// It belongs to the OSUpgrade of this name.
    OwnedBy(String),
    /// It runs a later version than the target.
    Newer,
    /// The target has an older minor release of Kubernetes than the node runs.
    OlderKubernetes {
        from: KubernetesVersion,
        to: KubernetesVersion,
    },
    NotLinux,
    /// The rollout is being undone, and this node does not go back.
    Stays(Stays),
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label => write!(f, "has the label {}", osupgrade_api::label::SKIP),
            Self::OwnedBy(upgrade) => write!(f, "belongs to the OSUpgrade {upgrade}"),
            Self::Stays(why) => why.fmt(f),
            Self::NotLinux => write!(f, "does not run Linux"),
            Self::OlderKubernetes { from, to } => write!(
                f,
                "would go from Kubernetes {from} back to {to}, and spec.allowDowngradeTo does not \
                 name this version"
            ),
            Self::Newer => {
                write!(f, "runs a later version, and spec.allowDowngradeTo does not name this one")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeFailure {
    pub(crate) why: ReasonAndMessage,
    /// The limit that it counts against. A node that hangs on an earlier target counts against
    /// none, so that it does not halt the rollback of the others.
    pub(crate) limit: Option<FailureLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureLimit {
    MaxFailures,
    MaxStagingFailures,
}

impl NodeFailure {
    pub(crate) fn is_timeout(&self) -> bool {
        self.why.reason == Reason::ProgressDeadlineExceeded
    }
}

/// What a node's state depends on, apart from the other nodes.
pub(super) struct Inputs<'a> {
    pub(super) node: &'a Node,
    pub(super) progress: Option<&'a NodeProgress>,
    /// This OSUpgrade's lock on the node.
    pub(super) lock: Option<&'a NodeLock>,
    pub(super) ownership: Ownership<'a>,
    pub(super) is_upgrade_deleting: bool,
    pub(super) spec: &'a OSUpgradeSpec,
    pub(super) target: &'a Target<'a>,
    pub(super) direction: &'a Direction<'a>,
    pub(super) soak: Duration,
    pub(super) now: Timestamp,
}

/// The state of a node by itself. [`on_path`] then corrects it for where the other nodes are.
pub(super) fn of(inputs: &Inputs<'_>) -> NodeState {
    match (inputs.ownership, inputs.progress) {
        _ if inputs.node.has_skip_label() => NodeState::Skipped(SkipReason::Label),
        _ if !inputs.node.runs_linux() => NodeState::Skipped(SkipReason::NotLinux),
        (Ownership::Theirs(owner), _) => NodeState::Skipped(SkipReason::OwnedBy(owner.into())),
        (_, progress) => {
            let state = progress.map_or(NodeState::Unassigned, |p| by_progress(inputs, p));
            match (&inputs.direction.way_back, state) {
                (Some(Err(why)), state) => staying(state, why),
                (
                    None,
                    state @ (NodeState::Checked
                    | NodeState::Staging
                    | NodeState::AwaitingImage { .. }
                    | NodeState::Staged),
                ) => older_kubernetes(inputs).map_or(state, NodeState::Skipped),
                (_, state) => state,
            }
        }
    }
}

/// A node that takes no part in a rollback is skipped, once any reboot has ended. If it has failed,
/// that stays in the status, and does not halt the others' way back.
fn staying(state: NodeState, why: &Stays) -> NodeState {
    match state {
        NodeState::Rebooting => state,
        NodeState::Failed(failure) => failed(failure.why, None),
        _ => NodeState::Skipped(SkipReason::Stays(why.clone())),
    }
}

/// Going back a minor release of Kubernetes is a downgrade, whatever the image's own version.
fn older_kubernetes(Inputs { node, target, .. }: &Inputs<'_>) -> Option<SkipReason> {
    let (from, to) = (node.kubelet?, target.kubernetes_for(node)?);
    (to < from && !target.allows_downgrade).then_some(SkipReason::OlderKubernetes { from, to })
}

fn by_progress(inputs: &Inputs<'_>, progress: &NodeProgress) -> NodeState {
    let Inputs { node, lock, spec, target, direction, now, .. } = *inputs;
    let goal = direction.goal(target);
    let is_for_target =
        progress.state.goal.as_ref() == goal && (!progress.deleting || inputs.is_upgrade_deleting);
    let deadline = spec.rollout.progress_deadline;
    let overdue = lock.and_then(|lock| boot::overdue(lock, node, progress, deadline, now));
    if progress.rebooting {
        let limit = is_for_target.then_some(FailureLimit::MaxFailures);
        return overdue.map_or(NodeState::Rebooting, |why| failed(why, limit));
    }
    if !is_for_target {
        return NodeState::Unassigned;
    }
    if let Some(why) = progress.failure() {
        return by_failure(inputs, progress, why);
    }
    let is_downgrade_withdrawn = progress.spec.allow_downgrade
        && !progress.is_finished()
        && progress.current_version.as_ref() > goal
        && !direction.allows_downgrade;
    match (&progress.report, overdue) {
        _ if is_downgrade_withdrawn || progress.has_left_its_target() => NodeState::Unassigned,
        (Some(AgentReport { phase: Phase::Completed, .. }), Some(why)) => {
            failed(why, Some(FailureLimit::MaxFailures))
        }
        (Some(AgentReport { phase: Phase::Completed, .. }), None) => {
            // Only the release puts `holdAt` back, so this is right even if the locks were lost.
            let is_released = lock.is_none() && progress.spec.hold_at.is_some();
            match is_released {
                true => soaking(progress, inputs.soak, now).unwrap_or(NodeState::Done),
                false => NodeState::PostBoot,
            }
        }
        (report, _) if progress.spec.hold_at == Some(Hold::Download) => match report {
            Some(report) if report.checked => NodeState::Checked,
            _ => NodeState::Checking,
        },
        (Some(AgentReport { phase: Phase::Staged, .. }), _) => NodeState::Staged,
        // The read-back at the start of its turn is no new staging.
        (Some(AgentReport { phase: Phase::Verifying, .. }), _)
            if lock.is_some_and(|lock| lock.id == progress.spec.verify_nonce) =>
        {
            NodeState::Staged
        }
        _ => NodeState::Staging,
    }
}

fn by_failure(inputs: &Inputs<'_>, progress: &NodeProgress, why: ReasonAndMessage) -> NodeState {
    if why.reason == Reason::DowngradeNotAllowed {
        return match progress.spec.allow_downgrade == inputs.direction.allows_downgrade {
            true => NodeState::Skipped(SkipReason::Newer),
            false => NodeState::Unassigned,
        };
    }
    if !has_seen_nonce(Some(progress), inputs.lock, &inputs.spec.retry_nonce) {
        return NodeState::Unassigned;
    }
    let rollout = &inputs.spec.rollout;
    if why.reason == Reason::DownloadFailed && missing_image::may_wait(rollout, progress) {
        let since = progress.state.download_failed.unwrap_or(inputs.now);
        return NodeState::AwaitingImage {
            until: after(since, rollout.staging_retry_interval.get()),
        };
    }
    // After a restore from a backup, the agent reports `RolledBack` for an attempt that came before.
    let was_disturbed = inputs.lock.is_some()
        || progress.state.released.is_some()
        || progress.has_attempted()
        || matches!(why.reason, Reason::RolledBack | Reason::SoakFailed);
    // A node that cannot even begin its way back is no reason to leave the others where they are.
    match was_disturbed && (progress.has_attempted() || !progress.state.is_way_back) {
        true => failed(why, Some(FailureLimit::MaxFailures)),
        false => failed(why, Some(FailureLimit::MaxStagingFailures)),
    }
}

/// A soak lasts past its time until the controller has checked that the node stayed up.
fn soaking(progress: &NodeProgress, soak: Duration, now: Timestamp) -> Option<NodeState> {
    let until = after(progress.soak_start()?, soak.get());
    let is_running = !soak.get().is_zero() && now < until;
    (is_running || progress.state.soak_baseline.is_some()).then_some(NodeState::Soaking { until })
}

fn failed(why: ReasonAndMessage, limit: Option<FailureLimit>) -> NodeState {
    NodeState::Failed(NodeFailure { why, limit })
}

/// What the upgrade path asks of a node now.
#[derive(Clone, Copy)]
pub(super) enum NextHop<'a> {
    Install(&'a Version),
    /// Its next hop comes after the one that other nodes are taking.
    WaitForOthers,
    /// There is no path, or no catalog to find one in.
    Unknown,
}

/// Corrects a node's own state for the hop that the rollout is taking towards `goal`.
pub(super) fn on_path(
    own: &NodeState,
    assigned: Option<&Version>,
    goal: Option<&Version>,
    next: NextHop<'_>,
) -> NodeState {
    match next {
        // It may have been assigned a hop before it was skipped. It goes nowhere, so it keeps that.
        _ if matches!(own, NodeState::Skipped(SkipReason::OlderKubernetes { .. })) => own.clone(),
        NextHop::WaitForOthers => NodeState::Ahead,
        NextHop::Install(version) if assigned != Some(version) => NodeState::Unassigned,
        _ if *own == NodeState::Done && goal.is_some() && assigned != goal => NodeState::Ahead,
        _ => own.clone(),
    }
}

/// Corrects the state of a node that runs the current hop and was not rebooted for it. This
/// OSUpgrade has not seen it soak, as after a restore from a backup. So it soaks now, if nodes of
/// later groups are to follow it.
pub(super) fn with_owed_soak(
    state: &NodeState,
    progress: &NodeProgress,
    soak: Duration,
    is_followed: bool,
    now: Timestamp,
) -> NodeState {
    let owes = matches!(state, NodeState::Done | NodeState::Ahead)
        && !progress.has_attempted()
        && !soak.get().is_zero();
    let soaking = match progress.soak_start() {
        _ if !owes => None,
        None => is_followed.then(|| NodeState::Soaking { until: after(now, soak.get()) }),
        Some(_) => soaking(progress, soak, now),
    };
    soaking.unwrap_or_else(|| state.clone())
}

/// Whether this `retryNonce` was set before any failure that the node has now, and so asks for no retry.
pub(super) fn has_seen_nonce(
    progress: Option<&NodeProgress>,
    lock: Option<&NodeLock>,
    nonce: &str,
) -> bool {
    progress.is_some_and(|progress| progress.state.nonce == nonce)
        || lock.is_some_and(|lock| records_nonce(lock, nonce))
}

/// Whether the lock holds this `retryNonce`, or its digest.
pub fn records_nonce(lock: &NodeLock, nonce: &str) -> bool {
    lock.nonce.as_deref().is_some_and(|kept| kept == nonce || kept == names::digest(nonce))
}
