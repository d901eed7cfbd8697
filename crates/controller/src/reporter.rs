//! Tells people what the plans have done, through Events, the log, the metrics and the webhook.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use osupgrade_api::{OSUpgradeStatus, RollbackStatus};

use osupgrade_planner::snapshot::{ClusterSnapshot, NodeLock};
use osupgrade_planner::status::{UpgradeReport, events, notifications};

use crate::events::Publisher;
use crate::metrics::Metrics;
use crate::webhook::Webhook;

pub(crate) struct Reporter {
    publisher: Publisher,
    metrics: Metrics,
    webhook: Option<Webhook>,
    /// By the OSUpgrade's UID, the nodes whose failure has had its Event.
    reported_failures: HashMap<String, HashSet<String>>,
}

impl Reporter {
    pub(crate) fn new(publisher: Publisher, metrics: Metrics, webhook: Option<Webhook>) -> Self {
        Self { publisher, metrics, webhook, reported_failures: HashMap::new() }
    }

    /// Call it while the snapshot still has the old locks.
    pub(crate) fn locks_written(
        &self,
        cluster: &ClusterSnapshot,
        new: &BTreeMap<String, NodeLock>,
        now: Timestamp,
    ) {
        let old = &cluster.locks.by_node;
        self.publisher.publish(cluster, events::of_locks(old, new));
        for lock in events::freed(old, new) {
            self.metrics.disruption.observe(now.duration_since(lock.started).as_secs_f64());
        }
    }

    pub(crate) fn rollback_begun(
        &self,
        cluster: &ClusterSnapshot,
        name: &str,
        rollback: &RollbackStatus,
    ) {
        self.publisher.publish(cluster, vec![events::of_rollback(name, rollback)]);
    }

    /// Call it while the snapshot still has the old status.
    pub(crate) fn status_written(
        &self,
        cluster: &ClusterSnapshot,
        name: &str,
        new: &OSUpgradeStatus,
    ) {
        let Some(old) = cluster.upgrades.get(name).map(|upgrade| &upgrade.status) else { return };
        self.publisher.publish(cluster, events::of_status(name, old, new));
        if let Some(webhook) = &self.webhook {
            notifications::of_status(name, old, new)
                .into_iter()
                .for_each(|news| webhook.send(news));
        }
    }

    /// Updates the metrics of each OSUpgrade, and reports each failed node once.
    pub(crate) fn planned(
        &mut self,
        cluster: &ClusterSnapshot,
        reports: &BTreeMap<String, UpgradeReport>,
    ) {
        let mut all_series = self.metrics.upgrades.lock();
        for (name, report) in reports {
            let Some(upgrade) = cluster.upgrades.get(name) else { continue };
            let failed: HashSet<String> = report.failures.iter().map(|f| f.node.clone()).collect();
            // The failures that a new leader finds were reported by the one before it.
            let reported = self.reported_failures.insert(upgrade.uid.clone(), failed.clone());
            let reported = reported.unwrap_or(failed);
            let series = all_series.entry(name.clone()).or_default();
            series.status.clone_from(&report.status);
            for failure in report.failures.iter().filter(|f| !reported.contains(&f.node)) {
                *series.failures.entry(failure.reason.clone()).or_default() += 1;
                self.publisher.publish(cluster, vec![events::of_failure(name, failure)]);
            }
        }
        all_series.retain(|name, _| cluster.upgrades.contains_key(name));
        self.reported_failures.retain(|uid, _| cluster.upgrades.values().any(|u| u.uid == *uid));
    }
}
