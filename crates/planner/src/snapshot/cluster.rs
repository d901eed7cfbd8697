use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use osupgrade_api::{CronJobRef, LabelSelector};
use osupgrade_catalog::KubernetesVersion;

use super::hooks::{CronJobAnswer, JobAnswer, JobRef, JobState};
use super::inventory::Inventory;
use super::locks::DisruptionLocks;
use super::node::Node;
use super::object_gate::{ObjectGateState, ObjectQuery};
use super::pod::{Eviction, Pdb, Pod, PodList};
use super::progress::NodeProgress;
use super::query::{Attachments, GateAnswer, ImageUrls, Needs, PromQuery, Query};
use super::time::after;
use super::upgrade::Upgrade;

/// How long answers are kept that nothing renews.
const KEEP_ANSWERS: Duration = Duration::from_secs(30);

/// The planner's whole input. Any of it may be out of date, except as `freshly_read` and
/// `watch_confirmed_locks` say.
#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    /// By name, as are `nodes`, `inventories` and `progresses`.
    pub upgrades: BTreeMap<String, Upgrade>,
    pub nodes: BTreeMap<String, Node>,
    pub inventories: BTreeMap<String, Inventory>,
    pub progresses: BTreeMap<String, NodeProgress>,
    pub locks: DisruptionLocks,
    /// When this controller last saw a lock freed. Gates are asked again after that.
    pub last_unlock: Option<Timestamp>,
    /// When it last saw an OSUpgradeProgress go, which is one way to ask for a retry.
    pub last_progress_removal: Option<Timestamp>,
    /// The nodes whose Node, OSUpgradeProgresses and OSUpgrades were read from the API server while
    /// `locks` stayed as it is here. A name that is in this set and not in `nodes` is really gone.
    pub freshly_read: BTreeSet<String>,
    /// By node, the lock id in its annotation as the watch of Nodes last delivered it. A watch
    /// delivers in order, so once it has delivered our own write, `nodes` has everything that
    /// happened to any Node before that write.
    pub watch_confirmed_locks: BTreeMap<String, String>,
    /// By node, for those that the planner asked about.
    pub pods: BTreeMap<String, PodList>,
    /// The last attempt to evict each pod, by the pod's UID.
    pub evictions: BTreeMap<String, Eviction>,
    /// Every PodDisruptionBudget, if the planner asked in this pass.
    pub pdbs: Option<Vec<Pdb>>,
    /// By node.
    pub attachments: BTreeMap<String, Attachments>,
    /// For each DaemonSet that the planner asked about in this pass, the nodes that it wants a pod
    /// on: those that match any of these selectors. One that does not exist has no selector.
    pub daemon_sets: BTreeMap<String, Vec<LabelSelector>>,
    pub gates: BTreeMap<PromQuery, GateAnswer>,
    pub cron_jobs: BTreeMap<CronJobRef, CronJobAnswer>,
    pub jobs: BTreeMap<JobRef, JobAnswer>,
    pub object_gates: BTreeMap<ObjectQuery, ObjectGateState>,
    pub api_server: Option<KubernetesVersion>,
    /// When `api_server` was read.
    pub api_server_read: Timestamp,
    /// The Secret, and when it was last read or written.
    pub image_urls: Option<(ImageUrls, Timestamp)>,
    /// The queries that have failed, each with its error.
    pub failed_queries: BTreeMap<Query, String>,
    /// When this controller began to lead.
    pub leading_since: Timestamp,
    /// The node that this controller runs on.
    pub own_node: Option<String>,
    /// By the name of an OSUpgrade, why the controller's calls for it keep failing.
    pub sync_errors: BTreeMap<String, String>,
}

impl ClusterSnapshot {
    /// Forgets the answers that held only for the last pass, and those that nothing has renewed.
    pub fn begin_pass(&mut self, now: Timestamp) {
        self.freshly_read.clear();
        self.failed_queries.clear();
        self.daemon_sets.clear();
        self.pdbs = None;
        self.watch_confirmed_locks.retain(|node, _| self.nodes.contains_key(node));
        let keep_pods = KEEP_ANSWERS + self.pause_while_held();
        self.pods.retain(|_, pods| now < after(pods.at, keep_pods));
        self.attachments.retain(|_, attachments| now < after(attachments.at, KEEP_ANSWERS));
        let keep_gates = KEEP_ANSWERS + self.pause_between_checks();
        self.gates.retain(|_, answer| now < after(answer.answered, keep_gates));
        self.cron_jobs.retain(|_, answer| now < after(answer.at, KEEP_ANSWERS));
        self.jobs.retain(|_, answer| now < after(answer.at, KEEP_ANSWERS));
        self.object_gates.retain(|_, last| now < after(last.answer.answered, KEEP_ANSWERS));
        let locked: BTreeSet<_> = self.locks.by_node.values().map(|lock| &lock.node).collect();
        self.evictions.retain(|_, eviction| locked.contains(&eviction.node));
    }

