//! The Jobs around a node's turn.

use osupgrade_api::UpgradePhase::{Completed, Halted, Paused, Waiting};
use osupgrade_planner::snapshot::{DisruptionLocks, Health};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SKIP, having};

fn hooks(names: &[&str]) -> Value {
    let hook = |name| json!({"name": name, "cronJobRef": {"namespace": "ops", "name": name}});
    names.iter().map(hook).collect()
}

/// With the hooks `set`, `check` and `unset`, one at each point.
fn with_hooks(nodes: &[&str]) -> Cluster {
    let (set, check, unset) = (hooks(&["set"]), hooks(&["check"]), hooks(&["unset"]));
    let hooks = json!({"beforeDrain": set, "afterReboot": check, "afterRelease": unset});
    Cluster::new(nodes, json!({"hooks": hooks}))
}

fn fail(cluster: &mut Cluster, hook: &'static str) {
    cluster.jobs.results.insert(hook, Some(Err("failed: exit 1".into())));
}

fn hang(cluster: &mut Cluster, hook: &'static str) {
    cluster.jobs.results.insert(hook, None);
}

#[track_caller]
fn assert_says(cluster: &Cluster, text: &str) {
    assert!(cluster.message().contains(text), "{}", cluster.message());
}

#[test]
fn each_hook_runs_once_at_its_point_and_no_two_turns_cross() {
    let mut cluster = with_hooks(&["a", "b"]);
    cluster.roll();

    let turn = |n| {
        [format!("set {n} cordoned"), format!("check {n} cordoned"), format!("unset {n} Completed")]
    };
    assert_eq!(cluster.jobs.runs, [turn("a"), turn("b")].concat());
    assert_eq!((cluster.phase(), cluster.is_clean()), (Completed, true));
    assert_eq!(cluster.jobs.ttls, [600; 6]);
}

