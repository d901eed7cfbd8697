//! The leader's loop: observe, plan, act, report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use osupgrade_service::{Backoff, deadline};
use tokio::time::{Instant, sleep, sleep_until};

use super::cache::Watches;
use super::catalogs::Catalogs;
use super::events::Publisher;
use super::metrics::Metrics;
use super::prometheus::Prometheus;
use super::{CONCURRENCY, SyncError, apply, ledger, read};
use crate::fleet::Fleet;
use crate::plan::{Action, Plan, Report, plan};
use crate::status::{self, events};

/// How often the two things that no watch covers are read: the ledger, and the server's version.
const RESYNC: Duration = Duration::from_secs(30);
/// How many times a pass reads and plans again before it acts on what it has.
const ROUNDS: usize = 16;
/// The least pause between passes, in which changes gather.
const BATCH: Duration = Duration::from_millis(10);
/// The pause after a pass whose every write met a changed object.
const CONTENTION: Duration = Duration::from_millis(250);
/// How long a routine change of a status may wait, while one pass follows another.
const STATUS_LAG: Duration = Duration::from_secs(1);
/// How long lists of pods and the answers to evictions and gates are kept.
const MEMORY: SignedDuration = SignedDuration::from_secs(30);

/// What outlives a term as leader.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) identity: String,
    pub(crate) own_node: Option<String>,
    pub(crate) prometheus: Prometheus,
    pub(crate) metrics: Metrics,
}

/// Works until it is dropped, which is safe at any point. Each term starts from fresh lists.
pub(crate) async fn lead(context: &Context) -> Infallible {
    let mut watches = Watches::start(&context.client).await;
    let mut leader = Leader {
        context,
        fleet: Fleet { own_node: context.own_node.clone(), ..Fleet::default() },
        catalogs: Catalogs::new(context.client.clone(), context.prometheus.http.clone()),
        publisher: Publisher::start(context.client.clone(), context.identity.clone()),
        failures: HashMap::new(),
        resync: Instant::now(),
        reported: Instant::now(),
        planning: Duration::ZERO,
        writes: Writes::default(),
    };
    let (mut backoff, mut last_error) = (Backoff::default(), None);
    loop {
        watches.catch_up(&mut leader.fleet);
        let started = Instant::now();
        let passed = leader.pass().await;
        context.metrics.reconcile_duration.observe(started.elapsed().as_secs_f64());
        let due = match passed {
            Ok(due) => {
                last_error = None;
                backoff.reset();
                due
            }
            Err(error) => {
                context.metrics.reconcile_errors.inc();
                // One failed call is routine. From the second on, the status tells of it.
                let error = error.to_string();
                leader.fleet.sync_error = last_error.is_some().then(|| error.clone());
                if last_error.as_ref() != Some(&error) {
                    tracing::warn!(error, "a pass failed; retrying");
                }
                last_error = Some(error);
                // Long enough to spare the server, short enough for the rest of the work to go on.
                sleep(backoff.next_delay().min(Duration::from_secs(2))).await;
                continue;
            }
        };
        // A plan costs in step with the fleet, so a large fleet gathers more changes for each.
        sleep(BATCH.max(std::mem::take(&mut leader.planning) * 4)).await;
        tokio::select! {
            () = watches.next(&mut leader.fleet) => {}
            () = leader.catalogs.changed() => {}
            () = sleep_until(due) => {}
        }
    }
}

struct Leader<'a> {
    context: &'a Context,
    fleet: Fleet,
    catalogs: Catalogs,
    publisher: Publisher,
    /// By upgrade UID, the nodes whose failure has been told.
    failures: HashMap<String, HashSet<String>>,
    resync: Instant,
    /// When the statuses were last brought up to date.
    reported: Instant,
    /// The time spent planning since the last pause.
    planning: Duration,
    writes: Writes,
}

/// What became of one pass's writes.
#[derive(Clone, Copy, Default)]
struct Writes {
    landed: usize,
    stale: usize,
}

