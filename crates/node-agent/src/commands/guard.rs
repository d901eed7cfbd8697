//! Brings back a node whose new system boots, but never starts the agent.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use osupgrade_boot::BootChange;

use crate::{
    decide::{
        HostView, SlotsView,
        guard::{GuardStep, decide},
    },
    host::{
        ActionError, System,
        run_state::{self, TrialDeadline},
    },
};

const POLL: Duration = Duration::from_millis(500);

/// Returns once this boot is good, or a reboot is on its way.
pub fn guard(config: &Path) -> Result<()> {
    let mut has_waited = false;
    loop {
        let system = System::load_for_guard(config)?;
        let (host, uptime) = (system.observe(), system.host.uptime()?);
        let reboot = |why: &str| {
            tracing::warn!("this boot is not confirmed, so rebooting: {why}");
            system.reboot_back()
        };
        let done = match decide(&host, uptime, TrialDeadline::read(&system.host)) {
            GuardStep::Fail(_) if run_state::is_good(&system.host) => return Ok(()),
            GuardStep::Fail(failure) => bail!(failure),
            GuardStep::MarkGood => system
                .change(&BootChange::MarkGood, None)
                .inspect(|()| tracing::info!("this boot is good")),
            GuardStep::Reboot(change) => match system.change(&change, None) {
                Err(ActionError::Permanent(failure))
                    if host.slots.as_ref().is_ok_and(SlotsView::reboot_leads_back) =>
                {
                    reboot(&failure.message)
                }
                written => written.and_then(|()| reboot("its trial is abandoned")),
            },
            GuardStep::RebootWithoutWrite(why) => reboot(&why),
            GuardStep::Stay(why) => {
                tracing::error!("cannot leave this slot: {why}");
                return Ok(());
            }
            GuardStep::Wait => {
                if !std::mem::replace(&mut has_waited, true) {
                    announce(&host);
                }
                thread::sleep(POLL);
                continue;
            }
        };
        match done {
            Ok(()) => return Ok(()),
            Err(ActionError::Transient(_) | ActionError::Throttled(..)) => {}
            Err(ActionError::Permanent(failure)) => bail!(failure),
        }
    }
}

fn announce(host: &HostView) {
    let timeout = osupgrade_api::Duration::from(host.confirm_timeout);
    match &host.slots {
        Ok(SlotsView { boot, .. }) => {
            tracing::info!("slot {} is on trial, and has {timeout} to be confirmed", boot.slot);
        }
        Err(failure) => {
            tracing::warn!("this boot is on trial, and has {timeout} to be confirmed: {failure}");
        }
    }
}