#[test]
fn a_list_runs_in_order_and_holds_the_drain() {
    let mut cluster =
        Cluster::new(&["a", "b"], json!({"hooks": {"beforeDrain": hooks(&["one", "two"])}}));
    cluster.add_pod("web", "a");
    hang(&mut cluster, "one");
    cluster.wait(5);
    assert_says(&cluster, "beforeDrain hook one: Job ops/one-a-");
    assert_eq!((cluster.jobs.runs.len(), cluster.evicted.len()), (1, 0));

    cluster.end_jobs();
    assert_eq!(cluster.jobs.runs, ["one a cordoned", "two a cordoned"]);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn no_node_is_touched_while_any_cron_job_cannot_be_read() {
    let mut cluster = with_hooks(&["a"]);
    cluster.jobs.missing_cron_jobs.push("unset");
    cluster.wait(1);
    assert_eq!((cluster.phase(), cluster.is_clean()), (Waiting, true));
    assert_says(&cluster, "afterRelease hook unset cannot run: there is no CronJob ops/unset");

    cluster.jobs.missing_cron_jobs.clear();
    cluster.now += jiff::SignedDuration::from_secs(5);
    assert!(cluster.recheck <= Some(cluster.now));
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_before_drain_hook_that_does_not_succeed_fails_the_node_and_is_undone() {
    type Trouble = fn(&mut Cluster);
    let cases: [(Trouble, i64, &str); 5] = [
        (|cluster| fail(cluster, "set"), 0, "failed: exit 1"),
        (|cluster| hang(cluster, "set"), 12, "did not end within 10m"),
        (|cluster| _ = cluster.jobs.refused.insert("set", true), 0, "the quota is used up"),
        (|cluster| _ = cluster.jobs.refused.insert("set", false), 11, "the quota is used up"),
        (
            |cluster| {
                hang(cluster, "set");
                cluster.run();
                cluster.jobs.stored.clear();
            },
            1,
            "was deleted",
        ),
    ];
    for (trouble, minutes, cause) in cases {
        let mut cluster = with_hooks(&["a", "b"]);
        trouble(&mut cluster);
        cluster.wait(minutes);

        assert_eq!((cluster.phase(), cluster.is_clean()), (Halted, true), "{cause}");
        assert_says(&cluster, "a HookFailed: beforeDrain hook set: Job ops/set-a-");
        assert_says(&cluster, cause);
        assert_eq!(cluster.jobs.runs.last().unwrap(), "unset a Failed");
        assert!(cluster.jobs.runs.len() <= 2 && cluster.reboots.is_empty());
    }
}

#[test]
fn a_refusal_that_passes_within_the_timeout_fails_nothing() {
    let mut cluster = with_hooks(&["a"]);
    cluster.jobs.refused.insert("set", false);
    cluster.wait(9);
    assert_says(&cluster, "the quota is used up");

    cluster.jobs.refused.clear();
    cluster.wait(1);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_failed_job_stays_for_a_week_and_a_retry_gets_a_new_one() {
    let mut cluster = with_hooks(&["a"]);
    fail(&mut cluster, "set");
    cluster.roll();
    assert_eq!(cluster.jobs.ttls, [7 * 24 * 3600, 600]);

    cluster.jobs.results.clear();
    cluster.edit(json!({"retryNonce": "1"}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.jobs.runs.len()), (Completed, 5));
}

#[test]
fn a_node_that_fails_after_reboot_stays_cordoned_until_a_retry_passes_and_then_soaks() {
    let mut cluster = with_hooks(&["a", "b"]);
    cluster.label(&["a"], "canary");
    let canary = json!({"name": "canary", "nodeSelector": having("canary"), "soak": "1h"});
    cluster.edit(json!({"rollout": {"groups": [canary]}}));
    fail(&mut cluster, "check");
    cluster.roll();
    cluster.wait(120);
    assert_eq!((cluster.phase(), cluster.node("a").managed.unschedulable), (Halted, true));
    assert_says(&cluster, "a HookFailed: afterReboot hook check: Job ops/check-a-");
    assert!(cluster.status().disrupted[0].message.contains("afterRelease hooks are still owed"));

    cluster.jobs.results.clear();
    cluster.edit(json!({"retryNonce": "1"}));
    cluster.wait(59);
    assert_eq!(
        cluster.jobs.runs[1..],
        ["check a cordoned", "check a cordoned", "unset a Completed"]
    );
    assert_eq!(cluster.reboots, ["a"]);
    cluster.wait(2);
    assert_eq!(cluster.reboots, ["a", "b"]);
}

#[test]
fn a_node_that_fails_after_reboot_goes_back_without_a_release_in_between() {
    let mut cluster = with_hooks(&["a", "b"]);
    fail(&mut cluster, "check");
    cluster.roll();

    let other = json!({"afterRelease": hooks(&["other"])});
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "hooks": other}));
    cluster.roll();

    assert_eq!(cluster.jobs.runs[2..], ["other a Completed", "unset a Completed"]);
    assert_eq!((cluster.phase(), cluster.cordons.len(), cluster.is_clean()), (Completed, 1, true));
}

#[test]
fn a_nonce_that_was_used_before_runs_after_reboot_again() {
    let mut cluster = with_hooks(&["a"]);
    fail(&mut cluster, "check");
    for nonce in ["", "1", ""] {
        cluster.edit(json!({"retryNonce": nonce}));
        cluster.roll();
    }
    assert_eq!(cluster.jobs.runs[1..], ["check a cordoned"; 3]);
    assert_eq!((cluster.phase(), cluster.is_clean()), (Halted, false));
}

#[test]
fn a_new_target_in_mid_reboot_does_not_skip_after_reboot() {
    let mut cluster = with_hooks(&["a"]);
    cluster.run();
    cluster.edit(json!({"desiredVersion": "v3", "paused": true}));
    cluster.boot_machines();
    cluster.run();
    cluster.report_nodes();
    cluster.run();
    assert_eq!(cluster.progress("a").spec.target_version, "v3");
    assert_eq!(cluster.jobs.runs[1..], ["check a cordoned", "unset a Completed"]);
}

#[test]
fn a_rollback_that_is_withdrawn_leaves_the_failed_node_cordoned() {
    let mut cluster = with_hooks(&["a", "b"]);
    fail(&mut cluster, "check");
    cluster.roll();
    hang(&mut cluster, "set");
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
    cluster.run();
    cluster.edit(json!({"paused": true}));
    cluster.end_jobs();
    assert_eq!((cluster.reboots.len(), cluster.node("a").managed.unschedulable), (1, true));

    cluster.jobs.results.clear();
    cluster.edit(json!({"paused": false}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.cordons.len(), cluster.is_clean()), (Completed, 1, true));
}

