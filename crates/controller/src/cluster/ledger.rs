//! The ledger as a ConfigMap: a key for each claimed Node's UID, and the claim as JSON.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use osupgrade_service::deadline;

use super::SyncError;
use crate::fleet::{Claim, Ledger};

pub(super) const NAME: &str = "osupgrade-claims";

pub(super) async fn find(api: &Api<ConfigMap>) -> Result<Option<Ledger>, SyncError> {
    let found = deadline(api.get_opt(NAME)).await;
    found.map_err(SyncError::to(format!("read the ConfigMap {NAME}")))?.map(decode).transpose()
}

/// Makes an empty ledger if there is none, so that every claim has a revision to swap against.
pub(super) async fn read(client: &Client) -> Result<Ledger, SyncError> {
    let api = Api::default_namespaced(client.clone());
    if let Some(ledger) = find(&api).await? {
        return Ok(ledger);
    }
    let made = deadline(api.create(&PostParams::default(), &encode(None, &BTreeMap::new()))).await;
    decode(made.map_err(SyncError::to(format!("create the ConfigMap {NAME}")))?)
}

pub(super) async fn swap(
    client: &Client,
    revision: &str,
    claims: &BTreeMap<String, Claim>,
) -> Result<Ledger, SyncError> {
    let api = Api::default_namespaced(client.clone());
    let map = encode(Some(revision.into()), claims);
    let written = deadline(api.replace(NAME, &PostParams::default(), &map)).await;
    decode(written.map_err(SyncError::to(format!("write the ConfigMap {NAME}")))?)
}

fn encode(resource_version: Option<String>, claims: &BTreeMap<String, Claim>) -> ConfigMap {
    let entry =
        |(uid, claim): (&String, &Claim)| (uid.clone(), serde_json::json!(claim).to_string());
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(NAME.into()),
            resource_version,
            labels: Some([("app.kubernetes.io/name".into(), "osupgrade".into())].into()),
            // One empty entry turns off the tracking of fields, which would double the object.
            managed_fields: Some(vec![Default::default()]),
            ..ObjectMeta::default()
        },
        data: Some(claims.iter().map(entry).collect()),
        ..ConfigMap::default()
    }
}

fn decode(map: ConfigMap) -> Result<Ledger, SyncError> {
    let entry = |(key, text): (String, String)| match serde_json::from_str(&text) {
        Ok(claim) => Ok((key, claim)),
        Err(cause) => Err(SyncError::Ledger { key, cause }),
    };
    Ok(Ledger {
        revision: map.metadata.resource_version.unwrap_or_default(),
        claims: map.data.into_iter().flatten().map(entry).collect::<Result<_, _>>()?,
    })
}
