//! A kubelet that runs nothing: it reports the Node, and says of its pods what a real one would.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::reflector;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::State;
use crate::wait::events;

/// A pod with this annotation takes that many seconds to stop.
pub const STOP_SECONDS_ANNOTATION: &str = "testbed.osupgrade.dev/stop-seconds";
/// A pod with this annotation runs, but is not Ready.
pub const UNREADY_ANNOTATION: &str = "testbed.osupgrade.dev/unready";
/// A pod with this annotation ends at once, in the phase that it names: `Succeeded` or `Failed`.
pub const END_ANNOTATION: &str = "testbed.osupgrade.dev/end";
const RETRY: Duration = Duration::from_millis(300);

pub(super) struct Kubelet {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) state: watch::Sender<State>,
}

/// What the Node's status says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) ready: bool,
    pub(crate) boot_id: String,
    pub(crate) kubelet_version: String,
    pub(crate) os_image: String,
}

impl Kubelet {
    pub(super) async fn run(self) {
        let fields = format!("spec.nodeName={}", self.name);
        let (pods, mut cache) = reflector::store::<Pod>();
        let mut pod_events = events(Api::<Pod>::all(self.client.clone()), &fields).boxed();
        let mut changes = self.state.subscribe();
        let mut reported = None;
        // When each terminating pod, by UID, was first seen.
        let mut stopping = HashMap::new();
        loop {
            let state = changes.borrow_and_update().clone();
            let mut settled = self.sync_node(&state, &mut reported).await.is_ok();
            for pod in pods.state() {
                settled &= self.sync_pod(&pod, &state, &mut stopping).await.unwrap_or(false);
            }
            tokio::select! {
                Some(event) = pod_events.next() => cache.apply_watcher_event(&event),
                _ = changes.changed() => {}
                () = tokio::time::sleep(RETRY), if !settled => {}
            }
        }
    }

    async fn sync_node(&self, state: &State, reported: &mut Option<Report>) -> kube::Result<()> {
        let report = match (state.report(), &reported) {
            (Some(report), _) => report,
            // The node lifecycle controller's part: it notices a silent kubelet.
            (None, Some(last)) if !state.stays_ready => Report { ready: false, ..last.clone() },
            (None, _) => return Ok(()),
        };
        if reported.as_ref() != Some(&report) {
            match report_node(&self.client, &self.name, &report).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                outcome => outcome?,
            }
            *reported = Some(report);
        }
        Ok(())
    }

    /// Returns whether the pod needs no more attention.
    async fn sync_pod(
        &self,
        pod: &Pod,
        state: &State,
        stopping: &mut HashMap<Option<String>, Instant>,
    ) -> kube::Result<bool> {
        let namespace = pod.namespace().unwrap_or_default();
        let pods = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let up = state.report().is_some();
        if pod.metadata.deletion_timestamp.is_some() {
            let own_delay = pod.annotations().get(STOP_SECONDS_ANNOTATION);
            let own_delay = own_delay.and_then(|seconds| seconds.parse().ok());
            let delay = own_delay.map_or(state.pod_stop_delay, Duration::from_secs);
            if !up || stopping.entry(pod.uid()).or_insert_with(Instant::now).elapsed() < delay {
                return Ok(!up);
            }
            if pod.metadata.deletion_grace_period_seconds != Some(0) {
                // A Job ends only once its pods are in a final phase.
                if pod.owner_references().iter().any(|owner| owner.kind == "Job") {
                    let ended = Patch::Merge(json!({"status": {"phase": "Failed"}}));
                    pods.patch_status(&pod.name_any(), &PatchParams::default(), &ended).await?;
                }
                let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
                let now = DeleteParams::default().grace_period(0).preconditions(this_pod);
                pods.delete(&pod.name_any(), &now).await?;
            }
        } else if let Some(status) = next_status(pod, state, up) {
            let version = pod.resource_version();
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch))
                .await?;
        }
        Ok(true)
    }
}

fn next_status(pod: &Pod, state: &State, up: bool) -> Option<Value> {
    let status = pod.status.as_ref()?;
    let running = status.phase.as_deref() == Some("Running");
    let pending = status.phase.as_deref() == Some("Pending");
    if !(running || pending && up) || !up && state.stays_ready {
        return None;
    }
    if let Some(phase) = pod.annotations().get(END_ANNOTATION).filter(|_| up) {
        return Some(json!({"phase": phase, "conditions": [ready_condition(false)]}));
    }
    let of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let ready = up
        && (state.daemon_sets_ready || !of_daemon_set)
        && !pod.annotations().contains_key(UNREADY_ANNOTATION);
    let mut conditions = status.conditions.iter().flatten();
    let was_ready = conditions.any(|c| c.type_ == "Ready" && c.status == "True");
    (pending || ready != was_ready)
        .then(|| json!({"phase": "Running", "conditions": [ready_condition(ready)]}))
}

fn ready_condition(ready: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now})
}

/// Creates a Node that is not yet Ready.
pub(crate) async fn register_node(
    client: &Client,
    name: &str,
    labels: &BTreeMap<String, String>,
) -> kube::Result<Node> {
    let mut all: BTreeMap<_, _> = [("hostname", name), ("os", "linux"), ("arch", "amd64")]
        .into_iter()
        .map(|(key, value)| (format!("kubernetes.io/{key}"), value.chars().take(63).collect()))
        .collect();
    all.extend(labels.clone());
    let resources = json!({"cpu": "8", "memory": "16Gi", "pods": "110"});
    let node = json!({
        "metadata": {"name": name, "labels": all},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"operatingSystem": "linux", "architecture": all["kubernetes.io/arch"]},
        },
    });
    let node = serde_json::from_value(node).map_err(kube::Error::SerdeError)?;
    Api::all(client.clone()).create(&PostParams::default(), &node).await
}

pub(crate) async fn report_node(client: &Client, name: &str, report: &Report) -> kube::Result<()> {
    let patch = json!({"status": {
        "conditions": [ready_condition(report.ready)],
        "nodeInfo": {
            "bootID": report.boot_id,
            "kubeletVersion": report.kubelet_version,
            "osImage": report.os_image,
        },
    }});
    let nodes = Api::<Node>::all(client.clone());
    nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
}
