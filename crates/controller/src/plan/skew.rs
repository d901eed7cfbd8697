//! Kubernetes' version skew, for images that carry a kubelet: it may be up to three minor releases
//! older than the control plane, and never newer.

use osupgrade_catalog::{Image, KubernetesVersion, MAX_KUBELET_LAG, Skew};

use super::member::Member;
use super::target::Target;
use super::wait::Wait;
use crate::fleet::{Fleet, Node};

/// Which rule the path of each node must keep.
pub(super) fn rule(fleet: &Fleet, members: &[Member<'_>]) -> Skew {
    match fleet.api_server {
        Some(server) if masters(members).next().is_none() => Skew::FixedControlPlane(server),
        _ => Skew::OneMinorAtATime,
    }
}

/// Whether the target takes the control plane back to an earlier minor release, so that it goes last.
pub(super) fn goes_back(fleet: &Fleet, target: &Target<'_>) -> bool {
    kubernetes(target).is_some_and(|next| {
        fleet.nodes.values().any(|node| node.kubelet > Some(next) && node.is_control_plane())
    })
}

/// A node outside the rollout whose kubelet the control plane would no longer support at the end.
pub(super) fn left_behind(
    fleet: &Fleet,
    target: &Target<'_>,
    members: &[Member<'_>],
) -> Option<Wait> {
    let (goal, next) = (target.version.as_ref()?, kubernetes(target)?);
    masters(members).find(|node| node.kubelet < Some(next))?;
    fleet.nodes.values().find_map(|node| {
        let kubelet =
            node.kubelet.filter(|kubelet| kubelet.minor + MAX_KUBELET_LAG < next.minor)?;
        let index = members.binary_search_by(|member| member.node.name.cmp(&node.name));
        (!index.is_ok_and(|index| members[index].is_configured())).then(|| {
            Wait::NoPath(format!(
                "{goal} has Kubernetes {next}, over {MAX_KUBELET_LAG} minors ahead of the kubelet \
                 on {} ({kubelet}); upgrade that node first",
                node.name
            ))
        })
    })
}

/// The two ends of the cluster's versions, which the next node's image must lie between.
pub(super) struct Spread<'a> {
    oldest_master: Option<&'a Node>,
    newest_worker: Option<&'a Node>,
}

impl<'a> Spread<'a> {
    pub(super) fn of(fleet: &'a Fleet, members: &[Member<'a>]) -> Self {
        let masters = masters(members).filter(|node| node.kubelet.is_some());
        let workers = fleet.nodes.values().filter(|n| !n.is_control_plane() && !n.is_skipped());
        Self {
            oldest_master: masters.min_by_key(|node| node.kubelet),
            newest_worker: workers.max_by_key(|node| node.kubelet),
        }
    }

    /// The node that must go before this one may take this image.
    pub(super) fn objection(&self, node: &Node, image: &Image) -> Option<Wait> {
        let next = image.kubernetes_version;
        let first = if node.is_control_plane() {
            self.newest_worker.filter(|worker| next < node.kubelet && next < worker.kubelet)?
        } else {
            self.oldest_master.filter(|master| next > master.kubelet)?
        };
        Some(Wait::Skew {
            node: node.name.clone(),
            next: next?,
            first: first.name.clone(),
            at: first.kubelet?,
        })
    }
}

/// The control-plane nodes that the upgrade moves.
fn masters<'a>(members: &[Member<'a>]) -> impl Iterator<Item = &'a Node> {
    let configured = members.iter().filter(|member| member.is_configured());
    configured.map(|member| member.node).filter(|node| node.is_control_plane())
}

fn kubernetes(target: &Target<'_>) -> Option<KubernetesVersion> {
    let images = target.release.as_ref().ok()?.images(target.version.as_ref()?);
    images.filter_map(|image| image.kubernetes_version).max()
}
