//! Gates on objects. The expressions themselves are tested in `crates/observe`.

use jiff::SignedDuration;
use osupgrade_api::UpgradePhase::Completed;
use osupgrade_planner::snapshot::Verdict;
use serde_json::{Value, json};

use crate::cluster::{Cluster, having};

fn gate(span: &str) -> Value {
    let object = json!({"apiVersion": "example.com/v1", "kind": "Db"});
    json!({"name": "db", "object": object, "expression": "healthy", "for": span})
}

fn gated(nodes: &[&str], span: &str, verdict: fn(&str) -> Verdict) -> Cluster {
    let mut cluster = Cluster::new(nodes, json!({"rollout": {"gates": [gate(span)]}}));
    cluster.expressions.insert("healthy", verdict);
    cluster
}

fn open(_node: &str) -> Verdict {
    Verdict::True
}

fn closed(_node: &str) -> Verdict {
    Verdict::False("Db shop/main".into())
}

fn closed_for_a(node: &str) -> Verdict {
    if node == "a" { closed(node) } else { Verdict::True }
}

#[test]
fn a_gate_that_is_closed_for_one_node_holds_no_other() {
    let mut cluster = gated(&["a", "b", "c"], "0s", closed_for_a);
    cluster.snapshot.own_node = Some("b".into());
    cluster.roll();
    assert_eq!(cluster.reboots, ["c", "b"]);
    assert_eq!(
        cluster.message(),
        "gate db is closed for a: its expression is false for Db shop/main"
    );

    cluster.expressions.insert("healthy", open);
    cluster.wait_seconds(6);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn an_error_for_one_node_blocks_that_node_and_says_why() {
    let verdict = |node: &str| match node {
        "a" => Verdict::Unknown("the field rack\nis missing".into()),
        _ => Verdict::True,
    };
    let mut cluster = gated(&["a", "b"], "0s", verdict);
    cluster.roll();
    assert_eq!(cluster.reboots, ["b"]);
    assert_eq!(cluster.message(), "gate db cannot be evaluated: the field rack is missing");
    assert_eq!(cluster.condition("Reconciling"), "True/GateUnknown");
}

#[test]
fn one_read_answers_for_all_nodes() {
    let names: Vec<_> = (0..100).map(|index| format!("n{index}")).collect();
    let mut cluster = gated(&Vec::from_iter(names.iter().map(String::as_str)), "0s", closed);
    cluster.wait(1);
    assert_eq!(cluster.asked.len(), 12, "every five seconds");
    assert!(cluster.cordons.is_empty());
}

#[test]
fn a_pass_from_before_the_last_release_admits_no_node() {
    let mut cluster = gated(&["a", "b"], "0s", open);
    cluster.run();
    cluster.expressions.insert("healthy", closed);
    cluster.roll();
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_gate_that_closes_while_the_slot_is_read_back_stops_the_cordon() {
    let mut cluster = gated(&["a"], "0s", open);
    cluster.machine("a").read_back_hangs = true;
    cluster.wait_seconds(4);
    assert_eq!(cluster.snapshot.locks.by_node.len(), 1);

    cluster.expressions.insert("healthy", closed);
    cluster.machine("a").read_back_hangs = false;
    cluster.roll();
    assert!(cluster.cordons.is_empty() && cluster.snapshot.locks.by_node.is_empty());
}

#[test]
fn the_time_starts_again_after_one_false_answer_a_new_leader_or_a_gap() {
    let interruptions: [fn(&mut Cluster); 3] = [
        |cluster| {
            cluster.expressions.insert("healthy", closed);
            cluster.wait_seconds(6);
            cluster.expressions.insert("healthy", open);
        },
        |cluster| cluster.snapshot.object_gates.clear(),
        |cluster| cluster.now += SignedDuration::from_secs(20),
    ];
    for interrupt in interruptions {
        let mut cluster = gated(&["a"], "5m", open);
        cluster.wait(4);
        interrupt(&mut cluster);
        cluster.wait_seconds(295);
        assert_eq!(
            cluster.message(),
            "gate db is closed for a: its expression has not held for 5m"
        );
        cluster.wait_seconds(20);
        assert_eq!(cluster.reboots, ["a"]);
    }
}

#[test]
fn the_time_runs_on_through_a_long_read_back_and_through_the_turns_of_others() {
    let mut cluster = gated(&["a", "b"], "5m", open);
    cluster.machine("a").read_back_hangs = true;
    cluster.wait(8);
    cluster.machine("a").read_back_hangs = false;
    cluster.wait(2);
    cluster.roll();
    assert_eq!(cluster.reboots, ["a", "b"]);

    cluster.asked.clear();
    cluster.wait(5);
    assert!(cluster.asked.is_empty(), "a finished rollout reads nothing");
}

#[test]
fn a_gate_that_is_never_answered_holds_up_no_other_upgrade() {
    let spec = json!({"nodeSelector": having("here"), "rollout": {"gates": [gate("1m")]}});
    let mut cluster = Cluster::new(&["a", "b"], spec);
    cluster.label(&["a"], "here");
    cluster.label(&["b"], "there");
    cluster.add_upgrade("other", json!({"nodeSelector": having("there")}));
    cluster.roll();
    assert_eq!(cluster.reboots, ["b"]);
}
