//! The versions behind an upgrade, and those ahead of it.

use std::collections::{BTreeMap, HashSet};

use osupgrade_api::{
    ConditionalUpdate, HistoryEntry, HistoryState, Risk, VersionStatus, condition,
};
use osupgrade_catalog::{Catalog, Version};

use super::bounds;
use super::overview::Overview;
use crate::rollout::{RolloutState, open_risks};

const LISTED: usize = 20;
const ORIGINS_LISTED: usize = 5;

pub(super) fn status(overview: &Overview<'_>) -> VersionStatus {
    let rollout = overview.rollout;
    let old = &rollout.upgrade.status.version;
    let mut status = VersionStatus {
        desired: overview.target(),
        history: old.history.clone(),
        ..Default::default()
    };
    let Some(target) = &rollout.target.version else { return status };
    if rollout.target.catalog.is_ok() || rollout.target.is_in_slots {
        record(&mut status.history, target, overview);
    }
    let Ok(catalog) = &rollout.target.catalog else { return status };
    status.path = rollout.path.hops.iter().map(ToString::to_string).collect();

    let owned = rollout.nodes.iter().filter(|node| node.is_owned());
    let kinds: HashSet<_> = owned.map(|node| (&node.node.platform, node.node.kubelet)).collect();
    // A later version with an older Kubernetes would be a downgrade, so it is not offered.
    let fits_all = |version: &&Version| {
        kinds.iter().all(|(platform, kubelet)| {
            let image = catalog.image(version, platform);
            image.is_ok_and(|image| {
                image.kubernetes_version.is_none_or(|next| Some(next) >= *kubelet)
            })
        })
    };
    let later = catalog.newer_than(target).filter(fits_all).take(LISTED);
    for version in later.chain((!overview.is_complete).then_some(target)) {
        let risks = risks(rollout, catalog, version);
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

fn record(history: &mut Vec<HistoryEntry>, target: &Version, overview: &Overview<'_>) {
    let now = condition::time(overview.now);
    if !history.first().is_some_and(|last| is_current(last, target, overview.rollout)) {
        if let Some(last) = history.first_mut() {
            last.completion_time.get_or_insert(now.clone());
        }
        let entry = HistoryEntry {
            version: target.to_string(),
            channel: overview.rollout.spec.channel.clone(),
            set_by: bounds::message(&overview.rollout.upgrade.target_manager),
            started_time: Some(now.clone()),
            ..Default::default()
        };
        history.insert(0, entry);
        history.truncate(LISTED);
    }
    if history[0].state != HistoryState::Completed {
        record_origin(&mut history[0], target, overview.rollout);
    }
    if let Some(urgent) = overview.rollout.target.urgent {
        history[0].urgent_reason = bounds::message(urgent.reason.trim());
    }
    if overview.is_complete && history[0].state != HistoryState::Completed {
        let mut progresses = overview.rollout.nodes.iter().filter_map(|node| node.progress);
        history[0].already_at_version = !progresses.any(|progress| progress.has_attempted());
        history[0].state = HistoryState::Completed;
        history[0].completion_time.get_or_insert(now);
    }
}

/// A version that was rolled back and is tried again is a new rollout, with an entry of its own.
fn is_current(entry: &HistoryEntry, target: &Version, rollout: &RolloutState<'_>) -> bool {
    let goes_forward = rollout.target.rollback.is_none() && rollout.upgrade.undecodable.is_none();
    entry.version.parse().as_ref() == Ok(target) && !(entry.rolled_back.is_some() && goes_forward)
}

/// The versions are recorded once, as soon as any is known. Later on, nodes may run a hop.
fn record_origin(entry: &mut HistoryEntry, target: &Version, rollout: &RolloutState<'_>) {
    let configured = rollout.nodes.iter().filter(|node| node.is_configured());
    // Nodes that are taken back from this version do not make it a rollback.
    entry.rollback |=
        rollout.target.rollback.is_none() && configured.clone().any(|node| node.direction.is_back);
    let running = configured.filter_map(|node| node.running_version()).filter(|v| *v != target);
    if entry.from.is_empty() {
        let mut versions: Vec<_> = running.collect();
        versions.sort_by(|a, b| b.total_cmp(a));
        versions.dedup();
        entry.from = versions.iter().take(ORIGINS_LISTED).map(ToString::to_string).collect();
    }
}

fn risks(rollout: &RolloutState<'_>, catalog: &Catalog, version: &Version) -> Vec<Risk> {
    if catalog.images(version).all(|image| image.risks.is_empty()) {
        return Vec::new();
    }
    let mut open = BTreeMap::new();
    for node in rollout.nodes.iter().filter(|node| node.is_owned()).map(|node| node.node) {
        let image = catalog.image(version, &node.platform).ok();
        for risk in image.into_iter().flat_map(|image| open_risks(rollout.spec, node, image)) {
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
