//! The way back: by itself, on request, and from a recalled version.

use osupgrade_api::HistoryState;
use osupgrade_api::UpgradePhase::{Completed, Halted, Paused, Waiting};
use osupgrade_planner::snapshot::{CatalogState, Health};
use osupgrade_planner::{WayBack, ways_back};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, Cluster, SKIP, having, parse_catalog};

/// A catalog of these versions, with these further keys.
fn catalog_of(versions: &[&str], mut more: Value) -> CatalogState {
    let entry = |v| json!({"version": v, "url": "https://h/i", "checksum": "0".repeat(64)});
    more["images"] = versions.iter().map(entry).collect();
    parse_catalog(&more.to_string())
}

fn v3_by_way_of_v2() -> CatalogState {
    let entry = |version, least| json!({"version": version, "minVersion": least, "url": "https://h/i", "checksum": "0".repeat(64)});
    parse_catalog(&json!({"images": [entry("v2", "v1"), entry("v3", "v2")]}).to_string())
}

/// The nodes go from v1 to v2, which is all that the catalog has, and go back by themselves.
fn rolling_back(nodes: &[&str], mut rollout: Value) -> Cluster {
    rollout["onFailure"] = json!("Rollback");
    let mut cluster = Cluster::new(nodes, json!({"rollout": rollout}));
    cluster.upgrade().catalog = catalog_of(&["v2"], json!({}));
    cluster
}

/// The nodes before this one complete, and this one falls back.
fn roll_until_failure_of(cluster: &mut Cluster, node: &str) {
    cluster.run();
    while cluster.reboots.last().unwrap() != node {
        cluster.end_reboots();
    }
    cluster.fail(node, "RolledBack");
}

fn versions(cluster: &Cluster) -> String {
    Vec::from_iter(cluster.machines.values().map(|machine| machine.version.as_str())).join(" ")
}

fn has_downloaded(cluster: &Cluster, version: &str) -> bool {
    cluster.machines.values().flat_map(|machine| &machine.downloads).any(|v| v == version)
}

#[track_caller]
fn assert_says(cluster: &Cluster, text: &str) {
    assert!(cluster.message().contains(text), "{}", cluster.message());
}

#[test]
fn each_moved_node_goes_back_to_its_own_version_and_no_other_moves() {
    let mut cluster = rolling_back(&["a", "c", "d"], json!({}));
    cluster.add_node("b", "v0.9");
    cluster.add_node("e", "v2");
    let spec = cluster.upgrade().spec.clone();
    roll_until_failure_of(&mut cluster, "c");
    assert_says(&cluster, "rolling back from v2: a is rebooting");
    cluster.roll();
    cluster.wait(120);

    assert_eq!(cluster.reboots, ["a", "b", "c", "a", "b"]);
    assert_eq!(
        (versions(&cluster), has_downloaded(&cluster, "v1")),
        ("v1 v0.9 v1 v1 v2".into(), false)
    );
    assert_eq!((cluster.phase(), cluster.condition("Stalled")), (Halted, "True/RolledBack".into()));
    assert_says(&cluster, "rolled back from v2 (RolledBack: c: it failed)");
    let stored = cluster.status().rollback.clone().unwrap();
    assert_eq!((&*stored.from, &*stored.to), ("v2", ""));
    assert_eq!(cluster.status().groups[0].last_known_good_version, "");
    assert!(cluster.upgrade().spec == spec && cluster.is_clean());
}

#[test]
fn no_node_is_sent_back_until_the_decision_is_stored() {
    let mut cluster = rolling_back(&["a", "b"], json!({}));
    cluster.run();
    cluster.end_reboots();
    let report = cluster.progress("b").report.as_mut().unwrap();
    (report.phase, report.why.reason) = (osupgrade_api::Phase::Failed, "RolledBack".into());
    cluster.progress("b").rebooting = false;

    cluster.pass();
    assert_eq!(cluster.status().rollback.as_ref().unwrap().to, "v1");
    assert_eq!(cluster.progress("a").spec.target_version, "v2");
    cluster.pass();
    assert_eq!(cluster.progress("a").spec.target_version, "v1");
}

