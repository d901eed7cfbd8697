//! The memory of the agent's daemon while it stages, and after.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use osupgrade_testbed::{Bed, status};
use serde_json::{Value, json};

use super::Lab;
use super::host::Host;
use crate::bench::table::{Row, mib};

const MAX_STAGING: u64 = 64 << 20;
const MAX_IDLE: u64 = 16 << 20;
const LARGE: u64 = 10 << 30;
/// Time for the threads that did the work to end.
const SETTLING: Duration = Duration::from_secs(15);

struct Usage {
    peak: u64,
    after: u64,
}

pub(crate) async fn run() -> Result<Vec<Row>> {
    let (lab, bed) = (Lab::new()?, Bed::new().await);
    bed.upgrade("fleet", &bed.publish("2"), json!({})).await;
    let (base, image) = (lab.image("base"), lab.image("kubernetes"));
    let large = (enlarge(&base, lab.path("old"))?, enlarge(&image, lab.path("new"))?);

    let (mut rows, mut after) = (Vec::new(), 0);
    for (size, (old, new)) in [(1, (base, image)), (10, large)] {
        let packed = lab.publish_packed(&new, Some(&old))?;
        let whole = json!({"url": packed["url"], "checksum": packed["checksum"]});
        let mut by_patch = whole.clone();
        by_patch["index"] = packed["index"].clone();
        // With no patch, the agent holds a fingerprint of every block.
        let plain = lab.publish_packed(&new, None)?;
        let by_index =
            json!({"url": plain["url"], "checksum": plain["checksum"], "index": plain["index"]});
        let mut peaks = Vec::new();
        for (way, image) in [("whole", whole), ("patch", by_patch), ("index", by_index)] {
            let host = Host::new(&old)?;
            let usage = stage(&bed, &format!("{way}-{size}"), &host, image).await?;
            lab.check(&host.idle(), &new)?;
            peaks.push(usage.peak);
            after = after.max(usage.after);
        }
        let [whole, patch, index] = [0, 1, 2].map(|way| mib(peaks[way]));
        let ours = format!("{whole} whole, {patch} by a patch, {index} by an index with none");
        rows.push(
            Row::new(format!("agent's peak memory, staging {size} GiB"), ours)
                .target("at most 64 MiB", peaks.iter().all(|peak| *peak <= MAX_STAGING)),
        );
    }
    let row = Row::new("agent's memory after any of those", mib(after));
    rows.push(row.target("at most 16 MiB", after <= MAX_IDLE));
    Ok(rows)
}

async fn stage(bed: &Bed, name: &str, host: &Host, image: Value) -> Result<Usage> {
    let machine = bed.machine(name).config(host.config()).start().await;
    let spec = json!({"targetVersion": "2", "image": image, "holdAt": "Reboot"});
    bed.progress_by_hand(name, "fleet", spec).await;
    loop {
        let status = status(&bed.progress(name).await);
        match status["phase"].as_str() {
            Some("staged") => break,
            Some("failed" | "rejected") => bail!("{name}: {}", status["message"]),
            _ if !machine.agent().is_running() => bail!("{name}: {}", machine.agent().logs()),
            _ => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    tokio::time::sleep(SETTLING).await;
    Ok(Usage { peak: machine.agent().peak_memory(), after: machine.agent().memory() })
}

/// The image, and then blocks that all differ: the most that an index of that size can hold.
fn enlarge(image: &Path, to: PathBuf) -> Result<PathBuf> {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(&to)?);
    let mut block = [0; 4096];
    for offset in (io::copy(&mut File::open(image)?, &mut out)?..LARGE).step_by(block.len()) {
        block[..8].copy_from_slice(&offset.to_le_bytes());
        out.write_all(&block)?;
    }
    out.flush()?;
    Ok(to)
}
