//! Reads the objects that a gate names, of whatever kind.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::discovery::{self, Scope};
use kube::{Api, Client, ResourceExt};
use osupgrade_api::{GateObject, LabelOperator, LabelRequirement, LabelSelector};
use osupgrade_service::{CallError, deadline};
use serde_json::json;

use super::ObjectGateError as Error;

/// How much JSON one gate may read. While it is evaluated, it takes several times as much memory.
const MAX_BYTES: usize = 16 << 20;
const PAGE: u32 = 250;

/// It is kept as text, which is far smaller than a tree of values.
pub(super) struct Object {
    /// `namespace/name`, or only the name.
    pub(super) name: String,
    pub(super) json: String,
}

impl From<DynamicObject> for Object {
    fn from(mut object: DynamicObject) -> Self {
        object.metadata.managed_fields = None;
        let name = qualified(&object.namespace().unwrap_or_default(), &object.name_any());
        Self { name, json: json!(object).to_string() }
    }
}

/// At least one object.
pub(super) async fn read(client: &Client, wanted: &GateObject) -> Result<Vec<Object>, Error> {
    let GateObject { kind, namespace, name, selector, .. } = wanted;
    let (resource, scope) = discover(client, wanted).await?;
    let api: Api<DynamicObject> = match (scope, namespace.is_empty()) {
        (Scope::Namespaced, true) if !name.is_empty() => Err(Error::NeedsNamespace(kind.clone()))?,
        (Scope::Cluster, false) => Err(Error::HasNoNamespace(kind.clone()))?,
        (_, true) => Api::all_with(client.clone(), &resource),
        (_, false) => Api::namespaced_with(client.clone(), namespace, &resource),
    };
    if !name.is_empty() {
        let found = deadline(api.get_opt(name)).await.map_err(refusal("get", &resource))?;
        let missing = || Error::NotFound(format!("{kind} {}", qualified(namespace, name)));
        return Ok(vec![found.ok_or_else(missing)?.into()]);
    }
    let (mut objects, mut bytes) = (Vec::new(), 0);
    list(&api, &resource, selector.as_ref(), |object| {
        let object = Object::from(object);
        bytes += object.json.len();
        objects.push(object);
        if bytes > MAX_BYTES { Err(Error::TooLarge(kind.clone())) } else { Ok(()) }
    })
    .await?;
    match objects.is_empty() {
        true if namespace.is_empty() => Err(Error::NoMatch(kind.clone())),
        true => Err(Error::NoMatch(format!("{kind} in the namespace {namespace}"))),
        false => Ok(objects),
    }
}

/// These Nodes in the same order, with all that the API server has on them but their images, which
/// are most of a Node's size. One that was deleted just now is left out.
pub(super) async fn whole_nodes(client: &Client, nodes: Vec<Object>) -> Result<Vec<Object>, Error> {
    let resource = ApiResource::erase::<Node>(&());
    let mut found = HashMap::new();
    list(&Api::all_with(client.clone(), &resource), &resource, None, |mut node| {
        if let Some(status) = node.data.get_mut("status").and_then(|s| s.as_object_mut()) {
            status.remove("images");
        }
        found.insert(node.name_any(), Object::from(node));
        Ok(())
    })
    .await?;
    Ok(nodes.iter().filter_map(|node| found.remove(&node.name)).collect())
}

async fn discover(client: &Client, wanted: &GateObject) -> Result<(ApiResource, Scope), Error> {
    let kind = checked_kind(wanted)?;
    let found = deadline(async {
        match discovery::pinned_kind(client, &kind).await {
            Err(kube::Error::Discovery(_)) => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            found => found.map(Some),
        }
    });
    let GateObject { api_version, kind, .. } = wanted.clone();
    let what = format!("the kinds of {api_version}");
    let found = found.await.map_err(|cause| Error::Call { what, cause })?;
    let (resource, capabilities) = found.ok_or(Error::NoSuchKind { api_version, kind })?;
    Ok((resource, capabilities.scope))
}

