//! The leader's loop. Each pass reads what the planner asks for, plans, and makes one attempt at
//! each write.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use osupgrade_observe::gate::Prometheus;
use osupgrade_observe::{CONCURRENCY, Error, query};
use osupgrade_planner::snapshot::{ClusterSnapshot, Query};
use osupgrade_planner::status::{self, UpgradeReport};
use osupgrade_planner::{Action, Plan, plan};
use tokio::time::{Instant, sleep, sleep_until};

use crate::apply::{self, Reply};
use crate::cache::Watches;
use crate::catalogs::Catalogs;
use crate::events::Publisher;
use crate::gates::Gates;
use crate::locks;
use crate::metrics::Metrics;
use crate::reporter::Reporter;
use crate::retries::{Call, Retries};
use crate::webhook::Webhook;

/// How often the two things that no watch covers are read: the locks, and the server's version.
const RESYNC: Duration = Duration::from_secs(30);
/// How many times a pass reads and plans again before it acts on what it has.
const ROUNDS: usize = 16;
/// The shortest pause between passes, in which changes gather.
const BATCH: Duration = Duration::from_millis(10);
/// The pause after a pass whose every write met a changed object.
const CONTENTION: Duration = Duration::from_millis(250);
/// How long a routine change of a status may wait, while one pass follows another.
const STATUS_LAG: Duration = Duration::from_secs(1);

/// What outlives a term as leader.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) identity: String,
    pub(crate) own_node: Option<String>,
    pub(crate) prometheus: Prometheus,
    pub(crate) metrics: Metrics,
    pub(crate) webhook: Option<Webhook>,
}

/// Works until it is dropped, which is safe at any point. Each term starts from fresh lists.
pub(crate) async fn lead(context: &Context) -> Infallible {
    let Context { client, identity, own_node, prometheus, metrics, webhook } = context.clone();
    let mut watches = Watches::start(&client).await;
    let mut leader = Leader {
        client: &context.client,
        cluster: ClusterSnapshot {
            own_node,
            leading_since: Timestamp::now(),
            ..ClusterSnapshot::default()
        },
        catalogs: Catalogs::new(client.clone(), prometheus.http.clone()),
        gates: Gates::new(client.clone(), prometheus),
        reporter: Reporter::new(Publisher::start(client, identity), metrics.clone(), webhook),
        retries: Retries::default(),
        next_resync: Instant::now(),
        last_status: Instant::now(),
        tally: PassTally::default(),
    };
    loop {
        watches.catch_up(&mut leader.cluster);
        leader.gates.catch_up(&mut leader.cluster);
        let started = Instant::now();
        let due = leader.pass().await;
        metrics.reconcile_duration.observe(started.elapsed().as_secs_f64());
        metrics.reconcile_errors.inc_by(leader.tally.has_errors.into());

        // A plan takes longer the more nodes there are, so a large cluster gathers more changes for each.
        sleep(BATCH.max(leader.tally.planning * 4)).await;
        tokio::select! {
            () = watches.next(&mut leader.cluster) => {}
            () = leader.catalogs.changed() => {}
            answer = leader.gates.next() => leader.gates.store(&mut leader.cluster, answer),
            () = sleep_until(due) => {}
        }
    }
}

struct Leader<'a> {
    client: &'a Client,
    cluster: ClusterSnapshot,
    catalogs: Catalogs,
    gates: Gates,
    reporter: Reporter,
    retries: Retries,
    next_resync: Instant,
    /// When the statuses were last brought fully up to date.
    last_status: Instant,
    tally: PassTally,
}

/// What happened in one pass.
#[derive(Default)]
struct PassTally {
    planning: Duration,
    actions_written: usize,
    conflicts: usize,
    has_errors: bool,
}

