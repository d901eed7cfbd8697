//! Makes one attempt at each write, and keeps what the API server answers.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, OSUpgradeProgressSpec, OSUpgradeStatus, label};
use osupgrade_observe::object::{self, Trimmed};
use osupgrade_observe::{Error, query};
use osupgrade_planner::snapshot::{
    ClusterSnapshot, ControllerState, Eviction, JobAnswer, JobRef, Node, NodeProgress, Upgrade,
};
use osupgrade_planner::{Action, label_value};
use osupgrade_service::merge_patch::difference;
use osupgrade_service::{CallError, deadline};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::node_patch::node_patch;
use crate::{hooks, image_urls, locks};

const MANAGER: &str = "osupgrade-controller";

/// What the API server answered to a write.
pub(crate) struct Reply {
    /// False if the object had changed since the plan saw it.
    pub(crate) is_written: bool,
    /// Puts the object into the snapshot as it is now. It runs once no other write borrows that.
    pub(crate) store: Box<dyn FnOnce(&mut ClusterSnapshot) + Send>,
}

pub(crate) async fn action(
    client: &Client,
    cluster: &ClusterSnapshot,
    action: &Action,
) -> Result<Reply, Error> {
    match action {
        Action::SetUpgradeFinalizer { name, resource_version, present } => {
            let change = finalizers(&cluster.upgrades[name].finalizers, *present);
            patch::<Upgrade>(client, name, resource_version, change).await
        }
        Action::SetRollback { name, resource_version, rollback } => {
            patch_status(client, name, resource_version, json!({"rollback": rollback})).await
        }
        Action::CreateProgress { name, owner, spec, state } => {
            let progress = new_progress(name, owner, spec, state);
            let made = deadline(Api::all(client.clone()).create(&post_params(), &progress)).await;
            read_reply::<NodeProgress>(client, "create", name, made.map(Some)).await
        }
        Action::UpdateProgress { name, resource_version, spec, state } => {
            let change = json!({
                "metadata": {"annotations": {label::CONTROLLER_NOTES: json!(state).to_string()}},
                "spec": difference(&json!(cluster.progresses[name].spec), &json!(spec)),
            });
            patch::<NodeProgress>(client, name, resource_version, change).await
        }
        Action::DeleteProgress { name, resource_version } => {
            let preconditions =
                Preconditions { resource_version: Some(resource_version.clone()), uid: None };
            let params = DeleteParams::default().preconditions(preconditions);
            let deleted = deadline(Api::all(client.clone()).delete(name, &params)).await;
            read_reply::<NodeProgress>(client, "delete", name, deleted.map(|reply| reply.left()))
                .await
        }
        Action::RemoveProgressFinalizer { name, resource_version } => {
            patch::<NodeProgress>(
                client,
                name,
                resource_version,
                finalizers(&cluster.progresses[name].finalizers, false),
            )
            .await
        }
        Action::PatchNode { name, resource_version, fields } => {
            let change = node_patch(&cluster.nodes[name], fields);
            patch::<Node>(client, name, resource_version, change).await
        }
        Action::WriteLocks { resource_version, by_node } => {
            let (is_written, locks) =
                match locks::compare_and_swap(client, resource_version, by_node).await {
                    Err(error) if error.is_stale() => (false, locks::read_or_create(client).await?),
                    swapped => (true, swapped?),
                };
            let store = |cluster: &mut ClusterSnapshot| cluster.set_locks(locks, Timestamp::now());
            Ok(Reply { is_written, store: Box::new(store) })
        }
        Action::WriteImageUrls(new) => {
            let old = cluster.image_urls.clone().unwrap_or_default().0;
            let (is_written, urls) =
                match image_urls::compare_and_swap(client, &params(), &old, new).await {
                    Err(error) if error.is_stale() => {
                        (false, query::image_urls::read(client).await?)
                    }
                    swapped => (true, swapped?),
                };
            let store =
                |cluster: &mut ClusterSnapshot| cluster.image_urls = Some((urls, Timestamp::now()));
            Ok(Reply { is_written, store: Box::new(store) })
        }
        Action::CreateJob(new) => {
            Ok(job_reply(&new.job, hooks::create(client, &post_params(), new).await?))
        }
        Action::ExpireJob { job, ttl_seconds, suspend } => {
            Ok(job_reply(job, hooks::expire(client, &params(), job, *ttl_seconds, *suspend).await?))
        }
        Action::Evict { node, namespace, name, uid } => {
            let refusal = evict(client, namespace, name, uid).await?;
            let (uid, eviction) =
                (uid.clone(), Eviction { node: node.clone(), at: Timestamp::now(), refusal });
            Ok(Reply {
                is_written: true,
                store: Box::new(|cluster| drop(cluster.evictions.insert(uid, eviction))),
            })
        }
    }
}

