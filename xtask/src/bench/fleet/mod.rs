//! What a rollout costs the real controller and the real API server, at two sizes.

mod agents;
mod machine;
mod objects;
mod rollout;

use anyhow::{Context, Result};
use osupgrade_api::{OSUpgradeProgress, Phase};

use self::rollout::{Cost, Fleet};
use super::table::{Row, mib};

/// Names another size for the large fleet, for a quicker look. The small one is a tenth of it.
const NODES_VARIABLE: &str = "OSUPGRADE_BENCH_NODES";
const GROWTH: f64 = 1.3;

pub(super) async fn run() -> Result<Vec<Row>> {
    let nodes = std::env::var(NODES_VARIABLE).map_or(Ok(5000), |text| text.parse::<usize>());
    let nodes = nodes.ok().filter(|nodes| *nodes >= 100);
    let nodes = nodes.with_context(|| format!("{NODES_VARIABLE} must be 100 or more"))?;

    let small = Fleet::start(nodes / 10).await?.roll_out().await?;
    let mut fleet = Fleet::start(nodes).await?;
    let large = fleet.roll_out().await?;
    let idle = fleet.restart_and_idle().await?;

    let both = |what: &str, show: &dyn Fn(&Cost) -> String| {
        Row::new(format!("{nodes} nodes: {what}"), show(&large)).beside(format!(
            "{} nodes: {}",
            small.nodes,
            show(&small)
        ))
    };
    let scaling = |what: &str, unit: &str, of: fn(&Cost) -> f64| {
        let growth = of(&large) / of(&small);
        Row::new(
            format!("{nodes} nodes: {what}"),
            format!("{:.1}{unit}, {growth:.2} times", of(&large)),
        )
        .beside(format!("{} nodes: {:.1}{unit}", small.nodes, of(&small)))
        .target(format!("within {GROWTH} times"), growth <= GROWTH)
    };
    let memory = large.peak_memory.max(idle.peak_memory);
    Ok(vec![
        both("the rollout", &|cost| {
            let kb = cost.node_bytes as f64 / 1000.0;
            format!("completed in {} s, with Nodes of {kb:.1} kB", cost.time.as_secs())
        }),
        Row::new(
            format!("{nodes} nodes: controller memory, at its peak"),
            format!("{}; {} in a restart", mib(large.peak_memory), mib(idle.peak_memory)),
        )
        .beside(format!("{} nodes: {}", small.nodes, mib(small.peak_memory)))
        .target("under 100 MiB", memory < 100 << 20),
        scaling("controller CPU per node", " ms", Cost::cpu_milliseconds),
        scaling("controller requests per node", "", Cost::requests),
        both("writes per node, progress reports aside", &|cost| {
            let (controller, agent) = (cost.controller_writes(), cost.agent_writes());
            format!("{:.1}: controller {controller:.1}, agent {agent:.1}", controller + agent)
        })
        .target("at most 22", large.controller_writes() + large.agent_writes() <= 22.0),
        Row::new(
            format!("{nodes} nodes: writes when idle"),
            format!("{}, at {:.1}% of a core", idle.writes, idle.load * 100.0),
        )
        .target("none", idle.writes == 0),
    ])
}

/// Whether this status only says how far the staging has come.
pub(super) fn is_progress_report(object: &OSUpgradeProgress) -> bool {
    let phase = object.status.as_ref().map(|status| status.phase);
    matches!(phase, Some(Phase::Downloading | Phase::Writing | Phase::Verifying))
}
