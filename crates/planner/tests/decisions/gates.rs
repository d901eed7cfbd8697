//! Gates. The end-to-end suite has the queries themselves, against a real Prometheus.

use osupgrade_api::UpgradePhase::Completed;
use osupgrade_planner::snapshot::{Health, PodOwner};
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
fn a_gate_that_closes_while_the_slot_is_read_back_stops_the_cordon() {
    let mut cluster = Cluster::new(&["a"], json!({"rollout": {"gates": [gate("calm")]}}));
    cluster.machine("a").read_back_hangs = true;
    cluster.prometheus.insert("calm", Ok(true));
    cluster.wait(5);

    cluster.prometheus.insert("calm", Ok(false));
    cluster.machine("a").read_back_hangs = false;
    cluster.roll();

    assert!(cluster.cordons.is_empty());
    assert_eq!(cluster.message(), "gate calm is closed: its query returns nothing");
}

#[test]
fn an_open_gate_does_not_make_the_status_flap_while_a_pod_holds_the_node() {
    let mut cluster = Cluster::new(&["a"], json!({"rollout": {"gates": [gate("calm")]}}));
    cluster.prometheus.insert("calm", Ok(true));
    cluster.add_node("spare", "v2");
    cluster.add_pod("bare", "a").owner = PodOwner::None;
    cluster.run();

    cluster.now += jiff::SignedDuration::from_secs(6);
    cluster.pass();

    assert_eq!(cluster.condition("Reconciling"), "True/PodNotEvictable");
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

/// `a` and `b` have reached v2, and are to go back to v1 while both gates are closed.
fn rolled_back(fields: Value) -> Cluster {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.roll();
    cluster.reboots.clear();
    roll_back(&mut cluster, fields);
    cluster
}

fn roll_back(cluster: &mut Cluster, fields: Value) {
    let alerts = json!({"name": "alerts", "promQL": "alerts", "skipOnRollback": true});
    let rollout = json!({"gates": [alerts, gate("storage")]});
    cluster.prometheus.extend([("alerts", Ok(false)), ("storage", Ok(false))]);
    cluster.edit(json!({"desiredVersion": "v1", "allowDowngradeTo": "v1", "rollout": rollout}));
    cluster.edit(fields);
    cluster.roll();
}

#[test]
fn gates_hold_on_the_way_back_unless_they_are_exempt() {
    let mut cluster = rolled_back(json!({}));
    assert_eq!(cluster.message(), "gate storage is closed: its query returns nothing");

    cluster.prometheus.insert("storage", Ok(true));
    cluster.wait(1);
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Completed, 2));
}

#[test]
fn all_gates_can_be_skipped_for_one_rollback() {
    assert_eq!(rolled_back(json!({"skipGatesOnRollbackTo": "v1"})).reboots.len(), 2);
    assert_eq!(rolled_back(json!({"skipGatesOnRollbackTo": "v0"})).reboots.len(), 0);
}

#[test]
fn a_node_that_failed_on_the_bad_release_goes_back_whatever_the_gates() {
    for fails_its_soak in [true, false] {
        let rollout = json!({"groups": [{"name": "all", "soak": "1h"}]});
        let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": rollout}));
        cluster.run();
        cluster.end_reboots();
        if fails_its_soak {
            cluster.end_reboots();
        }
        cluster.node("b").health = Health::NotReady;
        cluster.end_reboots();
        cluster.reboots.clear();

        roll_back(&mut cluster, json!({}));
        cluster.node("b").health = Health::Ready;
        cluster.roll();

        assert_eq!(cluster.reboots, ["b"]);
    }
}

#[test]
fn only_a_node_that_is_going_back_skips_a_gate() {
    let alerts = json!({"name": "alerts", "promQL": "alerts", "skipOnRollback": true});
    let spec = json!({"allowDowngradeTo": "v2", "skipGatesOnRollbackTo": "v2", "rollout": {"gates": [alerts]}});
    let mut cluster = Cluster::new(&["a", "b"], spec);
    cluster.add_node("newer", "v3");
    cluster.prometheus.insert("alerts", Ok(false));
    cluster.roll();
    assert_eq!(cluster.reboots, ["newer"]);
}
