//! Logs each transition, and posts it as an Event of its OSUpgrade.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as k8s;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use osupgrade_api::OSUpgrade;
use osupgrade_planner::label_value;
use osupgrade_planner::snapshot::ClusterSnapshot;
use osupgrade_planner::status::events::{Event, merge_alike};
use osupgrade_service::deadline;
use tokio::sync::mpsc;

/// The API server's limit on a note, in bytes.
const NOTE_LIMIT: usize = 1024;

/// Posts in the background, and drops Events rather than hold up a rollout. kube's own recorder
/// would merge those of one reason, and lose all messages but the first.
pub(crate) struct Publisher {
    queue: mpsc::Sender<k8s::Event>,
    identity: String,
}

impl Publisher {
    pub(crate) fn start(client: Client, identity: String) -> Self {
        let (queue, mut events) = mpsc::channel(1024);
        // Where the Events of cluster-scoped objects belong.
        let api = Api::namespaced(client, "default");
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                if let Err(error) = deadline(api.create(&PostParams::default(), &event)).await {
                    tracing::warn!(%error, "cannot post an event");
                }
            }
        });
        Self { queue, identity }
    }

    pub(crate) fn publish(&self, cluster: &ClusterSnapshot, events: Vec<Event>) {
        for Event { upgrade, warning, reason, note, .. } in &events {
            match warning {
                true => tracing::warn!(upgrade, reason, "{note}"),
                false => tracing::info!(upgrade, reason, "{note}"),
            }
        }
        merge_alike(events).into_iter().for_each(|event| self.post(cluster, event));
    }

    fn post(&self, cluster: &ClusterSnapshot, event: Event) {
        let Event { upgrade, node, warning, reason, mut note } = event;
        let Some(upgrade) = cluster.upgrades.get(&upgrade) else { return };
        note.truncate(note.floor_char_boundary(NOTE_LIMIT));
        let reference = |api_version: &str, kind: &str, name| ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            name: Some(name),
            ..ObjectReference::default()
        };
        let regarding =
            reference(&OSUpgrade::api_version(&()), &OSUpgrade::kind(&()), upgrade.name.clone());
        let now = Timestamp::now();
        let name = format!("{}.{:x}", label_value(&upgrade.name), now.as_nanosecond());
        let _ = self.queue.try_send(k8s::Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            regarding: Some(ObjectReference { uid: Some(upgrade.uid.clone()), ..regarding }),
            related: node.map(|node| reference("v1", "Node", node)),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            action: Some("Upgrade".into()),
            reason: Some(reason),
            note: Some(note),
            event_time: Some(MicroTime(now)),
            reporting_controller: Some("osupgrade.dev/controller".into()),
            reporting_instance: Some(self.identity.clone()),
            ..k8s::Event::default()
        });
    }
}
