//! What the node's OSNode says, and how often that changes.

use std::{cell::Cell, time::Duration};

use osupgrade_api::{
    Abort, Hold, OSNodeStatus,
    condition::{self, UPGRADEABLE},
};
use osupgrade_boot::SlotState;

use super::node::{Node, TIMEOUT};
use crate::decide::{Failure, JobResult, Reason};

fn last(node: &Node) -> &OSNodeStatus {
    node.os_node.last().expect("the agent has written a status")
}

/// Every status that was written, as `VERSION SLOT, IDLE-STATE IDLE-VERSION`.
fn written(node: &Node) -> Vec<String> {
    let show = |status: &OSNodeStatus| {
        let idle =
            status.idle_slot.as_ref().map(|idle| format!("{:?} {}", idle.state, idle.version));
        format!("{} {}, {}", status.version, status.slot, idle.unwrap_or_default())
            .trim()
            .to_owned()
    };
    node.os_node.iter().map(show).collect()
}

fn history(node: &Node) -> Vec<String> {
    let attempts = last(node).history.iter();
    attempts.map(|a| format!("{}>{} {:?}/{}", a.from, a.to, a.outcome, a.reason)).collect()
}

/// A node with a good `v0` in slot b, whose OSNode has been written once.
fn idle_node() -> Node {
    let mut node = Node::new();
    (node.content.b, node.variables.slots.b) = (Some("v0".into()), SlotState::Bootable);
    node.run();
    node
}

#[test]
fn an_idle_node_writes_once_whatever_restarts() {
    let mut node = idle_node();
    node.clock += 1000;
    node.wait(TIMEOUT).restart_agent().run().power_cycle().run();
    assert_eq!(written(&node), ["v1 a, Bootable v0"]);
    assert_eq!(condition::holds(&last(&node).conditions, UPGRADEABLE), Some(true));
    assert_eq!(written(Node::new().run()), ["v1 a, Disabled"]);
}

#[test]
fn an_upgrade_takes_two_writes_and_a_switch_one() {
    let mut node = idle_node();
    node.create("v2", Some(Hold::Download)).run();
    node.hold(Some(Hold::Reboot)).run_until(|node| node.os_node.len() == 2);
    assert!(node.memory.running.is_some(), "it is not Bootable while it is being written");
    node.restart_agent().run().power_cycle().run().is("staged/Held").ready = false;
    node.hold(None).run().is("rebooting/NodeNotReady").restart_agent().ready = true;
    node.run().is("completed/Upgraded").clock += 1;
    node.switch_to("v1").run().is("completed/Upgraded").objects.clear();

    assert_eq!(
        written(node.run()),
        ["v1 a, Bootable v0", "v1 a, Staged v2", "v2 b, Bootable v1", "v1 a, Bootable v2"]
    );
    assert_eq!(history(&node), ["v2>v1 Completed/Upgraded", "v1>v2 Completed/Upgraded"]);
}

#[test]
fn a_failed_upgrade_takes_two_writes_and_leaves_the_slot_disabled() {
    let broken_download = |node: &mut Node| {
        let (cut, gone) =
            ["cut", "404"].map(|why| Failure::new(Reason::DownloadFailed, why)).into();
        node.run_until(|node| node.jobs.contains(&"stage"));
        node.job_failure = Some(JobResult::Retry(cut, Duration::from_secs(1)));
        node.run().is("pending/DownloadFailed").job_failure = Some(JobResult::Failed(gone));
    };
    type Fault = fn(&mut Node);
    let cases: [(Fault, &str); 3] = [
        (broken_download, "DownloadFailed"),
        (|node| node.slot_b_panics = true, "RolledBack"),
        (|node| node.run().wait(TIMEOUT).ready = true, "RolledBack"),
    ];
    for (break_it, reason) in cases {
        let mut node = idle_node();
        node.ready = false;
        break_it(node.create("v2", None));
        node.wait(Duration::from_secs(1));
        assert_eq!(written(&node)[1..], ["v1 a, Staged v2", "v1 a, Disabled"]);
        assert_eq!(history(&node), [format!("v1>v2 Failed/{reason}")]);
    }
}

