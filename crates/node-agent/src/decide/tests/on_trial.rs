//! The states of a trial in which the new slot is running.

use osupgrade_api::{
    Hold,
    condition::{self, UPGRADEABLE},
};
use osupgrade_boot::{BootChange, Hazard, Slot, SlotState, TrialOutcome};

use super::node::{Node, OnReboot, TIMEOUT};

#[test]
fn a_trial_is_confirmed_once_the_node_is_ready_on_this_boot_even_with_no_parent() {
    let mut node = Node::on_trial();
    node.parent = None;
    assert_eq!(node.run().variables.next(), Some(Slot::A));

    node.ready = true;
    assert_eq!(node.run().is("completed/Upgraded").variables.next(), Some(Slot::B));
}

#[test]
fn a_trial_whose_try_was_not_spent_completes_but_is_not_upgradeable_until_accepted_or_fixed() {
    let mut node = Node::armed();
    node.boot_into(Slot::B).run_until(|node| node.status().phase.is_finished());
    let upgradeable =
        condition::find(&node.is("completed/Upgraded").status().conditions, UPGRADEABLE);
    assert_eq!(upgradeable.map(|c| (&*c.status, &*c.reason)), Some(("False", "NoFallback")));

    node.objects.clear();
    node.power_cycle().create("v2", None).run().is("completed/AlreadyAtVersion");
    node.variables_readable = false;
    assert_eq!(node.wait(TIMEOUT).condition(UPGRADEABLE), Some(false));
    node.variables_readable = true;

    node.accepted_hazards = vec![Hazard::NoFallback];
    assert_eq!(node.run().condition(UPGRADEABLE), Some(true));
    node.accepted_hazards.clear();
    assert_eq!(node.run().condition(UPGRADEABLE), Some(false));
    assert_eq!(node.apply(&BootChange::ClearNoFallback).run().condition(UPGRADEABLE), Some(true));
}

#[test]
fn a_trial_whose_marker_was_lost_is_still_judged() {
    let mut node = Node::armed();
    node.variables.marker = None;
    node.power_cycle().run().is("completed/Upgraded");
    assert_eq!(node.variables.marker.unwrap().outcome, TrialOutcome::Confirmed);
}

#[test]
fn each_failed_check_leads_back_to_the_old_slot_and_is_named() {
    type Fault = fn(&mut Node);
    let faults: [(Fault, bool, &str); 5] = [
        (|node| node.os_release_in_b = Some(Ok("v2.1")), false, "reports version v2.1, not v2"),
        (|node| node.os_release_in_b = Some(Err(())), false, "no IMAGE_VERSION"),
        (|node| node.ready = false, true, "within 10m: Node edge is not Ready"),
        (|node| node.health = Err("no disks".into()), true, "within 10m: no disks"),
        (|node| node.variables_writable = false, true, "within 10m: cannot write grubenv"),
    ];
    for (fault, waits_for_the_timeout, cause) in faults {
        let mut node = Node::armed();
        fault(node.power_cycle());

        node.wait(TIMEOUT / 2);
        assert_eq!(node.boots.len() == 2, waits_for_the_timeout, "{cause}");
        node.wait(TIMEOUT).is("failed/RolledBack").says(cause);
        assert_eq!(node.boots, [Slot::A, Slot::B, Slot::A]);

        node.variables_writable = true;
        assert_eq!(node.run().variables.slots.b, SlotState::Disabled);
    }
}

#[test]
fn time_without_the_api_server_extends_the_deadline_by_up_to_one_timeout() {
    let mut node = Node::on_trial();
    (node.api_reachable, node.memory.outage) = (false, TIMEOUT / 2);
    node.wait(TIMEOUT).api_reachable = true;
    node.run().is("rebooting/NodeNotReady");

    (node.api_reachable, node.memory.outage) = (false, TIMEOUT);
    assert_eq!(node.run().boots, [Slot::A, Slot::B, Slot::A]);
    node.api_reachable = true;
    node.run().is("failed/RolledBack").says("the API server could not be reached for 10m");
}

#[test]
fn a_slot_that_someone_confirmed_is_completed_with_no_further_check_or_timeout() {
    let mut node = Node::on_trial();
    let attempt = node.variables.marker.clone().unwrap().attempt;
    node.apply(&BootChange::Confirm(attempt)).wait(TIMEOUT * 6).is("completed/Upgraded");
}

#[test]
fn an_agent_killed_after_abandoning_reboots() {
    let mut node = Node::on_trial();
    node.on_reboot = OnReboot::Ignore;
    node.wait(TIMEOUT).is("rebooting/RollingBack").on_reboot = OnReboot::Reboot;
    node.restart_agent().run().is("failed/RolledBack");
}

#[test]
fn a_bootloader_that_keeps_booting_the_abandoned_slot_causes_no_loop() {
    let mut node = Node::on_trial();
    node.on_reboot = OnReboot::Ignore;
    node.wait(TIMEOUT).boot_into(Slot::B).run();
    node.is("failed/RollbackFailed").says("booted although it is disabled");
    assert_eq!(node.reboot_requests, 2);
}

#[test]
fn a_trial_with_no_way_back_keeps_the_only_bootable_slot() {
    let mut node = Node::on_trial();
    node.variables.slots.a = SlotState::Disabled;
    node.wait(TIMEOUT).is("failed/RollbackFailed");
    assert_ne!(node.variables.slots.b, SlotState::Disabled);
    assert_eq!(node.reboot_requests, 1);
}

#[test]
fn a_trial_outlives_its_object_and_nothing_is_staged_or_completed_meanwhile() {
    let mut node = Node::on_trial();
    node.objects.clear();
    node.create("v2", None).run().is("pending/TrialInProgress");
    node.retarget("v3").run().is("pending/TrialInProgress");
    assert_eq!(node.content.a.as_deref(), Some("v1"));

    node.hold(Some(Hold::Download)).ready = true;
    assert_eq!(node.run().is("pending/Held").variables.next(), Some(Slot::B));
}
