//! Which image each node installs next. Where the target takes several hops, the nodes take them
//! together: those that are past the current hop wait for the rest.

use std::collections::{HashMap, HashSet};

use osupgrade_api::OSUpgradeSpec;
use osupgrade_catalog::{
    Catalog, Image, KubernetesVersion, NoPath, Platform, Risk, Standing, Version,
};

use super::blocker::Blocker;
use super::direction::is_recalled;
use super::node::RolloutNode;
use super::node_state::{NextHop, NodeState};
use super::skew;
use super::target::Target;
use crate::snapshot::{ClusterSnapshot, Node, Upgrade};

#[derive(Default)]
pub(crate) struct UpgradePath<'a> {
    /// The versions that some node has yet to install, in order.
    pub(crate) hops: Vec<Version>,
    /// Why the path cannot be taken: there is none, or it has a risk that is not accepted.
    pub(crate) obstacle: Option<Blocker>,
    /// By node name. `None` is for a node that waits for the others.
    next: HashMap<&'a str, Option<Hop<'a>>>,
}

/// What a node installs next.
#[derive(Clone, Copy)]
pub(crate) struct Hop<'a> {
    pub(crate) version: &'a Version,
    /// `None` on a way back that the catalog does not have. The node's idle slot has to do.
    pub(crate) image: Option<&'a Image>,
}

impl<'a> UpgradePath<'a> {
    /// The image that this node should install, or has installed, on the current hop.
    pub(crate) fn image(&self, node: &Node) -> Option<&'a Image> {
        self.hop(node)?.image
    }

    pub(crate) fn hop(&self, node: &Node) -> Option<Hop<'a>> {
        *self.next.get(node.name.as_str())?
    }

    pub(super) fn next_hop(&self, node: &Node) -> NextHop<'a> {
        match self.next.get(node.name.as_str()) {
            Some(Some(hop)) => NextHop::Install(hop.version),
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
    upgrade: &'a Upgrade,
    target: &Target<'a>,
    nodes: &[RolloutNode<'a>],
) -> UpgradePath<'a> {
    if target.needs_no_catalog() {
        return straight_back(upgrade, target, nodes);
    }
    let (Some(goal), Ok(catalog)) = (&target.version, &target.catalog) else {
        return UpgradePath::default();
    };
    let may_go_back = |from: &Version| target.allows_downgrade || is_recalled(upgrade, from);
    let routes = routes(cluster, catalog, goal, may_go_back, nodes);
    let owned = nodes.iter().filter(|node| node.is_owned());
    let paths: Vec<_> =
        owned.map(|node| (node.node, node_path(cluster, node, goal, &routes))).collect();

    let hops = hops(&paths, goal);
    let obstacle = skew::left_behind(cluster, target, nodes)
        .or_else(|| obstacle(&upgrade.spec, target, &paths));
    let mut looked_up = HashMap::new();
    let next = paths.iter().filter_map(|(node, path)| {
        let image = match *path {
            NodePath::Hops(images) => {
                images.first().copied().filter(|next| hops.first() == Some(next.version()))
            }
            NodePath::Booting(version) | NodePath::Fixed(version) => {
                let look_up = || catalog.image(version, &node.platform).ok();
                Some((*looked_up.entry((version, &node.platform)).or_insert_with(look_up))?)
            }
            NodePath::Impossible(_) => return None,
        };
        let hop = image.map(|image| Hop { version: image.version(), image: Some(image) });
        Some((node.name.as_str(), hop))
    });
    UpgradePath { next: next.collect(), hops, obstacle }
}

/// Whether the target is one to go back to that the catalog does not give now, and that each node has
/// in one of its slots. A version that the catalog blocks stays refused.
pub(super) fn is_in_slots(
    upgrade: &Upgrade,
    target: &Target<'_>,
    nodes: &[RolloutNode<'_>],
) -> bool {
    let Some(version) = target.version.as_ref().filter(|_| target.catalog.is_err()) else {
        return false;
    };
    (target.allows_downgrade || nodes.iter().any(|node| node.direction.is_way_back))
        && !upgrade.spec.desired_version.is_empty()
        && !upgrade.catalog.ready().is_some_and(|catalog| catalog.is_blocked(version))
        && nodes
            .iter()
            .filter(|node| node.is_owned())
            .all(|node| in_a_slot(node, version).is_some())
}

/// The node's own copy of this version's name, if it runs it, can switch to it, or is doing so.
fn in_a_slot<'a>(node: &RolloutNode<'a>, version: &Version) -> Option<&'a Version> {
    let bootable = node.inventory.and_then(|inventory| inventory.bootable.as_ref());
    let switching = node.progress.filter(|p| p.spec.switch_slot && p.has_attempted());
    let all = [node.running_version(), bootable, switching.and_then(|p| p.target.as_ref())];
    all.into_iter().flatten().find(|own| *own == version)
}

/// Each node goes back in one step. It gets the catalog's image too, if there is one, in case its idle
/// slot has been overwritten.
fn straight_back<'a>(
    upgrade: &'a Upgrade,
    target: &Target<'a>,
    nodes: &[RolloutNode<'a>],
) -> UpgradePath<'a> {
    // A node in mid-reboot gets its way back once that has ended.
    let is_free =
        |node: &&RolloutNode<'_>| node.is_owned() && !node.progress.is_some_and(|p| p.rebooting);
    let next = nodes.iter().filter(is_free).filter_map(|node| {
        let version = match &node.direction.way_back {
            Some(way_back) => *way_back.as_ref().ok()?,
            None => in_a_slot(node, target.version.as_ref()?)?,
        };
        let image =
            upgrade.catalog.ready().and_then(|c| c.image(version, &node.node.platform).ok());
        Some((node.name(), Some(Hop { version, image })))
    });
    UpgradePath { next: next.collect(), ..UpgradePath::default() }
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
    may_go_back: impl Fn(&Version) -> bool,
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
    let is_refused = |start: &Start<'_>| start.0 > goal && !may_go_back(start.0);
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
            NodePath::Hops(images) => ahead.extend(images.iter().map(|image| image.version())),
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
    Some(Blocker::Risk { version: image.version().clone(), name, message, node: node.name.clone() })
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