    /// Stores the locks as they were read or written at `now`.
    pub fn set_locks(&mut self, locks: DisruptionLocks, now: Timestamp) {
        for (uid, freed) in &self.locks.by_node {
            if !locks.by_node.contains_key(uid) {
                self.last_unlock = Some(now);
                self.pods.remove(&freed.node);
            }
        }
        if locks.resource_version != self.locks.resource_version {
            // Another leader may have created a Job since, and stored that in its lock.
            self.jobs.retain(|_, answer| answer.state != JobState::Missing);
        }
        self.locks = locks;
    }

    /// Stores a node's pods as they were listed `at` this time, and notes which of them are new.
    pub fn set_pods(&mut self, node: String, mut items: Vec<Pod>, at: Timestamp) {
        if let Some(earlier) = self.pods.get(&node) {
            for pod in &mut items {
                let known = earlier.items.iter().find(|known| known.uid == pod.uid);
                pod.last_absent = known.map_or(Some(earlier.at), |known| known.last_absent);
            }
        }
        self.pods.insert(node, PodList { at, items, is_outdated: false });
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
        let pods = self.pods.get(node).filter(|pods| !pods.is_outdated);
        let pods = pods.map(|pods| (pods, with_expiry(pods)));
        pods.filter(|(_, expires)| now < *expires).ok_or_else(|| Query::Pods(node.into()).into())
    }

    /// Looks among a node's pods for something that holds up a rollout, and also returns when to look
    /// again. Such a thing may last for days, so a finding is believed for seconds. That there is none
    /// takes a current list.
    pub(crate) fn find_in_pods<T>(
        &self,
        node: &str,
        now: Timestamp,
        find: impl Fn(&[Pod]) -> Option<T>,
    ) -> Result<Option<(T, Timestamp)>, Needs> {
        let finding =
            |pods: &PodList| Some((find(&pods.items)?, after(pods.at, self.pause_while_held())));
        match self.pods.get(node).and_then(finding) {
            Some((found, expires)) if now < expires => Ok(Some((found, expires))),
            _ => self.pods_on(node, now, now).map(|(pods, _)| finding(pods)),
        }
    }

    /// Keeps the lists for nodes that are held up at ten a second, however many there are.
    fn pause_while_held(&self) -> Duration {
        Duration::from_millis(100 * self.pods.len() as u64).max(Duration::from_secs(5))
    }

    /// Keeps the checks' queries to Prometheus at twenty a second, however many nodes soak.
    pub(crate) fn pause_between_checks(&self) -> Duration {
        Duration::from_millis(50 * self.gates.len() as u64).max(Duration::from_secs(5))
    }

    /// They only decide the order of the nodes, so if they cannot be listed, there are taken to be none.
    pub(crate) fn pdbs(&self) -> Result<&[Pdb], Needs> {
        match &self.pdbs {
            Some(pdbs) => Ok(pdbs),
            None if self.failed_queries.contains_key(&Query::Pdbs) => Ok(&[]),
            None => Err(Query::Pdbs.into()),
        }
    }

    /// The Job of a hook that has been waited for `since` then, and when that answer expires.
    pub(crate) fn job(
        &self,
        job: &JobRef,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<(&JobState, Timestamp), Needs> {
        let answer = self.jobs.get(job).map(|JobAnswer { at, state }| {
            let waited = Duration::try_from(at.duration_since(since)).unwrap_or_default();
            let pause = pause_between_lists(waited, self.locks.by_node.len());
            (state, after(*at, pause.max(Duration::from_millis(500))))
        });
        answer.filter(|(_, expires)| now < *expires).ok_or_else(|| Query::Job(job.clone()).into())
    }

    /// Requires that `api_server` was read in the last few seconds, and returns when that ends.
    pub(crate) fn recent_api_server(&self, now: Timestamp) -> Result<Timestamp, Needs> {
        let expires = after(self.api_server_read, Duration::from_secs(5));
        if now < expires { Ok(expires) } else { Err(Query::ApiServerVersion.into()) }
    }

    /// The node's OSNode, unless that is left over from an earlier Node of the same name.
    pub(crate) fn inventory(&self, node: &Node) -> Option<&Inventory> {
        self.inventories.get(&node.name).filter(|inventory| inventory.node_uid == node.uid)
    }

    /// The Node of this name, if it is the one with this UID.
    pub(crate) fn node(&self, name: &str, uid: &str) -> Option<&Node> {
        self.nodes.get(name).filter(|node| node.uid == uid)
    }
}

/// How long a list of a node's pods is good for. The node stays out of service for up to that much
/// longer than it must, so this is under a second through any usual drain or boot. It grows for a
/// node that is stuck, and when so many are out that their lists would pass 200 a second.
fn pause_between_lists(waited: Duration, locks: usize) -> Duration {
    let share = Duration::from_millis(5 * locks as u64);
    (waited / 128).max(share).clamp(Duration::from_millis(200), Duration::from_secs(5))
}
