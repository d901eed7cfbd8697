//! Templates for hooks, in `default`.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::process::Task;
use crate::wait::events;
use crate::{Bed, objects, status};

impl Bed {
    /// Applies a suspended CronJob, and returns a hook of the same name for it. `job` is merged over
    /// the spec of its Jobs.
    pub async fn hook(&self, name: &str, job: Value) -> Value {
        let containers = json!([{"name": "hook", "image": "app.invalid/hook"}]);
        let pod = json!({"restartPolicy": "Never", "containers": containers});
        let mut spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
        objects::merge(&mut spec, &job);
        self.apply(json!({
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": name},
            "spec": {"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": spec}},
        }))
        .await;
        json!({"name": name, "cronJobRef": {"namespace": "default", "name": name}})
    }

    /// Ends each Job at once and with no pod, well if `succeeds` says so, until the task is dropped.
    /// Their template needs a `managedBy` of its own, so that Kubernetes leaves them alone.
    pub fn end_jobs(&self, mut succeeds: impl FnMut() -> bool + Send + 'static) -> Task {
        let jobs = Api::<Job>::namespaced(self.client(), "default");
        let (mut events, params) = (events(jobs.clone(), "").boxed(), PatchParams::default());
        Task::spawn(async move {
            while let Some(event) = events.next().await {
                let (Event::Apply(job) | Event::InitApply(job)) = event else { continue };
                if status(&job)["conditions"].is_null() {
                    let end = Patch::Merge(json!({"status": final_status(succeeds())}));
                    // Only an outage is worth another attempt: a Job that has ended refuses this.
                    while let Err(error) = jobs.patch_status(&job.name_any(), &params, &end).await
                        && !matches!(error, kube::Error::Api(status) if status.code == 422)
                    {
                        tokio::time::sleep(Duration::from_millis(300)).await;
                    }
                }
            }
        })
    }
}

fn final_status(succeeded: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let types =
        if succeeded { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
    let conditions = types.map(|type_| json!({"type": type_, "status": "True"}));
    json!({"startTime": now, "completionTime": succeeded.then_some(&now), "conditions": conditions})
}