#[test]
fn a_new_leader_does_not_give_up_at_its_first_refusal() {
    let mut cluster = with_hooks(&["a"]);
    cluster.jobs.refused.insert("set", false);
    cluster.run();
    cluster.now += jiff::SignedDuration::from_hours(1);
    cluster.snapshot.leading_since = cluster.now;
    cluster.wait_seconds(30);

    cluster.jobs.refused.clear();
    cluster.wait(1);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_node_that_fell_back_skips_after_reboot() {
    let mut cluster = with_hooks(&["a"]);
    cluster.run();
    cluster.fail("a", "RolledBack");
    assert_eq!(cluster.jobs.runs, ["set a cordoned", "unset a Failed"]);
}

#[test]
fn an_after_reboot_hook_may_outlast_the_progress_deadline() {
    let mut cluster = with_hooks(&["a"]);
    cluster.edit(json!({"rollout": {"progressDeadline": "2m"}}));
    hang(&mut cluster, "check");
    cluster.roll();
    cluster.wait(5);
    assert_eq!(cluster.status().nodes.failed + cluster.status().nodes.timed_out, 0);

    cluster.end_jobs();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn after_release_follows_before_drain_however_the_turn_ends() {
    type End = fn(&mut Cluster);
    let closed = json!({"windows": [{"start": "01:00", "end": "02:00"}]});
    let cases: [(End, &str); 6] = [
        (|cluster| cluster.edit(json!({"paused": true})), "Withdrawn"),
        (|cluster| cluster.edit(json!({"paused": true, "hooks": {}})), "Withdrawn"),
        (|cluster| cluster.upgrade().deleting = true, "Withdrawn"),
        (|cluster| cluster.label(&["a"], SKIP), "Withdrawn"),
        (|cluster| _ = cluster.snapshot.nodes.remove("a"), "WrittenOff"),
        (|cluster| cluster.wait(13), "Failed"),
    ];
    let cases = cases.map(|(end, outcome)| (Some(end), outcome));
    for (end, outcome) in cases.into_iter().chain([(None, "Withdrawn")]) {
        let mut cluster = with_hooks(&["a", "b"]);
        cluster.label(&["b"], SKIP);
        cluster.add_pinned_pod("db", "a");
        cluster.run();
        match end {
            Some(end) => end(&mut cluster),
            None => cluster.edit(json!({"rollout": closed})),
        }
        cluster.wait(3);

        assert_eq!(cluster.jobs.runs, ["set a cordoned".into(), format!("unset a {outcome}")]);
        assert!(cluster.is_clean());
    }
}

#[test]
fn a_pause_lets_the_running_hook_end_and_starts_no_other() {
    let lists = json!({"beforeDrain": hooks(&["one", "two"]), "afterRelease": hooks(&["unset"])});
    let mut cluster = Cluster::new(&["a"], json!({"hooks": lists}));
    hang(&mut cluster, "one");
    cluster.run();
    cluster.edit(json!({"paused": true}));
    cluster.wait(1);
    assert_eq!(cluster.jobs.runs, ["one a cordoned"]);

    cluster.end_jobs();
    assert_eq!(cluster.jobs.runs, ["one a cordoned", "unset a Withdrawn"]);
    assert_eq!((cluster.phase(), cluster.is_clean()), (Paused, true));
}

#[test]
fn a_deleted_upgrade_stays_until_its_hooks_have_run() {
    let mut cluster = with_hooks(&["a"]);
    hang(&mut cluster, "unset");
    cluster.roll();
    cluster.upgrade().deleting = true;
    cluster.wait(1);
    assert_says(&cluster, "afterRelease hook unset");

    cluster.end_jobs();
    assert!(cluster.snapshot.upgrades.is_empty() && cluster.is_clean());
}

#[test]
fn a_node_that_does_not_come_back_owes_its_hooks_until_it_is_written_off() {
    let mut cluster = with_hooks(&["a"]);
    cluster.run();
    cluster.node("a").health = Health::Unreachable;
    cluster.wait(60);
    assert_eq!(cluster.phase(), Halted);
    assert_says(&cluster, "its afterRelease hooks are still owed");

    cluster.label(&["a"], SKIP);
    cluster.wait(1);
    assert_eq!(cluster.jobs.runs, ["set a cordoned", "unset a WrittenOff"]);
}

#[test]
fn each_after_release_hook_is_tried_and_a_failure_halts_and_frees_the_lock() {
    type Trouble = fn(&mut Cluster);
    let cases: [Trouble; 3] = [
        |cluster| fail(cluster, "one"),
        |cluster| hang(cluster, "one"),
        |cluster| _ = cluster.jobs.refused.insert("one", true),
    ];
    for trouble in cases {
        let lists = json!({"afterRelease": hooks(&["one", "two"])});
        let mut cluster = Cluster::new(&["a", "b"], json!({"hooks": lists}));
        trouble(&mut cluster);
        cluster.roll();
        cluster.wait(12);

        assert_eq!(cluster.jobs.runs.last().unwrap(), "two a Completed");
        assert_eq!((cluster.phase(), cluster.is_clean(), cluster.reboots.len()), (Halted, true, 1));
        assert_says(&cluster, "a HookFailed: afterRelease hook one: Job ops/one-a-");
    }
}

#[test]
fn a_nonce_set_during_after_release_does_not_excuse_its_failure() {
    let mut cluster = with_hooks(&["a", "b"]);
    hang(&mut cluster, "unset");
    cluster.roll();
    cluster.edit(json!({"retryNonce": "early"}));
    cluster.wait(12);
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Halted, 1));
}

