//! The simulated cluster. This file has what a test calls, `server.rs` plays the API server and
//! Prometheus, and `machine.rs` the agents.

mod jobs;
mod machine;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use osupgrade_api::{LabelSelector, OSUpgradeStatus, Phase, UpgradePhase, condition};
use osupgrade_catalog::{Catalog, KubernetesVersion};
use osupgrade_planner::snapshot::{
    Attachment, CatalogRead, CatalogState, ClusterSnapshot, Health, ImageUrls, ManagedNodeFields,
    Node, NodeProgress, Pdb, Pod, PodKind, PodOwner, Query, ReasonAndMessage, Upgrade, Verdict,
};
use osupgrade_planner::status::notifications::Notification;
use osupgrade_planner::{Preview, preview};
use serde_json::{Value, json};

use self::jobs::Jobs;
use self::machine::Machine;

pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub(crate) const SKIP: &str = osupgrade_api::label::SKIP;

#[derive(Default)]
pub(crate) struct Cluster {
    /// Both what the API server stores and what the controller knows: no cache lags here.
    pub(crate) snapshot: ClusterSnapshot,
    pub(crate) now: Timestamp,
    pub(crate) machines: BTreeMap<String, Machine>,
    /// By node.
    pub(crate) pods: BTreeMap<String, Vec<Pod>>,
    /// The pods that stay Terminating once they are evicted, by name.
    pub(crate) slow_pods: Vec<&'static str>,
    /// The pods whose replacement lands on the same node, by name.
    pub(crate) returning_pods: Vec<&'static str>,
    pub(crate) pdbs: Vec<Pdb>,
    pub(crate) jobs: Jobs,
    /// By node.
    pub(crate) attachments: BTreeMap<String, Vec<Attachment>>,
    /// The DaemonSets that do not want a pod on every node.
    pub(crate) daemon_sets: BTreeMap<&'static str, Vec<LabelSelector>>,
    pub(crate) api_server: Option<KubernetesVersion>,
    pub(crate) image_urls: ImageUrls,
    /// What the catalog's URL serves, once [`Self::serve_catalog`] has given it one.
    pub(crate) served_catalog: Option<CatalogState>,
    /// The controller's copy of that catalog, and when it was read.
    pub(crate) catalog_copy: Option<(Arc<Catalog>, Timestamp)>,
    pub(crate) failing_queries: Vec<Query>,
    /// What Prometheus answers to each query. It never answers any other.
    pub(crate) prometheus: BTreeMap<&'static str, Result<bool, String>>,
    /// Since when a query has returned something, if not for ever.
    pub(crate) prometheus_since: BTreeMap<&'static str, Timestamp>,
    /// What each expression of a gate on objects says of a node. Any other is never answered.
    pub(crate) expressions: BTreeMap<&'static str, fn(&str) -> Verdict>,

    /// Each node that began a reboot, in order.
    pub(crate) reboots: Vec<String>,
    /// The names of the cordoned nodes with spaces between, each time that there was one more.
    pub(crate) cordons: Vec<String>,
    /// Each pod that was evicted, in order.
    pub(crate) evicted: Vec<String>,
    /// Each query or expression of a gate that was answered, in order.
    pub(crate) asked: Vec<String>,
    /// What a webhook was told, in order.
    pub(crate) notifications: Vec<Notification>,
    /// When the last plan wanted the next one.
    pub(crate) recheck: Option<Timestamp>,

    unanswered: BTreeSet<Query>,
    uids: u32,
}

impl Cluster {
    /// Nodes on v1, and the OSUpgrade `fleet` to v2 with these further fields. It is a Friday, at noon.
    pub(crate) fn new(nodes: &[&str], spec: Value) -> Self {
        let mut cluster = Self { now: "2027-01-01T12:00Z".parse().unwrap(), ..Self::default() };
        cluster.snapshot.locks.resource_version = "1".into();
        nodes.iter().for_each(|name| cluster.add_node(name, "v1"));
        cluster.add_upgrade("fleet", spec);
        cluster
    }

    pub(crate) fn add_node(&mut self, name: &str, version: &str) {
        let machine = Machine::running(version);
        let (uid, boot_id) = (self.new_uid(), machine.boot_id());
        let node =
            Node { name: name.into(), uid, health: Health::Ready, boot_id, ..Node::default() };
        self.snapshot.nodes.insert(name.into(), node);
        self.machines.insert(name.into(), machine);
    }

