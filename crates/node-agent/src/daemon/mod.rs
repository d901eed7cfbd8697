//! `osupgrade-agent run`: observe, decide, act, and wait for something to change.

mod act;
mod cache;
mod cluster;
mod inventory;
mod jobs;
mod metrics;
mod offer;
mod os_node;
mod peer_server;
mod urls;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use osupgrade_image::SharedIndexes;
use osupgrade_service::{self as service, Backoff, Flags, Readiness};
use prometheus_client::registry::Registry;

use crate::{
    decide::{FAULT_GRACE, Failure, Now, Snapshot, Step, decide},
    host::{System, blocking, run_state::TrialDeadline},
};
use act::Executor;
use cluster::Cluster;
use inventory::Inventory;
use jobs::Jobs;
use metrics::Metrics;
use offer::Offer;
use peer_server::PeerServer;
use urls::ImageUrls;

/// How long to wait for an event before the next pass: in a trial, with work in progress, and
/// otherwise. The host and the Node cannot be watched, so they are read again in each pass.
const TRIAL_POLL: Duration = Duration::from_millis(500);
const WORK_POLL: Duration = Duration::from_secs(2);
const IDLE_POLL: Duration = Duration::from_secs(30);

/// A trial takes the agent at most twice `confirmTimeout`. It asks the guard for this much more,
/// so that a slow health check or API call can end.
const GUARD_MARGIN: Duration = Duration::from_secs(120);

struct Agent {
    node_name: String,
    config: PathBuf,
    executor: Executor,
    inventory: Inventory,
    peer_server: PeerServer,
    metrics: Metrics,
    readiness: Readiness,
    trial_deadline: Option<TrialDeadline>,
    started: Instant,
    /// In a trial: the uptime at the last pass, and whether the API server was unreachable then.
    last_pass: Option<(Duration, bool)>,
    /// Why the host could not be read in the last pass, so that this is logged once.
    host_fault: Option<Failure>,
}

/// Runs until a signal ends it, or the CRDs turn out to be missing.
pub async fn run(node_name: String, config: PathBuf, flags: &Flags) -> Result<(), service::Error> {
    let shutdown = service::shutdown_token()?;
    let mut registry = Registry::default();
    let (metrics, readiness) = (Metrics::register(&mut registry), Readiness::default());
    service::serve(flags.listen, registry, readiness.clone()).await?;
    tracing::info!(node = node_name, version = env!("CARGO_PKG_VERSION"), "starting");

    let client = service::connect(flags).await?;
    let (urls, indexes) = (ImageUrls(client.clone()), SharedIndexes::default());
    let mut agent = Agent {
        peer_server: PeerServer::new(Offer::new(indexes.clone(), urls.clone(), metrics.clone())),
        inventory: Inventory::new(client.clone(), &node_name),
        executor: Executor::new(
            Cluster::new(client.clone(), &node_name),
            Jobs::new(urls, indexes, metrics.clone()),
        ),
        trial_deadline: None,
        started: Instant::now(),
        last_pass: None,
        host_fault: None,
        node_name,
        config,
        metrics,
        readiness,
    };
    let result = shutdown.run_until_cancelled(agent.work()).await;
    agent.executor.jobs.stop().await;
    result.unwrap_or(Ok(()))
}

