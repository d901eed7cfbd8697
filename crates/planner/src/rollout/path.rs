//! Which image each node installs next. Where the target takes several hops, the nodes take them
//! together: those that are past the current hop wait for the rest.

use std::collections::{HashMap, HashSet};

use osupgrade_api::OSUpgradeSpec;
use osupgrade_catalog::{
    Catalog, Image, KubernetesVersion, NoPath, Platform, Risk, Standing, Version,
};

use super::blocker::Blocker;
use super::node::RolloutNode;
use super::node_state::{NextHop, NodeState};
use super::skew;
use super::target::Target;
use crate::snapshot::{ClusterSnapshot, Node};

#[derive(Default)]
pub(crate) struct UpgradePath<'a> {
    /// The versions that some node has yet to install, in order.
    pub(crate) hops: Vec<Version>,
    /// Why the path cannot be taken: there is none, or it has a risk that is not accepted.
    pub(crate) obstacle: Option<Blocker>,
    /// By node name. `None` is for a node that waits for the others.
    next: HashMap<&'a str, Option<&'a Image>>,
}

impl<'a> UpgradePath<'a> {
    /// The image that this node should install, or has installed, on the current hop.
    pub(crate) fn image(&self, node: &Node) -> Option<&'a Image> {
        *self.next.get(node.name.as_str())?
    }

    pub(super) fn next_hop(&self, node: &Node) -> NextHop<'a> {
        match self.next.get(node.name.as_str()) {
            Some(Some(image)) => NextHop::Install(&image.version),
            Some(None) => NextHop::WaitForOthers,
            None => NextHop::Unknown,
        }
    }

    /// Blocks on a node that has not reported its version, since it might need an earlier hop.
    pub(super) fn unknown_start(&self, nodes: &[RolloutNode<'_>]) -> Option<Blocker> {
        let has_conditions = |i: &Image| i.min_version.is_some() || i.kubernetes_version.is_some();
        let mut unknown = nodes
            .iter()
            .filter(|n| n.running_version().is_none() && n.may_be_moved() && !n.is_finished());
        let node = unknown.find(|node| self.image(node.node).is_some_and(has_conditions))?;
        let cause = "its version is not known yet, and the path depends on it".into();
        Some(Blocker::NodeNotStaged { node: node.name().into(), cause })
    }
}

/// Where one node goes from here.
enum NodePath<'p, 'a> {
    /// Through these images, each once the rollout is at that hop.
    Hops(&'p [&'a Image]),
    /// It has begun to boot this version, which stays the current hop until the node is done.
    Booting(&'p Version),
    /// To this version, whatever the others do: it is there, has failed, or has not reported.
    Fixed(&'p Version),
    Impossible(&'p NoPath),
}

pub(super) fn find<'a>(
    cluster: &ClusterSnapshot,
    spec: &OSUpgradeSpec,
    target: &Target<'a>,
    nodes: &[RolloutNode<'a>],
) -> UpgradePath<'a> {
    let (Some(goal), Ok(catalog)) = (&target.version, &target.catalog) else {
        return UpgradePath::default();
    };
    let routes = routes(cluster, catalog, goal, target.allows_downgrade, nodes);
    let owned = nodes.iter().filter(|node| node.is_owned());
    let paths: Vec<_> =
        owned.map(|node| (node.node, node_path(cluster, node, goal, &routes))).collect();

    let hops = hops(&paths, goal);
    let obstacle =
        skew::left_behind(cluster, target, nodes).or_else(|| obstacle(spec, target, &paths));
    let mut looked_up = HashMap::new();
    let next = paths.iter().filter_map(|(node, path)| {
        let image = match *path {
            NodePath::Hops(images) => {
                images.first().copied().filter(|next| hops.first() == Some(&next.version))
            }
            NodePath::Booting(version) | NodePath::Fixed(version) => {
                let look_up = || catalog.image(version, &node.platform).ok();
                Some((*looked_up.entry((version, &node.platform)).or_insert_with(look_up))?)
            }
            NodePath::Impossible(_) => return None,
        };
        Some((node.name.as_str(), image))
    });
    UpgradePath { next: next.collect(), hops, obstacle }
}

/// What a node's route depends on. Nodes are many and differ little, so each route is found once.
type Start<'a> = (&'a Version, Option<KubernetesVersion>, &'a Platform);
type Routes<'a> = HashMap<Start<'a>, Result<Vec<&'a Image>, NoPath>>;

fn start<'a>(cluster: &ClusterSnapshot, node: &RolloutNode<'a>) -> Option<Start<'a>> {
    Some((
        node.running_version()?,
        skew::supported_kubelet(cluster, node.node),
        &node.node.platform,
    ))
}

