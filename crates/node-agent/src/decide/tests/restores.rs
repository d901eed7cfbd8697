//! Objects as a restore from backup leaves them.

use osupgrade_boot::Slot;

use super::node::{Node, TIMEOUT};

/// A node that fell back from `v2`, in a cluster that has since been restored.
fn failed_then_restored() -> Node {
    let mut node = Node::new();
    node.slot_b_panics = true;
    node.create_owned("v2", node.parent).run().is("failed/RolledBack");
    restore(&mut node);
    node.slot_b_panics = false;
    node
}

fn restore(node: &mut Node) {
    node.parent = Some("restored-uid");
    (node.objects, node.reports, node.jobs) = Default::default();
}

#[test]
fn an_object_that_the_controller_made_is_inert_without_its_live_owner_and_blocks_nobody() {
    for (owner, parent) in [(None, Some("new")), (Some("old"), Some("new")), (Some("old"), None)] {
        let mut node = Node::new();
        node.parent = parent;
        node.create_owned("v2", owner).run().is("pending/Orphaned");
        assert!(node.jobs.is_empty());

        node.parent = Some("new");
        node.create_owned("v3", node.parent).run().is("completed/Upgraded");
    }
}

#[test]
fn an_object_that_loses_its_owner_is_followed_only_once_its_trial_is_armed() {
    type Moment = fn(&Node) -> bool;
    let moments: [(Moment, &str); 3] = [
        (|node| node.jobs.contains(&"stage"), "pending/Orphaned"),
        (|node| node.objects[0].is_rebooting(), "failed/Orphaned"),
        (|node| node.variables.marker.is_some(), "completed/Upgraded"),
    ];
    for (moment, end) in moments {
        let mut node = Node::new();
        node.create_owned("v2", node.parent).run_until(moment);
        node.objects[0].metadata.owner_references = None;
        node.run().is(end);
        assert_eq!(node.reboot_requests, usize::from(end.starts_with("completed")));
    }
}

#[test]
fn the_first_report_after_a_restore_is_the_failure_that_the_marker_remembers() {
    let mut node = failed_then_restored();
    node.create_owned("v2", None).run().reports.clear();

    node.create_owned("v2", node.parent).run().says("slot b did not boot");

    assert_eq!(node.reports, ["failed/RolledBack"]);
    assert!(node.jobs.is_empty());
}

#[test]
fn a_new_nonce_or_a_new_object_retries_before_and_after_a_restore() {
    for (restored, by_nonce) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut node = Node::new();
        node.slot_b_panics = true;
        node.create_owned("v2", node.parent).run().slot_b_panics = false;
        if restored {
            restore(&mut node);
            node.create_owned("v2", node.parent).run();
        }
        node.is("failed/RolledBack").restart_agent();

        if by_nonce {
            node.retry();
        } else {
            node.objects.clear();
            node.create_owned("v2", node.parent);
        }

        node.run().is("completed/Upgraded");
    }
}

#[test]
fn the_failure_does_not_stop_another_image_or_an_object_written_by_hand() {
    let mut node = failed_then_restored();
    node.create_owned("v3", node.parent).run().is("completed/Upgraded");
    failed_then_restored().create("v2", None).run().is("completed/Upgraded");
}

#[test]
fn a_marker_that_names_no_image_stops_nothing() {
    let mut node = failed_then_restored();
    node.variables.marker.as_mut().unwrap().attempt.id = "0f8fad5b-d9cb-3".into();
    node.create_owned("v2", node.parent).run().is("completed/Upgraded");
}

#[test]
fn a_trial_that_fails_after_the_restore_is_not_tried_again() {
    let mut node = Node::new();
    node.ready = false;
    node.create_owned("v2", node.parent).run().is("rebooting/NodeNotReady");
    restore(&mut node);

    node.create_owned("v2", node.parent).run().is("pending/TrialInProgress");
    node.wait(TIMEOUT).is("failed/RolledBack");
    assert_eq!(node.boots, [Slot::A, Slot::B, Slot::A]);
}
