//! Everything that talks to the API server, a catalog's source or Prometheus.

mod apply;
mod cache;
mod catalogs;
mod events;
pub(crate) mod lease;
mod ledger;
pub(crate) mod metrics;
pub(crate) mod preview;
pub(crate) mod prometheus;
mod read;
pub(crate) mod reconcile;

use kube::{Api, Client, Resource};
use osupgrade_service::{CallError, deadline};

use self::cache::Cached;

/// How many calls are in flight at once.
const CONCURRENCY: usize = 16;

/// A call that failed, with what it was for.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SyncError {
    #[error("cannot {what}: {cause}")]
    Call { what: String, cause: CallError },
    #[error(
        "the claim {key} in the ConfigMap {} cannot be read: {cause}; delete the ConfigMap, and it \
         is rebuilt from the nodes",
        ledger::NAME
    )]
    Ledger { key: String, cause: serde_json::Error },
}

impl SyncError {
    fn to(what: impl Into<String>) -> impl FnOnce(CallError) -> Self {
        move |cause| Self::Call { what: what.into(), cause }
    }

    /// Whether the object was no longer as the plan saw it, which calls for a new look and no alarm.
    fn is_stale(&self) -> bool {
        matches!(self, Self::Call { cause, .. } if cause.is_conflict() || cause.is_not_found())
    }
}

/// Reads one cluster-scoped object, past any cache.
async fn get<T: Cached>(client: &Client, name: &str) -> Result<Option<T>, SyncError> {
    let found = deadline(Api::all(client.clone()).get_opt(name)).await;
    let found = found.map_err(SyncError::to(format!("read {} {name}", T::Object::kind(&()))))?;
    Ok(found.map(T::trim))
}
