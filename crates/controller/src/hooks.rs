//! Makes a hook's Job from its CronJob, and later gives the Job a time to live.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource};
use osupgrade_api::label;
use osupgrade_observe::Error;
use osupgrade_observe::decode::node::LOAD_BALANCER_LABEL;
use osupgrade_observe::query::hooks;
use osupgrade_planner::snapshot::{JobAnswer, JobRef, JobState};
use osupgrade_planner::{NewJob, label_value};
use osupgrade_service::deadline;
use serde_json::{Value, json};

/// A refusal is an answer, which the planner weighs against the hook's timeout.
pub(crate) async fn create(
    client: &Client,
    params: &PostParams,
    new: &NewJob,
) -> Result<JobAnswer, Error> {
    let answer = |state| Ok(JobAnswer { at: Timestamp::now(), state });
    let job = match hooks::template(client, &new.hook.cron_job_ref).await? {
        Ok(template) => from_template(template, new),
        Err(unusable) => return answer(unusable.into()),
    };
    let jobs = Request::new(Job::url_path(&(), Some(&new.job.namespace)));
    let request = jobs.create(params, job.to_string().into()).map_err(kube::Error::BuildRequest);
    let error = match deadline(async { client.request(request?).await }).await {
        Ok(job) => return answer(JobState::Found(hooks::trim(job))),
        Err(error) => error,
    };
    match error.status() {
        // An earlier request, whose reply was lost or which an old leader sent, has made it.
        Some(_) if error.is_conflict() => answer(hooks::job(client, &new.job).await?),
        // Only an invalid Job is sure to be refused again. A quota or a webhook may relent.
        Some(status) => answer(JobState::Refused {
            why: format!("cannot create it: {}", status.message),
            is_final: matches!(status.code, 400 | 422),
        }),
        None => Err(Error::cannot(format!("create the Job {}", new.job))(error)),
    }
}

/// If the API server refuses, the Job is left as it is. Its result still counts.
pub(crate) async fn expire(
    client: &Client,
    params: &PatchParams,
    name: &JobRef,
    ttl_seconds: i64,
    suspend: bool,
) -> Result<JobAnswer, Error> {
    let patch = json!({"spec": {"ttlSecondsAfterFinished": ttl_seconds, "suspend": suspend}});
    let jobs = Api::<Job>::namespaced(client.clone(), &name.namespace);
    let mut state = match deadline(jobs.patch(&name.name, params, &Patch::Merge(patch))).await {
        Ok(job) => JobState::Found(hooks::trim(job)),
        Err(error) if error.status().is_some() => {
            tracing::warn!(%error, "the Job {name} cannot be given a time to live; delete it by hand");
            hooks::job(client, name).await?
        }
        Err(error) => return Err(Error::cannot(format!("patch the Job {name}"))(error)),
    };
    if let JobState::Found(job) = &mut state {
        job.expires = true;
    }
    Ok(JobAnswer { at: Timestamp::now(), state })
}

/// The Job has no owner and no time to live, so that nothing deletes it before it has been read.
fn from_template(mut template: Value, new: &NewJob) -> Value {
    let mut job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "namespace": new.job.namespace,
            "name": new.job.name,
            "labels": template["metadata"]["labels"].take(),
            "annotations": template["metadata"]["annotations"].take(),
        },
        "spec": template["spec"].take(),
    });
    for (key, name) in
        [(label::HOOK, &new.hook.name), (label::NODE, &new.node), (label::UPGRADE, &new.upgrade)]
    {
        job["metadata"]["labels"][key] = label_value(name).into();
        job["spec"]["template"]["metadata"]["labels"][key] = label_value(name).into();
    }
    let (spec, timeout) = (&mut job["spec"], new.hook.timeout.get().as_secs().max(1));
    let own_deadline = spec["activeDeadlineSeconds"].as_u64();
    spec["activeDeadlineSeconds"] = own_deadline.unwrap_or(timeout).min(timeout).into();
    spec["ttlSecondsAfterFinished"] = Value::Null;
    spec["suspend"] = false.into();
    set_variables(&mut spec["template"]["spec"], new);
    allow_cordoned_nodes(&mut spec["template"]["spec"]);
    job
}

