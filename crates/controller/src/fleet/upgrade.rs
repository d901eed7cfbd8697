use std::sync::Arc;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use osupgrade_api::{OSUpgrade, OSUpgradeSpec, OSUpgradeStatus};
use osupgrade_catalog::Catalog;
use serde::Deserialize;
use serde_json::Value;

/// An OSUpgrade, with its catalog.
#[derive(Clone, Debug, Default)]
pub struct Upgrade {
    pub name: String,
    pub uid: String,
    pub revision: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: OSUpgradeSpec,
    /// Why the spec cannot be decoded. `spec` then holds defaults, which nothing may act on.
    pub unreadable: Option<String>,
    pub status: OSUpgradeStatus,
    pub source: Source,
}

/// What became of reading `spec.catalog`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Loading,
    Ready(Arc<Catalog>),
    /// It could not be had, which may pass.
    Unavailable(String),
    /// It was had, and is no catalog.
    Invalid(String),
}

/// An OSUpgrade as served, so that a spec that cannot be decoded can still get a status.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = OSUpgrade)]
pub(crate) struct UpgradeObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<UpgradeObject> for Upgrade {
    fn from(object: UpgradeObject) -> Self {
        let spec = serde_json::from_value::<OSUpgradeSpec>(object.spec);
        let unreadable = spec.as_ref().err().map(ToString::to_string);
        let status = serde_json::from_value(object.status).ok();
        let spec = spec.unwrap_or_default();
        Self { unreadable, ..OSUpgrade { metadata: object.metadata, spec, status }.into() }
    }
}

impl From<OSUpgrade> for Upgrade {
    fn from(OSUpgrade { metadata, spec, status }: OSUpgrade) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            revision: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.map_or(Timestamp::MAX, |time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            spec,
            unreadable: None,
            status: status.unwrap_or_default(),
            source: Source::Loading,
        }
    }
}
