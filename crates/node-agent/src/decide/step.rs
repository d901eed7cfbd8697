//! What a decision asks the daemon to do.

use osupgrade_api::OSUpgradeProgress;
use osupgrade_boot::BootChange;

use super::job::Job;

/// One attempt at one action. Every step may be repeated.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Write this object's status, unless its `resourceVersion` has changed.
    WriteStatus(Box<OSUpgradeProgress>),
    Start(Job),
    /// Stop the job that is running.
    Cancel,
    /// Write the bootloader's variables. `Try` fails if the idle slot was written after the
    /// snapshot was taken.
    ChangeBoot(BootChange),
    /// Run `healthCommand`.
    CheckHealth,
    /// Make sure that this change of the variables is in place, then reboot.
    Reboot(BootChange),
    /// Reboot and leave the variables alone. The running slot has used its one try, so the
    /// bootloader picks the other.
    RebootWithoutWrite,
}
