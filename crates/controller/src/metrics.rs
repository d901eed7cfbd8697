//! The controller's metrics. Those of upgrades come from the leader alone, and go with their upgrade.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use osupgrade_api::{BlockedVersion, OSUpgradeStatus, UpgradePhase, condition};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) disruption: Histogram,
    pub(crate) reconcile_duration: Histogram,
    pub(crate) reconcile_errors: Counter,
    pub(crate) webhook_failures: Counter,
    pub(crate) upgrades: Upgrades,
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let disruption = [5, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200];
        let metrics = Self {
            leader: Gauge::default(),
            disruption: Histogram::new(disruption.map(f64::from)),
            reconcile_duration: Histogram::new(exponential_buckets(0.001, 3.0, 10)),
            reconcile_errors: Counter::default(),
            webhook_failures: Counter::default(),
            upgrades: Upgrades::default(),
        };
        let own = metrics.clone();
        registry.register("osupgrade_leader", "Whether this replica leads", own.leader);
        registry.register(
            "osupgrade_node_disruption_seconds",
            "How long a node was out of service, from its cordon to its release",
            own.disruption,
        );
        registry.register(
            "osupgrade_reconcile_duration_seconds",
            "How long a pass over all upgrades took",
            own.reconcile_duration,
        );
        registry.register(
            "osupgrade_reconcile_errors",
            "Passes in which a call failed",
            own.reconcile_errors,
        );
        registry.register(
            "osupgrade_webhook_failures",
            "Notifications that did not reach the webhook",
            own.webhook_failures,
        );
        registry.register_collector(Box::new(own.upgrades));
        metrics
    }
}

/// By upgrade.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upgrades(Arc<Mutex<BTreeMap<String, Series>>>);

#[derive(Debug, Default)]
pub(crate) struct Series {
    pub(crate) status: OSUpgradeStatus,
    /// By reason.
    pub(crate) failures: BTreeMap<String, u64>,
}

impl Upgrades {
    pub(crate) fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Series>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Upgrades {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let upgrades = self.lock();
        let statuses = || upgrades.iter().map(|(name, series)| (name.as_str(), &series.status));

        let help = "Selected nodes, by group and state.";
        let mut nodes =
            encoder.encode_descriptor("osupgrade_nodes", help, None, MetricType::Gauge)?;
        for (upgrade, group) in
            statuses().flat_map(|(name, s)| s.groups.iter().map(move |g| (name, g)))
        {
            let counts = &group.nodes;
            for (state, count) in [
                ("pending", counts.pending),
                ("progressing", counts.progressing),
                ("done", counts.done),
                ("failed", counts.failed),
                ("timed_out", counts.timed_out),
                ("skipped", counts.skipped),
            ] {
                let labels = [("upgrade", upgrade), ("group", &group.name), ("state", state)];
                nodes.encode_family(&labels)?.encode_gauge(&(count as i64))?;
            }
        }

        let help = "Nodes that run a version which the catalog blocks.";
        let mut blocked = encoder.encode_descriptor(
            "osupgrade_blocked_version_nodes",
            help,
            None,
            MetricType::Gauge,
        )?;
        for (upgrade, status) in statuses() {
            for BlockedVersion { version, nodes } in &status.blocked_versions {
                let labels = [("upgrade", upgrade), ("version", version)];
                blocked.encode_family(&labels)?.encode_gauge(&(*nodes as i64))?;
            }
        }

        let help = "1 for the status that each condition of an upgrade has, 0 for the others.";
        let mut conditions =
            encoder.encode_descriptor("osupgrade_condition", help, None, MetricType::Gauge)?;
        for (upgrade, condition) in
            statuses().flat_map(|(name, s)| s.conditions.iter().map(move |c| (name, c)))
        {
            for status in ["True", "False", "Unknown"] {
                let labels = [("upgrade", upgrade), ("type", &condition.type_), ("status", status)];
                conditions
                    .encode_family(&labels)?
                    .encode_gauge(&i64::from(condition.status == status))?;
            }
        }

        let help = "The target and the phase of an upgrade.";
        let mut info =
            encoder.encode_descriptor("osupgrade_info", help, None, MetricType::Gauge)?;
        for (upgrade, status) in statuses() {
            let phase = status.phase.map(|phase| phase.to_string()).unwrap_or_default();
            let labels =
                [("upgrade", upgrade), ("version", &status.version.desired), ("phase", &phase)];
            info.encode_family(&labels)?.encode_gauge(&1_i64)?;
        }

        let help = "1 while an upgrade is Pending or Waiting, with the reason.";
        let mut waits =
            encoder.encode_descriptor("osupgrade_wait", help, None, MetricType::Gauge)?;
        for (upgrade, status) in statuses() {
            let is_waiting =
                matches!(status.phase, Some(UpgradePhase::Pending | UpgradePhase::Waiting));
            let why = condition::find(&status.conditions, condition::RECONCILING);
            if let Some(why) = why.filter(|_| is_waiting) {
                let labels = [("upgrade", upgrade), ("reason", &why.reason)];
                waits.encode_family(&labels)?.encode_gauge(&1_i64)?;
            }
        }

        let help = "Nodes that failed, were rejected or timed out.";
        let mut failures = encoder.encode_descriptor(
            "osupgrade_node_failures",
            help,
            None,
            MetricType::Counter,
        )?;
        for (upgrade, series) in upgrades.iter() {
            for (reason, count) in &series.failures {
                let labels = [("upgrade", upgrade.as_str()), ("reason", reason)];
                let mut failures = failures.encode_family(&labels)?;
                failures.encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(
                    count, None,
                )?;
            }
        }
        Ok(())
    }
}
