//! The benchmarks. docs/performance.md gives their method.

mod disk;
mod fleet;
mod outage;
mod table;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use osupgrade_testbed::tools;

use self::table::{Row, Table};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Part {
    /// Bytes on the wire, beside casync, RAUC and zstd
    Bytes,
    /// The time to stage a whole image, beside a pipeline, RAUC, bmaptool and dd
    Staging,
    /// What a site of 10 nodes costs its uplink, beside one node
    Site,
    /// The agent's memory while it stages 1 GiB and 10 GiB
    Memory,
    /// A node's time out of service, and the idle agent's memory
    Outage,
    /// A rollout to 500 nodes, and one to 5,000
    Fleet,
}

/// Prints the table of each part as it ends. A part that fails stops no other.
pub(crate) fn run(parts: &[Part]) -> Result<()> {
    tools::use_binaries(crate::release_binaries()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let mut problems = Vec::new();
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        eprintln!("==> {part:?}");
        let started = Instant::now();
        let found: Result<Vec<Row>> = match part {
            Part::Bytes => disk::bytes::run(),
            Part::Staging => disk::staging::run(),
            Part::Site => runtime.block_on(disk::sharing::run()),
            Part::Memory => runtime.block_on(disk::memory::run()),
            Part::Outage => runtime.block_on(outage::run()),
            Part::Fleet => runtime.block_on(fleet::run()),
        };
        match found {
            Ok(rows) => {
                println!("{}", Table(&rows));
                if rows.iter().any(Row::misses_its_target) {
                    problems.push(format!("{part:?} missed a target"));
                }
            }
            Err(error) => {
                eprintln!("{error:#}");
                problems.push(format!("{part:?} failed"));
            }
        }
        eprintln!("==> {part:?} took {} s", started.elapsed().as_secs());
    }
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
