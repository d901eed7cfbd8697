//! Decides what to do next. No I/O and no clock: a [`Fleet`] and the time go in, a [`Plan`] comes out.
//!
//! The snapshot may be stale, and a second controller may be at work. Three things keep that safe:
//!
//! - Every write but an eviction names the revision that it was decided on, and fails on another.
//! - A step that rests on several objects (cordon, lift, release) waits until its node is in
//!   [`Fleet::live`], and asks for that with a [`Read`].
//! - A claim is only let go after its child and its Node have both been changed, so that whatever
//!   a slower controller decided under that claim conflicts.
//!
//! The caller makes the reads, plans again at the same `now`, and repeats until none are left.
//! Then it attempts the actions, in any order, and forgets `live`. Any part of any plan is safe.

mod action;
mod admit;
mod assign;
mod budget;
mod calendar;
mod children;
mod claim;
mod clock;
mod draft;
mod drain;
mod gates;
mod halt;
mod marks;
mod member;
mod names;
mod order;
mod preview;
mod roster;
mod route;
mod settle;
mod skew;
mod steering;
mod target;
#[cfg(test)]
mod tests;
mod tidy;
mod wait;

use std::collections::{BTreeMap, BTreeSet};

pub use action::{Action, Read};
use jiff::Timestamp;
use osupgrade_api::{Failure, OSUpgradeStatus};
pub use preview::{GroupPreview, NodePreview, Preview, SkippedNode};

pub(crate) use self::budget::{Budget, Outages};
use self::clock::Clock;
use self::draft::Draft;
pub(crate) use self::draft::Remark;
pub(crate) use self::member::{Limit, Member, State};
pub(crate) use self::names::label_value;
pub(crate) use self::preview::preview;
pub(crate) use self::roster::{Group, Roster};
pub(crate) use self::route::open_risks;
pub(crate) use self::wait::{Wait, listing};
use crate::fleet::{Fleet, Source};
use crate::status;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// What to find out before planning again.
    pub reads: BTreeSet<Read>,
    pub actions: Vec<Action>,
    /// By upgrade. One whose catalog is still being read has none.
    pub reports: BTreeMap<String, Report>,
    /// When to plan again, even if nothing changes.
    pub wake: Option<Timestamp>,
}

/// Where one upgrade stands.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub status: OSUpgradeStatus,
    /// All of them; the status has only the first few.
    pub failures: Vec<Failure>,
}

pub fn plan(fleet: &Fleet, now: Timestamp) -> Plan {
    let clock = Clock::new(now);
    let rosters = roster::assemble(fleet, &clock);
    let outages = Outages::of(fleet);
    let budgets: Vec<_> = rosters.iter().map(|roster| Budget::new(roster, &outages)).collect();
    let mut draft = Draft::new(fleet, &clock);

    claim::advance_all(&mut draft, &rosters, &budgets, &outages);
    let batch = draft.batch();
    tidy::sweep(&mut draft, &rosters, batch);

    let mut reports = BTreeMap::new();
    let loaded = rosters.iter().zip(&budgets).filter(|(r, _)| r.upgrade.source != Source::Loading);
    for (roster, budget) in loaded {
        children::sync(&mut draft, roster, batch);
        let wait = admit::claim_next(&mut draft, roster, budget.clone(), &outages);
        let report = status::report(fleet, roster, budget, wait.as_ref(), draft.remarks(), now);
        reports.insert(roster.upgrade.name.clone(), report);
    }
    draft.finish(reports)
}
