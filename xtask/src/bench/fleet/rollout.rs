//! One fleet: its rollout, a restart of its controller, and what each cost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use osupgrade_api::{OSUpgrade, UpgradePhase};
use osupgrade_testbed::{Account, Bed, Call, Daemon, Setup, TIMEOUT, json, wait_until};

use super::agents::Agents;
use super::objects;

/// Longer than the controller's longest timer, the 30 s between its reads of the disruption locks.
const IDLE: Duration = Duration::from_secs(35);
/// How often a kubelet writes a status in which nothing has changed.
const HEARTBEAT: Duration = Duration::from_secs(300);

pub(super) struct Fleet {
    nodes: usize,
    agents: Agents,
    controller: Arc<Daemon>,
    /// Where the audit log was when the controller started. The agents had made their OSNodes.
    audit_offset: usize,
    bed: Bed,
}

/// From the controller's start to the end of the rollout.
pub(super) struct Cost {
    pub(super) nodes: usize,
    /// The size of a Node as JSON.
    pub(super) node_bytes: usize,
    pub(super) time: Duration,
    pub(super) peak_memory: u64,
    cpu: Duration,
    calls: Vec<Call>,
    progress_reports: usize,
}

pub(super) struct Idle {
    pub(super) peak_memory: u64,
    pub(super) writes: usize,
    /// The controller's share of one core.
    pub(super) load: f64,
}

impl Fleet {
    pub(super) async fn start(nodes: usize) -> Result<Self> {
        eprintln!("making {nodes} nodes");
        let bed = Bed::try_private(Setup::Large).await?;
        objects::prepare(&bed).await;
        let made = stream::iter(0..nodes).map(|index| objects::make_node(&bed, index));
        let agents = Agents::start(&bed, made.buffer_unordered(16).try_collect().await?).await?;
        let audit_offset = bed.cluster().audit_offset();
        let controller = bed.controller().start().await;
        Ok(Self { nodes, agents, controller, audit_offset, bed })
    }

    pub(super) async fn roll_out(&mut self) -> Result<Cost> {
        let Self { nodes, agents, controller, audit_offset, bed } = self;
        let start = Instant::now();
        let rollout = json!({"maxUnavailable": "10%", "maxStaging": *nodes / 10});
        bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": rollout})).await;
        tokio::select! {
            completed = completion(bed) => completed?,
            error = agents.failure() => return Err(error),
        }
        let time = start.elapsed();
        wait_until("the agents' last reports", async || agents.finished() == *nodes).await;
        let (cpu, peak_memory) = (controller.cpu_time(), controller.peak_memory());
        controller.stop().await;
        objects::check_tidy(bed).await?;

        let cost = Cost {
            nodes: *nodes,
            node_bytes: objects::node_bytes(bed).await?,
            time,
            peak_memory,
            cpu,
            calls: calls(bed, *audit_offset),
            progress_reports: agents.progress_reports(),
        };
        cost.explain();
        Ok(cost)
    }

    /// Starts the controller again on the finished rollout, and lets the kubelets beat.
    pub(super) async fn restart_and_idle(&self) -> Result<Idle> {
        let Self { nodes, controller, bed, .. } = self;
        let offset = bed.cluster().audit_offset();
        controller.start();
        wait_until("the controller to count the nodes", async || {
            controller.metric("osupgrade_nodes", &[("state", "done")]).await == Some(*nodes as f64)
        })
        .await;

        let (start, cpu) = (Instant::now(), controller.cpu_time());
        let mut beats = tokio::time::interval(HEARTBEAT / u32::try_from(*nodes)?);
        for index in (0..*nodes).take_while(|_| start.elapsed() < IDLE) {
            beats.tick().await;
            objects::report_node(&bed.client(), &objects::name(index), None).await?;
        }
        Ok(Idle {
            load: (controller.cpu_time() - cpu).div_duration_f64(start.elapsed()),
            peak_memory: controller.peak_memory(),
            writes: calls(bed, offset).iter().filter(|call| call.is_write()).count(),
        })
    }
}

/// Waits for as long as the status keeps moving.
async fn completion(bed: &Bed) -> Result<()> {
    let watch = watcher(bed.api::<OSUpgrade>(), watcher::Config::default());
    let mut states = watch.default_backoff().applied_objects().boxed();
    let (mut shown, mut last) = (Instant::now(), String::new());
    loop {
        let next = tokio::time::timeout(3 * TIMEOUT, states.next()).await;
        let next = next.with_context(|| format!("the rollout is stuck at {last}"))?;
        let Some(Ok(OSUpgrade { status: Some(status), .. })) = next else { continue };
        last = format!("{}: {}", status.summary, status.message);
        ensure!(status.phase != Some(UpgradePhase::Halted), "the rollout halted at {last}");
        if status.phase == Some(UpgradePhase::Completed) {
            return Ok(());
        }
        if shown.elapsed() > Duration::from_secs(30) {
            eprintln!("{last}");
            shown = Instant::now();
        }
    }
}

/// Leader election aside.
fn calls(bed: &Bed, offset: usize) -> Vec<Call> {
    let mut calls = bed.cluster().calls(offset);
    calls.retain(|call| call.resource != "leases");
    calls
}

/// Each for one node. Refused requests count too.
impl Cost {
    pub(super) fn cpu_milliseconds(&self) -> f64 {
        self.cpu.as_secs_f64() * 1000.0 / self.nodes as f64
    }

    pub(super) fn requests(&self) -> f64 {
        self.per_node(self.by(Account::Controller).count())
    }

    pub(super) fn controller_writes(&self) -> f64 {
        self.per_node(self.by(Account::Controller).filter(|call| call.is_write()).count())
    }

    pub(super) fn agent_writes(&self) -> f64 {
        let all = self.by(Account::Agent).filter(|call| call.is_write()).count();
        self.per_node(all - self.progress_reports)
    }

    fn by(&self, account: Account) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.account == account)
    }

    fn per_node(&self, count: usize) -> f64 {
        count as f64 / self.nodes as f64
    }

    fn explain(&self) {
        let mut counts = BTreeMap::<_, usize>::new();
        for Call { account, verb, resource, code, .. } in &self.calls {
            *counts.entry((account.name(), resource, verb, code)).or_default() += 1;
        }
        let Self { time, cpu, peak_memory, .. } = self;
        eprintln!("{time:.0?}; the controller took {cpu:.1?} of CPU and {peak_memory} bytes");
        eprintln!("requests per node:");
        for ((account, resource, verb, code), count) in counts {
            eprintln!("{:8.3}  {account}: {verb} {resource}, {code}", self.per_node(count));
        }
    }
}
