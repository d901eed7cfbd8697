//! The states of a trial in which the old slot is running.

use osupgrade_boot::{Attempt, BootChange, Slot, SlotState};

use super::node::{Node, OnReboot, TIMEOUT};

#[test]
fn an_agent_killed_before_arming_reads_the_slot_back_if_it_must_and_goes_on() {
    let mut node = Node::about_to_arm();
    node.staged = None;
    node.run().is("completed/Upgraded");
    assert_eq!((node.jobs, node.boots), (vec!["probe", "stage", "verify"], vec![Slot::A, Slot::B]));
}

#[test]
fn a_slot_that_was_overwritten_before_arming_is_not_armed() {
    let mut node = Node::about_to_arm();
    node.content.b = Some("v9".into());
    node.staged.as_mut().unwrap().parts.get_mut("root").unwrap().digest =
        super::node::checksum("v9");
    node.run().is("failed/VerificationFailed").assert_undisturbed();
}

#[test]
fn a_power_cut_before_arming_fails_with_no_second_reboot() {
    let mut node = Node::about_to_arm();
    node.power_cycle().run().is("failed/RebootFailed").says("slot b not armed");
    node.assert_undisturbed();
}

#[test]
fn an_agent_killed_after_arming_reboots() {
    let mut node = Node::armed();
    node.restart_agent().run().is("completed/Upgraded");
    assert_eq!(node.boots, [Slot::A, Slot::B]);
}

#[test]
fn a_trial_with_no_object_stays_armed_only_if_a_person_has_armed_it() {
    for (id, next) in [("manual-1", Slot::B), ("of-a-deleted-object", Slot::A)] {
        let mut node = Node::new();
        let attempt = Attempt { slot: Slot::B, id: id.into(), boot_id: node.boot.id.clone() };
        node.apply(&BootChange::Try(attempt)).run();
        assert_eq!((node.variables.next(), node.reboot_requests), (Some(next), 0));
    }
}

#[test]
fn a_reboot_that_does_not_come_is_called_off() {
    let mut node = Node::armed();
    node.wait(TIMEOUT / 2).is("rebooting/Rebooting");
    node.wait(TIMEOUT).is("failed/RebootFailed").says("still up 10m after");
    assert_eq!((node.variables.next(), node.reboot_requests), (Some(Slot::A), 1));
}

#[test]
fn a_reboot_command_that_fails_three_times_is_quoted_and_the_trial_disarmed() {
    let mut node = Node::asked_for("v2", None);
    node.on_reboot = OnReboot::Fail;
    node.run().is("failed/RebootFailed").says("refused");
    assert_eq!((node.variables.next(), node.reboot_requests), (Some(Slot::A), 3));
}

#[test]
fn a_trial_is_disarmed_when_its_object_is_removed() {
    let mut node = Node::armed();
    node.objects.clear();
    assert_eq!(node.run().variables.next(), Some(Slot::A));
}

#[test]
fn an_image_that_always_falls_back_is_tried_once_over_ten_restarts() {
    let mut node = Node::asked_for("v2", None);
    node.slot_b_panics = true;
    for _ in 0..10 {
        node.restart_agent().run().is("failed/RolledBack").says("slot b did not boot");
    }
    assert_eq!(node.boots, [Slot::A, Slot::B, Slot::A]);
    assert_eq!((node.reboot_requests, node.variables.slots.b), (1, SlotState::Disabled));
}

#[test]
fn a_bootloader_that_ignores_the_variables_fails_the_upgrade_once() {
    let mut node = Node::armed();
    node.boot_into(Slot::A).run().is("failed/RolledBack").says("it ignores its variables");
    assert_eq!((node.variables.next(), node.reboot_requests), (Some(Slot::A), 1));
}

#[test]
fn a_confirmed_slot_that_was_left_before_it_was_reported_counts_as_reverted() {
    let mut node = Node::armed();
    let attempt = node.variables.marker.clone().unwrap().attempt;
    node.power_cycle().apply(&BootChange::Confirm(attempt)).apply(&BootChange::RollBack);
    node.power_cycle().run().is("failed/Reverted");
}
