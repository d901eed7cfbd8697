//! The hops that take a fleet to a version, by `minVersion`, `blocked` and Kubernetes' skew rules.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{Catalog, Image, KubernetesVersion, LookupError, Platform, Version};

/// How many minor releases a kubelet may be behind the API server.
pub const MAX_KUBELET_LAG: u32 = 3;

/// What a node runs now and its hardware, which together decide the images that it can take.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub version: Version,
    pub kubelet: Option<KubernetesVersion>,
    pub platform: Platform,
}

/// Which of Kubernetes' rules apply to the images' `kubernetesVersion`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    /// The control plane is upgraded too, and may not skip a minor release.
    OneMinorAtATime,
    /// The control plane stays at this version: kubelets may jump, but not out of its range.
    FixedControlPlane(KubernetesVersion),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPath {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("no path from {from} to {target}: {at} {obstacle}")]
    Unreachable { from: Version, target: Version, at: Version, obstacle: Obstacle },
}

/// Why a node cannot take an image in one hop.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("needs at least {0}, and the catalog offers no image that leads there")]
    MinVersion(Version),
    #[error(
        "has Kubernetes {to}, and the control plane cannot skip a minor release from {from}; \
         the catalog needs an image of each one between"
    )]
    SkipsMinor { from: KubernetesVersion, to: KubernetesVersion },
    #[error("has kubelet {kubelet}, newer than the API server's {server}; upgrade that first")]
    AheadOfServer { kubelet: KubernetesVersion, server: KubernetesVersion },
    #[error(
        "has kubelet {kubelet}, over {MAX_KUBELET_LAG} minors behind the API server's {server}"
    )]
    BehindServer { kubelet: KubernetesVersion, server: KubernetesVersion },
}

/// The upgrade paths of a whole fleet. Each node takes only those hops that it needs.
#[derive(Clone, Debug)]
pub struct Route<'a> {
    /// The versions that some node has yet to install, in order. The target is always the last.
    pub hops: Vec<Version>,
    /// For each standing, the images to install in turn: none if it is at the target.
    pub paths: HashMap<Standing, Result<Vec<&'a Image>, NoPath>>,
}

impl Catalog {
    /// Gives each node a path of the fewest hops.
    ///
    /// Among equally short ones it prefers versions that other nodes run or will run. That keeps
    /// the number of versions in the fleet low, and once some nodes have finished a hop, the rest
    /// choose the same one.
    pub fn route<'s>(
        &self,
        fleet: impl IntoIterator<Item = &'s Standing>,
        target: &Version,
        skew: Skew,
    ) -> Route<'_> {
        let mut fleet = Vec::from_iter(fleet.into_iter().collect::<HashSet<_>>());
        // The oldest have the least choice, so they choose first.
        fleet.sort_by(|a, b| {
            let rest = (a.kubelet, &a.platform).cmp(&(b.kubelet, &b.platform));
            a.version.total_cmp(&b.version).then(rest)
        });
        let mut shared: HashSet<_> = fleet.iter().map(|node| node.version.clone()).collect();
        let mut route = Route { hops: Vec::new(), paths: HashMap::new() };
        for node in fleet {
            let path = self.path(node, target, skew, &shared);
            for image in path.iter().flatten().filter(|image| image.version() != target) {
                shared.insert(image.version().clone());
                route.hops.push(image.version().clone());
            }
            route.paths.insert(node.clone(), path);
        }
        route.hops.sort_by(Version::total_cmp);
        route.hops.dedup();
        route.hops.push(target.clone());
        route
    }

    fn path(
        &self,
        node: &Standing,
        target: &Version,
        skew: Skew,
        shared: &HashSet<Version>,
    ) -> Result<Vec<&Image>, NoPath> {
        if node.version == *target {
            return Ok(Vec::new());
        }
        let last = self.image(target, &node.platform)?;
        if first_hop(node, last, skew).is_ok() {
            return Ok(vec![last]);
        }
        let between = self.between(&node.version, target);
        let images = between.filter_map(|version| self.image(version, &node.platform).ok());
        let stops = stops(images.chain([last]).collect(), node, skew, shared);

        let leading = || stops.iter().enumerate().filter(|(_, stop)| stop.hops_left.is_some());
        let reachable = leading().filter(|(_, stop)| first_hop(node, stop.image, skew).is_ok());
        let first = reachable.min_by_key(|(index, stop)| stop.preference(*index)).map(|(i, _)| i);
        if first.is_none() {
            // The gap is before the oldest image from which the target can be reached.
            let at = leading().next().map_or(last, |(_, stop)| stop.image);
            first_hop(node, at, skew).map_err(|obstacle| NoPath::Unreachable {
                from: node.version.clone(),
                target: target.clone(),
                at: at.version().clone(),
                obstacle,
            })?;
        }
        Ok(std::iter::successors(first, |&i| stops[i].next).map(|i| stops[i].image).collect())
    }
}

