//! Whether the other control-plane nodes can carry the cluster. A Ready Node does not show that: its
//! etcd member or its API server may be down.

use jiff::Timestamp;

use super::blocker::Blocker;
use super::outages::Outages;
use crate::snapshot::{ClusterSnapshot, Needs, Node, Pod, PodKind};

/// For a control-plane node, blocks on a control-plane pod of another such node that is not Ready.
/// Also returns when to look again.
pub(crate) fn unready_peer(
    cluster: &ClusterSnapshot,
    outages: &Outages<'_>,
    node: &Node,
    now: Timestamp,
) -> Result<Option<(Blocker, Timestamp)>, Needs> {
    let peers = outages.control_plane.iter().filter(|peer| peer.uid != node.uid);
    let findings = peers.filter(|_| node.is_control_plane()).map(|peer| {
        cluster.find_in_pods(&peer.name, now, |pods| {
            let pod = pods.iter().find(|pod| is_unready_control_plane_pod(pod))?;
            Some(Blocker::ControlPlanePod { node: peer.name.clone(), pod: pod.to_string() })
        })
    });
    Ok(Needs::all(findings)?.into_iter().flatten().next())
}

fn is_unready_control_plane_pod(pod: &Pod) -> bool {
    pod.kind == PodKind::Static { control_plane: true } && !pod.ready
}
