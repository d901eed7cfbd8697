//! Groups, approvals and soak times.

use osupgrade_api::UpgradePhase::{Completed, Halted};
use osupgrade_planner::snapshot::Health;
use serde_json::{Value, json};

use crate::cluster::{Cluster, having};

/// `a`, and a canary that comes after it by name and soaks for an hour. `rest` follow its group.
pub(crate) fn node_and_canary(rest: &[Value]) -> Cluster {
    let canary = json!({"name": "canary", "nodeSelector": having("canary"), "soak": "1h"});
    let groups = [&[canary], rest].concat();
    let rollout = json!({"maxUnavailable": 2, "maxFailures": 5, "groups": groups});
    let mut cluster = Cluster::new(&["a", "canary"], json!({"rollout": rollout}));
    cluster.label(&["canary"], "canary");
    cluster
}

#[test]
fn the_rest_wait_for_the_canarys_soak_and_then_for_their_approval() {
    let mut cluster = node_and_canary(&[json!({"name": "rest", "requireApproval": true})]);
    cluster.edit(json!({"approvals": {"rest": "v1.9"}}));
    cluster.roll();
    assert_eq!(cluster.message(), "group canary soaks until 2027-01-01T13:00:00Z");
    assert_eq!((&*cluster.status().summary, cluster.status().nodes.staged), ("0/2", 1));

    cluster.wait(60);
    assert_eq!(cluster.message(), "group rest needs approval: set spec.approvals.rest to v2");
    let groups = cluster.status().groups.iter();
    let groups = groups.map(|g| (&*g.name, &*g.conditions[0].status, &*g.last_applied_version));
    assert_eq!(Vec::from_iter(groups), [("canary", "False", "v2"), ("rest", "True", "")]);

    cluster.edit(json!({"approvals": {"rest": "2"}}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.cordons.join(",")), (Completed, "canary,a".into()));
}

#[test]
fn a_canary_that_turns_unhealthy_in_its_soak_has_failed_for_good() {
    let mut cluster = node_and_canary(&[]);
    cluster.roll();

    cluster.node("canary").health = Health::NotReady;
    cluster.run();
    cluster.node("canary").health = Health::Ready;
    cluster.wait(90);

    assert_eq!((cluster.phase(), &*cluster.condition("Failing")), (Halted, "True/SoakFailed"));
    assert!(cluster.message().contains("no node of group canary succeeded"));
    assert_eq!(cluster.reboots, ["canary"]);
}

#[test]
fn a_mistyped_canary_selector_holds_up_the_rest() {
    let mut cluster = node_and_canary(&[]);
    cluster.node("canary").labels.clear();
    cluster.roll();
    assert_eq!(cluster.condition("Reconciling"), "True/EmptyGroup");
    assert!(
        cluster.message().starts_with("group canary has no node") && cluster.reboots.is_empty()
    );
}

#[test]
fn a_restart_or_a_flap_that_nobody_saw_fails_the_soak() {
    let restart = |cluster: &mut Cluster| cluster.node("canary").boot_id = "boot-3".into();
    let flap = |cluster: &mut Cluster| cluster.node("canary").health_since = Some(cluster.now);
    for mishap in [restart, flap] as [fn(&mut Cluster); 2] {
        for hours_without_a_leader in [0, 2] {
            let mut cluster = node_and_canary(&[]);
            cluster.roll();

            mishap(&mut cluster);
            cluster.now += jiff::SignedDuration::from_hours(hours_without_a_leader);
            cluster.wait(90);

            assert_eq!(
                (&*cluster.condition("Failing"), cluster.reboots.len()),
                ("True/SoakFailed", 1)
            );
        }
    }
}

#[test]
fn a_restart_after_the_soak_fails_nothing() {
    let mut cluster = node_and_canary(&[]);
    cluster.roll();
    cluster.wait(61);
    cluster.node("canary").health_since = Some(cluster.now);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_canary_that_is_retried_by_deleting_its_progress_soaks_again() {
    let mut cluster = node_and_canary(&[]);
    cluster.roll();
    cluster.node("canary").health = Health::NotReady;
    cluster.wait(120);
    cluster.node("canary").health = Health::Ready;

    cluster.progress("canary").deleting = true;
    cluster.wait(59);
    assert_eq!(cluster.message(), "group canary soaks until 2027-01-01T15:00:00Z");
    cluster.wait(2);
    assert_eq!(cluster.reboots, ["canary", "a"]);
}
