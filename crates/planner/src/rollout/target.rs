//! Which version an OSUpgrade aims at, and whether its catalog offers it.

use std::collections::HashSet;

use osupgrade_api::Urgent;
use osupgrade_catalog::{Catalog, KubernetesVersion, LookupError, Version};

use super::blocker::Blocker;
use super::way_back::Rollback;
use crate::snapshot::{CatalogState, Node, ReasonAndMessage, Upgrade};

/// The reason in the status while the catalog blocks the target.
pub const VERSION_BLOCKED: &str = "VersionBlocked";

pub(crate) struct Target<'a> {
    /// Unknown only for a channel that has never been read.
    pub(crate) version: Option<Version>,
    /// The catalog, if it offers that version.
    pub(crate) catalog: Result<&'a Catalog, Blocker>,
    /// Whether `allowDowngradeTo` names that version.
    pub(crate) allows_downgrade: bool,
    /// Set while nodes are being taken back from that version, each to its own.
    pub(crate) rollback: Option<Rollback<'a>>,
    /// Whether the catalog's refusal does not matter, because each node already has the version.
    pub(crate) is_in_slots: bool,
    /// `spec.urgent`, if it names that version.
    pub(crate) urgent: Option<&'a Urgent>,
}

pub(super) fn resolve(upgrade: &Upgrade) -> Target<'_> {
    let spec = &upgrade.spec;
    // While a channel cannot be read, the target stays where the status last showed it.
    let named = match spec.desired_version.as_str() {
        "" => &upgrade.status.version.desired,
        version => version,
    };
    let mut version = named.parse::<Version>().ok();
    let catalog = catalog(upgrade).and_then(|catalog| {
        if !spec.channel.is_empty() {
            version = Some(catalog.channel(&spec.channel).map_err(not_offered)?.clone());
        }
        let invalid = || Blocker::InvalidSpec(format!("{named:?} is not a version"));
        catalog.check_version(version.as_ref().ok_or_else(invalid)?).map_err(not_offered)?;
        Ok(catalog)
    });
    let allows_downgrade = version.is_some() && spec.allow_downgrade_to.parse().ok() == version;
    let urgent = spec.urgent.as_ref();
    let urgent =
        urgent.filter(|urgent| version.is_some() && urgent.version.parse().ok() == version);
    let rollback = Rollback::of(upgrade, version.as_ref());
    Target { version, catalog, allows_downgrade, rollback, is_in_slots: false, urgent }
}

impl Target<'_> {
    /// The release of Kubernetes that the target has for this node, if the catalog says.
    pub(super) fn kubernetes_for(&self, node: &Node) -> Option<KubernetesVersion> {
        let catalog = self.catalog.as_ref().ok()?;
        catalog.image(self.version.as_ref()?, &node.platform).ok()?.kubernetes_version
    }

    /// Whether work may start without the catalog's word.
    pub(crate) fn needs_no_catalog(&self) -> bool {
        self.rollback.is_some() || self.is_in_slots
    }

    /// Refuses the target unless the catalog has an image of it for each of these nodes.
    pub(super) fn for_nodes<'n>(mut self, nodes: impl Iterator<Item = &'n Node>) -> Self {
        let (Ok(catalog), Some(version)) = (&self.catalog, &self.version) else { return self };
        let mut platforms = HashSet::new();
        let missing = (nodes.filter(|node| platforms.insert(&node.platform)))
            .find_map(|node| Some((node, catalog.image(version, &node.platform).err()?)));
        if let Some((node, error)) = missing {
            let why = ReasonAndMessage::new(reason(&error), format!("{}: {error}", node.name));
            self.catalog = Err(Blocker::NotOffered(why));
        }
        self
    }
}

fn catalog(upgrade: &Upgrade) -> Result<&Catalog, Blocker> {
    if let Some(problem) = &upgrade.undecodable {
        return Err(Blocker::InvalidSpec(problem.clone()));
    }
    match &upgrade.catalog {
        CatalogState::Ready(catalog) => Ok(catalog),
        CatalogState::Loading => Err(Blocker::CatalogLoading),
        CatalogState::Unavailable(problem) => Err(Blocker::CatalogUnavailable(problem.clone())),
        CatalogState::Invalid(problem) => Err(Blocker::CatalogInvalid(problem.clone())),
    }
}

fn not_offered(error: LookupError) -> Blocker {
    Blocker::NotOffered(ReasonAndMessage::new(reason(&error), error.to_string()))
}

fn reason(error: &LookupError) -> &'static str {
    match error {
        LookupError::NoSuchVersion { .. } => "VersionNotFound",
        LookupError::NoSuchPlatform { .. } => "NoImageForPlatform",
        LookupError::Blocked { .. } => VERSION_BLOCKED,
        LookupError::UnknownFeature { .. } => "FeatureUnsupported",
        LookupError::NoSuchChannel { .. } => "ChannelNotFound",
    }
}
