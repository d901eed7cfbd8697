//! This node's OSNode in the API server: creating it, tying it to its Node, and writing its status.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use osupgrade_api::{OSNode, OSNodeStatus};
use osupgrade_service::{self as service, CallError, deadline_of};

use crate::decide::new_os_node;

/// The time that one call may take. The steps of an upgrade wait for it.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("there is no Node {0} to own it; check --node-name")]
    NoNode(String),
    #[error("{0}; check that the CRDs and the chart's roles are as new as the agent")]
    NotInstalled(CallError),
    #[error(transparent)]
    Call(CallError),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error.code() {
            Some(403 | 404) => Self::NotInstalled(error),
            _ => Self::Call(error),
        }
    }
}

pub(super) struct StoredOSNode {
    client: Client,
    name: String,
    events: BoxStream<'static, Event<DeserializeGuard<OSNode>>>,
    /// As last read or written. `None` if it has to be read again.
    object: Option<OSNode>,
    /// Whether the watch's list in progress has shown that very object.
    is_listed: bool,
}

impl StoredOSNode {
    pub(super) fn new(client: Client, name: &str) -> Self {
        let own = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let events = service::watch(Api::all(client.clone()), own);
        Self { client, name: name.to_owned(), events, object: None, is_listed: false }
    }

    /// Waits until the watch shows that someone else has changed or deleted the object. It is
    /// cancel safe.
    pub(super) async fn changed(&mut self) {
        let revision = |text: Option<String>| text?.parse::<u64>().ok();
        while let Some(event) = self.events.next().await {
            let known = revision(self.object.as_ref().and_then(ResourceExt::resource_version));
            let has_changed = match event {
                Event::Init => false,
                // A restore of etcd makes revisions go back, so an older one in a list is news too.
                Event::InitApply(listed) => {
                    self.is_listed = revision(listed.resource_version()) == known;
                    false
                }
                Event::InitDone => !std::mem::take(&mut self.is_listed),
                // The replies to our own writes overtake their events.
                Event::Apply(seen) | Event::Delete(seen) => {
                    revision(seen.resource_version()) > known
                }
            };
            if has_changed {
                self.object = None;
                return;
            }
        }
        std::future::pending().await
    }

    /// The status that is stored, if the object has one yet.
    pub(super) async fn status(&mut self) -> Result<Option<OSNodeStatus>, Error> {
        let object = self.take().await?;
        Ok(self.object.insert(object).status.clone())
    }

    /// Stores the status. It makes no call if the object is known to have it.
    pub(super) async fn write(&mut self, status: &OSNodeStatus) -> Result<(), Error> {
        let mut object = self.take().await?;
        if object.status.as_ref() != Some(status) {
            object.status = Some(status.clone());
            let (api, options) = (Api::all(self.client.clone()), PostParams::default());
            object =
                deadline_of(DEADLINE, api.replace_status(&self.name, &options, &object)).await?;
        }
        self.object = Some(object);
        Ok(())
    }

    /// The object, which exists and is owned by the Node. Unless the caller puts it back, as it
    /// does when all went well, it is read again the next time.
    async fn take(&mut self) -> Result<OSNode, Error> {
        if let Some(object) = self.object.take() {
            return Ok(object);
        }
        let (name, options) = (&self.name, PostParams::default());
        let (api, nodes) =
            (Api::<OSNode>::all(self.client.clone()), Api::<Node>::all(self.client.clone()));
        let stored = deadline_of(DEADLINE, api.get_opt(name)).await?;
        let node = deadline_of(DEADLINE, nodes.get_metadata_opt(name)).await?;
        let uid = node.and_then(|node| node.uid()).ok_or_else(|| Error::NoNode(name.clone()))?;
        let new = new_os_node(name, &uid);
        Ok(match stored {
            None => deadline_of(DEADLINE, api.create(&options, &new)).await?,
            Some(stored) if stored.owner_references().iter().any(|owner| owner.uid == uid) => {
                stored
            }
            // The Node was registered anew, or a restore from backup has dropped the owner.
            Some(mut stored) => {
                stored.metadata.owner_references = new.metadata.owner_references;
                deadline_of(DEADLINE, api.replace(name, &options, &stored)).await?
            }
        })
    }
}
