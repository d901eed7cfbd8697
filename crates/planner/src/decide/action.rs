use std::collections::BTreeMap;

use osupgrade_api::{Hook, OSUpgradeProgressSpec, RollbackStatus};

use crate::snapshot::{
    ControllerState, ImageUrls, JobRef, ManagedNodeFields, NodeLock, TurnOutcome,
};

/// One write for the controller to attempt. If it has a `resource_version`, it must fail if the
/// object is no longer at that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    SetUpgradeFinalizer {
        name: String,
        resource_version: String,
        present: bool,
    },
    /// Writes `status.rollback` alone.
    SetRollback {
        name: String,
        resource_version: String,
        rollback: Option<RollbackStatus>,
    },
    /// With our finalizer, and owned by the OSUpgrade in `spec.sourceRef`, whose UID is `owner`.
    CreateProgress {
        name: String,
        owner: String,
        spec: OSUpgradeProgressSpec,
        state: ControllerState,
    },
    UpdateProgress {
        name: String,
        resource_version: String,
        spec: OSUpgradeProgressSpec,
        state: ControllerState,
    },
    DeleteProgress {
        name: String,
        resource_version: String,
    },
    RemoveProgressFinalizer {
        name: String,
        resource_version: String,
    },
    WriteLocks {
        resource_version: String,
        by_node: BTreeMap<String, NodeLock>,
    },
    PatchNode {
        name: String,
        resource_version: String,
        fields: ManagedNodeFields,
    },
    WriteImageUrls(ImageUrls),
    Evict {
        node: String,
        namespace: String,
        name: String,
        uid: String,
    },
    CreateJob(NewJob),
    /// Sets the Job's `ttlSecondsAfterFinished`, so that Kubernetes deletes it in time.
    ExpireJob {
        job: JobRef,
        ttl_seconds: i64,
        suspend: bool,
    },
}

/// A Job to make from the template of a hook.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NewJob {
    pub job: JobRef,
    pub hook: Hook,
    pub node: String,
    pub upgrade: String,
    pub version: String,
    pub outcome: Option<TurnOutcome>,
}
