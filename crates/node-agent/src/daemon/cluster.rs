//! What the agent reads from the API server, and its reports on OSUpgradeProgresses.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, core::DeserializeGuard, runtime::watcher};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, label};
use osupgrade_catalog::Platform;
use osupgrade_service::{self as service, CallError, deadline_of};

use super::cache::{Cache, Cached, WatchEvent};
use crate::decide::{Failure, NodeProgress, NodeView, Reason, Target};

/// The time that one API call may take. It is short, because the agent cannot act on a trial's
/// timeout while it waits for a call.
const DEADLINE: Duration = Duration::from_secs(10);
/// How often to read what is not watched: a Node that is missing, and the OSUpgrade of an object
/// that takes its target from there.
const REREAD: Duration = Duration::from_secs(10);

pub(super) struct Cluster {
    client: Client,
    node_name: String,
    events: BoxStream<'static, Result<WatchEvent, service::Error>>,
    cache: Cache,
    node: NodeView,
    node_read: Option<Instant>,
    follows_node: bool,
    platform: Platform,
    /// The Node's InternalIP, and whether to read the Node until it has one.
    address: Option<IpAddr>,
    wants_address: bool,
}

impl Cluster {
    pub(super) fn new(client: Client, node_name: &str) -> Self {
        let own = watcher::Config::default().fields(&format!("spec.nodeName={node_name}"));
        let watching = client.clone();
        let events = async move {
            service::require_crd::<OSUpgradeProgress>(&watching).await?;
            Ok(service::watch(Api::all(watching), own).map(Ok))
        };
        Self {
            client,
            node_name: node_name.to_owned(),
            events: events.into_stream().try_flatten().boxed(),
            cache: Cache::default(),
            node: NodeView::default(),
            node_read: None,
            follows_node: false,
            platform: Platform::default(),
            address: None,
            wants_address: false,
        }
    }

    pub(super) fn node(&self) -> NodeView {
        self.node.clone()
    }

    pub(super) fn node_address(&self) -> Option<IpAddr> {
        self.address
    }

    pub(super) fn want_node_address(&mut self, want: bool) {
        self.wants_address = want;
    }

    pub(super) fn progresses(&self) -> Option<Vec<NodeProgress>> {
        Some(self.cache.all()?.map(|cached| cached.progress.clone()).collect())
    }

    /// Whether to read the Node on every refresh.
    pub(super) fn follow_node(&mut self, follow: bool) {
        // What was read before a trial says nothing about the API server now.
        self.node.is_fresh &= self.follows_node || !follow;
        self.follows_node = follow;
    }

    /// Waits for a watch event, and applies all that have come. It is cancel safe.
    pub(super) async fn changed(&mut self) -> Result<(), service::Error> {
        let mut next = self.events.next().await;
        while let Some(event) = next {
            self.cache.apply(event?);
            next = self.events.next().now_or_never().flatten();
        }
        Ok(())
    }

