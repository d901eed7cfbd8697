//! Stages an image by hand.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use osupgrade_catalog::DigestSource;
use osupgrade_image::{Phase, Progress, Totals};
use tokio::sync::watch;

use super::Wanted;
use crate::host::System;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Writes and verifies the idle slot, and leaves it unbootable.
pub async fn write(config: &Path, wanted: Wanted) -> Result<()> {
    let interrupted = osupgrade_service::shutdown_token()?;
    let system = System::load(config)?;
    let disk = system.disk()?;
    let release = wanted.release(system.version().ok().as_ref())?;
    let slot = disk.slots.describe(disk.boot.slot.other());

    // Unlike staging, this does not wait for a server that is down: the URL may be mistyped.
    let Some(probed) = interrupted.run_until_cancelled(system.probe(&release)).await else {
        bail!("interrupted; {slot} was not touched");
    };
    probed?;

    let (sender, progress) = watch::channel(Progress::default());
    let showing = tokio::spawn(show(progress));
    let staged = system.stage(&system.stager()?, &release, &sender, &interrupted).await;
    showing.abort();
    match staged {
        Ok(record) if record.parts.values().any(|part| part.source != DigestSource::File) => {
            let Totals { downloaded, written, .. } = sender.borrow().totals();
            println!(
                "Verified {} bytes in {slot}. That took {downloaded} bytes of download and \
                 {written} bytes of writes.",
                record.size()
            );
        }
        Ok(record) => println!("Wrote {} bytes to {slot} and verified them.", record.size()),
        Err(_) if interrupted.is_cancelled() => bail!("interrupted; run it again to fill {slot}"),
        Err(error) => bail!(error),
    }
    Ok(())
}

async fn show(progress: watch::Receiver<Progress>) {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let now = progress.borrow();
        let (read, total) = (now.read >> 20, now.read_total >> 20);
        if let Some(part) = &now.part {
            eprint!("{part}: ");
        }
        match (now.phase, &now.retrying) {
            (Phase::Verifying, _) => eprintln!("verified {read} of {total} MiB"),
            (_, Some(fault)) => eprintln!("retrying: {fault}"),
            _ if now.reusing => eprintln!("searched {read} of {total} MiB of the slots"),
            _ => eprintln!(
                "downloaded {} MiB, wrote {} MiB",
                now.downloaded >> 20,
                now.written >> 20
            ),
        }
    }
}
