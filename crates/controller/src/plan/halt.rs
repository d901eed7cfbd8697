//! When failures stop a rollout.

use super::member::{self, Limit, Member, State};
use super::roster::Roster;
use super::wait::{Culprit, Wait};

pub(super) fn by_failures(roster: &Roster<'_>) -> Option<Wait> {
    let rollout = &roster.spec.rollout;
    let configured = roster.members.iter().filter(|member| member.is_configured()).count();
    let over = |limit, name, allowed| {
        let counts = |m: &&Member<'_>| m.fault().is_some_and(|fault| fault.limit == Some(limit));
        let mut failed = roster.members.iter().filter(counts);
        let count = failed.clone().count();
        let first = failed.next().filter(|_| count > allowed).and_then(culprit)?;
        Some(Wait::Failures { limit: name, allowed, count, first })
    };
    over(Limit::Failures, "maxFailures", rollout.max_failures.floor_of(configured))
        .or_else(|| {
            let allowed = rollout.max_staging_failures.ceil_of(configured);
            over(Limit::StagingFailures, "maxStagingFailures", allowed)
        })
        .or_else(|| only_failed(roster))
}

fn only_failed(roster: &Roster<'_>) -> Option<Wait> {
    let count = roster.members.iter().filter_map(Member::fault).count();
    if count == 0 {
        return None;
    }
    if roster.members.iter().all(Member::is_through) {
        let first = roster.members.iter().find_map(culprit)?;
        return Some(Wait::OnlyFailed { group: None, count, first });
    }
    roster.groups.iter().enumerate().find_map(|(index, group)| {
        let mut members = roster.members_of(index);
        let lost = |m: &Member<'_>| matches!(m.state, State::Skipped(_) | State::Failed(_));
        let first = members.clone().all(lost).then(|| members.find_map(culprit))??;
        let holds_up = roster.members.iter().any(|m| m.group > index && !m.is_through());
        holds_up.then(|| Wait::OnlyFailed { group: Some(group.name.into()), count, first })
    })
}

fn culprit(member: &Member<'_>) -> Option<Culprit> {
    let is_stuck = member.child.is_some_and(|child| member::failure(child).is_none());
    Some(Culprit { failure: member.failure()?, is_stuck })
}
