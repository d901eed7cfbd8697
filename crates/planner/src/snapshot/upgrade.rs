use std::sync::Arc;

use jiff::Timestamp;
use osupgrade_api::{OSUpgrade, OSUpgradeSpec, OSUpgradeStatus, label};
use osupgrade_catalog::Catalog;

/// An OSUpgrade, with its catalog.
#[derive(Clone, Debug, Default)]
pub struct Upgrade {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: OSUpgradeSpec,
    /// Why the spec cannot be decoded. `spec` then holds defaults, which nothing may act on.
    pub undecodable: Option<String>,
    pub status: OSUpgradeStatus,
    pub catalog: CatalogState,
}

/// The result of reading `spec.catalog`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum CatalogState {
    #[default]
    Loading,
    Ready(Arc<Catalog>),
    /// Its source cannot be read, which may be temporary.
    Unavailable(String),
    /// Its source was read, and does not hold a valid catalog.
    Invalid(String),
}

impl Upgrade {
    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == label::FINALIZER)
    }
}

impl From<OSUpgrade> for Upgrade {
    fn from(OSUpgrade { metadata, spec, status }: OSUpgrade) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.map_or(Timestamp::MAX, |time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            spec,
            status: status.unwrap_or_default(),
            ..Self::default()
        }
    }
}
