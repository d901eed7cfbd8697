//! A parsed catalog, and what can be looked up in it.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{Image, Platform, Problem, UnknownFeature, Version};

/// How many names a message lists.
const LISTED: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub(crate) channels: BTreeMap<String, Version>,
    pub(crate) blocked: HashSet<Version>,
    pub(crate) releases: HashMap<Version, Entries>,
    /// The keys of `releases`, newest first.
    pub(crate) versions: Vec<Version>,
    pub(crate) warnings: Vec<Problem>,
}

/// The entries of one version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entries {
    pub(crate) entries: Vec<Entry>,
    /// Indexes into `entries`. An entry that names several variants is here once for each.
    pub(crate) platforms: BTreeMap<Platform, usize>,
}

/// An entry that requires an unknown feature may have any shape, so it is not read further.
pub(crate) type Entry = Result<Image, UnknownFeature>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("the catalog has no version {version}; it has {}", .available)]
    NoSuchVersion { version: Version, available: String },
    #[error("the catalog has no image of {version} for {platform}, only for {}{}", .available, variant_advice(.platform))]
    NoSuchPlatform { version: Version, platform: Platform, available: String },
    #[error("the catalog blocks {version}; choose another version")]
    Blocked { version: Version },
    #[error("{version}: {feature}")]
    UnknownFeature { version: Version, feature: UnknownFeature },
    #[error("the catalog has no channel {name:?}; it has {}", .available)]
    NoSuchChannel { name: String, available: String },
}

/// The first few items. An error must not cost as much as the catalog is long, since the planner
/// may get one for each version that it tries.
fn list(items: impl ExactSizeIterator<Item: ToString>) -> String {
    let count = items.len();
    let names: Vec<_> = items.take(LISTED).map(|item| item.to_string()).collect();
    match count {
        0 => "none".to_owned(),
        1..=LISTED => names.join(", "),
        _ => format!("{} and {} more", names.join(", "), count - LISTED),
    }
}

fn variant_advice(platform: &Platform) -> &'static str {
    match platform.variant {
        Some(_) => "; name the variant in an entry's `variant`, or take the label off the node",
        None => "",
    }
}

impl Catalog {
    /// What was ignored while reading, such as a field that a later release added.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    pub fn channel(&self, name: &str) -> Result<&Version, LookupError> {
        self.channels.get(name).ok_or_else(|| LookupError::NoSuchChannel {
            name: name.to_owned(),
            available: list(self.channels.keys()),
        })
    }

    pub fn channels(&self) -> &BTreeMap<String, Version> {
        &self.channels
    }

    pub fn is_blocked(&self, version: &Version) -> bool {
        self.blocked.contains(version)
    }

    /// The versions that the catalog blocks, in no particular order.
    pub fn blocked(&self) -> impl Iterator<Item = &Version> {
        self.blocked.iter()
    }

    /// Every version, blocked ones too, newest first.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// The versions that can be installed and are newer than this one, newest first.
    pub fn newer_than<'a>(&'a self, version: &Version) -> impl Iterator<Item = &'a Version> {
        let later = self.versions.partition_point(|other| other.total_cmp(version).is_gt());
        let later = self.versions[..later].iter();
        later.filter(move |new| *new > version && self.check_version(new).is_ok())
    }

    /// The versions that are newer than `from` and older than `to`, oldest first.
    pub(crate) fn between(&self, from: &Version, to: &Version) -> impl Iterator<Item = &Version> {
        let start = self.versions.partition_point(|other| other.total_cmp(to).is_ge());
        let older = self.versions[start..].iter();
        let later = older.take_while(|other| other.total_cmp(from).is_gt());
        Vec::from_iter(later.filter(|other| from < *other && *other < to)).into_iter().rev()
    }

    /// The readable images of one version, for all platforms.
    pub fn images(&self, version: &Version) -> impl Iterator<Item = &Image> + use<'_> {
        self.releases.get(version).into_iter().flat_map(|release| &release.entries).flatten()
    }

    /// Whether the catalog offers this version for any platform at all.
    pub fn check_version(&self, version: &Version) -> Result<(), LookupError> {
        let release = self.release(version)?;
        match release.entries.first() {
            Some(Err(feature)) if release.entries.iter().all(Result::is_err) => {
                Err(unknown_feature(version, feature))
            }
            _ => Ok(()),
        }
    }

    /// The image of this version that fits a node best.
    ///
    /// A node with a variant takes only an image that names it. The generic image may lack its
    /// drivers, so that is no fallback, even when the catalog has no image of the variant left.
    pub fn image(&self, version: &Version, platform: &Platform) -> Result<&Image, LookupError> {
        let release = self.release(version)?;
        let node = Platform::new(platform.arch.as_deref(), platform.variant.as_deref());
        let index = (release.platforms.get(&node))
            .or_else(|| release.platforms.get(&Platform { arch: None, variant: node.variant }))
            .ok_or_else(|| LookupError::NoSuchPlatform {
                version: version.clone(),
                platform: platform.clone(),
                available: list(release.platforms.keys()),
            })?;
        release.entries[*index].as_ref().map_err(|feature| unknown_feature(version, feature))
    }

    fn release(&self, version: &Version) -> Result<&Entries, LookupError> {
        if self.is_blocked(version) {
            return Err(LookupError::Blocked { version: version.clone() });
        }
        self.releases.get(version).ok_or_else(|| LookupError::NoSuchVersion {
            version: version.clone(),
            available: list(self.versions.iter()),
        })
    }
}

fn unknown_feature(version: &Version, feature: &UnknownFeature) -> LookupError {
    LookupError::UnknownFeature { version: version.clone(), feature: feature.clone() }
}
