use std::collections::BTreeMap;

use osupgrade_api::OSUpgradeProgressSpec;

use crate::snapshot::{ControllerState, ImageUrls, ManagedNodeFields, NodeLock};

/// One write for the controller to attempt. It must fail if the object is no longer at
/// `resource_version`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    SetUpgradeFinalizer {
        name: String,
        resource_version: String,
        present: bool,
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
}
