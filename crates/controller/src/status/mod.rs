//! Rolls an upgrade's nodes up into its status. Pure; the same fleet gives an equal status.

mod conditions;
mod counts;
pub(crate) mod events;
mod headline;
mod versions;

use std::collections::BTreeMap;

use jiff::Timestamp;
use osupgrade_api::{
    Disruption, DisruptionStep, Failure, GroupStatus, NodeCounts, OSUpgradeStatus, UpgradePhase,
    condition,
};

use self::headline::Headline;
use crate::fleet::{Claim, Fleet, Step};
use crate::plan::{Budget, Member, Remark, Report, Roster, Wait};

const FAILURES_LISTED: usize = 20;
const DISRUPTIONS_LISTED: usize = 100;

/// What every part of the status is worked out from.
struct Rollup<'a> {
    fleet: &'a Fleet,
    roster: &'a Roster<'a>,
    counts: NodeCounts,
    /// Each with whether it is blocked.
    disrupted: Vec<(Disruption, bool)>,
    /// Every configured node is done and released.
    is_complete: bool,
    now: Timestamp,
}

/// `wait` is why no further node was claimed; `remarks` are about the claimed ones, by node UID.
pub(crate) fn report(
    fleet: &Fleet,
    roster: &Roster<'_>,
    budget: &Budget<'_>,
    wait: Option<&Wait>,
    remarks: &BTreeMap<String, Remark>,
    now: Timestamp,
) -> Report {
    let upgrade = roster.upgrade;
    let claims = fleet.ledger.claims.iter().filter(|(_, claim)| claim.upgrade == upgrade.name);
    let mut disrupted: Vec<_> =
        claims.map(|(uid, claim)| disruption(claim, remarks.get(uid))).collect();
    disrupted.sort_by(|(a, _), (b, _)| a.node.cmp(&b.node));
    let counts = counts::tally(roster.members.iter());
    let is_complete = counts::is_done(&counts) && disrupted.is_empty() && is_target_sure(roster);
    let rollup = Rollup { fleet, roster, counts, disrupted, is_complete, now };

    let headline = Headline::of(&rollup, wait);
    let failures: Vec<Failure> = roster.members.iter().filter_map(Member::failure).collect();
    let status = OSUpgradeStatus {
        observed_generation: Some(upgrade.generation),
        summary: format!("{}/{}", counts.done, counts.configured),
        conditions: conditions::all(&rollup, &headline, budget),
        phase: Some(headline.phase),
        message: headline.message,
        nodes: counts,
        groups: groups(&rollup),
        disrupted: rollup
            .disrupted
            .iter()
            .take(DISRUPTIONS_LISTED)
            .map(|(d, _)| d.clone())
            .collect(),
        failures: failures.iter().take(FAILURES_LISTED).cloned().collect(),
        skipped: Vec::new(),
        version: versions::status(&rollup),
        last_known_good_version: rollup
            .reached(is_complete, &upgrade.status.last_known_good_version),
    };
    Report { status, failures }
}

/// Whether `new` only moves counts and messages on, so that nothing is lost if a later status takes
/// its place. The rest is news, or is what the next status is worked out from.
pub(crate) fn is_routine(old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> bool {
    fn gist(status: &OSUpgradeStatus) -> impl PartialEq {
        let conditions = status.conditions.iter().map(|c| (&c.type_, &c.status));
        let groups = status.groups.iter().map(|g| (&g.name, &g.last_known_good_version));
        let lists = (Vec::from_iter(conditions), Vec::from_iter(groups));
        (status.observed_generation, status.phase, &status.version, &status.failures, lists)
    }
    gist(old) == gist(new)
}

/// A channel that cannot be read stays where it was last seen, which may have been another channel.
fn is_target_sure(roster: &Roster<'_>) -> bool {
    let (status, generation) = (&roster.upgrade.status, roster.upgrade.generation);
    let was_complete = status.phase == Some(UpgradePhase::Completed)
        && status.observed_generation == Some(generation);
    roster.target.release.is_ok() || !roster.spec.desired_version.is_empty() || was_complete
}

impl Rollup<'_> {
    fn target(&self) -> String {
        self.roster.target.version.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    /// The target once it is reached, and until then the version that was.
    fn reached(&self, is_reached: bool, before: &str) -> String {
        if is_reached { self.target() } else { before.into() }
    }
}

fn disruption(claim: &Claim, remark: Option<&Remark>) -> (Disruption, bool) {
    let (step, usual) = match claim.step {
        Step::Claimed => (DisruptionStep::Draining, "cordoning the node"),
        Step::Cordoned | Step::Draining => (DisruptionStep::Draining, "moving its pods away"),
        Step::Rebooting => (DisruptionStep::Rebooting, "the reboot is under way"),
        Step::Settling | Step::Releasing | Step::Withdrawing => {
            (DisruptionStep::Settling, "putting the node back in service")
        }
    };
    let since = if step == DisruptionStep::Draining { claim.started } else { claim.since };
    let disruption = Disruption {
        node: claim.node.clone(),
        step,
        since: Some(condition::time(since)),
        message: remark.map_or(usual, |remark| &remark.message).into(),
    };
    (disruption, remark.is_some_and(|remark| remark.blocked))
}

fn groups(rollup: &Rollup<'_>) -> Vec<GroupStatus> {
    let Rollup { roster, now, .. } = rollup;
    let status = |(index, group): (usize, &crate::plan::Group<'_>)| {
        let nodes = counts::tally(roster.members_of(index));
        let old = roster.upgrade.status.groups.iter().find(|old| old.name == group.name);
        let old = old.cloned().unwrap_or_default();
        let (mut conditions, generation) = (old.conditions, Some(roster.upgrade.generation));
        condition::set(
            &mut conditions,
            condition::PROGRESSING,
            counts::progressing(&nodes),
            generation,
            *now,
        );
        let is_done = counts::is_done(&nodes);
        (group.spec.is_some() || nodes.selected > 0).then(|| GroupStatus {
            name: group.name.into(),
            nodes,
            conditions,
            last_applied_version: rollup.reached(is_done, &old.last_applied_version),
            last_known_good_version: rollup.reached(is_done, &old.last_known_good_version),
        })
    };
    roster.groups.iter().enumerate().filter_map(status).collect()
}
