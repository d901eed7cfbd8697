//! What a Node carries while it is locked. Whatever was there before is left as it was.

use crate::snapshot::{DisruptionProtection, LockAnnotation, ManagedNodeFields, NodeLock};

pub(super) fn is_annotated(fields: &ManagedNodeFields, lock: &NodeLock) -> bool {
    fields.lock.as_ref().is_some_and(|annotation| annotation.id == lock.id)
}

/// Whether the Node carries anything that only a locked Node should.
pub(super) fn looks_locked(fields: &ManagedNodeFields) -> bool {
    fields.lock.is_some() || fields.cordoned_by.is_some()
}

/// With the lock's annotation, which by itself changes nothing for the node's pods.
pub(super) fn annotated(fields: &ManagedNodeFields, lock: &NodeLock) -> ManagedNodeFields {
    let earlier = fields.lock.clone().unwrap_or_default();
    let lock = Some(LockAnnotation { id: lock.id.clone(), ..earlier });
    ManagedNodeFields { lock, ..fields.clone() }
}

/// Cordoned and protected. A cluster's only node stays in its load balancers: no other could serve.
pub(super) fn cordoned(
    fields: &ManagedNodeFields,
    lock: &NodeLock,
    is_only_node: bool,
) -> ManagedNodeFields {
    let mut fields = fields.clone();
    if !fields.unschedulable {
        (fields.unschedulable, fields.cordoned_by) = (true, Some(lock.upgrade.clone()));
    }
    for protection in DisruptionProtection::ALL {
        let wanted = !(is_only_node && protection == DisruptionProtection::LoadBalancer);
        if wanted && fields.protections.insert(protection) {
            fields.lock.get_or_insert_default().added.insert(protection);
        }
    }
    fields
}

pub(super) fn restored(fields: &ManagedNodeFields) -> ManagedNodeFields {
    let added = fields.lock.clone().unwrap_or_default().added;
    ManagedNodeFields {
        lock: None,
        unschedulable: fields.unschedulable && fields.cordoned_by.is_none(),
        cordoned_by: None,
        protections: &fields.protections - &added,
        outdated: false,
    }
}
