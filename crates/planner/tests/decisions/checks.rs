//! A group's checks, through a canary's soak of ten minutes.

use osupgrade_api::UpgradePhase::{Completed, Halted};
use osupgrade_planner::snapshot::Verdict;
use serde_json::{Value, json};

use crate::cluster::{Cluster, having};

const DATA: &str = r#"up{node="a"}"#;
const ERRORS: &str = r#"errors{node="a"}"#;

fn on_prometheus() -> Value {
    json!({"name": "shop", "promQL": "up{node=$node}", "failWhen": "errors{node=$node}", "for": "2m"})
}

fn on_objects() -> Value {
    let object = json!({"apiVersion": "example.com/v1", "kind": "Db"});
    json!({"name": "db", "object": object, "expression": "healthy", "for": "2m"})
}

fn broken(_node: &str) -> Verdict {
    Verdict::False("Db shop/main".into())
}

/// The canary `a` has just been released, and `b` waits for it. All is well so far.
fn soaking(checks: &[Value]) -> Cluster {
    let canary = json!({"name": "canary", "nodeSelector": having("canary"), "soak": "10m", "checks": checks});
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"groups": [canary]}}));
    cluster.label(&["a"], "canary");
    cluster.prometheus.extend([(DATA, Ok(true)), (ERRORS, Ok(false))]);
    cluster.expressions.insert("healthy", |_| Verdict::True);
    cluster.roll();
    cluster
}

fn start_errors(cluster: &mut Cluster) {
    cluster.prometheus.insert(ERRORS, Ok(true));
    cluster.prometheus_since.insert(ERRORS, cluster.now);
}

#[test]
fn checks_that_hold_let_the_soak_end_on_time_and_are_then_asked_no_more() {
    let mut cluster = soaking(&[on_prometheus(), on_objects()]);
    cluster.wait_seconds(599);
    assert_eq!(cluster.condition("Reconciling"), "True/Soaking");
    cluster.wait_seconds(2);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);

    cluster.asked.clear();
    cluster.wait(5);
    assert_eq!(cluster.asked, [""; 0]);
}

