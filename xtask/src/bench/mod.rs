//! The benchmarks. docs/performance.md gives their method.

mod disk;
mod fleet;
mod outage;
mod table;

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

pub(crate) fn run(parts: &[Part]) -> Result<()> {
    tools::use_binaries(crate::release_binaries()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let mut rows = Vec::new();
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        eprintln!("==> {part:?}");
        let found: Vec<Row> = match part {
            Part::Bytes => disk::bytes::run()?,
            Part::Staging => disk::staging::run()?,
            Part::Site => runtime.block_on(disk::sharing::run())?,
            Part::Memory => runtime.block_on(disk::memory::run())?,
            Part::Outage => runtime.block_on(outage::run())?,
            Part::Fleet => runtime.block_on(fleet::run())?,
        };
        rows.extend(found);
    }
    print!("{}", Table(&rows));
    ensure!(!rows.iter().any(Row::misses_its_target), "a target was missed");
    Ok(())
}