#[test]
fn a_failure_that_says_nothing_about_the_image_only_halts() {
    type Trouble = fn(&mut Cluster);
    let cases: [Trouble; 3] = [
        |cluster| _ = cluster.add_pinned_pod("db", "b"),
        |cluster| {
            cluster.upgrade().spec.rollout.staging_retry_interval = Default::default();
            cluster.machine("b").download_hangs = true;
        },
        |cluster| {
            cluster.run();
            cluster.end_reboots();
            cluster.fail("b", "RebootFailed");
        },
    ];
    for trouble in cases {
        let mut cluster = rolling_back(&["a", "b"], json!({}));
        trouble(&mut cluster);
        cluster.roll();
        cluster.wait(35);
        assert_eq!((cluster.phase(), &cluster.status().rollback), (Halted, &None));
        assert_eq!(versions(&cluster), "v2 v1");
    }
}

#[test]
fn failures_within_the_limit_take_nothing_back() {
    let mut cluster = rolling_back(&["a", "b", "c"], json!({"maxFailures": 1}));
    roll_until_failure_of(&mut cluster, "b");
    cluster.roll();
    assert_eq!((versions(&cluster), &cluster.status().rollback), ("v2 v1 v2".into(), &None));
}

#[test]
fn a_node_that_stays_unhealthy_goes_first_under_its_lock_and_past_the_gates() {
    let groups = json!([{"name": "canary", "nodeSelector": having("canary")}]);
    let gates = json!([{"name": "calm", "promQL": "calm"}]);
    let mut cluster = rolling_back(&["a", "b", "c"], json!({"groups": groups, "gates": gates}));
    cluster.label(&["a"], "canary");
    cluster.prometheus.insert("calm", Ok(true));
    cluster.add_daemon_pod("cni", "b");
    cluster.run();
    cluster.end_reboots();
    cluster.pod("cni").ready = false;
    cluster.prometheus.insert("calm", Ok(false));
    cluster.end_reboots();
    cluster.wait(31);
    assert_eq!((cluster.reboots.join(" "), cluster.cordons.len()), ("a b b".into(), 2));

    cluster.pod("cni").ready = true;
    cluster.roll();
    assert_eq!(cluster.phase(), Waiting);
    assert_says(
        &cluster,
        "gate calm is closed: its query returns nothing; to go back in spite of it",
    );
    cluster.prometheus.insert("calm", Ok(true));
    cluster.wait(1);
    cluster.roll();
    assert_eq!((versions(&cluster), cluster.phase()), ("v1 v1 v1".into(), Halted));
}

#[test]
fn windows_freezes_approvals_soaks_and_delays_do_not_hold_it_and_a_pause_does() {
    let mut cluster = rolling_back(&["a", "b", "c"], json!({}));
    cluster.run();
    cluster.end_reboots();
    cluster.end_reboots();
    let rollout = json!({
        "onFailure": "Rollback",
        "delayBetweenNodes": "5h",
        "windows": [{"start": "01:00", "end": "02:00"}],
        "freezes": [{"name": "f", "start": "2026-01-01T00:00:00Z", "end": "2028-01-01T00:00:00Z"}],
        "groups": [
            {"name": "empty", "nodeSelector": having("none")},
            {"name": "first", "nodeSelector": having("first"), "soak": "5h", "requireApproval": true},
        ],
    });
    cluster.label(&["a"], "first");
    cluster.edit(json!({"rollout": rollout, "paused": true}));
    cluster.fail("c", "RolledBack");
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Paused, 3));

    cluster.edit(json!({"paused": false}));
    cluster.roll();
    assert_eq!((versions(&cluster), cluster.phase()), ("v1 v1 v1".into(), Halted));
}

#[test]
fn it_waits_for_a_dead_node_that_fills_the_budget_and_for_a_disruption_budget() {
    let mut cluster = rolling_back(&["a", "b", "c"], json!({}));
    cluster.run();
    cluster.end_reboots();
    cluster.node("b").health = Health::Unreachable;
    cluster.wait(31);
    assert_eq!(cluster.phase(), Waiting);
    assert_says(&cluster, "is taken by b (being upgraded); bring a dead node back, or label it");

    cluster.add_pinned_pod("db", "a");
    cluster.label(&["b"], SKIP);
    cluster.wait(20);
    assert_eq!(cluster.phase(), Waiting);
    assert_says(&cluster, "pod default/db cannot be evicted: the budget db forbids it");

    cluster.pdbs.clear();
    cluster.wait(1);
    cluster.roll();
    assert_eq!((versions(&cluster), cluster.phase()), ("v1 v1 v1".into(), Halted));
}

