//! Nodes that could not get their image. Such a node has not failed: it waits for
//! `stagingRetryInterval`, with no place in `maxStaging`, and then starts over.

use jiff::Timestamp;
use osupgrade_api::{Phase, Rollout};

use super::blocker::Blocker;
use super::node::RolloutNode;
use super::node_state::NodeState;
use crate::snapshot::{Health, NodeProgress, Reason};

/// Whether this node would wait, and not fail, if it could not get its image. One that goes back
/// fails, since its wait would keep the nodes after it on the version that they are leaving.
pub(super) fn may_wait(spec: &Rollout, progress: &NodeProgress) -> bool {
    !spec.staging_retry_interval.get().is_zero()
        && !progress.has_attempted()
        && !progress.spec.switch_slot
        && !progress.state.is_way_back
}

/// The reason for a node that shows no progress. If its agent last spoke of a download, the link is
/// taken to be down. Any other stall is the node's own.
pub(crate) fn reason_for_stall(spec: &Rollout, progress: &NodeProgress) -> Reason {
    let is_downloading = progress.report.as_ref().is_some_and(|report| match report.phase {
        Phase::Pending => report.why.reason == Reason::DownloadFailed,
        Phase::Downloading | Phase::Writing => report.why.reason != Reason::ReusingBlocks,
        _ => false,
    });
    match is_downloading && may_wait(spec, progress) {
        true => Reason::DownloadFailed,
        false => Reason::ProgressDeadlineExceeded,
    }
}

/// Whether the node's wait is over. The link that is down may be the one to the API server too, and
/// an agent that cannot answer its new attempt would time out. So the Node has to be reachable.
pub(crate) fn is_due(node: &RolloutNode<'_>, now: Timestamp) -> bool {
    matches!(node.state, NodeState::AwaitingImage { until } if until <= now)
        && node.node.health != Health::Unreachable
}

/// Whether it waits, or has started over and has yet to reach its image. The status gives both one
/// reason, so that an alert on a long wait does not start its clock again with each attempt.
pub(crate) fn lacks_image(node: &RolloutNode<'_>) -> bool {
    match node.state {
        NodeState::AwaitingImage { .. } => true,
        NodeState::Checking => {
            node.progress.is_some_and(|p| p.state.earlier_download_failed.is_some())
        }
        _ => false,
    }
}

/// Names the first such node of the earliest group that has one.
pub(super) fn blocker(nodes: &[RolloutNode<'_>]) -> Option<Blocker> {
    let lacking = nodes.iter().filter(|node| node.may_be_moved() && lacks_image(node));
    let first = lacking.clone().min_by_key(|node| node.group)?;
    let node = first.name().into();
    let (cause, until) = match first.state {
        _ if first.node.health == Health::Unreachable => {
            return Some(Blocker::Unreachable { node });
        }
        NodeState::AwaitingImage { until } => (first.progress?.failure()?.message, Some(until)),
        _ => (first.agent_message().into(), None),
    };
    Some(Blocker::ImageUnavailable { node, others: lacking.count() - 1, cause, until })
}