impl Leader<'_> {
    /// Returns when the next pass is due, if nothing changes before.
    async fn pass(&mut self) -> Instant {
        let now = Timestamp::now();
        self.tally = PassTally::default();
        self.cluster.begin_pass(now);
        // To the planner, a Secret that cannot be written is as bad as one that cannot be read.
        let unwritable = self.retries.error(&Call::WriteImageUrls).cloned();
        self.cluster.failed_queries.extend(unwritable.map(|error| (Query::ImageUrls, error)));
        self.resync().await;
        self.catalogs.copies.load(self.client, &self.cluster, &mut self.retries).await;

        let (plan, has_all_answers) = self.read_and_plan(now).await;
        // Until the locks have been read, no write is known to be safe.
        if !self.cluster.locks.resource_version.is_empty() {
            self.act(&plan.actions, now).await;
        }
        let copies_changed =
            self.catalogs.copies.save(self.client, &self.cluster, &mut self.retries).await;
        if has_all_answers {
            self.write_statuses(&plan.reports).await;
        }

        self.tally.has_errors = self.retries.end_pass();
        let errors_changed = self.note_errors();
        let pause = match self.tally {
            PassTally { actions_written: 1.., .. } => Duration::ZERO,
            PassTally { conflicts: 1.., .. } => CONTENTION,
            _ if !has_all_answers || errors_changed || copies_changed => Duration::ZERO,
            _ => plan.recheck.map_or(RESYNC, |at| {
                at.duration_since(Timestamp::now()).try_into().unwrap_or_default()
            }),
        };
        let resync = self.retries.error(&Call::Resync).is_none().then_some(self.next_resync);
        let others = resync.into_iter().chain(self.retries.next_due());
        others.fold(Instant::now() + pause.min(RESYNC), Instant::min)
    }

    async fn resync(&mut self) {
        let is_due = Instant::now() >= self.next_resync;
        let lacks_locks = self.cluster.locks.resource_version.is_empty();
        if (is_due || lacks_locks) && self.retries.admit(&Call::Resync) {
            let outcome = self.read_version_and_locks().await;
            self.retries.record(Call::Resync, outcome.map_err(|error| error.to_string()));
        }
    }

    async fn read_version_and_locks(&mut self) -> Result<(), Error> {
        self.cluster.api_server = query::api_server_version(self.client).await?;
        self.cluster.api_server_read = Timestamp::now();
        self.cluster.set_locks(locks::read_or_create(self.client).await?, Timestamp::now());
        self.next_resync = Instant::now() + RESYNC;
        Ok(())
    }

    /// Plans, answers the plan's queries, and plans again. Also returns whether that came to an end,
    /// with nothing left to ask but what is failing or comes in the background.
    async fn read_and_plan(&mut self, now: Timestamp) -> (Plan, bool) {
        let mut rounds = 0;
        loop {
            self.catalogs.supply(&mut self.cluster, now);
            let started = Instant::now();
            let plan = plan(&self.cluster, now);
            self.tally.planning += started.elapsed();
            rounds += 1;

            let mut queries = Vec::new();
            for need in &plan.needs {
                match need {
                    Query::PromQl(query) => self.gates.ask_prometheus(query),
                    Query::Objects { query, nodes } => {
                        self.gates.ask_objects(&self.cluster, query, nodes)
                    }
                    Query::Catalog(upgrade) => self.catalogs.ask(&self.cluster.upgrades[upgrade]),
                    _ if self.cluster.failed_queries.contains_key(need) => {}
                    _ => queries.push(need.clone()),
                }
            }
            if queries.is_empty() || rounds == ROUNDS {
                return (plan, queries.is_empty());
            }
            self.answer(queries, now).await;
        }
    }

    /// A query that fails, or is still backing off from an earlier failure, is marked in the snapshot.
    async fn answer(&mut self, queries: Vec<Query>, now: Timestamp) {
        let mut due = queries.clone();
        due.retain(|query| self.retries.admit(&Call::Query(query.clone())));
        for (query, outcome) in query::answer(self.client, &mut self.cluster, due, now).await {
            self.retries.record(Call::Query(query), outcome);
        }
        for query in queries {
            let error = self.retries.error(&Call::Query(query.clone()));
            self.cluster.failed_queries.extend(error.map(|error| (query, error.clone())));
        }
    }

    async fn act(&mut self, actions: &[Action], now: Timestamp) {
        let calls = actions.iter().map(|action| (Call::of(action, &self.cluster), action));
        let due: Vec<_> = calls.filter(|(call, _)| self.retries.admit(call)).collect();
        let attempts =
            due.iter().map(|(_, action)| apply::action(self.client, &self.cluster, action));
        let replies: Vec<_> =
            stream::iter(Vec::from_iter(attempts)).buffered(CONCURRENCY).collect().await;
        for ((call, action), reply) in due.into_iter().zip(replies) {
            let is_written = reply.as_ref().is_ok_and(|reply| reply.is_written);
            match action {
                Action::WriteLocks { by_node, .. } if is_written => {
                    self.reporter.locks_written(&self.cluster, by_node, now);
                }
                Action::SetRollback { name, rollback: Some(rollback), .. } if is_written => {
                    self.reporter.rollback_begun(&self.cluster, name, rollback);
                }
                // The write may have taken effect, and no watch would tell.
                Action::WriteLocks { .. } if reply.is_err() => self.next_resync = Instant::now(),
                _ => {}
            }
            self.tally.actions_written += usize::from(is_written);
            self.take_reply(call, reply);
        }
    }

    async fn write_statuses(&mut self, reports: &BTreeMap<String, UpgradeReport>) {
        self.reporter.planned(&self.cluster, reports);
        // This pass's writes have already outdated its reports, and another pass follows at once.
        let is_busy = self.tally.actions_written > 0 && self.last_status.elapsed() < STATUS_LAG;
        if !is_busy {
            self.last_status = Instant::now();
        }
        for (name, UpgradeReport { status, .. }) in reports {
            let Some(upgrade) = self.cluster.upgrades.get(name) else { continue };
            let call = Call::WriteStatus(name.clone());
            // A write or a conflict earlier in this pass may have brought a spec that the report is not
            // about, or a `status.rollback` that it would undo.
            let is_wanted = upgrade.status != *status
                && status.observed_generation == Some(upgrade.generation)
                && status.rollback == upgrade.status.rollback
                && self.retries.admit(&call)
                && !(is_busy && status::is_routine_change(&upgrade.status, status));
            if is_wanted {
                let reply = apply::status(self.client, upgrade, status).await;
                if reply.as_ref().is_ok_and(|reply| reply.is_written) {
                    self.reporter.status_written(&self.cluster, name, status);
                }
                self.take_reply(call, reply);
            }
        }
    }

    fn take_reply(&mut self, call: Call, reply: Result<Reply, Error>) {
        let outcome = reply.map(|reply| {
            self.tally.conflicts += usize::from(!reply.is_written);
            (reply.store)(&mut self.cluster);
        });
        self.retries.record(call, outcome.map_err(|error| error.to_string()));
    }

    /// Gives the planner the errors to show in the statuses. Returns whether they have changed.
    fn note_errors(&mut self) -> bool {
        let mut errors = BTreeMap::new();
        for (call, error) in self.retries.repeated() {
            for upgrade in call.concerns(&self.cluster) {
                errors.entry(upgrade.clone()).or_insert_with(|| error.clone());
            }
        }
        std::mem::replace(&mut self.cluster.sync_errors, errors) != self.cluster.sync_errors
    }
}
