use kube::api::ObjectMeta;
use osupgrade_api::{OSUpgrade, OSUpgradeSpec};
use osupgrade_planner::snapshot::Upgrade;
use serde::Deserialize;
use serde_json::Value;

/// An OSUpgrade with its spec still as JSON, so that one which cannot be decoded can get a status.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = OSUpgrade)]
pub struct UpgradeObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<UpgradeObject> for Upgrade {
    fn from(object: UpgradeObject) -> Self {
        let spec = serde_json::from_value::<OSUpgradeSpec>(object.spec);
        let undecodable = spec.as_ref().err().map(ToString::to_string);
        let status = serde_json::from_value(object.status).ok();
        let spec = spec.unwrap_or_default();
        Self { undecodable, ..OSUpgrade { metadata: object.metadata, spec, status }.into() }
    }
}
