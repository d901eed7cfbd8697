//! Going back to the system that the idle slot still holds.

use osupgrade_api::{Hold, condition::UPGRADEABLE};
use osupgrade_boot::{Boot, Slot, SlotState};

use super::node::{KEY, Node, OnReboot};
use crate::decide::{Failure, JobResult, Reason, SlotsView, switch};

/// A node that runs `v1`, and has `v0` from the factory in slot b. It is asked to go back to that.
fn going_back(hold: Option<Hold>) -> Node {
    let mut node = Node::new();
    (node.content.b, node.variables.slots.b) = (Some("v0".into()), SlotState::Bootable);
    node.create_owned("v0", node.parent).switch_to("v0").hold(hold);
    node
}

#[track_caller]
fn assert_way_back_kept(node: &Node) {
    assert_eq!((node.content.b.as_deref(), node.variables.next()), (Some("v0"), Some(Slot::A)));
    assert!(node.variables.is_good(Slot::B));
}

#[test]
fn a_switch_stops_at_each_hold_and_needs_no_image_and_no_signature() {
    let mut node = going_back(Some(Hold::Download));
    node.keys = vec![KEY.into()];
    node.run().is("pending/Held");
    assert_eq!(node.condition(UPGRADEABLE), Some(true));
    node.hold(Some(Hold::Reboot)).run().is("staged/Held");

    let reports = node.reports.clone();
    assert_eq!(node.restart_agent().run().power_cycle().run().reports[..reports.len()], reports);
    assert!(node.reports[reports.len()..].iter().all(|report| report == "staged/Held"));
    node.edit(|spec| spec.verify_nonce = "its turn".into()).run().is("staged/Held");
    assert_eq!(node.status().observed_verify_nonce, "its turn");
    assert_way_back_kept(&node);

    node.hold(None).run().is("completed/Upgraded");
    assert_eq!(node.boots, [Slot::A, Slot::A, Slot::B]);
    assert!(node.jobs.iter().all(|job| *job == "check"), "{:?}", node.jobs);
}

#[test]
fn a_node_goes_back_from_an_upgrade_without_its_image_being_used() {
    let mut node = Node::asked_for("v2", None);
    node.run().is("completed/Upgraded").jobs.clear();
    node.switch_to("v1").retarget("v1").run().is("completed/Upgraded");
    assert_eq!((node.boots, node.jobs), (vec![Slot::A, Slot::B, Slot::A], vec!["check"]));
}

#[test]
fn a_slot_that_does_not_qualify_is_described_or_else_gets_the_image() {
    let with = |state, content: &str| {
        let mut node = Node::asked_for("v2", Some(Hold::Download));
        (node.variables.slots.b, node.content.b) = (state, Some(content.into()));
        node
    };
    let half_written = || {
        let mut node = with(SlotState::Bootable, "v2");
        node.hold(None).run_until(|node| node.jobs.contains(&"stage")).restart_agent();
        node
    };
    let staged_before_a_reboot = || {
        let mut node = Node::staged();
        node.power_cycle();
        node
    };
    let fell_back = || {
        let mut node = Node::asked_for("v2", None);
        node.slot_b_panics = true;
        node.run().is("failed/RolledBack").slot_b_panics = false;
        node
    };
    let marked_good_by_hand = |mut node: Node| {
        node.variables.slots.b = SlotState::Bootable;
        node
    };
    let cases: [(&dyn Fn() -> Node, &str); 9] = [
        (&|| with(SlotState::Bootable, "v0"), "holds v0"),
        (&|| with(SlotState::Disabled, "v2"), "is not marked good"),
        (&|| with(SlotState::TriesExhausted, "v2"), "has no tries left"),
        (&half_written, "half written"),
        (&Node::staged, "only staged, and never booted"),
        (&|| marked_good_by_hand(Node::staged()), "only staged, and never booted"),
        (&staged_before_a_reboot, "is not marked good"),
        (&fell_back, "its last trial failed"),
        (&|| marked_good_by_hand(fell_back()), "its last trial failed"),
    ];
    for (make, says) in cases {
        let mut node = make();
        let boots = node.boots.clone();
        node.switch_to("v2").retry().hold(None).run().is("rejected/NoWayBack").says(says);
        assert_eq!(node.boots, boots);

        node.retarget("v2").run().is("completed/Upgraded");
        assert!(node.jobs.contains(&"stage") && node.status().staged.is_some(), "{says}");
    }
}