#[test]
fn a_new_nonce_or_target_ends_it() {
    for (edit, expected) in
        [(json!({"retryNonce": "1"}), "v2 v2"), (json!({"desiredVersion": "v3"}), "v3 v3")]
    {
        let mut cluster = rolling_back(&["a", "b"], json!({}));
        cluster.upgrade().catalog = catalog_of(&["v2", "v3"], json!({}));
        roll_until_failure_of(&mut cluster, "b");
        cluster.roll();

        cluster.edit(edit);
        cluster.roll();
        assert_eq!(
            (&*versions(&cluster), cluster.phase(), &cluster.status().rollback),
            (expected, Completed, &None)
        );
    }
}

#[test]
fn where_it_is_unsafe_or_impossible_it_halts_and_says_why() {
    type Trouble = fn(&mut Cluster);
    let cases: [(Trouble, &str, &str); 3] = [
        (
            |c| c.node("a").kubelet = "1.35".parse().ok(),
            "v2 v1 v1",
            "a does not go back to v1: that has an older minor",
        ),
        (
            |c| c.machine("a").bootable = None,
            "v2 v1 v1",
            "a is not back on v1: its idle slot is not good",
        ),
        (
            |c| c.upgrade().catalog = catalog_of(&["v2"], json!({"blocked": ["v1"]})),
            "v2 v2 v1",
            "the catalog blocks it",
        ),
    ];
    for (trouble, expected, why) in cases {
        let mut cluster = rolling_back(&["a", "b", "c"], json!({}));
        cluster.label(&["a"], CONTROL_PLANE);
        cluster.run_kubernetes("1.34");
        cluster.run();
        cluster.end_reboots();
        cluster.end_reboots();
        trouble(&mut cluster);
        cluster.fail("c", "RolledBack");
        cluster.roll();

        assert_eq!(
            (&*versions(&cluster), &*cluster.condition("Stalled")),
            (expected, "True/RollbackIncomplete")
        );
        assert_says(&cluster, why);
    }
}

#[test]
fn a_slot_that_was_overwritten_is_downloaded_again() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.machine("a").bootable = None;
    cluster.run();
    assert_eq!(
        ways_back(&cluster.snapshot, "fleet", None, cluster.now)[0].way,
        WayBack::Download { to: "v1".parse().unwrap() }
    );

    cluster.edit(json!({"rollbackFrom": "v2"}));
    cluster.roll();
    assert_eq!((&*versions(&cluster), has_downloaded(&cluster, "v1")), ("v1", true));
}

#[test]
fn a_failure_on_the_way_back_halts_it_and_is_not_undone() {
    let mut cluster = rolling_back(&["a", "b", "c"], json!({}));
    roll_until_failure_of(&mut cluster, "c");
    cluster.fail("a", "RolledBack");
    cluster.wait(60);
    assert_eq!(
        (cluster.reboots.len(), &*cluster.condition("Stalled")),
        (4, "True/RollbackIncomplete")
    );
    assert_says(&cluster, "set spec.rollbackFrom to v2 and change spec.retryNonce");

    cluster.edit(json!({"rollbackFrom": "v2", "retryNonce": "1"}));
    cluster.roll();
    assert_eq!((&*versions(&cluster), cluster.reboots.len()), ("v1 v1 v1", 6));
}

#[test]
fn a_revert_in_mid_rollback_completes_it_and_can_never_be_undone_to_the_bad_version() {
    let mut cluster = rolling_back(&["a", "b", "c"], json!({}));
    roll_until_failure_of(&mut cluster, "c");
    cluster.edit(json!({"desiredVersion": "v1"}));
    cluster.roll();
    assert_eq!((&*versions(&cluster), cluster.phase()), ("v1 v1 v1", Completed));

    cluster.progress("a").deleting = true;
    cluster.edit(json!({"rollbackFrom": "v1"}));
    cluster.roll();
    assert_eq!(versions(&cluster), "v1 v1 v1");
}

