//! The versions behind an upgrade, and those ahead of it.

use std::collections::{BTreeMap, HashSet};

use osupgrade_api::{
    ConditionalUpdate, HistoryEntry, HistoryState, Risk, VersionStatus, condition,
};
use osupgrade_catalog::{Catalog, Version};

use super::Rollup;
use crate::plan::{Roster, open_risks};

const LISTED: usize = 20;

pub(super) fn status(rollup: &Rollup<'_>) -> VersionStatus {
    let roster = rollup.roster;
    let old = &roster.upgrade.status.version;
    let mut status = VersionStatus {
        desired: rollup.target(),
        history: old.history.clone(),
        ..Default::default()
    };
    let (Ok(catalog), Some(target)) = (&roster.target.release, &roster.target.version) else {
        return status;
    };
    status.path = roster.route.path.iter().map(ToString::to_string).collect();
    record(&mut status.history, target, rollup);

    let platforms: HashSet<_> = (roster.members.iter().filter(|member| member.is_owned()))
        .map(|member| &member.node.platform)
        .collect();
    let fits_all = |version: &&Version| platforms.iter().all(|p| catalog.image(version, p).is_ok());
    let later = catalog.newer_than(target).filter(fits_all).take(LISTED);
    for version in later.chain((!rollup.is_complete).then_some(target)) {
        let risks = risks(roster, catalog, version);
        if !risks.is_empty() {
            status
                .conditional_updates
                .push(ConditionalUpdate { version: version.to_string(), risks });
        } else if version != target {
            status.available_updates.push(version.to_string());
        }
    }
    status
}

fn record(history: &mut Vec<HistoryEntry>, target: &Version, rollup: &Rollup<'_>) {
    let now = condition::time(rollup.now);
    if history.first().is_none_or(|last| last.version.parse().ok().as_ref() != Some(target)) {
        if let Some(last) = history.first_mut() {
            last.completion_time.get_or_insert(now.clone());
        }
        let started_time = Some(now.clone());
        history.insert(
            0,
            HistoryEntry { version: target.to_string(), started_time, ..Default::default() },
        );
        history.truncate(LISTED);
    }
    if rollup.is_complete {
        history[0].state = HistoryState::Completed;
        history[0].completion_time.get_or_insert(now);
    }
}

fn risks(roster: &Roster<'_>, catalog: &Catalog, version: &Version) -> Vec<Risk> {
    if catalog.images(version).all(|image| image.risks.is_empty()) {
        return Vec::new();
    }
    let mut open = BTreeMap::new();
    for node in roster.members.iter().filter(|member| member.is_owned()).map(|member| member.node) {
        let image = catalog.image(version, &node.platform).ok();
        for risk in image.into_iter().flat_map(|image| open_risks(roster.spec, node, image)) {
            open.entry(&risk.name).or_insert(risk);
        }
    }
    let describe = |risk: &osupgrade_catalog::Risk| Risk {
        name: risk.name.clone(),
        message: risk.message.clone(),
        url: risk.url.clone().unwrap_or_default(),
    };
    open.into_values().take(LISTED).map(describe).collect()
}