/// Ours go first, so that the template's own variables can refer to them.
fn set_variables(pod: &mut Value, new: &NewJob) {
    let ours = [
        ("OSUPGRADE_NODE", Some(new.node.clone())),
        ("OSUPGRADE_UPGRADE", Some(new.upgrade.clone())),
        ("OSUPGRADE_VERSION", Some(new.version.clone())),
        ("OSUPGRADE_OUTCOME", new.outcome.map(|outcome| format!("{outcome:?}"))),
    ];
    let ours = Vec::from_iter(ours.into_iter().filter_map(|(name, value)| {
        // The kubelet would expand `$(NAME)` in a value.
        Some(json!({"name": name, "value": value?.replace('$', "$$")}))
    }));
    for list in ["containers", "initContainers"] {
        for container in pod[list].as_array_mut().into_iter().flatten() {
            let theirs = container["env"].as_array().into_iter().flatten();
            let theirs = theirs.filter(|their| ours.iter().all(|our| our["name"] != their["name"]));
            container["env"] = ours.iter().chain(theirs).cloned().collect();
        }
    }
}

/// A cluster of one has no other node. Where there is one, the pod prefers a node that is not about
/// to reboot, which it tells by the label that comes with our cordon.
fn allow_cordoned_nodes(pod: &mut Value) {
    let cordon = "node.kubernetes.io/unschedulable";
    append(
        &mut pod["tolerations"],
        json!({"key": cordon, "operator": "Exists", "effect": "NoSchedule"}),
    );
    let in_service = json!([{"key": LOAD_BALANCER_LABEL, "operator": "DoesNotExist"}]);
    append(
        &mut pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"],
        json!({"weight": 100, "preference": {"matchExpressions": in_service}}),
    );
}

fn append(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

#[cfg(test)]
mod tests {
    use osupgrade_api::Hook;
    use osupgrade_planner::snapshot::TurnOutcome;

    use super::*;

    fn job(template: Value) -> Value {
        let new = NewJob {
            job: JobRef { namespace: "ceph".into(), name: "noout-a-1".into() },
            hook: Hook { name: "noout".into(), ..Hook::default() },
            node: "a".into(),
            upgrade: "fleet".into(),
            version: "v$(TOKEN)".into(),
            outcome: Some(TurnOutcome::WrittenOff),
        };
        from_template(template, &new)
    }

    #[test]
    fn every_container_gets_our_variables_first_and_as_text() {
        let env =
            json!([{"name": "HOST", "value": "$(OSUPGRADE_NODE)"}, {"name": "OSUPGRADE_NODE"}]);
        let containers = json!([{"name": "c", "env": env}]);
        let pod = json!({"containers": containers, "initContainers": containers});

        let made = job(json!({"spec": {"template": {"spec": pod}}}));

        for list in ["containers", "initContainers"] {
            let expected = json!([
                {"name": "OSUPGRADE_NODE", "value": "a"},
                {"name": "OSUPGRADE_UPGRADE", "value": "fleet"},
                {"name": "OSUPGRADE_VERSION", "value": "v$$(TOKEN)"},
                {"name": "OSUPGRADE_OUTCOME", "value": "WrittenOff"},
                env[0],
            ]);
            assert_eq!(made["spec"]["template"]["spec"][list][0]["env"], expected);
        }
    }

    #[test]
    fn the_job_keeps_its_fields_and_a_shorter_deadline_and_loses_its_time_to_live() {
        for (own, deadline) in [(json!(null), 600), (json!(30), 30), (json!(9000), 600)] {
            let spec =
                json!({"activeDeadlineSeconds": own, "ttlSecondsAfterFinished": 0, "newField": 1});

            let made = job(json!({"metadata": {"labels": {"team": "storage"}}, "spec": spec}));

            assert_eq!(made["spec"]["activeDeadlineSeconds"], deadline);
            assert_eq!(made["spec"]["ttlSecondsAfterFinished"], json!(null));
            assert_eq!(made["spec"]["newField"], 1);
            assert_eq!(made["metadata"]["labels"]["team"], "storage");
            assert_eq!(made["spec"]["template"]["metadata"]["labels"][label::HOOK], "noout");
        }
    }
}
