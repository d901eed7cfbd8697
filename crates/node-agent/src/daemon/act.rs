//! One attempt at each step.

use std::sync::Arc;

use osupgrade_boot::Change;

use super::Agent;
use crate::{
    blocking,
    machine::{Now, Snapshot, Step},
    system::{Setback, System},
};

impl Agent {
    /// Returns whether every step succeeded.
    pub(super) async fn act(
        &mut self,
        system: &Arc<System>,
        seen: &Snapshot,
        now: Now,
        steps: &[Step],
    ) -> bool {
        let mut fault = None;
        for step in steps {
            fault = self.take(Arc::clone(system), seen, now, step).await.err().or(fault);
        }
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.step_fault) {
            tracing::warn!("{fault}");
        }
        self.step_fault = fault;
        self.step_fault.is_none()
    }

    async fn take(
        &mut self,
        system: Arc<System>,
        seen: &Snapshot,
        now: Now,
        step: &Step,
    ) -> Result<(), String> {
        let staged = seen.host.slots.as_ref().ok().and_then(|slots| slots.staged.clone());
        match step.clone() {
            Step::Report(child) => {
                self.memory.reporting(&child);
                self.cluster.report(&child).await?;
            }
            Step::Start(job) => self.jobs.start(system, job, &mut self.memory),
            Step::Cancel => self.jobs.cancel(),
            Step::CheckHealth => {
                self.memory.health = Some(blocking(move || system.check_health()).await)
            }
            Step::Boot(change) => {
                let (result, change) =
                    blocking(move || (system.change(&change, staged.as_ref()), change)).await;
                if let Err(Setback::Lasting(failure)) = &result {
                    self.memory.failed_to_change(&change, failure);
                }
                result.map_err(|error| format!("cannot change what boots next: {error}"))?;
                self.memory.changed(&change);
                log(&change);
            }
            Step::Reboot(change) => {
                self.reboot(now, move || system.reboot(&change, staged.as_ref())).await?;
            }
            Step::Escape => self.reboot(now, move || system.escape()).await?,
        }
        Ok(())
    }

    async fn reboot(
        &mut self,
        now: Now,
        ask: impl FnOnce() -> Result<(), Setback> + Send + 'static,
    ) -> Result<(), String> {
        if self.memory.reboot_asked.is_none() {
            tracing::info!("rebooting");
        }
        let result = blocking(ask).await.map_err(|error| error.to_string());
        self.memory.rebooted(result.clone(), now.uptime);
        result
    }
}

fn log(change: &Change) {
    match change {
        Change::Try(attempt) => tracing::info!(slot = %attempt.slot, "armed a trial boot"),
        Change::Confirm(attempt) => tracing::info!(slot = %attempt.slot, "confirmed the trial"),
        Change::Abandon { attempt, cause } => {
            tracing::warn!(slot = %attempt.slot, "abandoned the trial: {cause}");
        }
        _ => {}
    }
}
