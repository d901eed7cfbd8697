//! Nodes that stay silent, stall or report a hazard.

use osupgrade_api::UpgradePhase::{Completed, Halted};
use osupgrade_planner::snapshot::{NodeProgress, ReasonAndMessage};
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_node_with_no_agent_times_out_and_the_rest_go_on() {
    let mut cluster = Cluster::new(&["healthy", "mute"], json!({}));
    cluster.machine("mute").agent_is_down = true;
    cluster.wait(1);
    cluster.roll();
    assert_eq!(
        (cluster.status().nodes.done, cluster.message()),
        (1, "mute: its agent has not reported")
    );
    assert_eq!(cluster.condition("Failing"), "Unknown/StatusUnknown");

    cluster.wait(30);
    assert_eq!((cluster.phase(), cluster.status().nodes.timed_out), (Halted, 1));
    let abort = cluster.progress("mute").spec.abort.clone().unwrap();
    assert_eq!(abort.reason, "ProgressDeadlineExceeded");
    assert_eq!(abort.message, "no progress for 30m: its agent has not reported");
}

#[test]
fn a_node_whose_agent_is_silent_after_the_reboot_times_out_and_is_done_if_it_turns_up() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.run();
    cluster.node("a").boot_id = "boot-2".into();
    cluster.wait(30);
    assert_eq!((cluster.phase(), cluster.status().nodes.timed_out), (Halted, 1));
    assert!(cluster.message().contains("back and Ready, but its agent has not reported"));
    assert!(cluster.node("a").managed.unschedulable && cluster.progress("a").spec.abort.is_none());

    cluster.end_reboots();
    assert_eq!((cluster.phase(), &*cluster.condition("Failing")), (Completed, "False/NoFailures"));
}

#[test]
fn a_drained_node_whose_agent_has_died_is_put_back_in_service() {
    let mut cluster = Cluster::new(&["a"], json!({"drain": {"loadBalancerDelay": "1m"}}));
    cluster.run();
    cluster.machine("a").agent_is_down = true;
    cluster.wait(32);
    assert!(cluster.message().contains("its agent has not reported a reboot"));
    assert!(cluster.phase() == Halted && cluster.is_clean());

    cluster.machine("a").agent_is_down = false;
    cluster.run();
    assert!(cluster.reboots.is_empty());
}

#[test]
fn only_new_ground_counts_as_progress() {
    const MIB: u64 = 1 << 20;
    type BytesAtMinute = fn(u64) -> u64;
    let cases: [(BytesAtMinute, usize); 3] = [
        (|minute| minute * 120, 1),
        (|minute| minute % 20 * MIB, 1),
        (|minute| minute * MIB / 10, 0),
    ];
    for (bytes_done, timed_out) in cases {
        let mut cluster = Cluster::new(&["a"], json!({"rollout": {"stagingRetryInterval": "0s"}}));
        cluster.machine("a").download_hangs = true;
        for minute in 0..60 {
            cluster.wait(1);
            let earlier = cluster.progress("a").clone();
            let mut next = NodeProgress { progressed: cluster.now, ..earlier.clone() };
            let report = next.report.as_mut().unwrap();
            (report.bytes_done, report.bytes_total) = (bytes_done(minute), Some(1024 * MIB));
            *cluster.progress("a") = next.following(&earlier);
        }
        assert_eq!(cluster.status().nodes.timed_out, timed_out);
    }
}

#[test]
fn a_slow_delta_download_is_progress_after_the_search_for_blocks_and_after_a_restart() {
    const MIB: u64 = 1 << 20;
    let spec = json!({"paused": true, "rollout": {"stagingRetryInterval": "0s"}});
    let mut cluster = Cluster::new(&["a"], spec);
    cluster.run();
    cluster.machine("a").agent_is_down = true;
    cluster.edit(json!({"paused": false}));
    let search = [("ReusingBlocks", 4096, 4096)];
    let download = |total| (0..40).map(move |minute| ("Writing", minute, total));
    for (reason, done, total) in search.into_iter().chain(download(300)).chain(download(260)) {
        cluster.wait(1);
        let earlier = cluster.progress("a").clone();
        let mut next = NodeProgress { progressed: cluster.now, ..earlier.clone() };
        let report = next.report.as_mut().unwrap();
        (report.phase, report.why.reason) = (osupgrade_api::Phase::Writing, reason.into());
        (report.bytes_done, report.bytes_total) = (done * MIB, Some(total * MIB));
        *cluster.progress("a") = next.following(&earlier);
    }
    assert_eq!(cluster.status().nodes.timed_out, 0);
}

#[test]
fn after_a_trial_with_no_fallback_that_node_finishes_and_no_other_reboots() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.run();
    cluster.boot_machines();
    let hazard = ReasonAndMessage::new("NoFallback", "its try was not spent");
    cluster.progress("a").report.as_mut().unwrap().not_upgradeable = Some(hazard);
    cluster.roll();
    cluster.end_reboots();
    assert_eq!((cluster.phase(), &*cluster.status().summary), (Halted, "1/2"));
    assert!(cluster.message().starts_with("a: its try was not spent") && cluster.is_clean());

    cluster.progress("a").report.as_mut().unwrap().not_upgradeable = None;
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}
