//! What the planner can ask for. No watch covers these things, so they are read when needed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use osupgrade_api::{CronJobRef, Duration, Gate};

use super::hooks::JobRef;
use super::object_gate::ObjectQuery;

/// One thing to find out. Each variant names the field of the snapshot that gets the answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    /// `freshly_read`: read this Node, its OSUpgradeProgresses and their OSUpgrades from the API
    /// server, and then the locks. If the locks have changed meanwhile, no node counts as read.
    Fresh(String),
    /// `pods`: list the pods of this node.
    Pods(String),
    /// `pdbs`: list all PodDisruptionBudgets.
    Pdbs,
    /// `attachments`: list the VolumeAttachments of this node.
    Attachments(String),
    /// `daemon_sets`: read the DaemonSet of this `namespace/name`.
    DaemonSet(String),
    /// `cron_jobs`: read the template of a hook.
    CronJob(CronJobRef),
    /// `jobs`: read the Job of a hook.
    Job(JobRef),
    /// `api_server`: read its version.
    ApiServerVersion,
    /// `image_urls`: read their Secret.
    ImageUrls,
    /// `catalog` of the OSUpgrade of this name: read it anew, in the background.
    Catalog(String),
    /// `gates`: ask Prometheus. The answer comes in the background, to a later plan.
    PromQl(PromQuery),
    /// `object_gates`: read a gate's objects, and evaluate its expression for each of these nodes. The
    /// answer comes in the background too.
    Objects { query: ObjectQuery, nodes: Vec<String> },
}

/// Asks whether `promql` has returned something all through the last `span`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PromQuery {
    pub promql: String,
    pub span: Duration,
}

impl PromQuery {
    pub(crate) fn of(gate: &Gate) -> Self {
        Self { promql: gate.prom_ql.clone(), span: gate.for_ }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateAnswer {
    pub asked: Timestamp,
    pub answered: Timestamp,
    /// `Err` is why Prometheus could not say.
    pub passes: Result<bool, String>,
}

/// The volumes that a CSI driver still has attached to one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachments {
    pub at: Timestamp,
    pub items: Vec<Attachment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    /// The name of the PersistentVolume.
    pub volume: String,
    /// The PersistentVolumeClaim that it is bound to, as `namespace/name`.
    pub claim: Option<String>,
}

/// The Secret with the image URLs that have a password or a query.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ImageUrls {
    pub resource_version: String,
    pub by_key: BTreeMap<String, String>,
}

/// Shows only the keys, so that no log can get a URL.
impl std::fmt::Debug for ImageUrls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.by_key.keys()).finish()
    }
}

/// The queries that must be answered before a question about the snapshot can be. It is the `Err`
/// of such questions, so that `?` hands it to the caller.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Needs(pub(crate) BTreeSet<Query>);

impl From<Query> for Needs {
    fn from(query: Query) -> Self {
        Self([query].into())
    }
}

impl Needs {
    /// Every answer, or all that any of the questions needs, so that it is read in one round.
    pub(crate) fn all<T>(
        answers: impl IntoIterator<Item = Result<T, Self>>,
    ) -> Result<Vec<T>, Self> {
        let (mut found, mut needs) = (Vec::new(), Self::default());
        for answer in answers {
            match answer {
                Ok(value) => found.push(value),
                Err(more) => needs.0.extend(more.0),
            }
        }
        if needs.0.is_empty() { Ok(found) } else { Err(needs) }
    }
}