#[test]
fn a_node_that_joins_after_the_rollout_and_fails_takes_no_other_back() {
    let mut cluster = rolling_back(&["a"], json!({}));
    cluster.roll();
    cluster.add_node("late", "v1");
    roll_until_failure_of(&mut cluster, "late");
    cluster.roll();
    assert_eq!((&*versions(&cluster), cluster.phase()), ("v2 v1", Halted));
}

#[test]
fn a_failure_on_a_hop_takes_back_the_nodes_that_took_it() {
    let mut cluster = rolling_back(&["a", "b"], json!({}));
    cluster.upgrade().catalog = v3_by_way_of_v2();
    cluster.edit(json!({"desiredVersion": "v3"}));
    roll_until_failure_of(&mut cluster, "b");
    cluster.roll();
    assert_eq!(
        (&*versions(&cluster), &*cluster.condition("Stalled")),
        ("v1 v1", "True/RolledBack")
    );
}

#[test]
fn of_two_failed_nodes_the_one_that_holds_the_budget_goes_first() {
    let canary = json!({"name": "canary", "nodeSelector": having("canary"), "soak": "5m"});
    let mut cluster = rolling_back(&["a", "b", "c"], json!({"maxFailures": 1, "groups": [canary]}));
    cluster.label(&["a", "b"], "canary");
    cluster.add_daemon_pod("cni", "c");
    cluster.roll();
    cluster.machine("a").boots += 1;
    cluster.report_nodes();
    cluster.wait(6);
    cluster.pod("cni").ready = false;
    cluster.end_reboots();
    cluster.wait(31);
    assert_eq!(cluster.reboots, ["a", "b", "c", "c"]);
}

#[test]
fn the_os_node_remembers_the_way_back_of_a_node_whose_progress_was_deleted() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.roll();
    cluster.progress("a").deleting = true;
    cluster.roll();
    cluster.upgrade().catalog = CatalogState::Unavailable("offline".into());

    cluster.edit(json!({"rollbackFrom": "v2"}));
    cluster.roll();
    assert_eq!((&*versions(&cluster), cluster.phase()), ("v1", Halted));
    assert_says(&cluster, "rolled back from v2; set another target, or remove spec.rollbackFrom");
}

#[test]
fn an_older_target_needs_no_catalog_if_every_node_has_it_in_a_slot() {
    let blocked = catalog_of(&["v2"], json!({"blocked": ["v1"]}));
    for (catalog, is_in_slot, expected) in [
        (catalog_of(&["v2"], json!({})), true, Completed),
        (CatalogState::Unavailable("offline".into()), true, Completed),
        (catalog_of(&["v1", "v2"], json!({})), true, Completed),
        (catalog_of(&["v2"], json!({})), false, Halted),
        (blocked, true, Halted),
    ] {
        let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
        cluster.run();
        cluster.end_reboots();
        cluster.fail("b", "RolledBack");
        cluster.machine("a").bootable.take_if(|_| !is_in_slot);
        cluster.upgrade().catalog = catalog;

        cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1"}));
        cluster.roll();
        assert_eq!(
            (cluster.phase(), has_downloaded(&cluster, "v1")),
            (expected, false),
            "{}",
            cluster.message()
        );
        assert_eq!(cluster.reboots.len(), if expected == Completed { 3 } else { 2 });
    }
}

#[test]
fn an_approval_of_a_version_that_was_rolled_back_counts_only_after_a_new_nonce() {
    let forward = json!({"desiredVersion": "v2", "allowDowngradeTo": "", "rollbackFrom": "", "approvals": {"default": "v2"}});
    let to_v1 =
        json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "approvals": {"default": "v1"}});
    for back in [to_v1, json!({"rollbackFrom": "v2"})] {
        let groups = json!([{"name": "default", "requireApproval": true}]);
        let mut cluster = Cluster::new(&["a"], json!({"rollout": {"groups": groups}}));
        for edit in [forward.clone(), back, forward.clone()] {
            cluster.edit(edit);
            cluster.roll();
        }
        assert_eq!(versions(&cluster), "v1");
        assert_says(
            &cluster,
            "v2 was rolled back, so its approval for group default counts again only after",
        );

        cluster.edit(json!({"retryNonce": "fixed"}));
        cluster.roll();
        assert_eq!(versions(&cluster), "v2");
    }
}