impl Leader<'_> {
    /// Returns when the next pass is due, if nothing changes before.
    async fn pass(&mut self) -> Result<Instant, SyncError> {
        let now = Timestamp::now();
        let (mut plan, observed) = self.observe_and_plan(now).await;
        let is_informed = plan.reads.is_empty();
        if self.fleet.ledger.revision.is_empty() {
            // Without the ledger, nothing is known to be safe.
            plan.actions.clear();
        }
        self.writes = Writes::default();
        let acted = self.act(&plan.actions, now).await;
        let reported = match is_informed || observed.is_err() {
            true => self.report(plan.reports).await,
            false => Ok(()),
        };
        observed.and(acted).and(reported)?;

        let is_mended = self.fleet.sync_error.take().is_some();
        let pause = match (self.writes, plan.wake) {
            (Writes { landed: 0, stale: 1.. }, _) => CONTENTION,
            _ if !plan.actions.is_empty() || !is_informed || is_mended => Duration::ZERO,
            (_, Some(wake)) => wake.duration_since(Timestamp::now()).try_into().unwrap_or_default(),
            (_, None) => RESYNC,
        };
        Ok(self.resync.min(Instant::now() + pause.min(RESYNC)))
    }

    /// A plan is safe even if some of its reads failed, so one is returned either way.
    async fn observe_and_plan(&mut self, now: Timestamp) -> (Plan, Result<(), SyncError>) {
        let Context { client, prometheus, .. } = self.context;
        self.forget(now);
        let mut observed = self.resync().await;
        for round in 1.. {
            self.catalogs.supply(&mut self.fleet);
            let started = Instant::now();
            let plan = plan(&self.fleet, now);
            self.planning += started.elapsed();
            if plan.reads.is_empty() || observed.is_err() || round == ROUNDS {
                return (plan, observed);
            }
            observed = read::all(client, prometheus, &mut self.fleet, &plan.reads, now).await;
        }
        unreachable!("the last round returns")
    }

    fn forget(&mut self, now: Timestamp) {
        let fleet = &mut self.fleet;
        fleet.live.clear();
        fleet.disruption_budgets = None;
        fleet.echoes.retain(|node, _| fleet.nodes.contains_key(node));
        let is_recent = |at| now.duration_since(at) < MEMORY;
        fleet.pods.retain(|_, pods| is_recent(pods.at));
        fleet.evictions.retain(|_, eviction| is_recent(eviction.at));
        fleet.gates.retain(|_, answer| is_recent(answer.at));
    }

    async fn resync(&mut self) -> Result<(), SyncError> {
        if Instant::now() >= self.resync {
            let client = &self.context.client;
            let server = deadline(client.apiserver_version()).await;
            let server = server.map_err(SyncError::to("read the API server's version"))?;
            self.fleet.api_server = server.git_version.parse().ok();
            self.fleet.ledger = ledger::read(client).await?;
            self.resync = Instant::now() + RESYNC;
        }
        Ok(())
    }

    async fn act(&mut self, actions: &[Action], now: Timestamp) -> Result<(), SyncError> {
        let (client, fleet) = (&self.context.client, &self.fleet);
        let attempts: Vec<_> =
            actions.iter().map(|action| apply::action(client, fleet, action)).collect();
        let outcomes: Vec<_> = stream::iter(attempts).buffered(CONCURRENCY).collect().await;
        let mut result = Ok(());
        for (action, outcome) in actions.iter().zip(outcomes) {
            match outcome {
                Ok(outcome) => {
                    if let (Action::WriteLedger { claims, .. }, true) = (action, outcome.written) {
                        let old = &self.fleet.ledger.claims;
                        self.publish(events::of_ledger(old, claims));
                        for claim in events::ended(old, claims) {
                            self.context
                                .metrics
                                .disruption
                                .observe(now.duration_since(claim.started).as_secs_f64());
                        }
                    }
                    self.learn(outcome);
                }
                Err(error) => {
                    // The write may have landed, and no watch would tell.
                    if matches!(action, Action::WriteLedger { .. }) {
                        self.resync = Instant::now();
                    }
                    result = result.and(Err(error));
                }
            }
        }
        result
    }

    async fn report(&mut self, reports: BTreeMap<String, Report>) -> Result<(), SyncError> {
        // The writes of this pass have outdated its reports, and bring on another pass at once.
        let is_busy = self.writes.landed > 0 && self.reported.elapsed() < STATUS_LAG;
        if !is_busy {
            self.reported = Instant::now();
        }
        let mut result = Ok(());
        for (name, report) in reports {
            self.count(&name, &report);
            let upgrade = self.fleet.upgrades.get(&name);
            let Some(upgrade) = upgrade.filter(|upgrade| upgrade.status != report.status) else {
                continue;
            };
            // A conflict earlier in this pass may have brought a spec that the report is not about.
            if report.status.observed_generation != Some(upgrade.generation) {
                continue;
            }
            if is_busy && status::is_routine(&upgrade.status, &report.status) {
                continue;
            }
            match apply::status(&self.context.client, upgrade, &report.status).await {
                Ok(outcome) => {
                    if outcome.written {
                        self.publish(events::of_status(&name, &upgrade.status, &report.status));
                    }
                    self.learn(outcome);
                }
                Err(error) => result = result.and(Err(error)),
            }
        }
        let upgrades = &self.fleet.upgrades;
        self.context.metrics.upgrades.lock().retain(|name, _| upgrades.contains_key(name));
        self.failures.retain(|uid, _| upgrades.values().any(|upgrade| upgrade.uid == *uid));
        result
    }

    /// Updates the metrics, and tells of each failure once.
    fn count(&mut self, name: &str, report: &Report) {
        let Some(upgrade) = self.fleet.upgrades.get(name) else { return };
        let failed: HashSet<String> =
            report.failures.iter().map(|failure| failure.node.clone()).collect();
        // What a new leader finds failed, its predecessor has told.
        let told = self.failures.insert(upgrade.uid.clone(), failed.clone()).unwrap_or(failed);
        let mut all_series = self.context.metrics.upgrades.lock();
        let series = all_series.entry(name.into()).or_default();
        series.status.clone_from(&report.status);
        for failure in report.failures.iter().filter(|failure| !told.contains(&failure.node)) {
            *series.failures.entry(failure.reason.clone()).or_default() += 1;
            self.publisher.publish(&self.fleet, vec![events::of_failure(name, failure)]);
        }
    }

    fn learn(&mut self, outcome: apply::Outcome) {
        *if outcome.written { &mut self.writes.landed } else { &mut self.writes.stale } += 1;
        (outcome.learn)(&mut self.fleet);
    }

    fn publish(&self, events: Vec<events::Event>) {
        self.publisher.publish(&self.fleet, events);
    }
}
