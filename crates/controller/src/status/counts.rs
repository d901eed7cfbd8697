use osupgrade_api::NodeCounts;
use osupgrade_api::condition::Statement;

use crate::plan::{Member, State};

pub(super) fn tally<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> NodeCounts {
    let mut counts = NodeCounts::default();
    for member in members {
        counts.selected += 1;
        *match &member.state {
            State::Skipped(_) => &mut counts.skipped,
            State::Failed(fault) if fault.is_timeout() => &mut counts.timed_out,
            State::Failed(_) => &mut counts.failed,
            State::Done => &mut counts.done,
            _ if member.claim.is_some() => &mut counts.progressing,
            State::Unassigned | State::Ahead | State::Checking | State::Checked => {
                &mut counts.pending
            }
            _ => &mut counts.progressing,
        } += 1;
        counts.staged += usize::from(member.state == State::Staged && member.claim.is_none());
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
