//! Which version an upgrade aims at, and whether its catalog offers it.

use std::collections::HashSet;

use osupgrade_catalog::{Catalog, LookupError, Version};

use super::member::Member;
use super::wait::Wait;
use crate::fleet::{Source, Upgrade, Verdict};

pub(crate) struct Target<'a> {
    /// Unknown only for a channel that has never been read.
    pub(crate) version: Option<Version>,
    /// The catalog, if it offers that version.
    pub(crate) release: Result<&'a Catalog, Wait>,
}

pub(super) fn resolve(upgrade: &Upgrade) -> Target<'_> {
    let spec = &upgrade.spec;
    // While a channel cannot be read, it stays where it was last seen.
    let named = match spec.desired_version.as_str() {
        "" => &upgrade.status.version.desired,
        version => version,
    };
    let mut version = named.parse::<Version>().ok();
    let release = catalog(upgrade).and_then(|catalog| {
        if !spec.channel.is_empty() {
            version = Some(catalog.channel(&spec.channel).map_err(not_offered)?.clone());
        }
        let invalid = || Wait::InvalidSpec(format!("{named:?} is not a version"));
        catalog.check_version(version.as_ref().ok_or_else(invalid)?).map_err(not_offered)?;
        Ok(catalog)
    });
    Target { version, release }
}

impl Target<'_> {
    /// Refuses the release unless it has an image for every node.
    pub(super) fn check_platforms(&mut self, members: &[Member<'_>]) {
        let (Ok(catalog), Some(version)) = (&self.release, &self.version) else { return };
        let mut seen = HashSet::new();
        let nodes = members.iter().filter(|member| member.is_owned()).map(|member| member.node);
        let missing = (nodes.filter(|node| seen.insert(&node.platform)))
            .find_map(|node| Some((node, catalog.image(version, &node.platform).err()?)));
        if let Some((node, error)) = missing {
            let Verdict { reason, message } = verdict(error);
            self.release =
                Err(Wait::NotOffered(Verdict::new(reason, format!("{}: {message}", node.name))));
        }
    }
}

fn catalog(upgrade: &Upgrade) -> Result<&Catalog, Wait> {
    if let Some(problem) = &upgrade.unreadable {
        return Err(Wait::InvalidSpec(problem.clone()));
    }
    match &upgrade.source {
        Source::Ready(catalog) => Ok(catalog),
        Source::Loading => Err(Wait::Loading),
        Source::Unavailable(problem) => Err(Wait::CatalogUnavailable(problem.clone())),
        Source::Invalid(problem) => Err(Wait::CatalogInvalid(problem.clone())),
    }
}

fn not_offered(error: LookupError) -> Wait {
    Wait::NotOffered(verdict(error))
}

fn verdict(error: LookupError) -> Verdict {
    let reason = match error {
        LookupError::NoSuchVersion { .. } => "VersionNotFound",
        LookupError::NoSuchPlatform { .. } => "NoImageForPlatform",
        LookupError::Blocked { .. } => "VersionBlocked",
        LookupError::UnknownFeature { .. } => "FeatureUnsupported",
        LookupError::NoSuchChannel { .. } => "ChannelNotFound",
    };
    Verdict::new(reason, error.to_string())
}