    /// Reads the Node and the parents, where they are needed. What fails is read the next time.
    pub(super) async fn refresh(&mut self) {
        let Some(progresses) = self.cache.all() else { return };
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at.elapsed() >= REREAD);
        let stale = |Cached { progress, resolved }: &Cached| {
            let at_work = !progress.is_finished() && !progress.object.is_rebooting();
            let follows_parent = || Target::from_spec(&progress.object.spec).is_none();
            at_work && (resolved.is_none() || is_due(*resolved) && follows_parent())
        };
        let stale: Vec<_> =
            progresses.clone().filter(|c| stale(c)).map(|c| c.progress.object.clone()).collect();
        let unknown = (progresses.count() > 0 && self.node.uid.is_empty())
            || (self.wants_address && self.address.is_none());
        if self.follows_node || (unknown && is_due(self.node_read)) || !stale.is_empty() {
            self.read_node().await;
        }
        for object in stale {
            if !self.node.is_fresh {
                return;
            }
            match self.resolve(&object).await {
                Ok((parent_uid, target)) => {
                    self.cache.store_resolved(NodeProgress {
                        object,
                        target: Some(target),
                        parent_uid,
                    });
                }
                Err(error) => {
                    let parent = &object.spec.source_ref.name;
                    tracing::warn!(%error, "cannot read OSUpgrade {parent}; retrying");
                }
            }
        }
    }

    /// Writes an object's status, unless the object has changed since it was read.
    pub(super) async fn write_status(
        &mut self,
        progress: &OSUpgradeProgress,
    ) -> Result<(), String> {
        let (api, name) = (Api::<OSUpgradeProgress>::all(self.client.clone()), progress.name_any());
        self.cache.note_write();
        let options = kube::api::PostParams::default();
        let written = deadline_of(DEADLINE, api.replace_status(&name, &options, progress));
        let now = match written.await {
            Ok(written) => {
                self.log(&written);
                Ok(Some(written))
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {
                deadline_of(DEADLINE, api.get_opt(&name)).await
            }
            Err(error) => Err(error),
        };
        match now.map_err(|error| format!("cannot report on OSUpgradeProgress {name}: {error}"))? {
            Some(progress) => self.cache.store(progress),
            None => self.cache.forget(&name),
        }
        Ok(())
    }

    async fn read_node(&mut self) {
        let nodes = Api::<Node>::all(self.client.clone());
        match deadline_of(DEADLINE, nodes.get_opt(&self.node_name)).await {
            Ok(node) => {
                if node.is_none() && (self.node_read.is_none() || !self.node.uid.is_empty()) {
                    tracing::warn!("there is no Node {}; check --node-name", self.node_name);
                }
                let node = node.unwrap_or_default();
                let label = |key| node.labels().get(key).map(String::as_str);
                self.platform = Platform::new(label("kubernetes.io/arch"), label(label::VARIANT));
                self.address = internal_ip(&node);
                let uid = node.uid().unwrap_or_default();
                self.node = NodeView { uid, ready_on: ready_on(node), is_fresh: true };
                self.node_read = Some(Instant::now());
            }
            Err(error) => {
                if std::mem::take(&mut self.node.is_fresh) || error.status().is_some() {
                    tracing::warn!(%error, "cannot read Node {}; retrying", self.node_name);
                }
            }
        }
    }

    /// Reads the object's OSUpgrade, and gives its UID and the object's target. The outer error is
    /// a failed call, which is retried. The inner one goes into the object's status.
    async fn resolve(
        &self,
        progress: &OSUpgradeProgress,
    ) -> Result<(Option<String>, Result<Target, Failure>), CallError> {
        let (spec, name) = (&progress.spec, &progress.spec.source_ref.name);
        let missing = |message| (None, Err(Failure::new(Reason::ParentNotFound, message)));
        if !is_object_name(name) {
            return Ok(missing(format!(
                "spec.sourceRef.name is {name:?}; it must name an OSUpgrade"
            )));
        }
        let parents = Api::<DeserializeGuard<OSUpgrade>>::all(self.client.clone());
        let found = match Target::from_spec(spec) {
            // A parent can be large, and all that matters here is its UID.
            Some(target) => (deadline_of(DEADLINE, parents.get_metadata_opt(name)).await?)
                .map(|parent| (parent.uid(), target)),
            None => deadline_of(DEADLINE, parents.get_opt(name)).await?.map(|parent| {
                let target = match &parent.0 {
                    Ok(parent) => Target::from_parent(spec, &parent.spec, &self.platform),
                    Err(error) => Err(Failure::new(
                        Reason::ImageNotFound,
                        format!("cannot read OSUpgrade {name}: {error}"),
                    )),
                };
                (parent.uid(), target)
            }),
        };
        Ok(found.unwrap_or_else(|| missing(format!("there is no OSUpgrade {name}"))))
    }

    /// Logs a status if its phase or reason is new. A change of the byte count is not logged.
    fn log(&self, written: &OSUpgradeProgress) {
        let name = written.name_any();
        let old = self.cache.get(&name).and_then(|cached| cached.progress.object.status.as_ref());
        if let Some(new) = &written.status
            && old.is_none_or(|old| (old.phase, &old.reason) != (new.phase, &new.reason))
        {
            tracing::info!(progress = name, phase = %new.phase, reason = new.reason, "{}", new.message);
        }
    }
}

/// A dual-stack Node lists the address of the cluster's main family first.
fn internal_ip(node: &Node) -> Option<IpAddr> {
    let mut addresses = node.status.as_ref()?.addresses.iter().flatten();
    addresses.find(|address| address.type_ == "InternalIP")?.address.parse().ok()
}

fn ready_on(node: Node) -> Option<String> {
    let status = node.status?;
    let ready = status.conditions?.iter().any(|c| c.type_ == "Ready" && c.status == "True");
    status.node_info.filter(|_| ready).map(|info| info.boot_id)
}

/// Whether an object can have this name. The name goes into a request's URL, where `/` or `?`
/// would make it ask for something else.
fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}
