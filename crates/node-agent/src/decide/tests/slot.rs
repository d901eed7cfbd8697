//! The holds, and the idle slot up to the reboot.

use std::time::Duration;

use osupgrade_api::{Hold, condition::UPGRADEABLE};
use osupgrade_boot::Slot;

use super::node::{KEY, Node, SIGNATURE_OF_V2, checksum};
use crate::decide::{Failure, JobResult, Reason};

fn is_staging(node: &Node) -> bool {
    node.jobs.contains(&"stage")
}

#[test]
fn each_hold_stops_the_agent_and_a_restart_then_changes_nothing() {
    let mut node = Node::asked_for("v2", Some(Hold::Download));
    node.run().is("pending/Held").assert_untouched();
    assert_eq!(node.condition(UPGRADEABLE), Some(true));

    node.hold(Some(Hold::Reboot)).run().is("staged/Held");
    node.hold(Some(Hold::Download)).run().is("staged/Held");

    let before = (node.reports.clone(), node.jobs.clone());
    node.restart_agent().run().assert_undisturbed();
    assert_eq!((node.reports, node.jobs), before);
}

#[test]
fn an_agent_killed_in_mid_write_starts_over() {
    let mut node = Node::asked_for("v2", Some(Hold::Reboot));
    node.run_until(is_staging).restart_agent().run().is("staged/Held");
    assert_eq!(node.jobs, ["probe", "stage", "stage"]);
}

#[test]
fn a_new_target_cancels_the_write_in_progress() {
    let mut node = Node::asked_for("v2", Some(Hold::Reboot));
    node.run_until(is_staging).retarget("v3").run().is("staged/Held");
    assert_eq!(node.content.b.as_deref(), Some("v3"));
}

#[test]
fn a_job_that_may_work_later_is_not_tried_before_its_time() {
    let (mut node, delay) = (Node::asked_for("v2", None), Duration::from_secs(5));
    node.job_failure = Some(JobResult::Retry(Failure::new(Reason::DownloadFailed, "503"), delay));
    node.run().is("pending/DownloadFailed").says("retrying: 503").job_failure = None;

    assert_eq!(node.wait(delay / 2).jobs, ["probe"]);
    node.wait(delay).is("completed/Upgraded");
}

#[test]
fn after_a_reboot_the_slot_is_read_back_and_staged_again_only_if_it_differs() {
    for (content, jobs) in [("v2", &["verify"][..]), ("v9", &["verify", "stage"])] {
        let mut node = Node::staged();
        (node.content.b, node.jobs) = (Some(content.into()), Vec::new());

        node.power_cycle().run().is("staged/Held");

        assert_eq!(node.jobs, jobs);
        node.hold(None).run().is("completed/Upgraded");
    }
}

#[test]
fn a_new_verify_nonce_is_observed_only_once_the_slot_has_been_read_back_whole() {
    for (content, keys, jobs) in [
        ("v2", vec![], &["verify"][..]),
        ("v9", vec![], &["verify", "verify", "stage"]),
        ("v2", vec![KEY.to_owned()], &["verify"]),
        ("v9", vec![KEY.to_owned()], &["verify", "stage"]),
    ] {
        let mut node = Node::new();
        node.create_owned("v2", node.parent).hold(Some(Hold::Reboot)).keys = keys;
        node.edit(|spec| spec.image.as_mut().unwrap().signature = SIGNATURE_OF_V2.into());
        node.edit(|spec| spec.verify_nonce = "an earlier turn".into()).run().is("staged/Held");
        (node.content.b, node.jobs, node.reports) = (Some(content.into()), Vec::new(), Vec::new());

        node.edit(|spec| spec.verify_nonce = "its turn".into());
        node.run_until(|node| node.status().observed_verify_nonce == "its turn").is("staged/Held");

        assert_eq!((node.content.b.as_deref(), &node.jobs[..]), (Some("v2"), jobs));
        assert_eq!(node.reports.iter().filter(|report| report.starts_with("staged")).count(), 1);
        node.restart_agent().hold(None).run().is("completed/Upgraded");
        assert_eq!(node.jobs, jobs, "nothing is left to do after the drain");
    }
}

#[test]
fn a_slot_that_was_held_by_hand_is_read_back_when_the_hold_is_lifted() {
    let mut node = Node::staged();
    node.content.b = Some("v9".into());
    node.hold(None).run().is("completed/Upgraded");
    assert_eq!(node.content.b.as_deref(), Some("v2"));
}

#[test]
fn held_objects_block_nobody_and_do_not_fight_over_the_slot() {
    let mut node = Node::staged();
    node.create("v3", Some(Hold::Reboot)).run().is("staged/Held");
    assert_eq!(node.content.b.as_deref(), Some("v3"));

    node.objects.swap(0, 1);
    node.hold(None).run().is("completed/Upgraded");
    assert_eq!((node.content.b.as_deref(), node.boots), (Some("v2"), vec![Slot::A, Slot::B]));
}

#[test]
fn keys_that_change_while_an_image_is_staged_apply_to_it() {
    for mut node in [Node::staged(), Node::about_to_arm()] {
        node.keys = vec![KEY.into()];
        node.hold(None).run().is("failed/SignatureInvalid").assert_undisturbed();
    }
}

#[test]
fn a_status_cannot_vouch_for_an_empty_image_nor_for_any_once_there_are_keys() {
    for (keys, size) in [(vec![], 0), (vec![KEY.to_owned()], 1)] {
        let mut node = Node::staged();
        node.edit(|spec| spec.image.as_mut().unwrap().signature = SIGNATURE_OF_V2.into()).run();
        let staged = node.objects[0].status.as_mut().unwrap().staged.as_mut().unwrap();
        (staged.digest, staged.size) = (checksum("v9").to_string(), size);
        (node.content.b, node.keys) = (Some("v9".into()), keys);

        node.power_cycle().hold(None).run().is("completed/Upgraded");

        assert_eq!(node.jobs, ["probe", "stage", "stage"]);
    }
}

#[test]
fn after_a_power_cycle_a_signed_release_is_verified_against_the_nodes_own_record() {
    use osupgrade_catalog::DigestSource;

    for (content, source, jobs) in [
        ("v2", DigestSource::File, &["verify"][..]),
        ("v9", DigestSource::File, &["verify", "stage"]),
        ("v2", DigestSource::Status, &["stage"]),
        ("v2", DigestSource::Index(checksum("v9")), &["stage"]),
    ] {
        let mut node = Node::staged();
        node.edit(|spec| spec.image.as_mut().unwrap().signature = SIGNATURE_OF_V2.into()).run();
        let mut record = node.staged.clone().unwrap();
        record.parts.get_mut("root").unwrap().source = source;
        (node.recorded, node.content.b) = (Some(record), Some(content.into()));
        (node.keys, node.jobs) = (vec![KEY.into()], Vec::new());

        node.power_cycle().run().is("staged/Held");

        assert_eq!(node.jobs, jobs, "{source:?}");
    }
}

/// The controller needs that reason to see progress in the download that follows.
#[test]
fn the_search_for_blocks_is_told_apart_from_the_download() {
    let mut node = Node::asked_for("v2", Some(Hold::Reboot));
    node.run_until(is_staging);
    for (reusing, status) in [(true, "writing/ReusingBlocks"), (false, "writing/Writing")] {
        let activity = &mut node.memory.running.as_mut().unwrap().1;
        (activity.phase, activity.reusing) = (osupgrade_api::Phase::Writing, reusing);
        let reports = node.reports.len();
        node.run_until(|node| node.reports.len() > reports).is(status);
    }
}
