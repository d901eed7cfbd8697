//! Which objects the agent takes on, and what it makes of their specs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use osupgrade_api::{Abort, Hold, OSUpgradeProgressSpec, OSUpgradeSpec, Phase, condition::*};
use osupgrade_boot::{BootChange, Slot};
use osupgrade_catalog::Platform;

use super::node::{Node, checksum};
use crate::decide::{Failure, JobResult, Reason, Target};

fn conditions(node: &Node) -> [bool; 5] {
    [RUNNING, COMPLETED, FAILING, RELEASE_ACCEPTED, UPGRADEABLE].map(|c| node.condition(c).unwrap())
}

fn abort(reason: &str) -> Option<Abort> {
    Some(Abort { reason: reason.into(), message: "pod db-0 stayed".into() })
}

#[test]
fn an_upgrade_with_no_hold_goes_all_the_way() {
    let mut node = Node::asked_for("v2", None);
    node.run();
    let expected = [
        "pending/Checking",
        "downloading/Downloading",
        "rebooting/Rebooting",
        "completed/Upgraded",
    ];
    assert_eq!(node.reports, expected);
    assert_eq!((node.boots, node.variables.next()), (vec![Slot::A, Slot::B], Some(Slot::B)));
}

#[test]
fn a_node_at_the_version_starts_no_job() {
    let mut node = Node::asked_for("v1", None);
    node.edit(|spec| spec.target_version = "1".into()).run().is("completed/AlreadyAtVersion");
    assert!(node.jobs.is_empty());
}

#[test]
fn objects_of_another_node_or_of_an_earlier_one_of_this_name_are_left_alone() {
    let mut node = Node::asked_for("v2", None);
    node.edit(|spec| spec.node_name = "another".into());
    node.create("v2", None).edit(|spec| spec.node_uid = "an-earlier-node".into()).run();
    assert!(node.reports.is_empty() && node.jobs.is_empty());

    node.edit(|spec| spec.node_uid = "node-uid".into()).run().is("completed/Upgraded");
}

#[test]
fn what_the_inline_catalog_does_not_offer_this_node_is_refused() {
    for (fields, reason, named) in [
        ("version: v3", Reason::ImageNotFound, "no version v2"),
        ("version: v2, arch: arm64", Reason::ImageNotFound, "amd64"),
        ("version: v2, requires: [verity]", Reason::FeatureUnsupported, "verity"),
        ("version: v2, minVersion: v1.5", Reason::VersionTooOld, "v1.5"),
    ] {
        let mut parent = OSUpgradeSpec { desired_version: "v2".into(), ..Default::default() };
        let file = format!("url: 'https://example.com/image', checksum: '{}'", checksum("v2"));
        parent.catalog.inline = format!("images: [{{{fields}, {file}}}]");
        let (spec, platform) =
            (OSUpgradeProgressSpec::default(), Platform::new(Some("amd64"), None));

        let failure = Target::from_parent(&spec, &parent, &platform)
            .and_then(|target| target.check_from(&"v1".parse().unwrap()))
            .unwrap_err();

        assert!(failure.reason == reason && failure.message.contains(named), "{failure:?}");
    }
}

#[test]
fn a_refusal_is_rejected_if_it_is_about_the_node_or_the_image_and_otherwise_failed() {
    for (reason, expected) in [
        (Reason::ImageNotFound, "rejected/ImageNotFound"),
        (Reason::SlotBusy, "rejected/SlotBusy"),
        (Reason::DownloadFailed, "failed/DownloadFailed"),
    ] {
        let mut node = Node::asked_for("v2", None);
        node.job_failure = Some(JobResult::Failed(Failure::new(reason, "no")));
        node.run().is(expected).assert_untouched();
    }

    let mut node = Node::asked_for("v2", None);
    node.parent = None;
    node.run().is("failed/ParentNotFound").assert_untouched();
}

#[test]
fn a_downgrade_waits_for_permission() {
    let mut node = Node::asked_for("v0", None);
    node.run().is("rejected/DowngradeNotAllowed").assert_untouched();
    node.edit(|spec| spec.allow_downgrade = true).run().is("completed/Upgraded");
}

#[test]
fn a_failure_stands_until_the_nonce_changes_and_failing_until_the_node_is_done() {
    let mut node = Node::asked_for("v2", None);
    node.job_failure = Some(JobResult::Failed(Failure::new(Reason::DownloadFailed, "404")));
    node.run().is("failed/DownloadFailed").job_failure = None;

    node.restart_agent().hold(Some(Hold::Reboot)).edit(|spec| spec.abort = abort("DrainTimeout"));
    node.run().is("failed/DownloadFailed");
    assert_eq!(node.jobs, ["probe"]);

    node.retry().edit(|spec| spec.abort = None).run().is("staged/Held");
    assert_eq!(conditions(&node), [true, false, true, true, true]);
    node.hold(None).run().is("completed/Upgraded");
    assert_eq!(conditions(&node), [false, true, false, true, true]);
}

#[test]
fn an_abort_stops_the_work_but_only_a_failed_soak_undoes_a_completion() {
    let mut node = Node::staged();
    node.hold(None).edit(|spec| spec.abort = abort("DrainTimeout"));
    node.run().is("failed/DrainTimeout").says("pod db-0 stayed").assert_undisturbed();

    node.retarget("v1").run().is("completed/AlreadyAtVersion");
    node.edit(|spec| spec.abort = abort("SoakFailed")).run().is("failed/SoakFailed");
}

#[test]
fn an_object_that_is_being_deleted_never_reboots() {
    let mut node = Node::staged();
    node.objects[0].metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
    node.hold(None).run().is("staged/Held").assert_undisturbed();
}

#[test]
fn a_node_that_cannot_tell_its_version_is_rejected_once_over_ten_restarts() {
    let mut node = Node::asked_for("v2", None);
    node.run().is("completed/Upgraded").objects.clear();
    (node.os_release_in_b, node.reports, node.jobs) = (Some(Err(())), Vec::new(), Vec::new());

    node.create("v3", None);
    for _ in 0..10 {
        node.restart_agent().wait(crate::decide::FAULT_GRACE);
    }

    assert_eq!(node.reports, ["rejected/VersionUnknown"]);
    assert!(node.jobs.is_empty());
}

#[test]
fn a_later_upgrade_does_not_count_as_a_reversion_but_a_return_does() {
    let mut node = Node::asked_for("v2", None);
    node.run().create("v3", None).run().is("completed/Upgraded");
    let earlier = node.objects[0].status.as_ref().unwrap();
    assert_eq!((earlier.phase, earlier.current_version.as_str()), (Phase::Completed, "v3"));

    node.parent = None;
    node.apply(&BootChange::RollBack).power_cycle().run();
    node.is("failed/Reverted").says("the node had reached v3, but now runs v2");
}
