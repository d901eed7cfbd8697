//! Where each rollout in the history came from.

use osupgrade_api::OSUpgrade;
use osupgrade_planner::snapshot::Upgrade;
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn an_entry_keeps_the_versions_before_it_and_who_set_it_and_tells_a_rollback() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"desiredVersion": "v3"}));
    cluster.add_node("c", "v2");
    cluster.upgrade().target_manager = "flux".into();
    cluster.roll();
    cluster.upgrade().target_manager = "kubectl-edit".into();
    cluster.run();
    cluster.edit(json!({"desiredVersion": "v2", "allowDowngradeTo": "v2"}));
    cluster.roll();

    let history = cluster.status().version.history.iter();
    let history: Vec<_> = history.map(|e| (e.from.join(" "), &*e.set_by, e.rollback)).collect();
    assert_eq!(history, [("v3".into(), "kubectl-edit", true), ("v2 v1".into(), "flux", false)]);
}

#[test]
fn the_manager_of_the_target_is_the_one_that_owns_its_field() {
    let entry = |manager, day, field: &str| {
        let time = format!("2027-01-0{day}T00:00:00Z");
        json!({"manager": manager, "time": time, "fieldsV1": {"f:spec": {field: {}}}})
    };
    let managers = [entry("flux", 1, "f:channel"), entry("kubectl-patch", 2, "f:paused")];
    let spec = json!({"channel": "stable", "catalog": {}});
    let upgrade = json!({"metadata": {"managedFields": managers}, "spec": spec});
    let upgrade: OSUpgrade = serde_json::from_value(upgrade).unwrap();
    assert_eq!(Upgrade::from(upgrade).target_manager, "flux");
}
