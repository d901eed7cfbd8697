//! Bootloader variables that cannot be read in the middle of an upgrade.

use osupgrade_boot::Slot;

use super::node::{Node, TIMEOUT};
use crate::decide::FAULT_GRACE;

#[test]
fn a_staged_node_waits_for_the_variables_for_one_timeout() {
    for (outage, end) in [(TIMEOUT / 2, "completed/Upgraded"), (TIMEOUT, "failed/BootloaderFailed")]
    {
        let mut node = Node::staged();
        node.wait(TIMEOUT * 2).variables_readable = false;

        node.hold(None).run().is("staged/Held");
        node.wait(FAULT_GRACE).is("staged/BootloaderFailed");
        node.wait(outage).variables_readable = true;

        node.run().is(end);
    }
}

#[test]
fn an_attempt_that_was_reported_failed_is_never_armed_though_the_report_is_lost() {
    let mut node = Node::about_to_arm();
    node.variables_readable = false;
    node.wait(FAULT_GRACE).is("rebooting/BootloaderFailed").loses_status_writes = true;
    node.wait(TIMEOUT).variables_readable = true;
    node.run().loses_status_writes = false;

    node.run().is("failed/RebootFailed").says("cannot read grubenv").assert_undisturbed();
}

#[test]
fn a_trial_whose_variables_cannot_be_read_is_left_by_a_plain_reboot() {
    let mut node = Node::on_trial();
    node.variables_readable = false;
    assert_eq!(node.wait(TIMEOUT).boots, [Slot::A, Slot::B, Slot::A]);

    node.variables_readable = true;
    node.run().is("failed/RolledBack").says("after trying v2: cannot read grubenv");
}
