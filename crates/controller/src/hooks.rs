//! Makes a hook's Job from its CronJob, and later gives the Job a time to live.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobTemplateSpec};
use k8s_openapi::api::core::v1::{
    EnvVar, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PreferredSchedulingTerm, Toleration,
};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use osupgrade_api::label;
use osupgrade_observe::Error;
use osupgrade_observe::decode::node::LOAD_BALANCER_LABEL;
use osupgrade_observe::query::hooks;
use osupgrade_planner::snapshot::{JobAnswer, JobRef, JobState};
use osupgrade_planner::{NewJob, label_value};
use osupgrade_service::{CallError, deadline};
use serde_json::json;

pub(crate) async fn create(
    client: &Client,
    params: &PostParams,
    new: &NewJob,
) -> Result<JobAnswer, Error> {
    let state = match hooks::cron_job(client, &new.hook.cron_job_ref).await? {
        Err(why) => JobState::Refused { why, is_final: true },
        Ok(cron_job) => {
            let job = from_template(cron_job.spec.unwrap_or_default().job_template, new);
            let jobs = Api::namespaced(client.clone(), &new.job.namespace);
            match deadline(jobs.create(params, &job)).await {
                // An earlier request, whose reply was lost or which an old leader sent, has made it.
                Err(error) if error.is_conflict() => hooks::job(client, &new.job).await?,
                reply => state_after("create", &new.job, reply)?,
            }
        }
    };
    Ok(JobAnswer { at: Timestamp::now(), state })
}

pub(crate) async fn expire(
    client: &Client,
    params: &PatchParams,
    name: &JobRef,
    ttl_seconds: i64,
) -> Result<JobAnswer, Error> {
    let patch = Patch::Merge(json!({"spec": {"ttlSecondsAfterFinished": ttl_seconds}}));
    let jobs = Api::namespaced(client.clone(), &name.namespace);
    let state = state_after("patch", name, deadline(jobs.patch(&name.name, params, &patch)).await)?;
    Ok(JobAnswer { at: Timestamp::now(), state })
}

/// A refusal is an answer, which the planner weighs against the hook's timeout. Only an invalid Job
/// is sure to be refused again: a quota or an admission webhook may let it through later.
fn state_after(verb: &str, job: &JobRef, reply: Result<Job, CallError>) -> Result<JobState, Error> {
    match reply {
        Ok(job) => Ok(JobState::Found(hooks::trim(job))),
        Err(error) => match error.status() {
            Some(status) => Ok(JobState::Refused {
                why: format!("cannot {verb} it: {}", status.message),
                is_final: matches!(status.code, 400 | 422),
            }),
            None => Err(Error::cannot(format!("{verb} the Job {job}"))(error)),
        },
    }
}

/// The Job has no owner and no time to live, so that nothing deletes it before it has been read.
fn from_template(template: JobTemplateSpec, new: &NewJob) -> Job {
    let ours = [
        (label::HOOK.to_owned(), new.hook.name.clone()),
        (label::NODE.to_owned(), label_value(&new.node)),
        (label::UPGRADE.to_owned(), label_value(&new.upgrade)),
    ];
    let ObjectMeta { mut labels, annotations, .. } = template.metadata.unwrap_or_default();
    labels.get_or_insert_default().extend(ours.clone());

    let mut spec = template.spec.unwrap_or_default();
    let timeout = i64::try_from(new.hook.timeout.get().as_secs()).unwrap_or(i64::MAX).max(1);
    spec.active_deadline_seconds =
        Some(spec.active_deadline_seconds.unwrap_or(timeout).min(timeout));
    (spec.ttl_seconds_after_finished, spec.suspend) = (None, None);
    spec.template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(ours);
    let pod = spec.template.spec.get_or_insert_default();
    set_variables(pod, new);
    allow_cordoned_nodes(pod);

    let (namespace, name) = (Some(new.job.namespace.clone()), Some(new.job.name.clone()));
    let metadata = ObjectMeta { namespace, name, labels, annotations, ..ObjectMeta::default() };
    Job { metadata, spec: Some(spec), status: None }
}

/// Ours go first, so that the template's own variables can refer to them.
fn set_variables(pod: &mut PodSpec, new: &NewJob) {
    let ours = [
        ("OSUPGRADE_NODE", Some(new.node.clone())),
        ("OSUPGRADE_UPGRADE", Some(new.upgrade.clone())),
        ("OSUPGRADE_VERSION", Some(new.version.clone())),
        ("OSUPGRADE_OUTCOME", new.outcome.map(|outcome| format!("{outcome:?}"))),
    ];
    let ours = ours.into_iter().filter_map(|(name, value)| {
        // The kubelet would expand `$(NAME)` in a value.
        Some(EnvVar { name: name.into(), value: Some(value?.replace('$', "$$")), value_from: None })
    });
    let ours = Vec::from_iter(ours);
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        let env = container.env.get_or_insert_default();
        env.retain(|theirs| ours.iter().all(|variable| variable.name != theirs.name));
        env.splice(0..0, ours.clone());
    }
}

/// A cluster of one has no other node. Where there is one, the pod prefers a node that is not about
/// to reboot, which it tells by the label that comes with our cordon.
fn allow_cordoned_nodes(pod: &mut PodSpec) {
    pod.tolerations.get_or_insert_default().push(Toleration {
        key: Some("node.kubernetes.io/unschedulable".into()),
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    });
    let (key, operator) = (LOAD_BALANCER_LABEL.into(), "DoesNotExist".into());
    let match_expressions = Some(vec![NodeSelectorRequirement { key, operator, values: None }]);
    let preference = NodeSelectorTerm { match_expressions, match_fields: None };
    let affinity = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let preferred = &mut affinity.preferred_during_scheduling_ignored_during_execution;
    preferred.get_or_insert_default().push(PreferredSchedulingTerm { preference, weight: 100 });
}

#[cfg(test)]
mod tests {
    use osupgrade_api::Hook;
    use osupgrade_planner::snapshot::TurnOutcome;
    use serde_json::Value;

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
        json!(from_template(serde_json::from_value(template).unwrap(), &new))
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
    fn the_job_keeps_its_labels_and_a_shorter_deadline_and_loses_its_time_to_live() {
        for (own, deadline) in [(json!(null), 600), (json!(30), 30), (json!(9000), 600)] {
            let spec =
                json!({"activeDeadlineSeconds": own, "ttlSecondsAfterFinished": 0, "template": {}});

            let made = job(json!({"metadata": {"labels": {"team": "storage"}}, "spec": spec}));

            assert_eq!(made["spec"]["activeDeadlineSeconds"], deadline);
            assert_eq!(made["spec"]["ttlSecondsAfterFinished"], json!(null));
            assert_eq!(made["metadata"]["labels"]["team"], "storage");
            assert_eq!(made["spec"]["template"]["metadata"]["labels"][label::HOOK], "noout");
        }
    }
}