#[test]
fn a_recall_takes_back_only_the_nodes_on_the_blocked_version_and_only_with_consent() {
    let mut cluster = Cluster::new(&["a"], json!({"desiredVersion": "", "channel": "stable"}));
    cluster.add_node("b", "v3");
    cluster.upgrade().catalog = catalog_of(&["v1", "v2"], json!({"channels": {"stable": "v2"}}));
    cluster.roll();
    cluster.upgrade().catalog =
        catalog_of(&["v1", "v2"], json!({"channels": {"stable": "v1"}, "blocked": ["v2"]}));
    cluster.roll();
    assert_eq!(versions(&cluster), "v2 v3");

    cluster.edit(json!({"allowDowngradeFromBlocked": true}));
    cluster.roll();
    assert_eq!(
        (&*versions(&cluster), cluster.phase(), has_downloaded(&cluster, "v1")),
        ("v1 v3", Completed, false)
    );
}

#[test]
fn the_preview_knows_versions_and_hops_before_any_progress_exists() {
    let mut cluster = Cluster::new(&["a"], json!({"desiredVersion": "v3"}));
    cluster.upgrade().catalog = v3_by_way_of_v2();
    cluster.pass();
    cluster.snapshot.progresses.clear();

    let preview = cluster.preview();
    assert_eq!(
        (preview.groups[0].nodes[0].version.as_deref(), preview.path.join(" ")),
        (Some("v1"), "v2 v3".into())
    );
}

#[test]
fn another_try_is_a_new_rollout_that_can_be_rolled_back_in_turn() {
    let mut cluster = rolling_back(&["a", "b"], json!({}));
    cluster.roll();
    cluster.edit(json!({"rollbackFrom": "v2"}));
    cluster.roll();
    cluster.edit(json!({"rollbackFrom": "", "retryNonce": "1"}));
    cluster.run();
    let history = cluster.status().version.history.iter();
    let history = history.map(|entry| (entry.state, entry.rolled_back.is_some()));
    assert_eq!(
        Vec::from_iter(history),
        [(HistoryState::Partial, false), (HistoryState::Completed, true)]
    );

    roll_until_failure_of(&mut cluster, "b");
    cluster.roll();
    assert_eq!(
        (&*versions(&cluster), &*cluster.condition("Stalled")),
        ("v1 v1", "True/RolledBack")
    );
}

#[test]
fn the_preview_of_a_rollback_names_what_a_new_target_would_get_wrong() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.label(&["a"], CONTROL_PLANE);
    cluster.run();
    let ways = |cluster: &Cluster| ways_back(&cluster.snapshot, "fleet", None, cluster.now);
    let in_doubt = ways(&cluster).into_iter().map(|node| node.may_cross_a_minor_release);
    assert_eq!(Vec::from_iter(in_doubt), [true, false]);

    cluster.roll();
    cluster.label(&["a"], SKIP);
    assert_eq!(ways(&cluster)[0].way, WayBack::NotMoved, "a skipped control-plane node is listed");

    cluster.snapshot.inventories.get_mut("b").unwrap().obstacle = Some("no panic=".into());
    assert_eq!(
        ways(&cluster)[1].way,
        WayBack::Refused { why: "cannot boot another system: no panic=".into() }
    );
}

#[test]
fn the_preview_does_not_count_nodes_that_need_no_upgrade() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_node("b", "v2");
    cluster.add_node("c", "v3");
    cluster.pass();
    cluster.snapshot.progresses.clear();

    let preview = cluster.preview();
    let states = preview.groups[0].nodes.iter().map(|node| (&*node.name, node.state));
    assert_eq!(Vec::from_iter(states), [("a", "pending"), ("b", "done")]);
    assert!(preview.skipped[0].reason.starts_with("runs a later version"));
}
