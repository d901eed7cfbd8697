//! The last part of a drain: the volumes of the evicted pods have to be detached, or those pods could
//! not start elsewhere until this node is back.

use std::time::Duration;

use super::locked_node::LockedNode;
use crate::rollout::listing;
use crate::snapshot::{Needs, Pod, Query, after};

/// How long a list of attachments is good for. The API server cannot filter them by node.
const LIST_LASTS: Duration = Duration::from_secs(1);

/// What is still attached, apart from the volumes of the pods that `stay`.
pub(super) fn remaining(node: &LockedNode<'_>, stay: &[Pod]) -> Result<Option<String>, Needs> {
    let claims: Vec<&String> = stay.iter().flat_map(|pod| &pod.claims).collect();
    // The Node's status covers drivers other than CSI too, but does not say whose its volumes are.
    let in_status = match claims[..] {
        [] => node.node.volumes_attached,
        _ => node.node.volumes_detaching,
    };
    if in_status > 0 {
        return Ok(Some(format!("waiting for volumes to be detached: {in_status} left")));
    }

    // A volume leaves the Node's status when its detaching begins. Its VolumeAttachment tells the end.
    let query = Query::Attachments(node.node.name.clone());
    if let Some(error) = node.cluster.failed_queries.get(&query) {
        return Ok(Some(error.clone()));
    }
    let listed = node.cluster.attachments.get(&node.node.name);
    let listed = listed.filter(|listed| node.now < after(listed.at, LIST_LASTS)).ok_or(query)?;
    let leaving =
        listed.items.iter().filter(|a| !a.claim.as_ref().is_some_and(|c| claims.contains(&c)));
    let volumes: Vec<_> = leaving.map(|attachment| &attachment.volume).collect();
    Ok((!volumes.is_empty())
        .then(|| format!("waiting for volumes to be detached: {}", listing(&volumes))))
}