fn routes<'a>(
    cluster: &ClusterSnapshot,
    catalog: &'a Catalog,
    goal: &Version,
    allows_downgrade: bool,
    nodes: &[RolloutNode<'a>],
) -> Routes<'a> {
    let starts: HashSet<Start<'a>> = nodes
        .iter()
        .filter(|node| node.is_owned())
        .filter_map(|node| start(cluster, node))
        .collect();
    let standing = |&(version, kubelet, platform): &Start<'_>| Standing {
        version: version.clone(),
        kubelet,
        platform: platform.clone(),
    };
    let standings: Vec<Standing> = starts.iter().map(standing).collect();
    let mut found = catalog.route(&standings, goal, skew::rule(cluster, nodes)).paths;
    // A node on a later version gets the target as it is. Its agent refuses that, and so it is skipped.
    let is_refused = |start: &Start<'_>| start.0 > goal && !allows_downgrade;
    let starts = starts.into_iter().filter(|start| !is_refused(start));
    starts.filter_map(|start| Some((start, found.remove(&standing(&start))?))).collect()
}

fn node_path<'p, 'a>(
    cluster: &ClusterSnapshot,
    node: &RolloutNode<'a>,
    goal: &'p Version,
    routes: &'p Routes<'a>,
) -> NodePath<'p, 'a> {
    use NodeState::{Done, Failed, PostBoot, Rebooting, Skipped, Soaking};
    let assigned = node.assigned_version().unwrap_or(goal);
    let is_for_goal = node.progress.is_some_and(|p| p.state.goal.as_ref() == Some(goal));
    match (&node.state, start(cluster, node).and_then(|start| routes.get(&start))) {
        (Rebooting | PostBoot | Soaking { .. }, _) if is_for_goal => NodePath::Booting(assigned),
        (Rebooting | Failed(_), _) => NodePath::Fixed(assigned),
        (Skipped(_), _) => NodePath::Fixed(goal),
        (Done, _) if assigned == goal => NodePath::Fixed(goal),
        (_, Some(Ok(images))) if !images.is_empty() => NodePath::Hops(images),
        (_, Some(Err(error))) => NodePath::Impossible(error),
        _ => NodePath::Fixed(goal),
    }
}

fn hops(paths: &[(&Node, NodePath<'_, '_>)], goal: &Version) -> Vec<Version> {
    let mut ahead = HashSet::new();
    for (_, path) in paths {
        match path {
            NodePath::Hops(images) => ahead.extend(images.iter().map(|image| &image.version)),
            NodePath::Booting(version) => ahead.extend([*version, goal]),
            NodePath::Fixed(_) | NodePath::Impossible(_) => {}
        }
    }
    let mut hops: Vec<Version> = ahead.into_iter().cloned().collect();
    hops.sort_by(|a, b| (a == goal).cmp(&(b == goal)).then_with(|| a.total_cmp(b)));
    hops
}

fn obstacle(
    spec: &OSUpgradeSpec,
    target: &Target<'_>,
    paths: &[(&Node, NodePath<'_, '_>)],
) -> Option<Blocker> {
    let impossible = paths.iter().find_map(|(node, path)| match path {
        NodePath::Impossible(error) => Some(Blocker::NoPath(format!("{}: {error}", node.name))),
        // A node for which the target itself has an older Kubernetes is skipped, and needs no hop.
        NodePath::Hops([on_the_way @ .., _]) if !target.allows_downgrade => {
            on_the_way.iter().find_map(|image| skew::detour(node, image))
        }
        _ => None,
    });
    impossible.or_else(|| {
        paths.iter().find_map(|(node, path)| match path {
            NodePath::Hops(images) => images.iter().find_map(|image| risk(spec, node, image)),
            _ => None,
        })
    })
}

fn risk(spec: &OSUpgradeSpec, node: &Node, image: &Image) -> Option<Blocker> {
    let Risk { name, message, .. } = open_risks(spec, node, image).next()?.clone();
    Some(Blocker::Risk { version: image.version.clone(), name, message, node: node.name.clone() })
}

/// The risks of an image that apply to a node and have not been accepted.
pub(crate) fn open_risks<'a>(
    spec: &OSUpgradeSpec,
    node: &Node,
    image: &'a Image,
) -> impl Iterator<Item = &'a Risk> {
    let is_open = |risk: &&Risk| {
        !spec.accept_risks.contains(&risk.name) && risk.node_selector.matches(&node.labels)
    };
    image.risks.iter().filter(is_open)
}
