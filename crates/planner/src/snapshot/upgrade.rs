use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{OSUpgrade, OSUpgradeSpec, OSUpgradeStatus, label};
use osupgrade_catalog::Catalog;

use super::query::{Needs, Query};
use super::stale_catalog::StaleCatalog;
use super::time::after;

/// How old a catalog may be when work starts on its word.
const RECENT: Duration = Duration::from_secs(10);

/// An OSUpgrade, with its catalog.
#[derive(Clone, Debug, Default)]
pub struct Upgrade {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: OSUpgradeSpec,
    /// Why the spec cannot be decoded. `spec` then has only its `nodeSelector` and `priority`, so
    /// that the OSUpgrade keeps its nodes. The rest are defaults, which nothing may act on.
    pub undecodable: Option<String>,
    /// The field manager of `desiredVersion` or `channel`. Of several, it is the last to have written.
    pub target_manager: String,
    pub status: OSUpgradeStatus,
    pub catalog: CatalogState,
    /// When its source was last asked. It is `None` for an inline one, which is always current.
    pub catalog_read: Option<CatalogRead>,
    /// Set if `catalog` is a copy, because its source is down.
    pub stale_catalog: Option<StaleCatalog>,
    /// Why the copy for `maxStale` cannot be stored.
    pub catalog_copy_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CatalogRead {
    pub started: Timestamp,
    pub ended: Timestamp,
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

impl CatalogState {
    pub(crate) fn ready(&self) -> Option<&Catalog> {
        match self {
            Self::Ready(catalog) => Some(catalog),
            _ => None,
        }
    }
}

impl Upgrade {
    /// When the catalog stops being recent enough to start work on. An inline one never does.
    pub(crate) fn catalog_expires(&self) -> Option<Timestamp> {
        self.catalog_read.map(|read| after(read.ended, RECENT))
    }

    /// Requires a recent catalog, whose read also began no earlier than `since`.
    pub(crate) fn require_recent_catalog(
        &self,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(), Needs> {
        let is_too_early = self.catalog_read.is_some_and(|read| Some(read.started) < since);
        match is_too_early || self.catalog_expires().is_some_and(|expires| now >= expires) {
            true => Err(Query::Catalog(self.name.clone()).into()),
            false => Ok(()),
        }
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == label::FINALIZER)
    }
}

impl From<OSUpgrade> for Upgrade {
    fn from(OSUpgrade { metadata, spec, status }: OSUpgrade) -> Self {
        let field = if spec.channel.is_empty() { "f:desiredVersion" } else { "f:channel" };
        let managers = metadata.managed_fields.into_iter().flatten().filter(|entry| {
            entry.fields_v1.as_ref().is_some_and(|owned| owned.0["f:spec"].get(field).is_some())
        });
        let last = managers.max_by_key(|entry| entry.time.clone());
        Self {
            target_manager: last.and_then(|entry| entry.manager).unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            spec,
            status: status.unwrap_or_default(),
            ..Self::default()
        }
    }
}
