//! Writes the ConfigMap that holds the disruption locks.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use osupgrade_observe::decode::locks::{CONFIG_MAP, decode};
use osupgrade_observe::{Error, query};
use osupgrade_planner::snapshot::{DisruptionLocks, NodeLock};
use osupgrade_service::deadline;

/// Creates the ConfigMap if there is none, so that the first lock too is taken by compare-and-swap.
pub(crate) async fn read_or_create(client: &Client) -> Result<DisruptionLocks, Error> {
    if let Some(locks) = query::locks::find(client).await? {
        return Ok(locks);
    }
    let api = Api::default_namespaced(client.clone());
    let made = deadline(api.create(&PostParams::default(), &encode(None, &BTreeMap::new()))).await;
    decode(made.map_err(Error::cannot(format!("create the ConfigMap {CONFIG_MAP}")))?)
}

pub(crate) async fn compare_and_swap(
    client: &Client,
    resource_version: &str,
    by_node: &BTreeMap<String, NodeLock>,
) -> Result<DisruptionLocks, Error> {
    let api = Api::default_namespaced(client.clone());
    let map = encode(Some(resource_version.into()), by_node);
    let written = deadline(api.replace(CONFIG_MAP, &PostParams::default(), &map)).await;
    decode(written.map_err(Error::cannot(format!("write the ConfigMap {CONFIG_MAP}")))?)
}

fn encode(resource_version: Option<String>, by_node: &BTreeMap<String, NodeLock>) -> ConfigMap {
    let entry =
        |(uid, lock): (&String, &NodeLock)| (uid.clone(), serde_json::json!(lock).to_string());
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(CONFIG_MAP.into()),
            resource_version,
            labels: Some([("app.kubernetes.io/name".into(), "osupgrade".into())].into()),
            // One empty entry turns off the tracking of fields, which would double the object.
            managed_fields: Some(vec![Default::default()]),
            ..ObjectMeta::default()
        },
        data: Some(by_node.iter().map(entry).collect()),
        ..ConfigMap::default()
    }
}
