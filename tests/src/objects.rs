//! Applying manifests of any kind.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::discovery::{self, Scope};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, Client};
use serde_json::Value;

use crate::{TIMEOUT, tools};

/// A server-side apply, with strict validation as kubectl asks for.
pub(crate) async fn apply(client: &Client, object: &Value) -> Result<()> {
    let types: TypeMeta = serde_json::from_value(object.clone())?;
    let kind = GroupVersionKind::try_from(&types)?;
    let (resource, capabilities) = discovery::pinned_kind(client, &kind).await?;
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
    };
    let name = object["metadata"]["name"].as_str().context("an object needs a name")?;
    let params = PatchParams::apply("testbed").force().validation_strict();
    let applied = api.patch(name, &params, &Patch::Apply(object)).await;
    applied.map(drop).with_context(|| format!("cannot apply {} {name}", kind.kind))
}

pub(crate) async fn apply_yaml(client: &Client, documents: &str) -> Result<()> {
    for object in parse_yaml(documents)? {
        apply(client, &object).await?;
    }
    Ok(())
}

/// The documents of a YAML stream, less the empty ones.
pub fn parse_yaml(documents: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(documents)?;
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

/// Installs `crds/`, and waits until the API server serves it.
pub(crate) async fn install_crds(client: &Client) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for file in fs::read_dir(tools::repository().join("crds"))? {
        for crd in parse_yaml(&fs::read_to_string(file?.path())?)? {
            apply(client, &crd).await?;
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            let established = await_condition(api.clone(), name, conditions::is_crd_established());
            tokio::time::timeout(TIMEOUT, established).await??;
        }
    }
    Ok(())
}

/// Merges `patch` into `target` as a JSON merge patch does: null removes a key.
pub(crate) fn merge(target: &mut Value, patch: &Value) {
    let (Some(target), Some(patch)) = (target.as_object_mut(), patch.as_object()) else {
        *target = patch.clone();
        return;
    };
    for (key, value) in patch {
        if value.is_null() {
            target.remove(key);
        } else {
            merge(target.entry(key).or_insert(Value::Null), value);
        }
    }
}
