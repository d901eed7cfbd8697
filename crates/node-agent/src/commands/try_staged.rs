//! Boots what `write` has staged, with no cluster.

use std::path::Path;

use anyhow::{Context, Result, bail};
use osupgrade_boot::{Attempt, BootChange};
use tokio::sync::watch;

use crate::{decide::MANUAL_PREFIX, host::System};

/// Reads the idle slot back, and reboots into it on trial.
pub async fn try_staged(config: &Path) -> Result<()> {
    let interrupted = osupgrade_service::shutdown_token()?;
    let system = System::load(config)?;
    let slots = system.slots(&system.disk()?)?;
    let (slot, boot_id) = (slots.idle(), slots.boot.id.clone());
    if let Some(marker) = slots.open_trial() {
        bail!(
            "the trial of slot {} has not ended: run `osupgrade-agent confirm` or `rollback` first",
            marker.attempt.slot
        );
    }
    let staged = (slots.staged.or(slots.recorded)).with_context(|| {
        format!("nothing is staged in slot {slot}: run `osupgrade-agent write` first")
    })?;
    println!("Reading slot {slot} back.");
    system.verify(&staged, &watch::Sender::default(), &interrupted).await?;

    let id = format!("{MANUAL_PREFIX}{boot_id:.8}-{}", system.host.uptime()?.as_millis());
    let attempt = Attempt { slot, id, boot_id };
    let arm = BootChange::Try(attempt.clone());
    system.change(&arm, Some(&staged))?;
    println!(
        "Slot {slot} boots next, on trial. Rebooting.\nUnless the node becomes Ready there, run \
         `osupgrade-agent confirm` to keep it."
    );
    if let Err(error) = system.reboot(&arm, Some(&staged)) {
        // An armed slot would be started by some later reboot, when nobody expects it.
        system.change(&BootChange::Abandon { attempt, cause: error.to_string() }, None)?;
        bail!("{error}; the trial is called off");
    }
    Ok(())
}
