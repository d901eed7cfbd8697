use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_catalog::KubernetesVersion;

use super::locks::DisruptionLocks;
use super::node::Node;
use super::pod::{Eviction, Pdb, PodList};
use super::progress::NodeProgress;
use super::query::{GateAnswer, Needs, PromQuery, Query};
use super::time::after;
use super::upgrade::Upgrade;

/// How long lists of pods, and the answers to evictions and gates, are kept.
const KEEP_ANSWERS: Duration = Duration::from_secs(30);

/// The planner's whole input. Any of it may be out of date, except as `freshly_read` and
/// `watch_confirmed_locks` say.
#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    /// By name, as are `nodes` and `progresses`.
    pub upgrades: BTreeMap<String, Upgrade>,
    pub nodes: BTreeMap<String, Node>,
    pub progresses: BTreeMap<String, NodeProgress>,
    pub locks: DisruptionLocks,
    /// When this controller last saw a lock freed. Gates are asked again after that.
    pub last_unlock: Option<Timestamp>,
    /// The nodes whose Node, OSUpgradeProgresses and OSUpgrades were read from the API server while
    /// `locks` stayed as it is here. A name that is in this set and not in `nodes` is really gone.
    pub freshly_read: BTreeSet<String>,
    /// By node, the lock id in its annotation as the watch of Nodes last delivered it. A watch
    /// delivers in order, so once it has delivered our own write, `nodes` has everything that
    /// happened to any Node before that write.
    pub watch_confirmed_locks: BTreeMap<String, String>,
    /// By node, for those that the planner asked about. A list is never older than the fresh read
    /// of its node.
    pub pods: BTreeMap<String, PodList>,
    /// The last attempt to evict each pod, by the pod's UID.
    pub evictions: BTreeMap<String, Eviction>,
    /// Every PodDisruptionBudget, if the planner asked in this pass.
    pub pdbs: Option<Vec<Pdb>>,
    pub gates: BTreeMap<PromQuery, GateAnswer>,
    pub api_server: Option<KubernetesVersion>,
    /// The node that this controller runs on.
    pub own_node: Option<String>,
    /// Why the controller's calls keep failing, if they do.
    pub sync_error: Option<String>,
}

impl ClusterSnapshot {
    /// Forgets the answers that held only for the last pass, and those that nothing has renewed.
    pub fn begin_pass(&mut self, now: Timestamp) {
        self.freshly_read.clear();
        self.pdbs = None;
        self.watch_confirmed_locks.retain(|node, _| self.nodes.contains_key(node));
        let is_recent = |at| now < after(at, KEEP_ANSWERS);
        self.pods.retain(|_, pods| is_recent(pods.at));
        self.evictions.retain(|_, eviction| is_recent(eviction.at));
        self.gates.retain(|_, answer| is_recent(answer.answered));
    }

    /// Stores the locks as they were read or written at `now`.
    pub fn set_locks(&mut self, locks: DisruptionLocks, now: Timestamp) {
        if self.locks.by_node.keys().any(|uid| !locks.by_node.contains_key(uid)) {
            self.last_unlock = Some(now);
        }
        self.locks = locks;
    }

    /// The pods of a node that has been waited for `since` then, and when that list expires.
    pub(crate) fn pods_on(
        &self,
        node: &str,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<(&PodList, Timestamp), Needs> {
        let with_expiry = |pods: &PodList| {
            let waited = Duration::try_from(pods.at.duration_since(since)).unwrap_or_default();
            after(pods.at, pause_between_lists(waited, self.locks.by_node.len()))
        };
        let pods = self.pods.get(node).map(|pods| (pods, with_expiry(pods)));
        pods.filter(|(_, expires)| now < *expires).ok_or_else(|| Query::Pods(node.into()).into())
    }

    pub(crate) fn pdbs(&self) -> Result<&[Pdb], Needs> {
        self.pdbs.as_deref().ok_or_else(|| Query::Pdbs.into())
    }
}

/// How long a list of a node's pods is good for. The node stays out of service for up to that much
/// longer than it must, so this is under a second through any usual drain or boot. It grows for a
/// node that is stuck, and when so many are out that their lists would pass 200 a second.
fn pause_between_lists(waited: Duration, locks: usize) -> Duration {
    let share = Duration::from_millis(5 * locks as u64);
    (waited / 128).max(share).clamp(Duration::from_millis(200), Duration::from_secs(5))
}