#[test]
fn the_read_back_notices_a_slot_that_has_changed() {
    let changes: [fn(&mut Node); 2] = [
        |node| node.content.b = Some("v9".into()),
        |node| node.variables.slots.b = SlotState::Disabled,
    ];
    for change in changes {
        let mut node = going_back(Some(Hold::Reboot));
        change(node.run().is("staged/Held"));
        node.edit(|spec| spec.verify_nonce = "its turn".into()).run().is("rejected/NoWayBack");
        assert_eq!(node.status().observed_verify_nonce, "");

        let mut node = going_back(None);
        change(node.run_until(|node| node.objects[0].is_rebooting()).restart_agent());
        assert_eq!(node.run().is("failed/NoWayBack").boots, [Slot::A]);
    }
}

#[test]
fn a_switch_that_is_withdrawn_or_cut_before_it_is_armed_leaves_the_slot_good() {
    let mut node = going_back(Some(Hold::Reboot));
    node.run().hold(Some(Hold::Download)).run().is("staged/Held").objects.clear();
    assert_way_back_kept(node.run());

    let mut node = going_back(None);
    node.run_until(|node| node.objects[0].is_rebooting()).power_cycle();
    assert_way_back_kept(node.run().is("failed/RebootFailed"));
    node.retry().run().is("completed/Upgraded");
}

#[test]
fn an_agent_that_is_killed_before_or_after_arming_goes_on() {
    let mut node = going_back(None);
    node.run_until(|node| node.objects[0].is_rebooting()).restart_agent();
    node.on_reboot = OnReboot::Ignore;
    assert_eq!(node.run().variables.next(), Some(Slot::B));
    node.on_reboot = OnReboot::Reboot;
    node.restart_agent().run().is("completed/Upgraded");
}

#[test]
fn a_switch_that_fell_back_is_tried_again_on_request_unless_there_is_an_image() {
    let fallen_back = || {
        let mut node = going_back(None);
        node.slot_b_panics = true;
        node.run().is("failed/RolledBack").slot_b_panics = false;
        assert_eq!(node.run().boots, [Slot::A, Slot::B, Slot::A]);
        assert_eq!(node.variables.slots.b, SlotState::Disabled);
        node
    };
    let mut node = fallen_back();
    assert!(!node.retry().run().is("completed/Upgraded").jobs.contains(&"stage"));

    let mut node = fallen_back();
    node.retry().retarget("v0").hold(Some(Hold::Download)).run().says("to slot b fell back");
    assert!(node.hold(None).run().is("completed/Upgraded").jobs.contains(&"stage"));
}

#[test]
fn a_switch_whose_reboot_was_refused_is_tried_again_without_the_image() {
    let mut node = going_back(None);
    node.retarget("v0").on_reboot = OnReboot::Fail;
    node.run().is("failed/RebootFailed").on_reboot = OnReboot::Reboot;
    assert!(!node.retry().run().is("completed/Upgraded").jobs.contains(&"stage"));
}

#[test]
fn a_mounted_slot_and_the_units_of_a_bad_release_do_not_stop_a_switch() {
    let stops = |node: &Node| {
        let boot = Boot { slot: Slot::B, id: "boot".into() };
        let slots = SlotsView { boot, state: node.variables.clone(), staged: None, recorded: None };
        ["SlotBusy", "NoGuard", "OtherUpdater", "HangsOnPanic"]
            .map(|reason| switch::is_stopped_by(&Failure::new(reason.into(), ""), &slots))
    };
    assert_eq!(stops(Node::asked_for("v2", None).run()), [false, false, false, true]);
    assert_eq!(stops(&Node::new()), [false, true, true, true], "nobody has checked that slot");
}

#[test]
fn hazards_and_the_rule_against_downgrades_apply_to_a_switch() {
    let mut node = going_back(None);
    node.job_failure = Some(JobResult::Failed(Failure::new(Reason::from("NoGuard"), "none")));
    assert_way_back_kept(node.run().is("rejected/NoGuard"));

    let mut node = going_back(None);
    node.edit(|spec| spec.allow_downgrade = false).run().is("rejected/DowngradeNotAllowed");

    let mut node = going_back(None);
    node.parent = None;
    assert_way_back_kept(node.run().is("pending/Orphaned"));
}
