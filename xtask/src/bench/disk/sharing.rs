//! What a site of nodes that share a download costs its uplink.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use osupgrade_testbed::{Bed, Lan, catalog, status};
use serde_json::{Value, json};

use super::Lab;
use super::host::Host;
use crate::bench::table::{Row, mib};

const NODES: usize = 10;
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub(crate) async fn run() -> Result<Vec<Row>> {
    let (lab, mut rows) = (Lab::new()?, Vec::new());
    let (old, new) = (lab.image("base"), lab.image("security"));
    for (way, from) in [("a patch", Some(old.as_path())), ("none", None)] {
        let entry = lab.publish_packed(&new, from)?;
        let (alone, _) = stage(&lab, &entry, 1).await?;
        let (site, took) = stage(&lab, &entry, NODES).await?;
        let ratio = site as f64 / alone as f64;
        let ours = format!("{}, {ratio:.3} times one node's; {} s", mib(site), took.as_secs());
        let most = alone * 11 / 10 + lab.size_of(&entry["index"])?;
        rows.push(
            Row::new(format!("security patch to {NODES} nodes: on the uplink, with {way}"), ours)
                .beside(format!("one node {}", mib(alone)))
                .target("at most 1.1 times, and an index", site <= most),
        );
    }
    Ok(rows)
}

/// Runs a rollout to a site of so many nodes until all are staged. Gives its bytes and its time.
async fn stage(lab: &Lab, entry: &Value, nodes: usize) -> Result<(u64, Duration)> {
    let bed = Bed::new().await;
    let mut lan = Lan::new(&bed, lab.site.address()).await;
    let hosts = (0..nodes).map(|_| Host::new(&lab.image("base"))).collect::<Result<Vec<_>>>()?;
    for (number, host) in hosts.iter().enumerate() {
        lan.start(bed.machine(&format!("node-{number}")).config(host.config()), None).await;
    }
    bed.controller().start().await;
    // The approval is never given, so no node reboots.
    let spec = json!({
        "catalog": {"inline": catalog([entry.clone()])},
        "rollout": Lan::rollout(),
    });
    let started = Instant::now();
    bed.upgrade("fleet", &bed.publish("2"), spec).await;
    for number in 0..nodes {
        let name = format!("node-{number}");
        bed.wait_for_progress(&name, |_| true).await;
        loop {
            let status = status(&bed.progress(&name).await);
            if status["phase"] == "staged" {
                break;
            }
            ensure!(started.elapsed() < PATIENCE, "{name}: {}", status["message"]);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    let took = started.elapsed();
    hosts.iter().try_for_each(|host| lab.check(&host.idle(), &lab.image("security")))?;
    Ok((lan.take_uplink_bytes(), took))
}
