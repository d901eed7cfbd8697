//! Between the cordon and the reboot.

use osupgrade_api::UpgradePhase::{Completed, Halted, Waiting};
use osupgrade_planner::snapshot::{Attachment, DisruptionProtection, Query};
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// `a`, which is to be upgraded, and a spare node that already runs the target.
pub(crate) fn node_and_spare(drain: Value) -> Cluster {
    let mut cluster = Cluster::new(&["a"], json!({"drain": drain}));
    cluster.add_node("spare", "v2");
    cluster
}

#[test]
fn a_refused_eviction_is_named_and_fails_the_node_at_the_timeout() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(14);
    let refused = "a is draining: pod default/db cannot be evicted: the budget db forbids it";
    assert_eq!((cluster.phase(), cluster.message()), (Waiting, refused));

    cluster.wait(2);
    assert_eq!((cluster.phase(), &*cluster.condition("Failing")), (Halted, "True/DrainTimeout"));
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}

#[test]
fn on_timeout_wait_keeps_trying() {
    let mut cluster = node_and_spare(json!({"timeout": "1m", "onTimeout": "Wait"}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(5);
    assert!(cluster.node("a").managed.unschedulable && cluster.reboots.is_empty());

    cluster.pdbs.clear();
    cluster.wait(1);
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (1, 1));
}

#[test]
fn on_timeout_reboot_goes_on_with_the_pod() {
    let mut cluster = node_and_spare(json!({"timeout": "1m", "onTimeout": "Reboot"}));
    cluster.add_pinned_pod("db", "a");
    cluster.wait(2);
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (0, 1));
}

#[test]
fn awaited_pods_finish_before_any_eviction_and_outside_the_timeout() {
    let awaited = json!({"matchLabels": {"app": "job"}});
    let mut cluster =
        node_and_spare(json!({"waitForPods": awaited, "timeout": "1s", "loadBalancerDelay": "2m"}));
    cluster.add_pod("job", "a");
    cluster.add_pod("web", "a");
    cluster.wait(1);
    assert_eq!(cluster.message(), "a is draining: giving load balancers 2m to let go");
    cluster.wait(5);
    assert_eq!(cluster.message(), "a is draining: waiting for default/job to finish");
    assert!(cluster.evicted.is_empty());

    cluster.remove_pod("job");
    cluster.roll();
    assert_eq!((cluster.phase(), &cluster.evicted[..]), (Completed, &["web".into()][..]));
}

#[test]
fn the_reboot_waits_for_a_pod_that_is_slow_to_stop() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.wait(1);
    assert_eq!(cluster.message(), "a is draining: waiting for pod default/slow to stop");

    cluster.remove_pod("slow");
    cluster.run();
    assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (1, 1));
}

#[test]
fn nodes_that_can_be_drained_go_before_one_that_cannot() {
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.roll();
    assert_eq!(cluster.cordons, ["b", "c", "a"]);
}

#[test]
fn the_only_node_of_a_cluster_is_not_drained() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.add_pinned_pod("db", "a");
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.evicted.len()), (Completed, 0));
}

#[test]
fn a_pod_that_comes_after_the_cordon_and_tolerates_it_is_not_chased() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("operator", "a").tolerates_cordon = true;
    cluster.returning_pods = vec!["operator"];
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.evicted.len()), (Completed, 1));
}

#[test]
fn a_pod_that_raced_with_the_cordon_is_evicted_and_one_that_bypasses_the_scheduler_is_not() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.run();
    cluster.add_pod("raced", "a");
    cluster.wait(1);
    cluster.add_pod("with-node-name", "a");
    cluster.remove_pod("slow");
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.evicted.join(",")), (Completed, "slow,raced".into()));
}

#[test]
fn pods_that_land_while_an_admin_has_lifted_the_cordon_are_evicted() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.wait(1);
    cluster.node("a").managed.unschedulable = false;
    cluster.add_pod("landed", "a");
    cluster.run();
    assert!(cluster.evicted == ["slow", "landed"] && cluster.node("a").managed.unschedulable);
}

