//! How long the real controller and agent keep a node out of service, beyond its drain and boot.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use osupgrade_api::OSUpgradeProgress;
use osupgrade_testbed::{Account, Bed, Call, Machine, Setup, json};

use super::fleet::is_progress_report;
use super::table::{Row, mib};

/// How many seconds each node's pod takes to stop. The last is Kubernetes' default grace period: a
/// controller that looks less often as a drain goes on would show there.
const STOP_SECONDS: [u64; 5] = [1, 2, 5, 10, 30];
const DOWNTIME: Duration = Duration::from_secs(2);

pub(super) async fn run() -> Result<Vec<Row>> {
    let bed = Bed::try_private(Setup::Simulated).await?;
    let machines: [Machine; STOP_SECONDS.len()] = bed.machines().await;
    for (machine, seconds) in machines.iter().zip(STOP_SECONDS) {
        machine.set_pod_stop_delay(Duration::from_secs(seconds));
        machine.set_downtime(DOWNTIME);
    }
    bed.daemon_set("network", machines.len()).await;
    bed.controller().start().await;

    let by_hand = try_join_all(machines.iter().map(|machine| by_hand(&bed, machine))).await?;
    let before = largest_agent(&machines);
    let objects = bed.record::<OSUpgradeProgress>().await;
    let earlier_writes = bed.writes().len();
    let upgraded = upgraded(&bed, &machines).await?;
    let after = largest_agent(&machines);

    let worst = upgraded.iter().max().copied().unwrap_or_default();
    Ok(vec![
        Row::new("a node's time out of service, beyond its drain and boot", spread(upgraded))
            .beside(format!("`kubectl drain` and `uncordon`, with no reboot: {}", spread(by_hand)))
            .target("under 2 s", worst < Duration::from_secs(2)),
        Row::new("agent memory, idle", format!("{}; {} after an upgrade", mib(before), mib(after)))
            .target("16 MiB", before.max(after) <= 16 << 20),
        writes(&bed.writes()[earlier_writes..], &objects.states()),
    ])
}

async fn by_hand(bed: &Bed, machine: &Machine) -> Result<Duration> {
    let (node, pod) = (machine.name(), start_pod(bed, machine).await);
    let admin = async {
        bed.kubectl(&["drain", node, "--ignore-daemonsets", "--force"]).await.success();
        bed.kubectl(&["uncordon", node]).await.success();
    };
    let (cordoned, drain, ()) = tokio::join!(time_cordon(bed, node), time_drain(bed, &pod), admin);
    Ok(cordoned.saturating_sub(drain?))
}

async fn upgraded(bed: &Bed, machines: &[Machine]) -> Result<Vec<Duration>> {
    let pods = join_all(machines.iter().map(|machine| start_pod(bed, machine))).await;
    let times = machines.iter().zip(&pods).map(async |(machine, pod)| {
        let (cordoned, drain, boot) = tokio::join!(
            time_cordon(bed, machine.name()),
            time_drain(bed, pod),
            time_boot(machine)
        );
        anyhow::Ok(cordoned.saturating_sub(drain? + boot))
    });
    let rollout = async {
        bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
        bed.wait_for_phase("fleet", "Completed").await;
    };
    tokio::join!(try_join_all(times), rollout).0
}

async fn start_pod(bed: &Bed, machine: &Machine) -> Pod {
    bed.pod(&format!("app-on-{}", machine.name()), machine.name(), json!({})).await
}

async fn time_cordon(bed: &Bed, node: &str) -> Duration {
    bed.wait_for_cordon(node, true).await;
    let start = Instant::now();
    bed.wait_for_cordon(node, false).await;
    start.elapsed()
}

/// From the pod's eviction until it is gone.
async fn time_drain(bed: &Bed, pod: &Pod) -> Result<Duration> {
    let (name, uid) = (pod.name_any(), pod.uid().context("a pod has a UID")?);
    bed.wait_for(&name, |pod: &Pod| pod.metadata.deletion_timestamp.is_some()).await;
    let start = Instant::now();
    let pods = Api::<Pod>::default_namespaced(bed.client());
    await_condition(pods, &name, conditions::is_deleted(&uid)).await?;
    Ok(start.elapsed())
}

/// From the reboot command until the Node is Ready on its new boot.
async fn time_boot(machine: &Machine) -> Duration {
    machine.wait_until_down().await;
    let start = Instant::now();
    machine.wait_until_node_ready().await;
    start.elapsed()
}

fn largest_agent(machines: &[Machine]) -> u64 {
    machines.iter().map(|machine| machine.agent().memory()).max().unwrap_or_default()
}

/// What the fleet's simulated agents can be checked against, and what a rollout costs when no two
/// nodes share a write.
fn writes(writes: &[Call], states: &[OSUpgradeProgress]) -> Row {
    let by = |account| writes.iter().filter(|call| call.account == account).count();
    let progress = states.iter().filter(|object| is_progress_report(object)).count();
    let per_node = |count: usize| count as f64 / STOP_SECONDS.len() as f64;
    let (controller, agent) = (by(Account::Controller), by(Account::Agent) - progress);
    Row::new(
        "writes per node, progress reports aside, 5 nodes one at a time",
        format!(
            "{:.1}: controller {:.1}, real agent {:.1}",
            per_node(controller + agent),
            per_node(controller),
            per_node(agent)
        ),
    )
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let [median, worst] = [times.len() / 2, times.len() - 1].map(|i| times[i].as_secs_f64());
    format!("median {median:.2} s, worst {worst:.2} s")
}
