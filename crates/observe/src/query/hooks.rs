//! Reads the CronJobs and the Jobs of hooks.

use k8s_openapi::api::batch::v1 as batch;
use kube::{Api, Client};
use osupgrade_api::CronJobRef;
use osupgrade_planner::snapshot::{Job, JobRef, JobState};
use osupgrade_service::{CallError, deadline};

use crate::error::Error;

/// The inner `Err` is why the CronJob cannot be used, with what to do about it.
pub async fn cron_job(
    client: &Client,
    name: &CronJobRef,
) -> Result<Result<batch::CronJob, String>, Error> {
    let cron_jobs = Api::namespaced(client.clone(), &name.namespace);
    match deadline(cron_jobs.get(&name.name)).await {
        Ok(found) => Ok(Ok(found)),
        Err(error) if error.is_not_found() => Ok(Err(format!("there is no CronJob {name}"))),
        Err(error) if is_forbidden(&error) => Ok(Err(not_allowed(&name.namespace))),
        Err(error) => Err(Error::cannot(format!("read the CronJob {name}"))(error)),
    }
}

pub async fn job(client: &Client, name: &JobRef) -> Result<JobState, Error> {
    let jobs = Api::namespaced(client.clone(), &name.namespace);
    match deadline(jobs.get_opt(&name.name)).await {
        Ok(found) => Ok(found.map_or(JobState::Missing, |job| JobState::Found(trim(job)))),
        Err(error) if is_forbidden(&error) => {
            // An API server that has just started refuses everything, until it has read the roles.
            Ok(JobState::Refused { why: not_allowed(&name.namespace), is_final: false })
        }
        Err(error) => Err(Error::cannot(format!("read the Job {name}"))(error)),
    }
}

fn is_forbidden(error: &CallError) -> bool {
    error.code() == Some(403)
}

fn not_allowed(namespace: &str) -> String {
    format!(
        "the controller may not run hooks in the namespace {namespace}; add it to the chart's \
         value hooks.namespaces"
    )
}

/// Kubernetes sets the conditions `Complete` and `Failed` only once the Job's pods have stopped.
pub fn trim(job: batch::Job) -> Job {
    let conditions = job.status.into_iter().flat_map(|status| status.conditions).flatten();
    let mut conditions = conditions.filter(|condition| condition.status == "True");
    let end = conditions.find(|condition| ["Complete", "Failed"].contains(&&*condition.type_));
    let result = end.as_ref().map(|end| match (&*end.type_, end.reason.as_deref()) {
        ("Complete", _) => Ok(()),
        (_, Some("DeadlineExceeded")) => Err("timed out".into()),
        (_, reason) => {
            Err(format!("failed: {}", end.message.as_deref().or(reason).unwrap_or("see its pods")))
        }
    });
    Job {
        result,
        finished: end.and_then(|end| end.last_transition_time).map(|time| time.0),
        expires: job.spec.is_some_and(|spec| spec.ttl_seconds_after_finished.is_some()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_has_ended_only_with_a_final_condition() {
        for (type_, status, reason, result) in [
            ("SuccessCriteriaMet", "True", "CompletionsReached", None),
            ("FailureTarget", "True", "DeadlineExceeded", None),
            ("Failed", "False", "", None),
            ("Complete", "True", "CompletionsReached", Some(Ok(()))),
            ("Failed", "True", "DeadlineExceeded", Some(Err("timed out".into()))),
            ("Failed", "True", "PodFailurePolicy", Some(Err("failed: PodFailurePolicy".into()))),
        ] {
            let conditions = json!([{"type": type_, "status": status, "reason": reason}]);
            let job = serde_json::from_value(json!({"status": {"conditions": conditions}}));
            assert_eq!(trim(job.unwrap()).result, result, "{type_}");
        }
    }
}