#[test]
fn fail_when_counts_from_the_release_and_needs_no_other_data() {
    let mut cluster = soaking(&[on_prometheus()]);
    cluster.prometheus.extend([(DATA, Ok(false)), (ERRORS, Ok(true))]);
    cluster.wait_seconds(115);
    assert_eq!(cluster.condition("Reconciling"), "True/CheckFailing");

    cluster.wait_seconds(11);
    assert_eq!((cluster.phase(), cluster.condition("Failing")), (Halted, "True/SoakFailed".into()));
    assert_eq!(
        cluster.status().failures[0].message,
        "check shop failed for 2m: its failWhen query returns something"
    );
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_fault_that_begins_late_keeps_the_soak_open_until_it_fails_the_node_or_ends() {
    for (check, lasts) in
        [on_prometheus(), on_objects()].iter().flat_map(|c| [(c, true), (c, false)])
    {
        let mut cluster = soaking(std::slice::from_ref(check));
        cluster.wait_seconds(598);
        start_errors(&mut cluster);
        cluster.expressions.insert("healthy", broken);
        cluster.wait_seconds(110);
        assert_eq!(cluster.condition("Reconciling"), "True/CheckFailing");

        if !lasts {
            cluster.prometheus.insert(ERRORS, Ok(false));
            cluster.expressions.insert("healthy", |_| Verdict::True);
        }
        cluster.wait_seconds(20);
        cluster.roll();
        assert_eq!(cluster.phase(), if lasts { Halted } else { Completed });
    }
}

#[test]
fn a_closed_window_does_not_hide_a_check_that_holds_a_soak() {
    let mut cluster = soaking(&[on_prometheus()]);
    let mut rollout = json!(cluster.upgrade().spec.rollout);
    rollout["windows"] = json!([{"start": "01:00", "end": "01:01"}]);
    cluster.edit(json!({"rollout": rollout}));
    cluster.label(&["b"], "canary");
    cluster.wait_seconds(10);
    assert_eq!(cluster.condition("Reconciling"), "True/OutsideWindow");

    cluster.prometheus.insert(DATA, Ok(false));
    cluster.wait_seconds(10);
    assert_eq!(cluster.condition("Reconciling"), "True/CheckUnknown");
}

#[test]
fn bad_data_that_arrives_between_two_answers_does_not_pass() {
    let mut cluster = soaking(&[on_prometheus()]);
    cluster.prometheus.insert(DATA, Ok(false));
    cluster.wait(11);

    // The answer to failWhen is from just before the scrape, and the other from just after it.
    cluster.prometheus.insert(DATA, Ok(true));
    start_errors(&mut cluster);
    cluster.snapshot.gates.retain(|query, _| query.promql == ERRORS);
    cluster.roll();
    cluster.wait(3);
    assert_eq!((cluster.phase(), &cluster.reboots), (Halted, &vec!["a".to_owned()]));
}

#[test]
fn no_data_or_an_error_holds_the_soak_and_fails_nothing() {
    let down = || Err("connection refused".to_owned());
    for (query, answer, cause) in [
        (DATA, Ok(false), "its promQL query returns nothing"),
        (DATA, down(), "connection refused"),
        (ERRORS, down(), "connection refused"),
    ] {
        let mut cluster = soaking(&[on_objects(), on_prometheus()]);
        let healthy = cluster.prometheus.insert(query, answer).unwrap();
        cluster.wait(30);
        assert_eq!(cluster.message(), format!("check shop holds the soak of a: {cause}"));
        assert_eq!(cluster.condition("Reconciling"), "True/CheckUnknown");

        cluster.prometheus.insert(query, healthy);
        cluster.wait_seconds(6);
        assert_eq!(cluster.reboots, ["a", "b"]);
    }
}

#[test]
fn an_answer_from_before_the_end_of_the_time_ends_no_soak() {
    for query in [DATA, ERRORS, "healthy"] {
        let mut cluster = soaking(&[on_prometheus(), on_objects()]);
        cluster.wait_seconds(598);
        cluster.prometheus.remove(query);
        cluster.expressions.remove(query);
        cluster.wait(1);
        assert_eq!(cluster.reboots, ["a"], "{query}");
    }
}

#[test]
fn an_error_between_false_answers_starts_their_time_again() {
    let mut cluster = soaking(&[on_objects()]);
    for verdict in [broken, |_: &str| Verdict::Unknown("no status".into()), broken] {
        cluster.expressions.insert("healthy", verdict);
        cluster.wait_seconds(100);
        assert!(cluster.status().failures.is_empty());
    }
    cluster.wait_seconds(30);
    assert_eq!(
        cluster.status().failures[0].message,
        "check db failed for 2m: its expression is false for Db shop/main"
    );
}

#[test]
fn a_retried_node_gets_all_of_the_time_again() {
    let mut cluster = soaking(&[on_prometheus(), on_objects()]);
    start_errors(&mut cluster);
    cluster.expressions.insert("healthy", broken);
    cluster.wait_seconds(127);
    assert_eq!(cluster.phase(), Halted);

    cluster.edit(json!({"retryNonce": "again"}));
    cluster.wait_seconds(115);
    assert_eq!(cluster.condition("Reconciling"), "True/CheckFailing");
    cluster.wait_seconds(15);
    assert_eq!(cluster.phase(), Halted);
}

#[test]
fn a_check_fails_only_the_node_that_it_is_false_for_and_may_be_a_gate_too() {
    let group = json!({"name": "default", "soak": "10m", "checks": [on_objects()]});
    let mut gate = on_objects();
    gate["for"] = json!("0s");
    let rollout = json!({"groups": [group], "gates": [gate], "maxFailures": 1});
    let mut cluster = Cluster::new(&["a", "b", "c"], json!({"rollout": rollout}));
    cluster.expressions.insert("healthy", |node| match node {
        "c" => broken(node),
        _ => Verdict::True,
    });
    cluster.roll();
    cluster.expressions.insert("healthy", |node| match node {
        "b" => Verdict::True,
        _ => broken(node),
    });
    cluster.wait(1);
    assert!(cluster.message().starts_with("gate db is closed for c"));
    assert!(cluster.message().contains("; check db fails a if this lasts for 2m"));

    cluster.wait(10);
    let status = cluster.status();
    assert_eq!((status.nodes.done, status.nodes.failed, &*status.failures[0].node), (1, 1, "a"));
}