#[test]
fn a_download_that_fails_again_and_again_is_one_attempt() {
    let mut node = Node::asked_for("v2", None);
    node.run().is("completed/Upgraded").retarget("v3");
    for nonce in 0..12 {
        node.job_failure = Some(JobResult::Failed(Failure::new(Reason::DownloadFailed, "404")));
        node.edit(|spec| spec.retry_nonce = nonce.to_string()).run().clock += 900;
    }
    assert_eq!(history(&node), ["v2>v3 Failed/DownloadFailed", "v1>v2 Completed/Upgraded"]);
}

#[test]
fn a_kill_at_any_pass_neither_loses_nor_repeats_an_attempt() {
    for (version, expected) in
        [("v2", "v1>v2 Completed/Upgraded"), ("v3", "v1>v3 Failed/NoWayBack")]
    {
        for passes in 0..25 {
            let mut node = idle_node();
            node.create(version, None);
            if version == "v3" {
                node.switch_to(version);
            }
            let run_for = |node: &mut Node, passes| {
                let count = Cell::new(0);
                node.run_until(|_| count.replace(count.get() + 1) == passes);
            };
            run_for(&mut node, passes);
            // It dies after writing the OSNode, and before writing the OSUpgradeProgress.
            node.loses_status_writes = true;
            run_for(&mut node, 1);
            (node.loses_status_writes, node.clock) = (false, 100);

            node.restart_agent().run().objects.clear();

            assert_eq!(history(node.run()), [expected], "after {passes} passes");
        }
    }
}

#[test]
fn an_attempt_is_in_the_history_by_the_time_that_its_end_is_reported() {
    let mut node = Node::asked_for("v2", None);
    node.run_until(|node| node.reports.iter().any(|report| report.starts_with("completed")));
    node.objects.clear();
    assert_eq!(history(node.restart_agent().run()), ["v1>v2 Completed/Upgraded"]);
}

#[test]
fn a_later_verdict_replaces_the_outcome_and_a_node_with_nothing_to_do_has_no_attempt() {
    let mut node = Node::asked_for("v1", None);
    node.run().is("completed/AlreadyAtVersion");
    node.retarget("v0").run().is("rejected/DowngradeNotAllowed");
    node.retarget("v2").run().is("completed/Upgraded");
    let abort = Abort { reason: "SoakFailed".into(), message: String::new() };
    node.edit(|spec| spec.abort = Some(abort)).run();
    assert_eq!(history(&node), ["v1>v2 Failed/SoakFailed"]);
}

#[test]
fn the_history_keeps_ten_attempts_and_comes_to_rest_whatever_the_clock_does() {
    let mut node = Node::asked_for("v2", None);
    node.run().create("v3", None);
    for number in 3..20 {
        node.clock -= 10;
        node.switch_to(&format!("v{number}")).run().is("rejected/NoWayBack");
    }
    let attempts = history(&node);
    assert_eq!((attempts.len(), &*attempts[0]), (10, "v2>v19 Failed/NoWayBack"));
    assert_eq!(attempts[9], "v1>v2 Completed/Upgraded", "its OSUpgradeProgress is still there");

    for number in 20..35 {
        node.create("v3", None).switch_to(&format!("v{number}")).run();
    }
    let writes = node.os_node.len();
    assert_eq!(node.run().run().os_node.len(), writes);
    assert_eq!(last(&node).history.len(), 10);
}

#[test]
fn a_host_that_cannot_be_read_says_why_within_the_limits() {
    let mut node = idle_node();
    node.variables_readable = false;
    node.obstacles = ["BootloaderFailed", "NoGuard"]
        .map(|reason| Failure::new(reason.into(), "é".repeat(1000)))
        .into();
    assert_eq!(node.run().os_node.len(), 1, "a fault may pass in a moment");

    assert_eq!(written(node.wait(TIMEOUT))[1..], ["v1 ,"]);
    let upgradeable = &last(&node).conditions[0];
    assert_eq!((&*upgradeable.status, &*upgradeable.reason), ("False", "BootloaderFailed"));
    assert_eq!(upgradeable.message.chars().count(), OSNodeStatus::MAX_MESSAGE);
}