pub(crate) async fn status(
    client: &Client,
    upgrade: &Upgrade,
    status: &OSUpgradeStatus,
) -> Result<Reply, Error> {
    // Before the first write nothing is stored, not even the counts that decode as zero.
    let stored = if upgrade.status.phase.is_some() { json!(upgrade.status) } else { Value::Null };
    patch_status(
        client,
        &upgrade.name,
        &upgrade.resource_version,
        difference(&stored, &json!(status)),
    )
    .await
}

async fn patch_status(
    client: &Client,
    name: &str,
    resource_version: &str,
    change: Value,
) -> Result<Reply, Error> {
    let change =
        Patch::Merge(json!({"metadata": {"resourceVersion": resource_version}, "status": change}));
    let written = deadline(Api::all(client.clone()).patch_status(name, &params(), &change)).await;
    read_reply::<Upgrade>(client, "write the status of", name, written.map(Some)).await
}

async fn patch<T: Trimmed>(
    client: &Client,
    name: &str,
    resource_version: &str,
    mut change: Value,
) -> Result<Reply, Error> {
    change["metadata"]["resourceVersion"] = resource_version.into();
    // The write that removes the last finalizer is answered with an object that is already gone.
    let frees = change["metadata"]["finalizers"] == json!([]);
    let ends = |object: &T::Object| frees && object.meta().deletion_timestamp.is_some();
    let written =
        deadline(Api::all(client.clone()).patch(name, &params(), &Patch::Merge(change))).await;
    read_reply::<T>(
        client,
        "patch",
        name,
        written.map(|object| Some(object).filter(|object| !ends(object))),
    )
    .await
}

pub(crate) fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

fn job_reply(job: &JobRef, answer: JobAnswer) -> Reply {
    let job = job.clone();
    Reply { is_written: true, store: Box::new(|cluster| drop(cluster.jobs.insert(job, answer))) }
}

async fn read_reply<T: Trimmed>(
    client: &Client,
    verb: &str,
    name: &str,
    reply: Result<Option<T::Object>, CallError>,
) -> Result<Reply, Error> {
    let kind = T::Object::kind(&());
    let (is_written, item) = match reply.map_err(Error::cannot(format!("{verb} {kind} {name}"))) {
        Err(error) if error.is_stale() => (false, object::get(client, name).await?),
        reply => (true, reply?.map(T::trim)),
    };
    let name = name.to_owned();
    Ok(Reply {
        is_written,
        store: Box::new(move |cluster| object::store::<T>(cluster, &name, item)),
    })
}

fn finalizers(all: &[String], with_ours: bool) -> Value {
    let others = all.iter().map(String::as_str).filter(|finalizer| *finalizer != label::FINALIZER);
    json!({"metadata": {"finalizers": others.chain(with_ours.then_some(label::FINALIZER)).collect::<Vec<_>>()}})
}

fn new_progress(
    name: &str,
    owner: &str,
    spec: &OSUpgradeProgressSpec,
    state: &ControllerState,
) -> OSUpgradeProgress {
    let upgrade = &spec.source_ref.name;
    let mut progress = OSUpgradeProgress::new(name, spec.clone());
    progress.metadata.labels = Some([(label::UPGRADE.into(), label_value(upgrade))].into());
    progress.metadata.annotations =
        Some([(label::CONTROLLER_NOTES.into(), json!(state).to_string())].into());
    progress.metadata.finalizers = Some(vec![label::FINALIZER.into()]);
    progress.metadata.owner_references = Some(vec![OwnerReference {
        api_version: OSUpgrade::api_version(&()).into(),
        kind: OSUpgrade::kind(&()).into(),
        name: upgrade.clone(),
        uid: owner.into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }]);
    progress
}

/// Returns why the API server refused, if it did.
async fn evict(
    client: &Client,
    namespace: &str,
    name: &str,
    uid: &str,
) -> Result<Option<String>, Error> {
    // Without the UID, a StatefulSet's new pod of the same name would be hit.
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let params = PostParams::default();
    let Err(error) =
        deadline(pods.create_subresource::<_, IgnoredAny>("eviction", name, &params, &eviction))
            .await
    else {
        return Ok(None);
    };
    let Some(status) = error.status() else {
        return Err(Error::cannot(format!("evict pod {namespace}/{name}"))(error));
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
    let why = budget.map_or(&status.message, |cause| &cause.message);
    Ok((!error.is_not_found() && !error.is_conflict())
        .then(|| lower_first(why.trim_end_matches('.'))))
}

fn lower_first(sentence: &str) -> String {
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}