/// An image between a node and its target, and the best way on from there.
struct Stop<'a> {
    image: &'a Image,
    /// Smaller is better: not shared, has risks, is a pre-release.
    drawbacks: [bool; 3],
    hops_left: Option<usize>,
    next: Option<usize>,
}

/// Smaller is better: the nearest to the target, then the least drawbacks, then the newest stop.
type Preference = (Option<usize>, [bool; 3], Reverse<usize>);

impl Stop<'_> {
    fn preference(&self, index: usize) -> Preference {
        (self.hops_left, self.drawbacks, Reverse(index))
    }
}

/// Works back from the target, which is the last of `images`.
///
/// To try every later stop from each stop would take time in the square of the catalog's size. So
/// the stops that lead to the target are kept in order of preference, in one set for each
/// Kubernetes version, since the skew rules allow or forbid such a set as a whole.
fn stops<'a>(
    images: Vec<&'a Image>,
    node: &Standing,
    skew: Skew,
    shared: &HashSet<Version>,
) -> Vec<Stop<'a>> {
    let stop = |image: &'a Image| Stop {
        image,
        drawbacks: [
            !shared.contains(image.version()),
            !image.risks.is_empty(),
            image.version().is_prerelease(),
        ],
        hops_left: None,
        next: None,
    };
    let mut stops: Vec<_> = images.iter().copied().map(stop).collect();
    let image_of = |&(_, _, Reverse(index)): &Preference| images[index];
    let mut leading: HashMap<Option<KubernetesVersion>, BTreeSet<Preference>> = HashMap::new();
    for (index, from) in images.iter().enumerate().rev() {
        // The stops only get older from here, so one that needs a newer source is of no more use.
        let is_out_of_reach = |to: &Preference| {
            let min = image_of(to).min_version.as_ref();
            min.is_some_and(|min| from.version().total_cmp(min).is_lt())
        };
        leading.retain(|_, set| {
            while set.first().is_some_and(is_out_of_reach) {
                set.pop_first();
            }
            !set.is_empty()
        });
        // If this image names no Kubernetes version, assume that it keeps the node's kubelet.
        // Otherwise a hop through it would escape the skew rules.
        let kubelet = from.kubernetes_version.or(node.kubelet);
        let allowed = leading
            .values()
            .filter(|set| set.first().is_some_and(|to| skew.check(kubelet, image_of(to)).is_ok()));
        let meets = |to: &&Preference| meets_minimum(from.version(), image_of(to));
        let stop = &mut stops[index];
        match allowed.filter_map(|set| set.iter().find(meets)).min() {
            Some(&(hops, _, Reverse(next))) => {
                (stop.hops_left, stop.next) = (hops.map(|hops| hops + 1), Some(next));
            }
            None if index + 1 == images.len() => stop.hops_left = Some(0),
            None => continue,
        }
        leading.entry(from.kubernetes_version).or_default().insert(stop.preference(index));
    }
    stops
}

fn first_hop(node: &Standing, image: &Image, skew: Skew) -> Result<(), Obstacle> {
    skew.check(node.kubelet, image)?;
    match &image.min_version {
        Some(min) if !meets_minimum(&node.version, image) => Err(Obstacle::MinVersion(min.clone())),
        _ => Ok(()),
    }
}

/// A version that cannot be compared with the minimum does not meet it.
fn meets_minimum(version: &Version, image: &Image) -> bool {
    image.min_version.as_ref().is_none_or(|min| version >= min)
}

impl Skew {
    fn check(self, from: Option<KubernetesVersion>, image: &Image) -> Result<(), Obstacle> {
        let Some(kubelet) = image.kubernetes_version else { return Ok(()) };
        let apart = |other: KubernetesVersion| match other.major == kubelet.major {
            true => other.minor.abs_diff(kubelet.minor),
            false => u32::MAX,
        };
        match (self, from) {
            (Self::OneMinorAtATime, Some(from)) if apart(from) > 1 => {
                Err(Obstacle::SkipsMinor { from, to: kubelet })
            }
            (Self::FixedControlPlane(server), _) if kubelet > server => {
                Err(Obstacle::AheadOfServer { kubelet, server })
            }
            (Self::FixedControlPlane(server), _) if apart(server) > MAX_KUBELET_LAG => {
                Err(Obstacle::BehindServer { kubelet, server })
            }
            _ => Ok(()),
        }
    }
}
