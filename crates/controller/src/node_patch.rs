use k8s_openapi::api::core::v1::Taint;
use osupgrade_api::label;
use osupgrade_observe::decode::node::{LOCK_ANNOTATION, OUTDATED_TAINT, Place, place_of};
use osupgrade_planner::snapshot::{DisruptionProtection, ManagedNodeFields, Node};
use serde_json::{Value, json};

/// The merge patch that gives `node` these fields, and touches nothing else.
pub(crate) fn node_patch(node: &Node, new: &ManagedNodeFields) -> Value {
    let old = &node.managed;
    let mut patch = json!({"metadata": {"annotations": {
        LOCK_ANNOTATION: new.lock.as_ref().map(|annotation| json!(annotation).to_string()),
        label::CORDONED_BY: new.cordoned_by,
    }}});
    let is_changed = |p: &&DisruptionProtection| new.protections.get(p) != old.protections.get(p);
    for protection in DisruptionProtection::ALL.iter().filter(is_changed) {
        let (map, key) = match place_of(*protection) {
            Place::Label(key) => ("labels", key),
            Place::Annotation(key) => ("annotations", key),
        };
        patch["metadata"][map][key] = json!(new.protections.get(protection));
    }
    if new.unschedulable != old.unschedulable {
        patch["spec"]["unschedulable"] = json!(new.unschedulable.then_some(true));
    }
    if new.outdated != old.outdated {
        let ours = new.outdated.then(|| Taint {
            key: OUTDATED_TAINT.into(),
            effect: "PreferNoSchedule".into(),
            ..Taint::default()
        });
        patch["spec"]["taints"] = json!(node.taints.iter().chain(&ours).collect::<Vec<_>>());
    }
    patch
}
