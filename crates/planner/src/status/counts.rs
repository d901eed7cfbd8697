use osupgrade_api::NodeCounts;
use osupgrade_api::condition::Statement;

use crate::rollout::{NodeState, RolloutNode, missing_image};

pub(super) fn tally<'a>(nodes: impl Iterator<Item = &'a RolloutNode<'a>>) -> NodeCounts {
    let mut counts = NodeCounts::default();
    for node in nodes {
        counts.selected += 1;
        *match &node.state {
            NodeState::Skipped(_) => &mut counts.skipped,
            NodeState::Failed(failure) if failure.is_timeout() => &mut counts.timed_out,
            NodeState::Failed(_) => &mut counts.failed,
            NodeState::Done => &mut counts.done,
            _ if node.lock.is_some() => &mut counts.progressing,
            NodeState::Unassigned
            | NodeState::Ahead
            | NodeState::Checking
            | NodeState::Checked
            | NodeState::AwaitingImage { .. } => &mut counts.pending,
            _ => &mut counts.progressing,
        } += 1;
        counts.awaiting_image +=
            usize::from(missing_image::lacks_image(node) && node.lock.is_none());
        counts.staged += usize::from(node.state == NodeState::Staged && node.lock.is_none());
    }
    counts.configured = counts.selected - counts.skipped;
    counts
}

/// 0/0 is not done: a selector with a typo must not pass for a finished rollout.
pub(super) fn is_done(counts: &NodeCounts) -> bool {
    counts.configured > 0 && counts.done == counts.configured
}

pub(super) fn progressing(counts: &NodeCounts) -> Statement {
    let NodeCounts { selected, configured, pending, done, failed, timed_out, .. } = counts;
    let rest = format!("{failed} failed, {timed_out} timed out");
    if is_done(counts) {
        Statement::new(
            false,
            "Completed",
            format!("{selected} selected, {done}/{configured} done, {rest}"),
        )
    } else {
        let started = configured - pending;
        let message =
            format!("{selected} selected, {started}/{configured} started: {done} done, {rest}");
        Statement::new(true, "Progressing", message)
    }
}
