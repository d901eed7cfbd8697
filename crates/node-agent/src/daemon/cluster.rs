//! What the agent reads from the API server, and the one thing that it writes there.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, label};
use osupgrade_catalog::Platform;
use osupgrade_service::{self as service, CallError, deadline_of};

use crate::decide::{Failure, NodeProgress, NodeView, Reason, Target};

/// The time that one API call may take. It is short, because the agent cannot act on a trial's
/// timeout while it waits for a call.
const DEADLINE: Duration = Duration::from_secs(10);
/// How often to read what is not watched: a Node that is missing, and the OSUpgrade of an object
/// that takes its target from there.
const REREAD: Duration = Duration::from_secs(10);

type WatchEvent = Event<DeserializeGuard<OSUpgradeProgress>>;

pub(super) struct Cluster {
    client: Client,
    node_name: String,
    events: BoxStream<'static, Result<WatchEvent, service::Error>>,
    /// By name; `None` until the first list has ended.
    progresses: Option<BTreeMap<String, Cached>>,
    /// The objects of a list that has not ended yet.
    listing: Vec<OSUpgradeProgress>,
    /// Whether a status was written while that list was being received. The reply to the write may
    /// then be newer than the list.
    wrote_while_listing: bool,
    node: NodeView,
    node_read: Option<Instant>,
    follows_node: bool,
    platform: Platform,
}

struct Cached {
    progress: NodeProgress,
    /// When its OSUpgrade was last read.
    resolved: Option<Instant>,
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
            progresses: None,
            listing: Vec::new(),
            wrote_while_listing: false,
            node: NodeView::default(),
            node_read: None,
            follows_node: false,
            platform: Platform::default(),
        }
    }

    pub(super) fn node(&self) -> NodeView {
        self.node.clone()
    }

    pub(super) fn progresses(&self) -> Option<Vec<NodeProgress>> {
        Some(self.progresses.as_ref()?.values().map(|cached| cached.progress.clone()).collect())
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
            self.apply(event?);
            next = self.events.next().now_or_never().flatten();
        }
        Ok(())
    }

    /// Reads the Node and the parents, where they are needed. What fails is read the next time.
    pub(super) async fn refresh(&mut self) {
        let Some(progresses) = &self.progresses else { return };
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at.elapsed() >= REREAD);
        let stale = |Cached { progress, resolved }: &Cached| {
            let at_work = !progress.is_finished() && !progress.object.is_rebooting();
            at_work
                && (resolved.is_none() || progress.object.spec.image.is_none() && is_due(*resolved))
        };
        let stale: Vec<_> =
            progresses.values().filter(|c| stale(c)).map(|c| c.progress.object.clone()).collect();
        let unknown = !progresses.is_empty() && self.node.uid.is_empty() && is_due(self.node_read);
        if self.follows_node || unknown || !stale.is_empty() {
            self.read_node().await;
        }
        for object in stale {
            if !self.node.is_fresh {
                return;
            }
            match self.resolve(&object).await {
                Ok((parent_uid, target)) => {
                    let progress = NodeProgress { object, target: Some(target), parent_uid };
                    let (name, resolved) = (progress.object.name_any(), Some(Instant::now()));
                    self.progresses
                        .get_or_insert_default()
                        .insert(name, Cached { progress, resolved });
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
        self.wrote_while_listing = true;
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
            Some(progress) => self.store(progress),
            None => self.forget(&name),
        }
        Ok(())
    }

    fn apply(&mut self, event: WatchEvent) {
        match event {
            Event::Init => (self.listing, self.wrote_while_listing) = (Vec::new(), false),
            Event::InitApply(progress) => self.listing.extend(readable(progress)),
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listing);
                let progresses = self.progresses.get_or_insert_default();
                progresses
                    .retain(|name, _| listed.iter().any(|progress| progress.name_any() == *name));
                // Unless our own write explains it, a listed object replaces the cached one even if
                // it looks older: a restore of etcd makes resource versions go back.
                for progress in listed {
                    if !(self.wrote_while_listing && self.has_newer(&progress)) {
                        self.store(progress);
                    }
                }
            }
            Event::Apply(progress) | Event::Delete(progress) if self.has_newer(&progress) => {}
            Event::Apply(progress) => {
                let name = progress.name_any();
                match readable(progress) {
                    Some(progress) => self.store(progress),
                    None => self.forget(&name),
                }
            }
            Event::Delete(progress) => self.forget(&progress.name_any()),
        }
    }

    fn cached(&self, name: &str) -> Option<&Cached> {
        self.progresses.as_ref()?.get(name)
    }

    /// Whether the cache has a later version of the object. The reply to a write of ours is stored
    /// at once, and the watch may deliver earlier versions after that.
    fn has_newer(&self, progress: &impl ResourceExt) -> bool {
        let order = |version: Option<String>| version?.parse::<u64>().ok();
        let known = self.cached(&progress.name_any()).map(|cached| &cached.progress.object);
        let known = order(known.and_then(ResourceExt::resource_version));
        known.zip(order(progress.resource_version())).is_some_and(|(known, new)| known > new)
    }

    /// Caches the object. What was looked up for it is kept unless its spec or owner has changed.
    fn store(&mut self, object: OSUpgradeProgress) {
        let name = object.name_any();
        let same_spec = |Cached { progress, .. }: &&Cached| {
            progress.object.metadata.uid == object.metadata.uid
                && progress.object.spec == object.spec
                && progress.object.owner_uid() == object.owner_uid()
        };
        let cached = match self.cached(&name).filter(same_spec) {
            Some(old) => Cached {
                progress: NodeProgress { object, ..old.progress.clone() },
                resolved: old.resolved,
            },
            None => Cached {
                progress: NodeProgress { object, target: None, parent_uid: None },
                resolved: None,
            },
        };
        self.progresses.get_or_insert_default().insert(name, cached);
    }

    fn forget(&mut self, name: &str) {
        self.progresses.as_mut().and_then(|progresses| progresses.remove(name));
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
        let found = match &spec.image {
            // A parent can be large, and all that matters here is its UID.
            Some(image) => (deadline_of(DEADLINE, parents.get_metadata_opt(name)).await?)
                .map(|parent| (parent.uid(), Target::from_image(&spec.target_version, image))),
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
        let old = self.cached(&name).and_then(|cached| cached.progress.object.status.as_ref());
        if let Some(new) = &written.status
            && old.is_none_or(|old| (old.phase, &old.reason) != (new.phase, &new.reason))
        {
            tracing::info!(progress = name, phase = %new.phase, reason = new.reason, "{}", new.message);
        }
    }
}

fn readable(progress: DeserializeGuard<OSUpgradeProgress>) -> Option<OSUpgradeProgress> {
    let name = progress.name_any();
    let ignore = |error: &_| tracing::warn!(%error, "ignoring OSUpgradeProgress {name}");
    progress.0.inspect_err(ignore).ok()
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
