//! Which image each node installs next. Where the target takes several hops, the fleet takes them
//! together: nodes that are past the current hop wait for the rest.

use std::collections::{HashMap, HashSet};

use osupgrade_api::OSUpgradeSpec;
use osupgrade_catalog::{Catalog, Image, Risk, Skew, Standing, Version};

use super::member::{self, Member, State};
use super::target::{self, Target};
use super::wait::Wait;
use crate::fleet::{Fleet, Node, Verdict};

/// How many minor releases a kubelet may be behind the control plane.
const MAX_KUBELET_LAG: u32 = 3;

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

/// Whether the target has an image for every node.
pub(super) fn check_platforms(target: &Target<'_>, members: &[Member<'_>]) -> Result<(), Wait> {
    let (Ok(catalog), Some(version)) = (&target.release, &target.version) else { return Ok(()) };
    let mut seen = HashSet::new();
    let owned = members.iter().filter(|member| member.is_owned());
    for Member { node, .. } in owned.filter(|member| seen.insert(&member.node.platform)) {
        if let Err(error) = catalog.image(version, &node.platform) {
            let Verdict { reason, message } = target::verdict(error);
            return Err(Wait::NotOffered(Verdict::new(
                reason,
                format!("{}: {message}", node.name),
            )));
        }
    }
    Ok(())
}

/// Finds the route, and corrects the states of members that are not on its current hop.
pub(super) fn find<'a>(
    fleet: &Fleet,
    spec: &OSUpgradeSpec,
    target: &Target<'a>,
    members: &mut [Member<'a>],
) -> Route<'a> {
    let Some(goal) = &target.version else { return Route::default() };
    for member in members.iter_mut().filter(|member| member.state == State::Done) {
        if member.target() != Some(goal) {
            member.state = State::Ahead;
        }
    }
    let Ok(catalog) = target.release else { return Route::default() };
    let mut route = Route::default();
    let ways = route.survey(fleet, spec, catalog, goal, members);
    let hop = route.path.first();
    for (index, way) in ways {
        let member = &mut members[index];
        match way {
            Way::Hop(image) if Some(&image.version) != hop => member.state = State::Ahead,
            Way::Hop(image) | Way::Given(image) => {
                if member.target() != Some(&image.version) {
                    member.state = State::Unassigned;
                }
                route.images.insert(&member.node.name, image);
            }
        }
    }
    route
}