#[test]
fn a_lost_lock_is_rebuilt_with_what_it_owes() {
    for (running, runs) in [("set", 2), ("check", 3), ("unset", 3)] {
        let mut cluster = with_hooks(&["a"]);
        hang(&mut cluster, running);
        cluster.roll();
        let before = cluster.jobs.runs.len();
        cluster.edit(json!({"paused": true}));
        cluster.snapshot.locks =
            DisruptionLocks { resource_version: "900".into(), ..Default::default() };
        cluster.wait(1);
        assert_eq!((cluster.jobs.runs.len(), cluster.is_clean()), (before, false), "{running}");

        cluster.end_jobs();
        assert_eq!((cluster.jobs.runs.len(), cluster.is_clean()), (runs, true), "{running}");
        assert!(cluster.jobs.runs[runs - 1].starts_with("unset a"));
    }
}

#[test]
fn an_annotation_that_the_controller_cannot_have_written_runs_nothing() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    let owed =
        json!({"turn": "t", "upgrade": "fleet", "version": "v2", "afterRelease": hooks(&["../x"])});
    cluster.node("a").managed.lock =
        serde_json::from_value(json!({"id": "1", "owed": owed})).unwrap();
    cluster.run();
    assert_eq!((cluster.jobs.runs.len(), cluster.is_clean()), (0, true));
}

#[test]
fn a_new_node_of_the_same_name_waits_for_the_hooks_of_the_deleted_one() {
    let mut cluster = with_hooks(&["a", "b", "c"]);
    cluster.edit(json!({"rollout": {"maxUnavailable": 3}}));
    cluster.add_pinned_pod("db", "a");
    cluster.roll();
    hang(&mut cluster, "unset");
    cluster.jobs.runs.clear();
    cluster.add_node("a", "v1");
    cluster.wait(1);
    assert_eq!(cluster.jobs.runs, ["unset a WrittenOff"]);

    cluster.end_jobs();
    assert_eq!(cluster.jobs.runs[1], "set a cordoned");
}

#[test]
fn the_largest_locks_with_hooks_fit_their_config_map() {
    let long = |stem: usize, length: usize| format!("{stem:x<length$}");
    let nodes = Vec::from_iter((0..200).map(|n| long(n, 253)));
    let hook = |n| json!({"name": long(n, 63), "cronJobRef": {"namespace": long(n, 63), "name": long(n, 63)}});
    let list = Vec::from_iter((0..8).map(hook));
    let rollout = json!({"maxUnavailable": "100%", "maxStaging": 1000});
    let spec = json!({"rollout": rollout, "hooks": {"beforeDrain": list, "afterRelease": list}});
    let mut cluster = Cluster::new(&Vec::from_iter(nodes.iter().map(String::as_str)), spec);
    cluster.run();

    // With the most that a lock can gain after this: as many Jobs again, a running one and a failure.
    let locks = &cluster.snapshot.locks.by_node;
    let size: usize = locks.values().map(|lock| json!(lock).to_string().len() + 1800).sum();
    assert!(locks.len() > 150 && size < 1 << 20, "{} locks take {size} bytes", locks.len());
}
