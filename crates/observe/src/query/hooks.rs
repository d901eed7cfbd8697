//! Reads the CronJobs and the Jobs of hooks.

use k8s_openapi::api::batch::v1 as batch;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use osupgrade_api::CronJobRef;
use osupgrade_planner::snapshot::{Job, JobRef, JobState};
use osupgrade_service::{CallError, deadline};
use serde_json::Value;

use crate::error::Error;

/// Why a CronJob cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no CronJob {0}")]
    Missing(CronJobRef),
    #[error(
        "the controller may not run hooks in the namespace {0}; add it to the chart's value \
         hooks.namespaces"
    )]
    Forbidden(String),
}

/// A CronJob's `jobTemplate`. It stays JSON, since the cluster may know fields that our types lack.
pub async fn template(
    client: &Client,
    name: &CronJobRef,
) -> Result<Result<Value, Unusable>, Error> {
    let kind = ApiResource::erase::<batch::CronJob>(&());
    let cron_jobs = Api::<DynamicObject>::namespaced_with(client.clone(), &name.namespace, &kind);
    match deadline(cron_jobs.get(&name.name)).await {
        Ok(found) => Ok(Ok(found.data["spec"]["jobTemplate"].clone())),
        Err(error) if error.is_not_found() => Ok(Err(Unusable::Missing(name.clone()))),
        Err(error) if is_forbidden(&error) => Ok(Err(Unusable::Forbidden(name.namespace.clone()))),
        Err(error) => Err(Error::cannot(format!("read the CronJob {name}"))(error)),
    }
}

pub async fn job(client: &Client, name: &JobRef) -> Result<JobState, Error> {
    let jobs = Api::namespaced(client.clone(), &name.namespace);
    match deadline(jobs.get_opt(&name.name)).await {
        Ok(found) => Ok(found.map_or(JobState::Missing, |job| JobState::Found(trim(job)))),
        Err(error) if is_forbidden(&error) => {
            Ok(Unusable::Forbidden(name.namespace.clone()).into())
        }
        Err(error) => Err(Error::cannot(format!("read the Job {name}"))(error)),
    }
}

fn is_forbidden(error: &CallError) -> bool {
    error.code() == Some(403)
}

/// A refusal of rights is not final: an API server that has just started refuses everything, until it
/// has read the roles.
impl From<Unusable> for JobState {
    fn from(why: Unusable) -> Self {
        Self::Refused { is_final: matches!(why, Unusable::Missing(_)), why: why.to_string() }
    }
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
