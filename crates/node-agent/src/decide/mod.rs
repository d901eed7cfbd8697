//! What the agent does next, as a pure function of what it sees.
//!
//! ```text
//! pending -> downloading -> writing -> verifying -> staged -> rebooting -> completed
//!    |            '------------'-----------'----------'----------'------> failed
//!    |--> rejected (nothing was touched)
//!    '--> completed (already at the version)
//! ```
//!
//! `staging` decides until the status says `rebooting`, or `switch` if the node goes back to its idle
//! slot. `trial` decides from there to `completed` or `failed`, and `finished` after that. `status`
//! turns their decisions into a status. `os_node` and `history` decide what the node's OSNode says,
//! and `guard` decides for the boot guard. The other modules are the plain data that these read
//! and return.
//!
//! The process may die between any two steps. Everything that it needs to go on is in the status
//! of the OSUpgradeProgress and in the bootloader's marker.

mod finished;
pub(crate) mod guard;
mod history;
mod host_view;
mod job;
mod memory;
mod os_node;
mod progress;
mod read_back;
mod restore;
mod snapshot;
mod staging;
mod status;
mod step;
pub(crate) mod switch;
mod target;
#[cfg(test)]
mod tests;
mod trial;

use std::time::Duration;

pub use host_view::{HostView, SlotsView};
pub use job::{Activity, Job, JobResult, Task};
pub use memory::Memory;
pub use os_node::{Inspection, new_os_node, os_node_is_due, os_node_status};
use osupgrade_boot::BootChange;
pub use progress::NodeProgress;
pub use snapshot::{NodeView, Now, Snapshot};
pub use step::Step;
pub use target::Target;

pub use crate::failure::{Failure, Reason};

/// The agent acts on an error in reading the host only once it has lasted this long. A read can
/// fail for a moment, as when another program is rewriting the file.
pub(crate) const FAULT_GRACE: Duration = Duration::from_secs(2);

/// How the id of an attempt begins that `osupgrade-agent try` has armed. No object goes with it.
pub(crate) const MANUAL_PREFIX: &str = "manual-";

/// The steps to take now, in order. Each is safe whether or not those before it succeeded.
pub fn decide(seen: &Snapshot, now: Now) -> Vec<Step> {
    if seen.memory.fault_age(now.uptime).is_some_and(|age| age < FAULT_GRACE) {
        return Vec::new();
    }
    let progresses = seen.own_progresses();
    let mut updates = Vec::new();

    let rebooting = trial::rebooting_progress(seen, &progresses);
    let trial_step = match rebooting {
        Some(progress) => {
            let decision = trial::decide(seen, progress, now);
            updates.extend(decision.status.map(|update| (progress, update)));
            decision.step
        }
        None => trial::decide_without_progress(seen, now)
            .or_else(|| restore::note_new_owner(seen).map(Step::ChangeBoot)),
    };

    let mut queue = staging::Queue::new(seen, rebooting);
    for progress in progresses.into_iter().filter(|progress| !progress.object.is_rebooting()) {
        let update = if progress.is_finished() {
            finished::decide(seen, progress)
        } else {
            queue.decide(progress, now)
        };
        updates.extend(update.map(|update| (progress, update)));
    }

    let (wanted_job, trial_step) = match trial_step {
        Some(Step::Start(job)) => (Some(job), None),
        other => (queue.into_job(), other),
    };
    let mark_good = !seen.memory.marked_good && seen.host.slots.is_ok();
    let written = updates.into_iter().filter_map(|(progress, update)| {
        status::apply(seen, progress, update, now).map(Box::new).map(Step::WriteStatus)
    });
    (mark_good.then_some(Step::ChangeBoot(BootChange::MarkGood)).into_iter())
        .chain(written)
        .chain(job_step(&seen.memory, wanted_job))
        .chain(trial_step)
        .collect()
}

/// One job runs at a time, so another that is running has to stop before `wanted` can start.
fn job_step(memory: &Memory, wanted: Option<Job>) -> Option<Step> {
    match (&memory.running, wanted) {
        (Some((running, _)), wanted) if Some(running) != wanted.as_ref() => Some(Step::Cancel),
        (None, Some(job)) => Some(Step::Start(job)),
        _ => None,
    }
}
