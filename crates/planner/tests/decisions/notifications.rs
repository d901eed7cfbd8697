//! What a webhook is told, and that it is told once.

use osupgrade_planner::snapshot::CatalogState;
use osupgrade_planner::status::notifications::Milestone;
use serde_json::json;

use crate::cluster::{Cluster, catalog, having};

/// Rolls on, and returns what was told since the last call.
fn news(cluster: &mut Cluster) -> Vec<String> {
    cluster.roll();
    let told = cluster.notifications.drain(..).map(|news| match news.milestone {
        Milestone::ApprovalRequired { group } => format!("Approve {} for {group}", news.version),
        Milestone::Halted => format!("Halted {} {}", news.version, news.reason),
        milestone => format!("{milestone:?} {}", news.version),
    });
    told.collect()
}

/// The canary `a`, and then `b` and `c` in two groups that need approval.
fn three_groups() -> Cluster {
    let groups = json!([
        {"name": "canary", "nodeSelector": having("canary")},
        {"name": "eu", "nodeSelector": having("eu"), "requireApproval": true},
        {"name": "default", "requireApproval": true},
    ]);
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": {"groups": groups}}));
    cluster.label(&["a"], "canary");
    cluster.label(&["b"], "eu");
    cluster
}

#[test]
fn each_approval_is_asked_for_when_its_turn_comes() {
    let mut cluster = three_groups();
    assert_eq!(news(&mut cluster), ["Started v2", "Approve v2 for eu"]);
    cluster.edit(json!({"approvals": {"eu": "v2"}}));
    assert_eq!(news(&mut cluster), ["Approve v2 for default"]);
    cluster.edit(json!({"approvals": {"eu": "v2", "default": "v2"}}));
    assert_eq!(news(&mut cluster), ["Completed v2"]);
    cluster.edit(json!({"desiredVersion": "v3"}));
    assert_eq!(news(&mut cluster), ["Started v3", "Approve v3 for eu"]);
}

#[test]
fn other_waits_that_come_and_go_do_not_repeat_the_request() {
    let mut cluster = three_groups();
    news(&mut cluster);
    cluster.add_node("late", "v1");
    cluster.label(&["late"], "canary");
    cluster.run();
    cluster.upgrade().catalog = CatalogState::Unavailable("the server is down".into());
    cluster.run();
    cluster.upgrade().catalog = catalog(json!({}));
    for paused in [true, false] {
        cluster.edit(json!({"paused": paused}));
        cluster.run();
    }
    assert_eq!(news(&mut cluster), [""; 0]);
}

#[test]
fn a_failed_canary_is_a_halt_and_no_request_for_approval_and_so_is_its_failed_retry() {
    let mut cluster = three_groups();
    cluster.run();
    cluster.fail("a", "RolledBack");
    assert_eq!(news(&mut cluster), ["Started v2", "Halted v2 TooManyFailures"]);
    cluster.edit(json!({"retryNonce": "again"}));
    cluster.run();
    cluster.fail("a", "RolledBack");
    assert_eq!(news(&mut cluster), ["Halted v2 TooManyFailures"]);
    cluster.edit(json!({"paused": true}));
    assert_eq!(news(&mut cluster), [""; 0]);
}

#[test]
fn no_approval_is_asked_for_behind_an_empty_canary_group() {
    let mut cluster = three_groups();
    cluster.snapshot.nodes.remove("a");
    assert_eq!(news(&mut cluster), ["Started v2"]);
}

#[test]
fn neither_a_late_node_nor_a_corrected_typo_is_a_new_rollout() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    assert_eq!(news(&mut cluster), ["Started v2", "Completed v2"]);
    cluster.add_node("late", "v1");
    assert_eq!(news(&mut cluster), [""; 0]);
    cluster.edit(json!({"desiredVersion": "v22"}));
    assert_eq!(news(&mut cluster), ["Halted v22 VersionNotFound"]);
    cluster.edit(json!({"desiredVersion": "2"}));
    assert_eq!(news(&mut cluster), [""; 0]);
}

#[test]
fn nodes_that_already_run_the_target_need_no_approval() {
    let mut cluster = three_groups();
    cluster.edit(json!({"desiredVersion": "v1"}));
    assert_eq!(news(&mut cluster), ["Started v1", "Completed v1"]);
}
