//! The calls that are failing. Each backs off by itself, so that it slows down no other work.

use std::collections::BTreeMap;
use std::time::Duration;

use osupgrade_planner::snapshot::{ClusterSnapshot, JobRef, NodeLock, Query};
use osupgrade_planner::{Action, NewJob};
use osupgrade_service::Backoff;
use tokio::time::Instant;

/// Long enough to spare the API server, and short enough to go on soon after it is back.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// What a call is about, such that the same call in a later pass compares equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    /// The periodic read of the locks and of the API server's version.
    Resync,
    Query(Query),
    WriteLocks,
    WriteUpgrade(String),
    WriteStatus(String),
    WriteProgress {
        name: String,
        upgrade: String,
    },
    WriteNode(String),
    WriteImageUrls,
    ReadCatalogCopies,
    WriteCatalogCopies,
    WriteJob(JobRef),
    Evict {
        node: String,
        uid: String,
    },
}

impl Call {
    pub(crate) fn of(action: &Action, cluster: &ClusterSnapshot) -> Self {
        match action.clone() {
            Action::SetUpgradeFinalizer { name, .. } | Action::SetRollback { name, .. } => {
                Self::WriteUpgrade(name)
            }
            Action::CreateProgress { name, spec, .. } => {
                Self::WriteProgress { name, upgrade: spec.source_ref.name }
            }
            Action::UpdateProgress { name, .. }
            | Action::DeleteProgress { name, .. }
            | Action::RemoveProgressFinalizer { name, .. } => {
                let upgrade = cluster.progresses[&name].spec.source_ref.name.clone();
                Self::WriteProgress { name, upgrade }
            }
            Action::WriteLocks { .. } => Self::WriteLocks,
            Action::PatchNode { name, .. } => Self::WriteNode(name),
            Action::WriteImageUrls(_) => Self::WriteImageUrls,
            Action::CreateJob(NewJob { job, .. }) | Action::ExpireJob { job, .. } => {
                Self::WriteJob(job)
            }
            Action::Evict { node, uid, .. } => Self::Evict { node, uid },
        }
    }

    /// The OSUpgrades whose status should say that this call keeps failing.
    pub(crate) fn concerns<'a>(&'a self, cluster: &'a ClusterSnapshot) -> Vec<&'a String> {
        let all = || cluster.upgrades.keys().collect();
        match self {
            Self::WriteUpgrade(upgrade)
            | Self::WriteStatus(upgrade)
            | Self::WriteProgress { upgrade, .. } => {
                vec![upgrade]
            }
            Self::WriteNode(node)
            | Self::Evict { node, .. }
            | Self::Query(Query::Fresh(node) | Query::Pods(node)) => {
                let own = cluster.progresses.values().filter(|p| p.spec.node_name == *node);
                let upgrades: Vec<_> = own.map(|p| &p.spec.source_ref.name).collect();
                // A node that is in no rollout is read for the sake of others, as their peer.
                if upgrades.is_empty() { all() } else { upgrades }
            }
            Self::WriteJob(job) | Self::Query(Query::Job(job)) => {
                let runs_it = |lock: &&NodeLock| {
                    lock.hooks.running.as_ref().is_some_and(|r| r.job == job.name)
                };
                cluster.locks.by_node.values().filter(runs_it).map(|lock| &lock.upgrade).collect()
            }
            Self::Query(Query::CronJob(_)) => {
                let with_hooks = cluster.upgrades.values().filter(|u| !u.spec.hooks.is_empty());
                with_hooks.map(|upgrade| &upgrade.name).collect()
            }
            Self::Resync | Self::WriteLocks => all(),
            // The planner goes on without these, or names them in the wait of the node concerned.
            Self::Query(_) | Self::WriteImageUrls => Vec::new(),
            // These hold up nothing, and the status names them by itself.
            Self::ReadCatalogCopies | Self::WriteCatalogCopies => Vec::new(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Retries {
    failing: BTreeMap<Call, Failing>,
    has_failed_in_this_pass: bool,
}

struct Failing {
    error: String,
    /// One failure is routine. From the second on, the status reports it.
    is_repeated: bool,
    backoff: Backoff,
    due: Instant,
    is_wanted_in_this_pass: bool,
}

impl Retries {
    /// Notes that this pass wants the call, and returns whether it may be made now.
    pub(crate) fn admit(&mut self, call: &Call) -> bool {
        self.failing.get_mut(call).is_none_or(|failing| {
            failing.is_wanted_in_this_pass = true;
            failing.due <= Instant::now()
        })
    }

    pub(crate) fn record(&mut self, call: Call, outcome: Result<(), String>) {
        let earlier = self.failing.remove(&call);
        let Err(error) = outcome else { return };
        // An outage fails many calls at once, and again and again. One line is enough for it.
        let is_new = earlier.as_ref().is_none_or(|earlier| earlier.error != error);
        if is_new && !self.has_failed_in_this_pass {
            tracing::warn!(error, "a call failed; retrying");
        }
        self.has_failed_in_this_pass = true;
        let is_repeated = earlier.is_some();
        let mut backoff = earlier.map(|earlier| earlier.backoff).unwrap_or_default();
        let due = Instant::now() + backoff.next_delay().min(LONGEST_DELAY);
        let failing = Failing { error, is_repeated, backoff, due, is_wanted_in_this_pass: true };
        self.failing.insert(call, failing);
    }

    /// Forgets the calls that the pass no longer wanted, and returns whether any failed in it.
    pub(crate) fn end_pass(&mut self) -> bool {
        self.failing.retain(|_, failing| std::mem::take(&mut failing.is_wanted_in_this_pass));
        std::mem::take(&mut self.has_failed_in_this_pass)
    }

    /// The last error of a call that is failing.
    pub(crate) fn error(&self, call: &Call) -> Option<&String> {
        self.failing.get(call).map(|failing| &failing.error)
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.failing.values().map(|failing| failing.due).min()
    }

    /// The calls that have failed more than once in a row, each with its last error.
    pub(crate) fn repeated(&self) -> impl Iterator<Item = (&Call, &String)> {
        let repeated = self.failing.iter().filter(|(_, failing)| failing.is_repeated);
        repeated.map(|(call, failing)| (call, &failing.error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_call_waits_alone_and_is_forgotten_once_no_pass_wants_it() {
        let (mut retries, call) = (Retries::default(), Call::WriteNode("a".into()));
        retries.record(call.clone(), Err("refused".into()));
        assert_eq!(retries.repeated().count(), 0);
        (0..9).for_each(|_| retries.record(call.clone(), Err("refused".into())));
        assert!(retries.end_pass());

        assert!(!retries.admit(&call) && retries.admit(&Call::WriteNode("b".into())));
        assert!(!retries.end_pass());
        assert_eq!(Vec::from_iter(retries.repeated()), [(&call, &"refused".to_owned())]);

        retries.end_pass();
        assert_eq!(retries.next_due(), None);
    }
}