    pub(crate) fn add_upgrade(&mut self, name: &str, spec: Value) -> &mut Upgrade {
        let mut upgrade = Upgrade { name: name.into(), uid: self.new_uid(), ..Upgrade::default() };
        (upgrade.spec.desired_version, upgrade.catalog) = ("v2".into(), catalog(json!({})));
        replace_fields(&mut upgrade, spec);
        self.snapshot.upgrades.entry(name.into()).insert_entry(upgrade).into_mut()
    }

    /// A Ready pod of a ReplicaSet, with the label `app: NAME`.
    pub(crate) fn add_pod(&mut self, name: &str, node: &str) -> &mut Pod {
        let pod = Pod {
            namespace: "default".into(),
            name: name.into(),
            uid: self.new_uid(),
            labels: [("app".into(), name.into())].into(),
            ready: true,
            ..Pod::default()
        };
        let pods = self.pods.entry(node.into()).or_default();
        pods.push(pod);
        pods.last_mut().unwrap()
    }

    /// A Ready pod of the DaemonSet of the same name.
    pub(crate) fn add_daemon_pod(&mut self, name: &str, node: &str) -> &mut Pod {
        let pod = self.add_pod(name, node);
        pod.kind = PodKind::Daemon(format!("default/{name}"));
        pod
    }

    /// A pod whose PodDisruptionBudget, of the same name, allows no eviction.
    pub(crate) fn add_pinned_pod(&mut self, name: &str, node: &str) -> &mut Pod {
        let selector = serde_json::from_value(json!({"matchLabels": {"app": name}})).ok();
        let (namespace, pdb) = ("default".into(), Pdb::default());
        self.pdbs.push(Pdb { namespace, name: name.into(), selector, ..pdb });
        self.add_pod(name, node)
    }

    /// A Ready static pod of the control plane.
    pub(crate) fn add_static_pod(&mut self, name: &str, node: &str) -> &mut Pod {
        let pod = self.add_pod(name, node);
        (pod.kind, pod.owner) = (PodKind::Static { control_plane: true }, PodOwner::Other);
        pod
    }

    /// Makes `fleet`'s catalog one at a URL, which has just been read.
    pub(crate) fn serve_catalog(&mut self) {
        self.served_catalog = Some(self.upgrade().catalog.clone());
        self.upgrade().catalog_read = Some(CatalogRead { started: self.now, ended: self.now });
    }

    /// Sets the version of the API server and of every kubelet.
    pub(crate) fn run_kubernetes(&mut self, version: &str) {
        self.api_server = version.parse().ok();
        (self.snapshot.api_server, self.snapshot.api_server_read) = (self.api_server, self.now);
        self.snapshot.nodes.values_mut().for_each(|node| node.kubelet = self.api_server);
    }

    /// Deletes `fleet` with no clean-up and creates it again, as Velero restores it: with a new UID,
    /// no status, and no OSUpgradeProgress.
    pub(crate) fn restore_from_backup(&mut self) {
        let uid = self.new_uid();
        (self.upgrade().uid, self.upgrade().status) = (uid, OSUpgradeStatus::default());
        self.snapshot.progresses.clear();
    }

    pub(crate) fn remove_pod(&mut self, name: &str) {
        self.pods.values_mut().for_each(|pods| pods.retain(|pod| pod.name != name));
    }

    /// Replaces top-level fields of `fleet`'s spec.
    pub(crate) fn edit(&mut self, fields: Value) {
        replace_fields(self.upgrade(), fields);
    }

    pub(crate) fn label(&mut self, nodes: &[&str], key: &str) {
        nodes.iter().for_each(|name| _ = self.node(name).labels.insert(key.into(), String::new()));
    }

    pub(crate) fn upgrade(&mut self) -> &mut Upgrade {
        self.snapshot.upgrades.get_mut("fleet").unwrap()
    }

    pub(crate) fn node(&mut self, name: &str) -> &mut Node {
        self.snapshot.nodes.get_mut(name).unwrap()
    }

    pub(crate) fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    pub(crate) fn pod(&mut self, name: &str) -> &mut Pod {
        self.pods.values_mut().flatten().find(|pod| pod.name == name).unwrap()
    }

    pub(crate) fn progress(&mut self, node: &str) -> &mut NodeProgress {
        self.snapshot.progresses.values_mut().find(|p| p.spec.node_name == node).unwrap()
    }

