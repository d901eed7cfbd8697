//! Nodes that cannot get their image, because the link is down or the file is not there yet.

use osupgrade_api::Phase;
use osupgrade_api::UpgradePhase::{Completed, Halted, Paused, Waiting};
use osupgrade_planner::snapshot::{Health, NodeProgress, ReasonAndMessage};
use osupgrade_planner::status::notifications::Milestone;
use serde_json::{Value, json};

use crate::cluster::{Cluster, catalog};

/// One node, whose image is not there at noon.
fn without_image(spec: Value) -> Cluster {
    let mut cluster = Cluster::new(&["a"], spec);
    cluster.machine("a").preflight_fails = Some("DownloadFailed");
    cluster.run();
    cluster
}

#[test]
fn a_node_waits_for_its_image_without_failing_and_goes_on_by_itself() {
    let mut cluster = without_image(json!({"rollout": {"maxStagingFailures": 0}}));
    assert_eq!(cluster.message(), "a waits for its image until 2027-01-01T12:15:00Z: it failed");
    assert_eq!(cluster.preview().waits, [cluster.message()]);

    cluster.wait(50);
    let nodes = cluster.status().nodes;
    assert_eq!((cluster.phase(), nodes.pending, nodes.awaiting_image), (Waiting, 1, 1));
    assert_eq!(cluster.condition("Reconciling"), "True/ImageUnavailable");
    assert_eq!(cluster.condition("Failing"), "False/NoFailures");

    cluster.machine("a").preflight_fails = None;
    cluster.wait(9);
    assert!(cluster.machine("a").downloads.is_empty());
    cluster.wait(2);
    cluster.roll();
    let told = Vec::from_iter(cluster.notifications.iter().map(|news| news.milestone.clone()));
    assert_eq!(told, [Milestone::Started, Milestone::Completed]);
}

#[test]
fn a_wrong_checksum_or_signature_is_never_retried_nor_is_anything_with_no_interval() {
    for (reason, interval) in
        [("ChecksumMismatch", "15m"), ("SignatureInvalid", "15m"), ("DownloadFailed", "0s")]
    {
        let mut cluster =
            Cluster::new(&["a"], json!({"rollout": {"stagingRetryInterval": interval}}));
        cluster.machine("a").preflight_fails = Some(reason);
        cluster.run();
        cluster.machine("a").preflight_fails = None;
        cluster.wait(600);
        assert_eq!((cluster.phase(), cluster.status().nodes.failed), (Halted, 1), "{reason}");
    }
}

#[test]
fn the_interval_counts_from_a_stored_time_and_nothing_is_written_meanwhile() {
    let mut cluster = without_image(json!({}));
    cluster.wait(10);
    cluster.machine("a").preflight_fails = None;

    // A new leader knows only what is stored.
    let (now, stored) = (cluster.now, cluster.progress("a").clone());
    let state = serde_json::from_value(json!(stored.state)).unwrap();
    *cluster.progress("a") = NodeProgress { progressed: now, state, ..stored };
    assert!(!cluster.pass());

    cluster.wait(6);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn downloads_that_always_stall_leave_max_staging_to_the_others() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"maxStaging": 1}}));
    ["a", "b"].into_iter().for_each(|node| cluster.machine(node).download_hangs = true);
    cluster.snapshot.own_node = Some("c".into());
    cluster.wait(31);
    assert_eq!(
        cluster.message(),
        "staging on b; a waits for its image until 2027-01-01T12:45:00Z: no progress for 30m: its agent is at work"
    );

    cluster.wait(30);
    assert_eq!(cluster.machine("c").downloads, ["v2"]);

    ["a", "b"].into_iter().for_each(|node| cluster.machine(node).download_hangs = false);
    cluster.wait(15);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn the_controllers_own_node_does_not_wait_for_one_that_has_no_image() {
    let mut cluster = without_image(json!({}));
    cluster.add_node("own", "v1");
    cluster.snapshot.own_node = Some("own".into());
    cluster.roll();
    assert_eq!(cluster.reboots, ["own"]);
}

#[test]
fn a_link_that_stays_down_keeps_one_reason_through_every_attempt() {
    let mut cluster = without_image(json!({}));
    cluster.machine("a").agent_is_down = true;
    for _ in 0..3 {
        cluster.wait(16);
        let why = ReasonAndMessage::new("DownloadFailed", "retrying: cannot connect");
        let report = cluster.progress("a").report.insert(Default::default());
        (report.phase, report.why) = (Phase::Pending, why);
        cluster.run();
        assert_eq!(
            cluster.message(),
            "a is trying again to get its image: retrying: cannot connect"
        );
        assert_eq!(cluster.condition("Reconciling"), "True/ImageUnavailable");

        cluster.wait(30);
        assert_eq!(cluster.condition("Reconciling"), "True/ImageUnavailable");
        assert!(cluster.message().ends_with("no progress for 30m: retrying: cannot connect"));
    }
}

#[test]
fn a_node_that_is_cut_off_starts_over_only_once_it_is_back() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.machine("a").download_hangs = true;
    cluster.run();
    (cluster.machine("a").agent_is_down, cluster.node("a").health) = (true, Health::Unreachable);
    cluster.wait(600);
    assert_eq!(cluster.condition("Reconciling"), "True/NodeUnreachable");

    (cluster.machine("a").agent_is_down, cluster.node("a").health) = (false, Health::Ready);
    cluster.machine("a").download_hangs = false;
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_pause_holds_the_next_attempt_which_takes_a_corrected_url() {
    let mut cluster = without_image(json!({"paused": true}));
    let before = cluster.progress("a").clone();
    cluster.upgrade().catalog = catalog(json!({"url": "https://h/corrected"}));
    cluster.wait(60);
    assert_eq!((cluster.phase(), &*cluster.progress("a")), (Paused, &before));

    cluster.edit(json!({"paused": false}));
    cluster.run();
    assert_eq!(cluster.progress("a").spec.image.as_ref().unwrap().url, "https://h/corrected");
}

#[test]
fn a_new_nonce_ends_the_wait_at_once() {
    let mut cluster = without_image(json!({}));
    cluster.wait(16);
    cluster.machine("a").preflight_fails = None;
    cluster.edit(json!({"retryNonce": "now"}));
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_closed_window_does_not_hide_the_wait() {
    let cluster =
        without_image(json!({"rollout": {"windows": [{"start": "22:00", "end": "23:00"}]}}));
    assert_eq!(cluster.condition("Reconciling"), "True/ImageUnavailable");
    assert!(
        cluster.message().contains("it failed; the next window opens"),
        "{}",
        cluster.message()
    );
}

#[test]
fn a_node_that_goes_back_fails_for_a_missing_image_and_holds_up_no_other() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.roll();
    let machine = cluster.machine("a");
    (machine.bootable, machine.preflight_fails) = (None, Some("DownloadFailed"));
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
    cluster.roll();
    let nodes = cluster.status().nodes;
    assert_eq!((cluster.phase(), nodes.failed, nodes.done), (Halted, 1, 1));
}
