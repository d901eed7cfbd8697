//! Which image each node installs next. Where the target takes several hops, the fleet takes them
//! together: nodes that are past the current hop wait for the rest.

use std::collections::{HashMap, HashSet};

use osupgrade_api::OSUpgradeSpec;
use osupgrade_catalog::{
    Catalog, Image, KubernetesVersion, NoPath, Platform, Risk, Skew, Standing, Version,
};

use super::member::{self, Member, State};
use super::skew;
use super::target::Target;
use super::wait::Wait;
use crate::fleet::{Fleet, Node};

#[derive(Default)]
pub(crate) struct Route<'a> {
    /// The versions that some node has yet to install, in order.
    pub(crate) path: Vec<Version>,
    /// Why the route cannot be taken: there is none, or it has a risk.
    pub(crate) obstacle: Option<Wait>,
    /// A node whose version is not known yet, and might need an earlier hop.
    pub(super) undecided: Option<Wait>,
    /// By node name, for the nodes that need not wait for others.
    images: HashMap<&'a str, &'a Image>,
}

impl<'a> Route<'a> {
    pub(super) fn image(&self, node: &Node) -> Option<&'a Image> {
        self.images.get(node.name.as_str()).copied()
    }
}

/// Where one node goes from here.
enum Way<'p, 'a> {
    /// Through these images, each once the fleet is at that hop.
    Hops(&'p [&'a Image]),
    /// It has begun to boot this version, which stays the fleet's hop until the node is done.
    Committed(&'p Version),
    /// To this version, whatever the fleet does: it is there, has failed, or has not reported.
    Given(&'p Version),
    Barred(&'p NoPath),
}

/// Finds the route. Members that are not on its current hop become `Ahead` or `Unassigned`.
pub(super) fn find<'a>(
    fleet: &Fleet,
    spec: &OSUpgradeSpec,
    target: &Target<'a>,
    members: &mut [Member<'a>],
) -> Route<'a> {
    let Some(goal) = &target.version else { return Route::default() };
    for member in members.iter_mut().filter(|m| m.state == State::Done && m.target() != Some(goal))
    {
        member.state = State::Ahead;
    }
    let Ok(catalog) = target.release else { return Route::default() };
    let paths = paths(catalog, spec, goal, skew::rule(fleet, members), members);
    let left_behind = skew::left_behind(fleet, target, members);
    let ways: Vec<_> = (members.iter_mut().filter(|member| member.is_owned()))
        .map(|member| (way(member, goal, &paths), member))
        .collect();

    let mut route = Route {
        path: hops(&ways, goal),
        obstacle: left_behind.or_else(|| obstacle(spec, &ways)),
        ..Route::default()
    };
    let mut looked_up = HashMap::new();
    for (way, member) in ways {
        let node = member.node;
        let image = match way {
            Way::Hops([next, ..]) if route.path.first() == Some(&next.version) => Some(*next),
            Way::Hops(_) => {
                member.state = State::Ahead;
                None
            }
            Way::Committed(version) | Way::Given(version) => *looked_up
                .entry((version, &node.platform))
                .or_insert_with(|| catalog.image(version, &node.platform).ok()),
            Way::Barred(_) => None,
        };
        let Some(image) = image else { continue };
        route.images.insert(&node.name, image);
        if member.target() != Some(&image.version) {
            member.state = State::Unassigned;
        }
        let has_conditions = image.min_version.is_some() || image.kubernetes_version.is_some();
        if has_conditions && member.version().is_none() && !member.is_through() {
            let cause = "its version is not known yet, and the path depends on it".into();
            route.undecided.get_or_insert(Wait::Node { node: node.name.clone(), cause });
        }
    }
    route
}

/// A `Standing`, borrowed. Nodes are many and their standings few.
type Kind<'a> = (&'a Version, Option<KubernetesVersion>, &'a Platform);
type Paths<'a> = HashMap<Kind<'a>, Result<Vec<&'a Image>, NoPath>>;

fn kind<'a>(member: &Member<'a>) -> Option<Kind<'a>> {
    Some((member.version()?, member.node.kubelet, &member.node.platform))
}

fn paths<'a>(
    catalog: &'a Catalog,
    spec: &OSUpgradeSpec,
    goal: &Version,
    skew: Skew,
    members: &[Member<'a>],
) -> Paths<'a> {
    let kinds: HashSet<Kind<'a>> =
        members.iter().filter(|m| m.is_owned()).filter_map(kind).collect();
    let standing = |&(version, kubelet, platform): &Kind<'_>| Standing {
        version: version.clone(),
        kubelet,
        platform: platform.clone(),
    };
    let standings: Vec<Standing> = kinds.iter().map(standing).collect();
    let mut found = catalog.route(&standings, goal, skew).paths;
    // A node on a later version is left to its agent, which refuses.
    let is_refused = |kind: &Kind<'_>| kind.0 > goal && !member::allows_downgrade(spec, Some(goal));
    let kinds = kinds.into_iter().filter(|kind| !is_refused(kind));
    kinds.filter_map(|kind| Some((kind, found.remove(&standing(&kind))?))).collect()
}

fn way<'p, 'a>(member: &Member<'a>, goal: &'p Version, paths: &'p Paths<'a>) -> Way<'p, 'a> {
    let own = member.target().unwrap_or(goal);
    let is_on_this_route =
        member.child.is_some_and(|child| child.notes.goal.as_ref() == Some(goal));
    match (&member.state, kind(member).and_then(|kind| paths.get(&kind))) {
        (State::Rebooting | State::Settling | State::Soaking { .. }, _) if is_on_this_route => {
            Way::Committed(own)
        }
        (State::Rebooting | State::Failed(_) | State::Done, _) => Way::Given(own),
        (_, Some(Ok(path))) if !path.is_empty() => Way::Hops(path),
        (_, Some(Err(error))) => Way::Barred(error),
        _ => Way::Given(goal),
    }
}

fn hops(ways: &[(Way<'_, '_>, &mut Member<'_>)], goal: &Version) -> Vec<Version> {
    let mut ahead = HashSet::new();
    for (way, _) in ways {
        match way {
            Way::Hops(images) => ahead.extend(images.iter().map(|image| &image.version)),
            Way::Committed(version) => ahead.extend([*version, goal]),
            Way::Given(_) | Way::Barred(_) => {}
        }
    }
    let mut hops: Vec<Version> = ahead.into_iter().cloned().collect();
    hops.sort_by(|a, b| (a == goal).cmp(&(b == goal)).then_with(|| a.total_cmp(b)));
    hops
}

fn obstacle(spec: &OSUpgradeSpec, ways: &[(Way<'_, '_>, &mut Member<'_>)]) -> Option<Wait> {
    let barred = ways.iter().find_map(|(way, member)| match way {
        Way::Barred(error) => Some(Wait::NoPath(format!("{}: {error}", member.node.name))),
        _ => None,
    });
    barred.or_else(|| {
        ways.iter().find_map(|(way, member)| match way {
            Way::Hops(images) => images.iter().find_map(|image| risk(spec, member.node, image)),
            _ => None,
        })
    })
}

fn risk(spec: &OSUpgradeSpec, node: &Node, image: &Image) -> Option<Wait> {
    let Risk { name, message, .. } = open_risks(spec, node, image).next()?.clone();
    Some(Wait::Risk { version: image.version.clone(), name, message, node: node.name.clone() })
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
