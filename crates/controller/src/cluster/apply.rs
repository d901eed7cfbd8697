//! Makes one attempt at each write, and keeps what the API server answers.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource};
use osupgrade_api::{OSUpgrade, OSUpgradeProgress, OSUpgradeProgressSpec, OSUpgradeStatus, label};
use osupgrade_service::{CallError, deadline};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cache::{self, Cached};
use super::{SyncError, get, ledger};
use crate::fleet::{self, Child, Eviction, FINALIZER, Fleet, Node, Notes, Upgrade};
use crate::plan::{Action, label_value};

const MANAGER: &str = "osupgrade-controller";

/// What an attempt found out, to be stored once no plan borrows the fleet.
pub(super) struct Outcome {
    /// False if the object had changed; then `learn` stores it as it is now.
    pub(super) written: bool,
    pub(super) learn: Box<dyn FnOnce(&mut Fleet) + Send>,
}

pub(super) async fn action(
    client: &Client,
    fleet: &Fleet,
    action: &Action,
) -> Result<Outcome, SyncError> {
    match action {
        Action::SetUpgradeFinalizer { name, revision, present } => {
            let change = finalizers(&fleet.upgrades[name].finalizers, *present);
            patch::<Upgrade>(client, name, revision, change).await
        }
        Action::CreateChild { name, owner, spec, notes } => {
            let params =
                PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
            let child = new_child(name, owner, spec, notes);
            let made = deadline(Api::all(client.clone()).create(&params, &child)).await;
            conclude::<Child>(client, "create", name, made.map(Some)).await
        }
        Action::WriteChild { name, revision, spec, notes } => {
            let change = json!({
                "metadata": {"annotations": {Notes::ANNOTATION: json!(notes).to_string()}},
                "spec": replacement(&json!(fleet.children[name].spec), json!(spec)),
            });
            patch::<Child>(client, name, revision, change).await
        }
        Action::DeleteChild { name, revision } => {
            let preconditions =
                Preconditions { resource_version: Some(revision.clone()), uid: None };
            let params = DeleteParams::default().preconditions(preconditions);
            let deleted = deadline(Api::all(client.clone()).delete(name, &params)).await;
            conclude::<Child>(client, "delete", name, deleted.map(|reply| reply.left())).await
        }
        Action::RemoveChildFinalizer { name, revision } => {
            patch::<Child>(
                client,
                name,
                revision,
                finalizers(&fleet.children[name].finalizers, false),
            )
            .await
        }
        Action::MarkNode { name, revision, marks } => {
            patch::<Node>(client, name, revision, fleet::node_patch(&fleet.nodes[name], marks))
                .await
        }
        Action::WriteLedger { revision, claims } => {
            let (written, ledger) = match ledger::swap(client, revision, claims).await {
                Err(error) if error.is_stale() => (false, ledger::read(client).await?),
                swapped => (true, swapped?),
            };
            Ok(Outcome { written, learn: Box::new(|fleet| fleet.ledger = ledger) })
        }
        Action::Evict { namespace, name, uid } => {
            let refusal = evict(client, namespace, name, uid).await?;
            let (uid, eviction) = (uid.clone(), Eviction { at: Timestamp::now(), refusal });
            Ok(Outcome {
                written: true,
                learn: Box::new(|fleet| drop(fleet.evictions.insert(uid, eviction))),
            })
        }
    }
}

pub(super) async fn status(
    client: &Client,
    upgrade: &Upgrade,
    status: &OSUpgradeStatus,
) -> Result<Outcome, SyncError> {
    let change = Patch::Merge(json!({
        "metadata": {"resourceVersion": upgrade.revision},
        "status": replacement(&json!(upgrade.status), json!(status)),
    }));
    let written =
        deadline(Api::all(client.clone()).patch_status(&upgrade.name, &params(), &change)).await;
    conclude::<Upgrade>(client, "write the status of", &upgrade.name, written.map(Some)).await
}

async fn patch<T: Cached>(
    client: &Client,
    name: &str,
    revision: &str,
    mut change: Value,
) -> Result<Outcome, SyncError> {
    change["metadata"]["resourceVersion"] = revision.into();
    // The write that removes the last finalizer is answered with an object that is already gone.
    let frees = change["metadata"]["finalizers"] == json!([]);
    let ends = |object: &T::Object| frees && object.meta().deletion_timestamp.is_some();
    let written =
        deadline(Api::all(client.clone()).patch(name, &params(), &Patch::Merge(change))).await;
    conclude::<T>(
        client,
        "patch",
        name,
        written.map(|object| Some(object).filter(|object| !ends(object))),
    )
    .await
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

async fn conclude<T: Cached>(
    client: &Client,
    verb: &str,
    name: &str,
    reply: Result<Option<T::Object>, CallError>,
) -> Result<Outcome, SyncError> {
    let kind = T::Object::kind(&());
    let (written, item) = match reply.map_err(SyncError::to(format!("{verb} {kind} {name}"))) {
        Err(error) if error.is_stale() => (false, get(client, name).await?),
        reply => (true, reply?.map(T::trim)),
    };
    let name = name.to_owned();
    Ok(Outcome { written, learn: Box::new(move |fleet| cache::store::<T>(fleet, &name, item)) })
}

fn finalizers(all: &[String], with_ours: bool) -> Value {
    let others = all.iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    json!({"metadata": {"finalizers": others.chain(with_ours.then_some(FINALIZER)).collect::<Vec<_>>()}})
}

/// The merge patch that turns `old` into `new`: all of `new`, with a null for what it lacks.
fn replacement(old: &Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (key, old) in old {
            let value = new.entry(key).or_insert(Value::Null);
            *value = replacement(old, value.take());
        }
    }
    new
}

fn new_child(
    name: &str,
    owner: &str,
    spec: &OSUpgradeProgressSpec,
    notes: &Notes,
) -> OSUpgradeProgress {
    let parent = &spec.source_ref.name;
    let mut child = OSUpgradeProgress::new(name, spec.clone());
    child.metadata.labels = Some([(label::UPGRADE.into(), label_value(parent))].into());
    child.metadata.annotations =
        Some([(Notes::ANNOTATION.into(), json!(notes).to_string())].into());
    child.metadata.finalizers = Some(vec![FINALIZER.into()]);
    child.metadata.owner_references = Some(vec![OwnerReference {
        api_version: OSUpgrade::api_version(&()).into(),
        kind: OSUpgrade::kind(&()).into(),
        name: parent.clone(),
        uid: owner.into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }]);
    child
}

/// Returns why the API server refused, if it did.
async fn evict(
    client: &Client,
    namespace: &str,
    name: &str,
    uid: &str,
) -> Result<Option<String>, SyncError> {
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
        return Err(SyncError::to(format!("evict pod {namespace}/{name}"))(error));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_clears_what_is_gone_at_any_depth() {
        let old = json!({"holdAt": "Reboot", "image": {"url": "a", "size": 1}, "list": [1, 2]});
        let new = json!({"image": {"url": "b"}, "list": [1], "abort": {"reason": "X"}});
        assert_eq!(
            replacement(&old, new),
            json!({"holdAt": null, "image": {"url": "b", "size": null}, "list": [1], "abort": {"reason": "X"}})
        );
    }
}
