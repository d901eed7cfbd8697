//! What the agent does next, as a pure function of what it sees.
//!
//! ```text
//! pending -> downloading -> writing -> verifying -> staged -> rebooting -> completed
//!    |            '------------'-----------'----------'----------'------> failed
//!    |--> rejected (nothing was touched)
//!    '--> completed (already at the version)
//! ```
//!
//! `staging` decides up to the write of `rebooting`, `reboot` from there to the outcome, and
//! `finished` keeps an outcome true. The process may die between any two steps: all that matters
//! then is in the child's status and the bootloader's marker.

mod finished;
mod memory;
pub mod reason;
mod reboot;
mod report;
mod restore;
mod snapshot;
mod staging;
mod target;
mod trial;

use std::time::Duration;

use jiff::Timestamp;
pub use memory::{Activity, Job, Memory, Outcome, Task};
use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::Change;
pub use snapshot::{Child, Failure, Host, NodeView, Record, Slots, Snapshot, Witness};
pub use target::Target;
pub(crate) use trial::{give_up, spell, way_back};

/// The time. Only `uptime` decides anything, since many boards boot with a wrong clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub uptime: Duration,
    /// For the timestamps in a status.
    pub wall: Timestamp,
}

/// One repeatable attempt at one thing.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Write this child's status, unless its `resourceVersion` has moved.
    Report(Box<OSUpgradeProgress>),
    Start(Job),
    /// Stop the job in hand.
    Cancel,
    /// Write the bootloader's variables. `Try` needs the slot to be as the snapshot recorded it.
    Boot(Change),
    /// Run `healthCommand`.
    CheckHealth,
    /// Make this change, which says where to, or make sure of it; then reboot.
    Reboot(Change),
    /// Reboot with no write, out of a slot whose try is spent.
    Escape,
}

/// A fault in reading the host is believed only once it has lasted this long.
pub(crate) const GLITCH: Duration = Duration::from_secs(2);

/// The steps to take now, in order. Each is safe whether or not those before it succeeded.
pub fn decide(seen: &Snapshot, now: Now) -> Vec<Step> {
    if seen.memory.fault_age(now).is_some_and(|age| age < GLITCH) {
        return Vec::new();
    }
    let children = seen.own_children();
    let rebooting = reboot::child_in_hand(seen, &children);
    let (mut verdicts, host_step) = match rebooting {
        Some(child) => {
            let (verdict, step) = reboot::decide(seen, child, now);
            (Vec::from_iter(verdict.map(|verdict| (child, verdict))), step)
        }
        None => {
            let step = reboot::without_child(seen, now);
            (Vec::new(), step.or_else(|| restore::note_new_owner(seen).map(Step::Boot)))
        }
    };

    let mut queue = staging::Queue::new(seen, rebooting);
    for child in children.into_iter().filter(|child| !child.object.is_rebooting()) {
        let verdict = if child.has_outcome() {
            finished::decide(seen, child)
        } else {
            queue.decide(child, now)
        };
        verdicts.extend(verdict.map(|verdict| (child, verdict)));
    }

    let wanted = match &host_step {
        Some(Step::Start(job)) => Some(job.clone()),
        _ => queue.into_job(),
    };
    let job_step = match (&seen.memory.running, wanted) {
        (Some((running, _)), wanted) if Some(running) != wanted.as_ref() => Some(Step::Cancel),
        (None, Some(job)) => Some(Step::Start(job)),
        _ => None,
    };

    let mark_good = !seen.memory.marked_good && seen.host.slots.is_ok();
    let reports = verdicts.into_iter().filter_map(|(child, v)| report::of(seen, child, v, now));
    (mark_good.then_some(Step::Boot(Change::MarkGood)).into_iter())
        .chain(reports.map(|child| Step::Report(Box::new(child))))
        .chain(job_step)
        .chain(host_step.filter(|step| !matches!(step, Step::Start(_))))
        .collect()
}