#[test]
fn the_reboot_waits_for_each_attachment_but_those_of_pods_that_stay() {
    let mut cluster = node_and_spare(json!({}));
    let attachment = |name: &str| Attachment {
        volume: format!("pv-{name}"),
        claim: Some(format!("default/{name}")),
    };
    cluster.add_daemon_pod("logs", "a").claims = vec!["default/logs".into(), "default/nfs".into()];
    cluster.attachments.insert("a".into(), vec![attachment("logs"), attachment("db")]);
    cluster.wait(1);
    assert_eq!(cluster.message(), "a is draining: waiting for volumes to be detached: pv-db");

    cluster.attachments.insert("a".into(), vec![attachment("logs")]);
    cluster.wait(1);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn attachments_that_cannot_be_listed_fail_the_drain_at_its_timeout() {
    let mut cluster = node_and_spare(json!({"timeout": "1m"}));
    cluster.failing_queries = vec![Query::Attachments("a".into())];
    cluster.wait(2);
    assert!(
        cluster.message().starts_with("a DrainTimeout: after 1m, forbidden"),
        "{}",
        cluster.message()
    );
}

#[test]
fn a_controller_that_was_away_past_the_timeout_first_evicts_what_it_can() {
    for on_timeout in ["Reboot", "Fail"] {
        let mut cluster = node_and_spare(json!({"timeout": "10m", "onTimeout": on_timeout}));
        cluster.add_pinned_pod("db", "a");
        cluster.slow_pods = vec!["db"];
        cluster.run();

        cluster.pdbs.clear();
        cluster.now += jiff::SignedDuration::from_hours(1);
        cluster.wait(1);
        assert_eq!((cluster.evicted.len(), cluster.reboots.len()), (1, 0), "{on_timeout}");

        cluster.remove_pod("db");
        cluster.roll();
        assert_eq!(cluster.phase(), Completed, "{on_timeout}");
    }
}

#[test]
fn a_pod_that_has_been_terminating_for_long_can_be_left_behind() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("stuck", "a").deleted = Some(cluster.now);
    cluster.wait(5);
    assert!(cluster.reboots.is_empty());

    cluster.edit(json!({"drain": {"skipWaitForDeleteTimeout": "10m"}}));
    cluster.wait(4);
    assert!(cluster.reboots.is_empty());
    cluster.wait(2);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn pods_are_skipped_or_awaited_by_any_of_several_selectors() {
    let app = |name| json!({"matchLabels": {"app": name}});
    let mut cluster = node_and_spare(json!({
        "skipPods": app("one"),
        "skipPodsAnyOf": [app("two"), app("three")],
        "waitForPodsAnyOf": [app("job")],
    }));
    ["one", "two", "three", "job", "web"]
        .into_iter()
        .for_each(|name| _ = cluster.add_pod(name, "a"));
    cluster.run();
    assert_eq!(cluster.message(), "a is draining: waiting for default/job to finish");

    cluster.remove_pod("job");
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.evicted.join(",")), (Completed, "web".into()));
}

#[test]
fn budgets_that_cannot_be_listed_block_nothing() {
    let mut cluster = node_and_spare(json!({}));
    cluster.add_pod("web", "a");
    cluster.failing_queries = vec![Query::Pdbs];
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn all_that_was_added_comes_off_though_someone_removed_the_annotation() {
    for has_admins_cordon in [false, true] {
        let mut cluster = node_and_spare(json!({"loadBalancerDelay": "1h"}));
        cluster.node("a").managed.unschedulable = has_admins_cordon;
        cluster
            .node("a")
            .managed
            .protections
            .insert(DisruptionProtection::Karpenter, "true".into());
        let before = cluster.node("a").managed.clone();
        cluster.run();

        cluster.node("a").managed.lock = None;
        cluster.edit(json!({"paused": true}));
        cluster.run();

        assert_eq!(cluster.node("a").managed, before);
    }
}

#[test]
fn a_protection_that_is_set_to_false_is_turned_on_and_put_back() {
    let mut cluster = node_and_spare(json!({}));
    let autoscaler = DisruptionProtection::ClusterAutoscaler;
    cluster.node("a").managed.protections.insert(autoscaler, "false".into());
    cluster.run();
    assert_eq!(cluster.node("a").managed.protections[&autoscaler], "true");

    cluster.roll();
    assert_eq!(cluster.node("a").managed.protections, [(autoscaler, "false".into())].into());
}

#[test]
fn the_preview_follows_the_eviction_apis_rule_for_pods_that_are_not_ready() {
    // Whether it is Pending, the budget's healthy pods of those desired, and AlwaysAllow.
    for (pending, healthy, always_allows, is_refused) in [
        (false, (1, 2), false, true),
        (false, (0, 0), false, true),
        (false, (2, 2), false, false),
        (false, (1, 2), true, false),
        (true, (1, 2), false, false),
    ] {
        let mut cluster = node_and_spare(json!({}));
        let pod = cluster.add_pinned_pod("db", "a");
        (pod.ready, pod.pending) = (false, pending);
        let pdb = &mut cluster.pdbs[0];
        ((pdb.current_healthy, pdb.desired_healthy), pdb.always_allows_unhealthy) =
            (healthy, always_allows);
        assert_eq!(cluster.drain_blockers().len(), usize::from(is_refused));
    }
}

#[test]
fn the_slot_is_read_back_while_the_node_still_serves() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.machine("a").read_back_hangs = true;
    cluster.wait(5);
    assert_eq!(
        cluster.message(),
        "a is draining: checking its staged image once more, before the cordon"
    );
    assert!(cluster.cordons.is_empty());

    cluster.machine("a").read_back_hangs = false;
    cluster.run();
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_node_whose_agent_died_while_it_waited_is_never_cordoned() {
    let mut cluster = Cluster::new(
        &["a"],
        json!({"rollout": {"groups": [{"name": "all", "requireApproval": true}]}}),
    );
    cluster.run();
    cluster.machine("a").agent_is_down = true;
    cluster.edit(json!({"approvals": {"all": "v2"}}));
    cluster.wait(31);
    assert!(cluster.phase() == Halted && cluster.cordons.is_empty() && cluster.is_clean());
}
