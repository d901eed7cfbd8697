//! Describes each rollout in its OSUpgrade's status. The same snapshot gives an equal status, so
//! nothing is written while nothing changes.

mod bounds;
mod conditions;
mod counts;
pub mod events;
pub mod notifications;
mod overview;
mod recall;
mod rollback;
mod summary;
mod versions;

use std::collections::BTreeMap;

use jiff::Timestamp;
use osupgrade_api::{Failure, GroupStatus, OSUpgradeStatus, SkippedNode, StaleCatalog, condition};

use self::overview::Overview;
use self::summary::Summary;
use crate::decide::Decisions;
use crate::rollout::{Group, RolloutNode, RolloutState, order};
use crate::snapshot::{CatalogState, ClusterSnapshot};

const FAILURES_LISTED: usize = 20;
const NODES_LISTED: usize = 100;

/// Where one OSUpgrade stands.
#[derive(Clone, Debug, Default)]
pub struct UpgradeReport {
    pub status: OSUpgradeStatus,
    /// Every failed node. The status lists only the first few.
    pub failures: Vec<Failure>,
}

pub(crate) fn compute<'a>(
    cluster: &'a ClusterSnapshot,
    rollouts: &'a [RolloutState<'a>],
    decisions: &'a Decisions<'a>,
    now: Timestamp,
) -> BTreeMap<String, UpgradeReport> {
    let loaded = rollouts.iter().filter(|r| r.upgrade.catalog != CatalogState::Loading);
    let overviews = loaded.map(|rollout| Overview::new(cluster, rollout, decisions, now));
    overviews.map(|overview| (overview.rollout.upgrade.name.clone(), report(&overview))).collect()
}

fn report(overview: &Overview<'_>) -> UpgradeReport {
    let Overview { rollout, counts, is_complete, .. } = *overview;
    let last_good = &rollout.upgrade.status.last_known_good_version;
    let summary = rollback::describe(overview, Summary::of(overview));
    let failures: Vec<_> = rollout.nodes.iter().filter_map(RolloutNode::failure_entry).collect();
    let skipped = rollout.nodes.iter().filter_map(|node| {
        Some(SkippedNode { message: node.skip_reason()?, node: node.name().into() })
    });
    let mut status = OSUpgradeStatus {
        observed_generation: Some(rollout.upgrade.generation),
        summary: format!("{}/{}", counts.done, counts.configured),
        conditions: conditions::all(overview, &summary),
        phase: Some(summary.phase),
        message: summary.message,
        nodes: counts,
        groups: groups(overview),
        disrupted: overview.disrupted.iter().take(NODES_LISTED).map(|(d, _)| d.clone()).collect(),
        failures: failures.iter().take(FAILURES_LISTED).cloned().collect(),
        skipped: skipped.take(NODES_LISTED).collect(),
        blocked_versions: overview.recall.iter().flat_map(|r| r.versions.clone()).collect(),
        version: versions::status(overview),
        stale_catalog: rollout.upgrade.stale_catalog.as_ref().map(|copy| StaleCatalog {
            read_time: condition::time(copy.read),
            expiry_time: condition::time(copy.expires),
        }),
        rollback: rollout.upgrade.status.rollback.clone(),
        last_known_good_version: overview.last_reached(is_complete, last_good),
    };
    rollback::mark_history(&mut status.version.history, rollout);
    bounds::apply(&mut status);
    UpgradeReport { status, failures }
}

/// Whether `new` changes only counts and messages, so that a busy controller may leave it unwritten.
/// Any other change is news to the user, or is an input of the next status.
pub fn is_routine_change(old: &OSUpgradeStatus, new: &OSUpgradeStatus) -> bool {
    fn essentials(status: &OSUpgradeStatus) -> impl PartialEq {
        let conditions = status.conditions.iter().map(|c| (&c.type_, &c.status));
        let groups = status.groups.iter().map(|g| (&g.name, &g.last_known_good_version));
        let lists = (Vec::from_iter(conditions), Vec::from_iter(groups));
        (status.observed_generation, status.phase, &status.version, &status.failures, lists)
    }
    essentials(old) == essentials(new)
}

fn groups(overview: &Overview<'_>) -> Vec<GroupStatus> {
    let Overview { rollout, now, .. } = *overview;
    if overview.is_being_dismantled {
        return rollout.upgrade.status.groups.clone();
    }
    let has_same_target = rollout.upgrade.status.version.desired == overview.target();
    let status = |(index, group): (usize, &Group<'_>)| {
        let nodes = counts::tally(rollout.nodes_of(index));
        let old = rollout.upgrade.status.groups.iter().find(|old| old.name == group.name);
        let old = old.cloned().unwrap_or_default();
        let (mut conditions, generation) = (old.conditions, Some(rollout.upgrade.generation));
        let progressing = counts::progressing(&nodes);
        condition::set(&mut conditions, condition::PROGRESSING, progressing, generation, now);
        let is_done = counts::is_done(&nodes);
        (group.spec.is_some() || nodes.selected > 0).then(|| GroupStatus {
            name: group.name.into(),
            nodes,
            needs_approval: order::needs_approval(
                rollout,
                index,
                old.needs_approval && has_same_target,
            ),
            conditions,
            last_applied_version: overview.last_reached(is_done, &old.last_applied_version),
            last_known_good_version: overview.last_reached(is_done, &old.last_known_good_version),
        })
    };
    rollout.groups.iter().enumerate().filter_map(status).collect()
}
