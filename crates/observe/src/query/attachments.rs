//! The volumes that are attached to nodes, each with the claim that it serves.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use kube::{Api, Client};
use osupgrade_planner::snapshot::{Attachment, Attachments};
use osupgrade_service::deadline;

use crate::CONCURRENCY;
use crate::error::Error;

/// By node. The API server cannot filter by node, so one list serves them all.
pub(super) async fn list(
    client: &Client,
    nodes: &BTreeSet<String>,
    at: Timestamp,
) -> Result<BTreeMap<String, Attachments>, Error> {
    // A cache that lags shows a volume as attached for a little longer, which does no harm.
    let cached = ListParams::default().match_any();
    let listed = deadline(Api::<VolumeAttachment>::all(client.clone()).list(&cached)).await;
    let listed = listed.map_err(Error::cannot("list the VolumeAttachments"))?;
    let attached = listed.into_iter().filter_map(|VolumeAttachment { spec, status, .. }| {
        let is_wanted = nodes.contains(&spec.node_name) && status?.attached;
        Some((spec.node_name, spec.source.persistent_volume_name.filter(|_| is_wanted)?))
    });
    let with_claims = stream::iter(attached.collect::<Vec<_>>()).map(|(node, volume)| async move {
        Ok::<_, Error>((node, Attachment { claim: claim_of(client, &volume).await?, volume }))
    });
    let found: Vec<_> = with_claims.buffered(CONCURRENCY).try_collect().await?;

    let empty = |node: &String| (node.clone(), Attachments { at, items: Vec::new() });
    let mut by_node: BTreeMap<_, _> = nodes.iter().map(empty).collect();
    found.into_iter().for_each(|(node, item)| by_node.entry(node).or_default().items.push(item));
    Ok(by_node)
}

async fn claim_of(client: &Client, volume: &str) -> Result<Option<String>, Error> {
    let found = deadline(Api::<PersistentVolume>::all(client.clone()).get_opt(volume)).await;
    let found = found.map_err(Error::cannot(format!("read the PersistentVolume {volume}")))?;
    let claim = found.and_then(|volume| volume.spec?.claim_ref);
    Ok(claim.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))))
}