/// The controller may read the Secrets of its namespace, and whoever writes an OSUpgrade could guess
/// their content with one expression after another. So that kind is refused, and so is any text that
/// would make the request's path lead somewhere else than it says.
fn checked_kind(wanted: &GateObject) -> Result<GroupVersionKind, Error> {
    let GateObject { api_version, kind, namespace, name, .. } = wanted;
    if ["secret", "secrets"].contains(&kind.trim().to_lowercase().as_str()) {
        return Err(Error::Secret);
    }
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let is_plain = |text: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        text.chars().all(is_allowed) && !text.starts_with('.')
    };
    for (field, value, is_valid) in [
        ("apiVersion", api_version, is_plain(group) && is_plain(version) && !version.is_empty()),
        ("namespace", namespace, is_plain(namespace)),
        ("name", name, is_plain(name)),
    ] {
        if !is_valid {
            return Err(Error::Invalid { field, value: value.clone() });
        }
    }
    Ok(GroupVersionKind::gvk(group, version, kind))
}

async fn list(
    api: &Api<DynamicObject>,
    resource: &ApiResource,
    selector: Option<&LabelSelector>,
    mut take: impl FnMut(DynamicObject) -> Result<(), Error>,
) -> Result<(), Error> {
    let label_selector = selector.map(selector_text);
    let mut params = ListParams { label_selector, ..ListParams::default() }.limit(PAGE);
    loop {
        let page = deadline(api.list(&params)).await.map_err(refusal("list", resource))?;
        page.items.into_iter().try_for_each(&mut take)?;
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

fn refusal(verb: &'static str, resource: &ApiResource) -> impl FnOnce(CallError) -> Error {
    let (group, resource) = (resource.group.clone(), resource.plural.clone());
    move |cause| match cause.code() {
        Some(403) => Error::Forbidden { verb, group, resource },
        _ => Error::Call { what: resource, cause },
    }
}

fn selector_text(selector: &LabelSelector) -> String {
    let labels = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
    let requirement = |LabelRequirement { key, operator, values }: &_| match operator {
        LabelOperator::In => format!("{key} in ({})", values.join(",")),
        LabelOperator::NotIn => format!("{key} notin ({})", values.join(",")),
        LabelOperator::DoesNotExist => format!("!{key}"),
        _ => key.clone(),
    };
    Vec::from_iter(labels.chain(selector.match_expressions.iter().map(requirement))).join(",")
}

fn qualified(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_reaches_a_secret() {
        let check = |[api_version, kind, namespace, name]: [&str; 4]| {
            let object = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name});
            checked_kind(&serde_json::from_value(object).unwrap()).map_err(|e| e.to_string())
        };
        for (object, error) in [
            (["v1", "Secret", "ns", "s"], "may not read Secrets"),
            (["/v1", "secret", "ns", ""], "may not read Secrets"),
            (["core/v1", " SECRETS", "", ""], "may not read Secrets"),
            (["v1", "ConfigMap", "ns", "../secrets/s"], "object.name is not valid"),
            (["v1", "ConfigMap", "ns", "%2e%2e%2fsecrets%2fs"], "object.name is not valid"),
            (["v1", "Namespace", "", "ns/secrets/s"], "object.name is not valid"),
            (["v1", "ConfigMap", "ns/secrets/s?", ""], "object.namespace is not valid"),
            (["v1", "ConfigMap", "..", "s"], "object.namespace is not valid"),
            (["/v1/namespaces/ns/secrets", "Pod", "", ""], "object.apiVersion is not valid"),
        ] {
            assert!(check(object).unwrap_err().contains(error), "{object:?}");
        }
        assert!(check(["rbac.authorization.k8s.io/v1", "ClusterRole", "", "system:node"]).is_ok());
    }

    #[test]
    fn a_selector_is_written_as_the_api_server_reads_it() {
        let selector = json!({"matchLabels": {"app": "db"}, "matchExpressions": [
            {"key": "a", "operator": "In", "values": ["1", "2"]},
            {"key": "b", "operator": "NotIn", "values": ["3"]},
            {"key": "c", "operator": "Exists"},
            {"key": "d", "operator": "DoesNotExist"},
        ]});
        let text = selector_text(&serde_json::from_value(selector).unwrap());
        assert_eq!(text, "app=db,a in (1,2),b notin (3),c,!d");
    }
}
