//! What a Node carries while it is locked. Whatever was there before is left as it was, or put back.

use std::collections::BTreeSet;

use crate::snapshot::{
    ClusterSnapshot, DisruptionProtection, LockAnnotation, ManagedNodeFields, NodeLock,
};

const ON: &str = "true";

pub(super) fn is_annotated(fields: &ManagedNodeFields, lock: &NodeLock) -> bool {
    fields.lock.as_ref().is_some_and(|annotation| annotation.id == lock.id)
}

/// Whether the Node carries anything that only a locked Node should.
pub(super) fn looks_locked(fields: &ManagedNodeFields) -> bool {
    fields.lock.is_some() || fields.cordoned_by.is_some()
}

/// The protections that a cordon would add. A cluster's only node stays in its load balancers, since
/// no other could serve.
pub(super) fn missing_protections(
    cluster: &ClusterSnapshot,
    fields: &ManagedNodeFields,
) -> BTreeSet<DisruptionProtection> {
    let is_missing = |protection: &DisruptionProtection| match protection {
        // This label counts whatever its value. The autoscalers' annotations count only as "true".
        DisruptionProtection::LoadBalancer => {
            cluster.nodes.len() > 1 && !fields.protections.contains_key(protection)
        }
        _ => fields.protections.get(protection).is_none_or(|value| value != ON),
    };
    DisruptionProtection::ALL.into_iter().filter(is_missing).collect()
}

/// The Node's annotation. If someone has removed or garbled that on a cordoned Node, what the lock
/// says that the cordon added stands in for it.
fn annotation(fields: &ManagedNodeFields, lock: &NodeLock) -> LockAnnotation {
    let mut annotation = fields.lock.clone().unwrap_or_default();
    if annotation.id.is_empty() && (fields.unschedulable || fields.cordoned_by.is_some()) {
        let is_on = |p: &&DisruptionProtection| fields.protections.get(p).is_some_and(|v| v == ON);
        annotation.added.extend(lock.adds.iter().filter(is_on));
    }
    annotation
}

/// With the lock's annotation, which by itself changes nothing for the node's pods.
pub(super) fn annotated(fields: &ManagedNodeFields, lock: &NodeLock) -> ManagedNodeFields {
    let lock = Some(LockAnnotation { id: lock.id.clone(), ..annotation(fields, lock) });
    ManagedNodeFields { lock, ..fields.clone() }
}

/// With the hooks that the lock owes in its annotation.
pub(super) fn owing(mut fields: ManagedNodeFields, lock: &NodeLock) -> ManagedNodeFields {
    let annotation = fields.lock.get_or_insert_default();
    (annotation.id, annotation.owed) = (lock.id.clone(), lock.hooks.owed.clone());
    fields
}

pub(super) fn cordoned(
    cluster: &ClusterSnapshot,
    fields: &ManagedNodeFields,
    lock: &NodeLock,
) -> ManagedNodeFields {
    let mut new = fields.clone();
    if !new.unschedulable {
        (new.unschedulable, new.cordoned_by) = (true, Some(lock.upgrade.clone()));
    }
    for protection in missing_protections(cluster, fields) {
        let earlier = new.protections.insert(protection, ON.into());
        let annotation = new.lock.get_or_insert_default();
        annotation.added.insert(protection);
        annotation.replaced.extend(earlier.map(|value| (protection, value)));
    }
    new
}

pub(super) fn restored(fields: &ManagedNodeFields, lock: &NodeLock) -> ManagedNodeFields {
    let LockAnnotation { added, replaced, .. } = annotation(fields, lock);
    let mut protections = fields.protections.clone();
    protections.retain(|protection, _| !added.contains(protection));
    protections.extend(replaced);
    ManagedNodeFields {
        lock: None,
        unschedulable: fields.unschedulable && fields.cordoned_by.is_none(),
        cordoned_by: None,
        protections,
        outdated: false,
    }
}