    pub(crate) fn status(&self) -> &OSUpgradeStatus {
        self.status_of("fleet")
    }

    pub(crate) fn status_of(&self, upgrade: &str) -> &OSUpgradeStatus {
        &self.snapshot.upgrades[upgrade].status
    }

    pub(crate) fn phase(&self) -> UpgradePhase {
        self.status().phase.unwrap()
    }

    pub(crate) fn message(&self) -> &str {
        &self.status().message
    }

    /// A condition of `fleet`, as in `True/Completed`.
    pub(crate) fn condition(&self, type_: &str) -> String {
        let found = condition::find(&self.status().conditions, type_);
        found.map_or("absent".into(), |found| format!("{}/{}", found.status, found.reason))
    }

    /// Whether no node is locked, and no Node has a cordon or anything else that the controller adds.
    pub(crate) fn is_clean(&self) -> bool {
        self.snapshot.locks.by_node.is_empty()
            && self.snapshot.nodes.values().all(|n| n.managed == ManagedNodeFields::default())
    }

    /// What `kubectl osupgrade plan` shows for `fleet`.
    pub(crate) fn preview(&self) -> Preview {
        let mut snapshot =
            ClusterSnapshot { pdbs: Some(self.pdbs.clone()), ..self.snapshot.clone() };
        for node in self.snapshot.nodes.keys() {
            snapshot.set_pods(
                node.clone(),
                self.pods.get(node).cloned().unwrap_or_default(),
                self.now,
            );
        }
        preview(&snapshot, "fleet", self.now)
    }

    /// What the preview says would hold up the drains.
    pub(crate) fn drain_blockers(&self) -> Vec<String> {
        let nodes = self.preview().groups.into_iter().flat_map(|group| group.nodes);
        nodes.flat_map(|node| node.blockers).collect()
    }

    /// Lets the controller and the agents do all that they can without a reboot ending.
    pub(crate) fn run(&mut self) {
        for _ in 0..1000 {
            if !(self.pass() | self.let_agents_act()) {
                return;
            }
        }
        panic!("never comes to rest: {:#?}", self.status());
    }

    /// Runs until no node reboots any more.
    pub(crate) fn roll(&mut self) {
        self.run();
        while self.snapshot.progresses.values().any(|progress| progress.rebooting) {
            self.end_reboots();
        }
    }

    /// Lets minutes pass. The controller plans only at the times that it asked for, so a test fails
    /// if the planner forgets to ask.
    pub(crate) fn wait(&mut self, minutes: i64) {
        self.wait_seconds(minutes * 60);
    }

    pub(crate) fn wait_seconds(&mut self, seconds: i64) {
        self.run();
        let end = self.now + SignedDuration::from_secs(seconds);
        while let Some(at) = self.recheck.filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.run();
        }
        self.now = self.now.max(end);
    }

    /// Brings every rebooting node up on its target.
    pub(crate) fn end_reboots(&mut self) {
        self.boot_machines();
        self.report_nodes();
        self.run();
    }

    /// The agent of this node reports a failure.
    pub(crate) fn fail(&mut self, node: &str, reason: &str) {
        let progress = self.progress(node);
        let report = progress.report.get_or_insert_default();
        (progress.rebooting, report.phase, report.why) =
            (false, Phase::Failed, ReasonAndMessage::new(reason, "it failed"));
        self.run();
    }

    fn new_uid(&mut self) -> String {
        self.uids += 1;
        format!("uid-{}", self.uids)
    }
}

fn replace_fields(upgrade: &mut Upgrade, fields: Value) {
    let mut spec = json!(upgrade.spec);
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    upgrade.spec = serde_json::from_value(spec).unwrap();
    upgrade.generation += 1;
}

/// A catalog of v1, v2 and v3. The entry of v2 has these fields too.
pub(crate) fn catalog(fields: Value) -> CatalogState {
    let entry =
        |version| json!({"version": version, "url": "https://h/i", "checksum": "0".repeat(64)});
    let mut v2 = entry("v2");
    v2.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    parse_catalog(&json!({"images": [entry("v1"), v2, entry("v3")]}).to_string())
}

pub(crate) fn parse_catalog(text: &str) -> CatalogState {
    CatalogState::Ready(Arc::new(Catalog::parse(text).unwrap()))
}

/// A selector of the nodes that [`Cluster::label`] gave this key.
pub(crate) fn having(key: &str) -> Value {
    json!({"matchLabels": {key: ""}})
}
