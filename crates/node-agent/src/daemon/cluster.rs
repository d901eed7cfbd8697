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

use crate::machine::{Child, Failure, NodeView, Target, reason};

/// Short, since a trial's timeout is not looked at while a call waits.
const DEADLINE: Duration = Duration::from_secs(10);
/// How often to read what is not watched: a Node that is missing, and the parent of a child that
/// takes its target from it.
const REREAD: Duration = Duration::from_secs(10);

type Change = Event<DeserializeGuard<OSUpgradeProgress>>;

pub(super) struct Cluster {
    client: Client,
    node_name: String,
    events: BoxStream<'static, Result<Change, service::Error>>,
    /// By name; `None` until the first list has ended.
    children: Option<BTreeMap<String, Cached>>,
    listing: Vec<OSUpgradeProgress>,
    /// Whether a reply may be newer than the list in hand.
    wrote_while_listing: bool,
    node: NodeView,
    node_read: Option<Instant>,
    follows_node: bool,
    platform: Platform,
}

struct Cached {
    child: Child,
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
            children: None,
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

    pub(super) fn children(&self) -> Option<Vec<Child>> {
        Some(self.children.as_ref()?.values().map(|cached| cached.child.clone()).collect())
    }

    /// Whether to read the Node on every refresh.
    pub(super) fn follow_node(&mut self, follow: bool) {
        // What was read before a trial says nothing about the API server now.
        self.node.is_fresh &= self.follows_node || !follow;
        self.follows_node = follow;
    }

    /// Waits for an event, and takes all that have come. Dropping it loses none.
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
        let Some(children) = &self.children else { return };
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at.elapsed() >= REREAD);
        let stale = |Cached { child, resolved }: &Cached| {
            let at_work = !child.has_outcome() && !child.object.is_rebooting();
            at_work
                && (resolved.is_none() || child.object.spec.image.is_none() && is_due(*resolved))
        };
        let stale: Vec<_> =
            children.values().filter(|c| stale(c)).map(|c| c.child.object.clone()).collect();
        let unknown = !children.is_empty() && self.node.uid.is_empty() && is_due(self.node_read);
        if self.follows_node || unknown || !stale.is_empty() {
            self.read_node().await;
        }
        for object in stale {
            if !self.node.is_fresh {
                return;
            }
            match self.resolve(&object).await {
                Ok((parent_uid, target)) => {
                    let child = Child { object, target: Some(target), parent_uid };
                    let (name, resolved) = (child.object.name_any(), Some(Instant::now()));
                    self.children.get_or_insert_default().insert(name, Cached { child, resolved });
                }
                Err(error) => {
                    let parent = &object.spec.source_ref.name;
                    tracing::warn!(%error, "cannot read OSUpgrade {parent}; retrying");
                }
            }
        }
    }

    /// Writes a child's status, unless the child has changed since it was read.
    pub(super) async fn report(&mut self, child: &OSUpgradeProgress) -> Result<(), String> {
        let (api, name) = (Api::<OSUpgradeProgress>::all(self.client.clone()), child.name_any());
        self.wrote_while_listing = true;
        let options = kube::api::PostParams::default();
        let written = deadline_of(DEADLINE, api.replace_status(&name, &options, child));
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
            Some(child) => self.store(child),
            None => self.forget(&name),
        }
        Ok(())
    }

    fn apply(&mut self, event: Change) {
        match event {
            Event::Init => (self.listing, self.wrote_while_listing) = (Vec::new(), false),
            Event::InitApply(child) => self.listing.extend(readable(child)),
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listing);
                let children = self.children.get_or_insert_default();
                children.retain(|name, _| listed.iter().any(|child| child.name_any() == *name));
                // Otherwise the list wins even if it looks older: etcd may have been restored.
                for child in listed {
                    if !(self.wrote_while_listing && self.has_newer(&child)) {
                        self.store(child);
                    }
                }
            }
            Event::Apply(child) | Event::Delete(child) if self.has_newer(&child) => {}
            Event::Apply(child) => {
                let name = child.name_any();
                match readable(child) {
                    Some(child) => self.store(child),
                    None => self.forget(&name),
                }
            }
            Event::Delete(child) => self.forget(&child.name_any()),
        }
    }

    fn cached(&self, name: &str) -> Option<&Cached> {
        self.children.as_ref()?.get(name)
    }

    /// The replies to our writes overtake the watch.
    fn has_newer(&self, child: &impl ResourceExt) -> bool {
        let order = |version: Option<String>| version?.parse::<u64>().ok();
        let known = self.cached(&child.name_any()).map(|cached| &cached.child.object);
        let known = order(known.and_then(ResourceExt::resource_version));
        known.zip(order(child.resource_version())).is_some_and(|(known, new)| known > new)
    }

    /// Keeps the target for as long as the spec that it came from.
    fn store(&mut self, object: OSUpgradeProgress) {
        let name = object.name_any();
        let same_spec = |Cached { child, .. }: &&Cached| {
            child.object.metadata.uid == object.metadata.uid
                && child.object.spec == object.spec
                && child.object.owner_uid() == object.owner_uid()
        };
        let cached = match self.cached(&name).filter(same_spec) {
            Some(old) => {
                Cached { child: Child { object, ..old.child.clone() }, resolved: old.resolved }
            }
            None => {
                Cached { child: Child { object, target: None, parent_uid: None }, resolved: None }
            }
        };
        self.children.get_or_insert_default().insert(name, cached);
    }

    fn forget(&mut self, name: &str) {
        self.children.as_mut().and_then(|children| children.remove(name));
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

    /// Reads the child's parent, and gives its UID and the child's target. The outer error is the
    /// API server's, and passes; the inner one is the child's.
    async fn resolve(
        &self,
        child: &OSUpgradeProgress,
    ) -> Result<(Option<String>, Result<Target, Failure>), CallError> {
        let (spec, name) = (&child.spec, &child.spec.source_ref.name);
        let missing = |message| (None, Err(Failure::new(reason::PARENT_NOT_FOUND, message)));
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
                        reason::IMAGE_NOT_FOUND,
                        format!("cannot read OSUpgrade {name}: {error}"),
                    )),
                };
                (parent.uid(), target)
            }),
        };
        Ok(found.unwrap_or_else(|| missing(format!("there is no OSUpgrade {name}"))))
    }

    /// Logs follow the phase and the reason, not the byte count.
    fn log(&self, written: &OSUpgradeProgress) {
        let child = written.name_any();
        let old = self.cached(&child).and_then(|cached| cached.child.object.status.as_ref());
        if let Some(new) = &written.status
            && old.is_none_or(|old| (old.phase, &old.reason) != (new.phase, &new.reason))
        {
            tracing::info!(child, phase = %new.phase, reason = new.reason, "{}", new.message);
        }
    }
}

fn readable(child: DeserializeGuard<OSUpgradeProgress>) -> Option<OSUpgradeProgress> {
    let name = child.name_any();
    let ignore = |error: &_| tracing::warn!(%error, "ignoring OSUpgradeProgress {name}");
    child.0.inspect_err(ignore).ok()
}

fn ready_on(node: Node) -> Option<String> {
    let status = node.status?;
    let ready = status.conditions?.iter().any(|c| c.type_ == "Ready" && c.status == "True");
    status.node_info.filter(|_| ready).map(|info| info.boot_id)
}

/// Anything else would change the meaning of the URL that it is put in.
fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}
