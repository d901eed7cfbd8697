//! Gates. The end-to-end suite has the queries themselves, against a real Prometheus.

use osupgrade_api::UpgradePhase::Completed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, having};

fn gate(query: &str) -> Value {
    json!({"name": query, "promQL": query})
}

#[test]
fn a_gate_that_is_closed_or_broken_blocks_and_is_asked_again() {
    let mut cluster = Cluster::new(&["a"], json!({"rollout": {"gates": [gate("calm")]}}));
    cluster.prometheus.insert("calm", Ok(false));
    cluster.wait(1);
    assert_eq!(cluster.message(), "gate calm is closed: its query returns nothing");
    assert_eq!(cluster.asked.len(), 12, "every five seconds");

    cluster.prometheus.insert("calm", Err("parse error".into()));
    cluster.wait(1);
    assert_eq!(cluster.message(), "gate calm cannot be evaluated: parse error");
    assert!(cluster.cordons.is_empty());

    cluster.prometheus.insert("calm", Ok(true));
    cluster.wait(1);
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_pass_from_before_the_last_release_admits_no_node() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"gates": [gate("calm")]}}));
    cluster.prometheus.insert("calm", Ok(true));
    cluster.run();

    cluster.prometheus.insert("calm", Ok(false));
    cluster.roll();

    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_pass_that_is_several_seconds_old_admits_no_node() {
    let rollout = json!({"maxUnavailable": 2, "gates": [gate("calm")]});
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": rollout}));
    cluster.machine("b").download_hangs = true;
    cluster.prometheus.insert("calm", Ok(true));
    cluster.wait_seconds(4);

    cluster.prometheus.insert("calm", Ok(false));
    cluster.machine("b").download_hangs = false;
    cluster.run();

    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_gate_that_is_slow_to_answer_holds_up_no_other_upgrade() {
    let spec = json!({"nodeSelector": having("here"), "rollout": {"gates": [gate("slow")]}});
    let mut cluster = Cluster::new(&["a", "b"], spec);
    cluster.label(&["a"], "here");
    cluster.label(&["b"], "there");
    cluster.add_upgrade("other", json!({"nodeSelector": having("there")}));

    cluster.roll();

    assert_eq!(cluster.reboots, ["b"]);
    assert_eq!(cluster.status_of("other").phase, Some(Completed));
}
