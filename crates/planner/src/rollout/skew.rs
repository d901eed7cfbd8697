//! Kubernetes' version skew policy, for images that carry a kubelet: it may be up to three minor
//! releases older than the API server, and never newer.

use osupgrade_catalog::{Image, KubernetesVersion, MAX_KUBELET_LAG, Skew};

use super::blocker::Blocker;
use super::node::{self, RolloutNode};
use super::node_state::NodeState;
use super::target::Target;
use crate::snapshot::{ClusterSnapshot, Node};

/// The rule that the path of each node must keep.
pub(super) fn rule(cluster: &ClusterSnapshot, nodes: &[RolloutNode<'_>]) -> Skew {
    match cluster.api_server {
        Some(server) if control_plane(nodes).next().is_none() => Skew::FixedControlPlane(server),
        _ => Skew::OneMinorAtATime,
    }
}

/// Whether the target takes the control plane back to an earlier minor release. It then goes last, as
/// it does on a way back of which the catalog says nothing.
pub(super) fn takes_control_plane_back(cluster: &ClusterSnapshot, target: &Target<'_>) -> bool {
    (target.allows_downgrade && target.catalog.is_err())
        || kubernetes(target).is_some_and(|next| {
            cluster.nodes.values().any(|node| node.kubelet > Some(next) && node.is_control_plane())
        })
}

/// Blocks on a node outside the rollout whose kubelet would be too old for the upgraded control plane.
pub(super) fn left_behind(
    cluster: &ClusterSnapshot,
    target: &Target<'_>,
    nodes: &[RolloutNode<'_>],
) -> Option<Blocker> {
    let (goal, next) = (target.version.as_ref()?, kubernetes(target)?);
    control_plane(nodes).find(|node| node.kubelet < Some(next))?;
    cluster.nodes.values().find_map(|node| {
        let kubelet =
            node.kubelet.filter(|kubelet| kubelet.minor + MAX_KUBELET_LAG < next.minor)?;
        (!node::find(nodes, &node.name).is_some_and(RolloutNode::is_configured)).then(|| {
            Blocker::NoPath(format!(
                "{goal} has Kubernetes {next}, over {MAX_KUBELET_LAG} minors ahead of the kubelet \
                 on {} ({kubelet}); upgrade that node first",
                node.name
            ))
        })
    })
}

/// Blocks on a hop on the way to the target that would take the node back a minor release.
pub(super) fn detour(node: &Node, hop: &Image) -> Option<Blocker> {
    let (from, to) = (node.kubelet?, hop.kubernetes_version?);
    (to < from).then(|| {
        Blocker::NoPath(format!(
            "{}: the way leads through {}, which would take Kubernetes from {from} back to {to}; set \
             spec.allowDowngradeTo to the target to allow that",
            node.name, hop.version()
        ))
    })
}

/// The kubelet's version to find a path from. One that is wrongly ahead of the API server counts as
/// the server's, so that its node can be rolled back in one hop.
pub(super) fn supported_kubelet(
    cluster: &ClusterSnapshot,
    node: &Node,
) -> Option<KubernetesVersion> {
    let newest = cluster.api_server.map(|server| newest_supported(node, server));
    node.kubelet.map(|kubelet| newest.map_or(kubelet, |newest| kubelet.min(newest)))
}

/// A node that brings its own API server may be one minor release ahead of the others.
fn newest_supported(node: &Node, server: KubernetesVersion) -> KubernetesVersion {
    KubernetesVersion { minor: server.minor + u32::from(brings_api_server(node)), ..server }
}

fn brings_api_server(node: &Node) -> bool {
    node.is_control_plane() && node.bundles_api_server
}

/// Blocks on a node that runs the image and whose kubelet the API server does not support. A catalog
/// need not say which kubelet an image has, and may be wrong, so the first node is the proof.
pub(super) fn reported(cluster: &ClusterSnapshot, nodes: &[RolloutNode<'_>]) -> Option<Blocker> {
    let server = cluster.api_server?;
    let runs_it = |node: &&RolloutNode<'_>| {
        matches!(node.state, NodeState::PostBoot | NodeState::Soaking { .. } | NodeState::Done)
            || (node.state == NodeState::Ahead && node.progress.is_some_and(|p| p.has_attempted()))
    };
    nodes.iter().filter(runs_it).find_map(|node| {
        let is_current = node.progress?.boot_id == node.node.boot_id;
        let kubelet = node.node.kubelet.filter(|_| is_current)?;
        let is_skewed = kubelet > newest_supported(node.node, server)
            || kubelet.minor + MAX_KUBELET_LAG < server.minor;
        let version = node.running_version().filter(|_| is_skewed)?.clone();
        Some(Blocker::KubeletSkew { node: node.name().into(), version, kubelet, server })
    })
}

/// The versions in the cluster between which the next node's kubelet must lie.
pub(crate) struct KubeletVersions<'a> {
    api_server: Option<KubernetesVersion>,
    oldest_in_control_plane: Option<&'a Node>,
    newest_worker: Option<&'a Node>,
}

impl<'a> KubeletVersions<'a> {
    pub(crate) fn of(cluster: &'a ClusterSnapshot, nodes: &[RolloutNode<'a>]) -> Self {
        let control_plane = control_plane(nodes).filter(|node| node.kubelet.is_some());
        let workers =
            cluster.nodes.values().filter(|n| !n.is_control_plane() && !n.has_skip_label());
        Self {
            api_server: cluster.api_server,
            oldest_in_control_plane: control_plane.min_by_key(|node| node.kubelet),
            newest_worker: workers.max_by_key(|node| node.kubelet),
        }
    }

    /// What has to happen before this node may take this image.
    pub(crate) fn blocker(&self, node: &Node, image: &Image) -> Option<Blocker> {
        self.ahead_of_api_server(node, image).or_else(|| self.out_of_order(node, image))
    }

    fn ahead_of_api_server(&self, node: &Node, image: &Image) -> Option<Blocker> {
        let (next, server) = (image.kubernetes_version?, self.api_server?);
        let is_bundled = node.bundles_api_server;
        (next > server && Some(next) > node.kubelet && !brings_api_server(node)).then(|| {
            Blocker::AheadOfApiServer { node: node.name.clone(), next, server, is_bundled }
        })
    }

    /// Going forward the control plane goes first, and going back it goes last.
    fn out_of_order(&self, node: &Node, image: &Image) -> Option<Blocker> {
        let next = image.kubernetes_version;
        let first = if node.is_control_plane() {
            self.newest_worker.filter(|worker| next < node.kubelet && next < worker.kubelet)?
        } else {
            self.oldest_in_control_plane.filter(|oldest| next > oldest.kubelet)?
        };
        Some(Blocker::Skew {
            node: node.name.clone(),
            next: next?,
            first: first.name.clone(),
            at: first.kubelet?,
        })
    }
}

/// The control-plane nodes that the rollout moves.
fn control_plane<'a>(nodes: &[RolloutNode<'a>]) -> impl Iterator<Item = &'a Node> {
    let configured = nodes.iter().filter(|node| node.is_configured());
    configured.map(|node| node.node).filter(|node| node.is_control_plane())
}

fn kubernetes(target: &Target<'_>) -> Option<KubernetesVersion> {
    let images = target.catalog.as_ref().ok()?.images(target.version.as_ref()?);
    images.filter_map(|image| image.kubernetes_version).max()
}
