//! Takes the steps that were decided, with one attempt at each.

use std::sync::Arc;

use osupgrade_boot::BootChange;

use super::{cluster::Cluster, jobs::Jobs};
use crate::{
    decide::{Memory, Now, Snapshot, Step},
    host::{ActionError, System, blocking},
};

/// What steps act on, and what they leave for the next decision.
pub(super) struct Executor {
    pub(super) cluster: Cluster,
    pub(super) jobs: Jobs,
    pub(super) memory: Memory,
    /// The error of the last pass, so that one which persists is logged once.
    last_error: Option<String>,
}

impl Executor {
    pub(super) fn new(cluster: Cluster, jobs: Jobs) -> Self {
        Self { cluster, jobs, memory: Memory::default(), last_error: None }
    }

    /// Returns whether every step succeeded.
    pub(super) async fn act(
        &mut self,
        system: Option<&Arc<System>>,
        seen: &Snapshot,
        now: Now,
        steps: &[Step],
    ) -> bool {
        let mut fault = None;
        for step in steps {
            fault = self.take(system, seen, now, step).await.err().or(fault);
        }
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.last_error) {
            tracing::warn!("{fault}");
        }
        self.last_error = fault;
        self.last_error.is_none()
    }

    async fn take(
        &mut self,
        system: Option<&Arc<System>>,
        seen: &Snapshot,
        now: Now,
        step: &Step,
    ) -> Result<(), String> {
        let staged = seen.host.slots.as_ref().ok().and_then(|slots| slots.staged.clone());
        // With no configuration nothing is known of the host, so no step that needs it is decided.
        let system = || system.cloned().ok_or("the configuration cannot be read");
        match step.clone() {
            Step::WriteStatus(object) => {
                self.memory.writing_status(&object);
                self.cluster.write_status(&object).await?;
            }
            Step::Start(job) => {
                let peers = seen.peers_for(&job);
                self.jobs.start(system()?, job, peers, &mut self.memory);
            }
            Step::Cancel => self.jobs.cancel(),
            Step::CheckHealth => {
                let system = system()?;
                self.memory.health = Some(blocking(move || system.check_health()).await)
            }
            Step::ChangeBoot(change) => {
                let system = system()?;
                let (result, change) =
                    blocking(move || (system.change(&change, staged.as_ref()), change)).await;
                if let Err(ActionError::Permanent(failure)) = &result {
                    self.memory.boot_change_failed(&change, failure);
                }
                result.map_err(|error| format!("cannot change what boots next: {error}"))?;
                self.memory.boot_changed(&change);
                log(&change);
            }
            Step::Reboot(change) => {
                let system = system()?;
                self.reboot(now, move || system.reboot(&change, staged.as_ref())).await?;
            }
            Step::RebootWithoutWrite => {
                let system = system()?;
                self.reboot(now, move || system.reboot_back()).await?;
            }
        }
        Ok(())
    }

    async fn reboot(
        &mut self,
        now: Now,
        ask: impl FnOnce() -> Result<(), ActionError> + Send + 'static,
    ) -> Result<(), String> {
        if self.memory.reboot_asked.is_none() {
            tracing::info!("rebooting");
        }
        let result = blocking(ask).await.map_err(|error| error.to_string());
        self.memory.reboot_command_ran(result.clone(), now.uptime);
        result
    }
}

fn log(change: &BootChange) {
    match change {
        BootChange::Try(attempt) => tracing::info!(slot = %attempt.slot, "armed a trial boot"),
        BootChange::Confirm(attempt) => tracing::info!(slot = %attempt.slot, "confirmed the trial"),
        BootChange::Abandon { attempt, cause } => {
            tracing::warn!(slot = %attempt.slot, "abandoned the trial: {cause}");
        }
        _ => {}
    }
}