enum Way<'a> {
    /// The node's next image, once the fleet is at that hop.
    Hop(&'a Image),
    /// Its image whatever the fleet does.
    Given(&'a Image),
}

impl<'a> Route<'a> {
    pub(super) fn image(&self, node: &Node) -> Option<&'a Image> {
        self.images.get(node.name.as_str()).copied()
    }

    fn survey(
        &mut self,
        fleet: &Fleet,
        spec: &OSUpgradeSpec,
        catalog: &'a Catalog,
        goal: &Version,
        members: &[Member<'_>],
    ) -> Vec<(usize, Way<'a>)> {
        let moves_control_plane =
            members.iter().any(|m| m.is_configured() && m.node.is_control_plane());
        let skew = match fleet.api_server {
            Some(server) if !moves_control_plane => Skew::FixedControlPlane(server),
            _ => Skew::OneMinorAtATime,
        };
        let owned = || members.iter().enumerate().filter(|(_, member)| member.is_owned());
        // Nodes are many and their standings few, so each standing is worked out once.
        let kind =
            |m| -> Option<_> { Some((Member::version(m)?, m.node.kubelet, &m.node.platform)) };
        let kinds: HashSet<_> = owned().filter_map(|(_, member)| kind(member)).collect();
        let standings: HashMap<_, _> = (kinds.into_iter())
            .map(|kind @ (version, kubelet, platform)| {
                (kind, Standing { version: version.clone(), kubelet, platform: platform.clone() })
            })
            .collect();
        let paths = catalog.route(standings.values(), goal, skew).paths;
        let may_go_back = member::allows_downgrade(spec, Some(goal));
        let paths: HashMap<_, _> = (standings.iter())
            // A node on a later version is left to its agent, which refuses.
            .filter(|(_, standing)| {
                may_go_back
                    || standing.version.partial_cmp(goal) != Some(std::cmp::Ordering::Greater)
            })
            .filter_map(|(kind, standing)| Some((*kind, paths.get(standing)?)))
            .collect();

        let (mut ways, mut ahead) = (Vec::new(), HashSet::new());
        let mut given = HashMap::new();
        for (index, member) in owned() {
            let node = member.node;
            let is_committed =
                matches!(member.state, State::Rebooting | State::Settling | State::Soaking { .. });
            let version = match (kind(member).and_then(|kind| paths.get(&kind)), &member.state) {
                _ if is_committed => {
                    let on_this_route =
                        member.child.is_some_and(|c| c.notes.goal.as_ref() == Some(goal));
                    ahead.extend(member.target().filter(|_| on_this_route));
                    member.target()
                }
                (_, State::Failed(_) | State::Done) => member.target(),
                (Some(Ok(path)), _) if !path.is_empty() => {
                    ahead.extend(path.iter().map(|image| &image.version));
                    self.obstacle = self.obstacle.take().or_else(|| risky(spec, node, path));
                    ways.push((index, Way::Hop(path[0])));
                    continue;
                }
                (Some(Err(error)), _) => {
                    if !matches!(self.obstacle, Some(Wait::NoPath(_))) {
                        self.obstacle = Some(Wait::NoPath(format!("{}: {error}", node.name)));
                    }
                    continue;
                }
                _ => Some(goal),
            };
            let lookup = |version| catalog.image(version, &node.platform).ok();
            let image =
                *given.entry((version, &node.platform)).or_insert_with(|| version.and_then(lookup));
            ways.extend(image.map(|image| (index, Way::Given(image))));
            let has_conditions =
                image.is_some_and(|i| i.min_version.is_some() || i.kubernetes_version.is_some());
            if has_conditions && member.version().is_none() && !member.is_through() {
                let cause = "its version is not known yet, and the path depends on it".into();
                self.undecided.get_or_insert(Wait::Node { node: node.name.clone(), cause });
            }
        }

        if !ahead.is_empty() {
            ahead.remove(goal);
            self.path = ahead.into_iter().cloned().collect();
            self.path.sort_by(Version::total_cmp);
            self.path.push(goal.clone());
            if moves_control_plane {
                self.obstacle = left_behind(fleet, catalog, goal, members).or(self.obstacle.take());
            }
        }
        ways
    }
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

fn risky(spec: &OSUpgradeSpec, node: &Node, path: &[&Image]) -> Option<Wait> {
    path.iter().find_map(|image| {
        let Risk { name, message, .. } = open_risks(spec, node, image).next()?.clone();
        Some(Wait::Risk { version: image.version.clone(), name, message, node: node.name.clone() })
    })
}

/// A node outside the rollout whose kubelet the new control plane would no longer support.
fn left_behind(
    fleet: &Fleet,
    catalog: &Catalog,
    goal: &Version,
    members: &[Member<'_>],
) -> Option<Wait> {
    let next = catalog.images(goal).filter_map(|image| image.kubernetes_version).max()?;
    let is_upgraded =
        |node: &Node| members.iter().any(|m| m.is_configured() && m.node.uid == node.uid);
    fleet.nodes.values().find_map(|node| {
        let kubelet =
            node.kubelet.filter(|kubelet| kubelet.minor + MAX_KUBELET_LAG < next.minor)?;
        (!is_upgraded(node)).then(|| {
            Wait::NoPath(format!(
                "{goal} has Kubernetes {next}, over {MAX_KUBELET_LAG} minors ahead of the kubelet \
                 on {} ({kubelet}); upgrade that node first",
                node.name
            ))
        })
    })
}