impl Agent {
    async fn work(&mut self) -> Result<(), service::Error> {
        let mut backoff = Backoff::default();
        let mut last_steps = Vec::new();
        loop {
            let (system, seen, now) = self.observe().await;
            let steps = decide(&seen, now);
            self.peer_server.update(system.as_ref(), &seen).await;
            self.executor.cluster.want_node_address(self.peer_server.needs_node_address());
            let address = self.peer_server.address(self.executor.cluster.node_address());
            self.inventory.update(system.as_ref(), &seen, &steps, address, now).await;
            let pause = if !self.executor.act(system.as_ref(), &seen, now, &steps).await {
                backoff.next_delay().min(poll_interval(&seen, now))
            } else {
                backoff.reset();
                // After progress, decide again at once. If the same steps came again, they changed
                // nothing, and repeating them at once would be a busy loop.
                let moved = !steps.is_empty() && steps != last_steps;
                if moved && !self.is_unhealthy(&steps) {
                    Duration::ZERO
                } else {
                    poll_interval(&seen, now)
                }
            };
            last_steps = steps;
            tokio::select! {
                biased;
                changed = self.executor.cluster.changed() => changed?,
                () = self.executor.jobs.changed() => {}
                () = self.inventory.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    fn is_unhealthy(&self, steps: &[Step]) -> bool {
        steps.contains(&Step::CheckHealth) && matches!(self.executor.memory.health, Some(Err(_)))
    }

    async fn observe(&mut self) -> (Option<Arc<System>>, Snapshot, Now) {
        self.executor.cluster.refresh().await;
        // Jobs come before the host. The other way round, a job could end in between, and the
        // snapshot would show it as done while the slot still shows as not staged.
        let ended = self.executor.jobs.collect(&mut self.executor.memory);
        // The configuration is read each time, so that a repair needs no restart.
        let config = self.config.clone();
        let (system, host, uptime) = blocking(move || {
            let system = System::load(&config);
            let host = system.as_ref().map_or_else(System::unknown_host, |system| system.observe());
            let uptime = system.as_ref().ok().and_then(|system| system.host.uptime().ok());
            (system.ok(), host, uptime)
        })
        .await;
        let uptime = uptime.unwrap_or_else(|| self.started.elapsed());
        if let Some(result) = ended {
            self.executor.jobs.conclude(result, &mut self.executor.memory, uptime);
        }

        let (node, progresses) = (self.executor.cluster.node(), self.executor.cluster.progresses());
        self.executor.memory.host_was_read(&host, uptime);
        self.executor.memory.forget_unwanted(progresses.as_deref().unwrap_or_default());
        let (node_name, memory) = (self.node_name.clone(), self.executor.memory.clone());
        let mut seen = Snapshot { node_name, node, progresses, host, memory };
        // An outage counts from the last pass before it to the first pass after it.
        if let Some((then, _)) =
            self.last_pass.filter(|(_, away)| *away || seen.api_is_unreachable())
        {
            self.executor.memory.outage += uptime.saturating_sub(then);
            seen.memory.outage = self.executor.memory.outage;
        }
        self.publish(system.as_deref(), &seen, uptime);
        (system, seen, Now { uptime, wall: jiff::Timestamp::now() })
    }

    /// Tells the probes, the metrics, the log and the guard what was seen.
    fn publish(&mut self, system: Option<&System>, seen: &Snapshot, uptime: Duration) {
        self.readiness.set(seen.progresses.is_some());
        self.metrics.show(seen);

        let fault = seen.host.fault();
        if fault != self.host_fault.as_ref() {
            self.host_fault = fault.cloned();
            match fault {
                Some(Failure { reason, message }) => {
                    tracing::warn!(%reason, "this node cannot be upgraded: {message}");
                }
                None => tracing::info!("this node can be upgraded again"),
            }
        }

        let on_trial = seen.is_on_trial();
        self.last_pass = on_trial.then_some((uptime, seen.api_is_unreachable()));
        self.executor.cluster.follow_node(on_trial);
        if !on_trial {
            self.trial_deadline = None;
        } else if let Some(system) = system.filter(|_| self.trial_deadline.is_none()) {
            let deadline = seen.host.confirm_timeout * 2 + GUARD_MARGIN;
            // If this fails, the guard goes back at `confirmTimeout`, which is just as safe.
            self.trial_deadline = TrialDeadline::announce(&system.host, deadline).ok();
        }
    }
}

fn poll_interval(seen: &Snapshot, now: Now) -> Duration {
    let has_work =
        seen.own_progresses().iter().any(|progress| !progress.is_finished() && !progress.is_held());
    match seen.memory.health {
        Some(Err(_)) => WORK_POLL,
        _ if seen.is_mid_trial() => TRIAL_POLL,
        _ if seen.memory.fault_age(now.uptime).is_some_and(|age| age < FAULT_GRACE) => TRIAL_POLL,
        _ if has_work || (!seen.memory.marked_good && seen.host.slots.is_ok()) => WORK_POLL,
        _ if seen.api_is_unreachable() && seen.progresses.iter().flatten().next().is_some() => {
            WORK_POLL
        }
        _ => IDLE_POLL,
    }
}
