//! `osupgrade-agent run`: observe, decide, act, and wait for something to change.

mod act;
mod cluster;
mod jobs;
mod metrics;
mod urls;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use osupgrade_service::{self as service, Backoff, Flags, Readiness};
use prometheus_client::registry::Registry;

use crate::{
    blocking,
    machine::{self, Failure, Memory, Now, Snapshot, Step},
    notes::Presence,
    system::System,
};
use cluster::Cluster;
use jobs::Jobs;
use metrics::Metrics;
use urls::ImageUrls;

/// How soon to look again when no event comes: in a trial, with work in hand, and otherwise.
const TRIAL_POLL: Duration = Duration::from_millis(500);
const WORK_POLL: Duration = Duration::from_secs(2);
const IDLE_POLL: Duration = Duration::from_secs(30);

/// What the guard allows an agent beyond its longest wait, for the calls in hand.
const GUARD_MARGIN: Duration = Duration::from_secs(120);

struct Agent {
    node_name: String,
    config: PathBuf,
    cluster: Cluster,
    jobs: Jobs,
    memory: Memory,
    metrics: Metrics,
    readiness: Readiness,
    presence: Option<Presence>,
    started: Instant,
    /// In a trial: the uptime at the last look, and whether the API server was away then.
    last_look: Option<(Duration, bool)>,
    /// What was last logged, so that a lasting fault is logged once.
    host_fault: Option<Failure>,
    step_fault: Option<String>,
}

/// Runs until a signal ends it, or the CRDs turn out to be missing.
pub async fn run(node_name: String, config: PathBuf, flags: &Flags) -> Result<(), service::Error> {
    let shutdown = service::shutdown_token()?;
    let mut registry = Registry::default();
    let (metrics, readiness) = (Metrics::register(&mut registry), Readiness::default());
    service::serve(flags.listen, registry, readiness.clone()).await?;
    tracing::info!(node = node_name, version = env!("CARGO_PKG_VERSION"), "starting");

    let client = service::connect(flags).await?;
    let mut agent = Agent {
        cluster: Cluster::new(client.clone(), &node_name),
        jobs: Jobs::new(ImageUrls(client), metrics.clone()),
        memory: Memory::default(),
        presence: None,
        started: Instant::now(),
        last_look: None,
        host_fault: None,
        step_fault: None,
        node_name,
        config,
        metrics,
        readiness,
    };
    let result = shutdown.run_until_cancelled(agent.work()).await;
    agent.jobs.stop().await;
    result.unwrap_or(Ok(()))
}

impl Agent {
    async fn work(&mut self) -> Result<(), service::Error> {
        let mut backoff = Backoff::default();
        let mut last_steps = Vec::new();
        loop {
            let (system, seen, now) = self.observe().await;
            let steps = machine::decide(&seen, now);
            let pause = if !self.act(&system, &seen, now, &steps).await {
                backoff.next_delay().min(poll_interval(&seen, now))
            } else {
                backoff.reset();
                // A step that changed nothing is not repeated at once.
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
                changed = self.cluster.changed() => changed?,
                () = self.jobs.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    fn is_unhealthy(&self, steps: &[Step]) -> bool {
        steps.contains(&Step::CheckHealth) && matches!(self.memory.health, Some(Err(_)))
    }

    async fn observe(&mut self) -> (Arc<System>, Snapshot, Now) {
        self.cluster.refresh().await;
        // A job is collected before the host is read, so that its record is seen with its end.
        let ended = self.jobs.collect(&mut self.memory);
        // The configuration is read each time, so that a repair needs no restart.
        let config = self.config.clone();
        let (system, host, uptime) = blocking(move || {
            let system = System::load(&config);
            let (host, uptime) = (system.observe(), system.host.uptime());
            (system, host, uptime)
        })
        .await;
        let uptime = uptime.unwrap_or_else(|_| self.started.elapsed());
        if let Some(result) = ended {
            self.jobs.conclude(result, &mut self.memory, uptime);
        }

        let (node, children) = (self.cluster.node(), self.cluster.children());
        self.memory.looked_at(&host, uptime);
        self.memory.forget_unwanted(children.as_deref().unwrap_or_default());
        let (node_name, memory) = (self.node_name.clone(), self.memory.clone());
        let mut seen = Snapshot { node_name, node, children, host, memory };
        // An outage is taken to last from the look before it to the look after it.
        if let Some((then, _)) = self.last_look.filter(|(_, away)| *away || seen.api_is_away()) {
            self.memory.outage += uptime.saturating_sub(then);
            seen.memory.outage = self.memory.outage;
        }
        self.take_note(&system, &seen, uptime);
        (system, seen, Now { uptime, wall: jiff::Timestamp::now() })
    }

    /// Tells the probes, the metrics, the log and the guard what was seen.
    fn take_note(&mut self, system: &System, seen: &Snapshot, uptime: Duration) {
        self.readiness.set(seen.children.is_some());
        self.metrics.show(seen);

        let fault = seen.host.fault();
        if fault != self.host_fault.as_ref() {
            self.host_fault = fault.cloned();
            match fault {
                Some(Failure { reason, message }) => {
                    tracing::warn!(reason, "this node cannot be upgraded: {message}");
                }
                None => tracing::info!("this node can be upgraded again"),
            }
        }

        let on_trial = seen.is_on_trial();
        self.last_look = on_trial.then_some((uptime, seen.api_is_away()));
        self.cluster.follow_node(on_trial);
        if !on_trial {
            self.presence = None;
        } else if self.presence.is_none() {
            let deadline = seen.host.confirm_timeout * 2 + GUARD_MARGIN;
            // Without it the guard keeps its own time, which is as safe.
            self.presence = Presence::announce(&system.host, deadline).ok();
        }
    }
}

fn poll_interval(seen: &Snapshot, now: Now) -> Duration {
    let in_hand = seen.own_children().iter().any(|child| !child.has_outcome() && !child.is_held());
    match seen.memory.health {
        Some(Err(_)) => WORK_POLL,
        _ if seen.is_mid_trial() => TRIAL_POLL,
        _ if seen.memory.fault_age(now).is_some_and(|age| age < machine::GLITCH) => TRIAL_POLL,
        _ if in_hand || (!seen.memory.marked_good && seen.host.slots.is_ok()) => WORK_POLL,
        _ if seen.api_is_away() && seen.children.iter().flatten().next().is_some() => WORK_POLL,
        _ => IDLE_POLL,
    }
}
