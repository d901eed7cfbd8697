//! The image that an OSUpgradeProgress asks for, from its own spec or from its OSUpgrade.

use osupgrade_api::{ImageRef, OSUpgradeProgressSpec, OSUpgradeSpec};
use osupgrade_catalog::{
    Catalog, Checksum, LookupError, Platform, Release, Version, check_requires,
};

use crate::failure::{Failure, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// Its URLs may hold secrets.
    pub release: Release,
    /// For each file whose URL is redacted: its checksum, and the key under which the controller's
    /// Secret has the whole URL.
    pub url_keys: Vec<(Checksum, String)>,
    /// Known only from an inline catalog. The controller plans intermediate versions itself, so
    /// its objects do not need this.
    pub min_version: Option<Version>,
}

impl Target {
    pub fn version(&self) -> &Version {
        &self.release.version
    }

    pub fn checksum(&self) -> Checksum {
        self.release.checksum()
    }

    /// The target that the spec itself gives, or `None` if it has to be looked up in the OSUpgrade.
    /// A slot switch with no image has none, and looks none up.
    pub fn from_spec(spec: &OSUpgradeProgressSpec) -> Option<Result<Self, Failure>> {
        let no_image = |_| Err(Failure::new(Reason::NoWayBack, "there is no image to install"));
        match &spec.image {
            Some(image) => Some(Self::from_image(&spec.target_version, image)),
            None => {
                spec.switch_slot.then(|| parse_version(&spec.target_version).and_then(no_image))
            }
        }
    }

    /// The target of an object that has `spec.image`.
    pub fn from_image(version: &str, image: &ImageRef) -> Result<Self, Failure> {
        check_requires(&image.requires)
            .map_err(|unknown| Failure::new(Reason::FeatureUnsupported, unknown))?;
        let release = Release::from_image_ref(parse_version(version)?, image)
            .map_err(|why| Failure::new(Reason::ImageNotFound, format!("spec.image.{why}")))?;
        let redacted = image.files().filter(|file| !file.url_key.is_empty());
        let url_keys =
            redacted.filter_map(|file| Some((file.checksum.parse().ok()?, file.url_key.clone())));
        Ok(Self { release, url_keys: url_keys.collect(), min_version: None })
    }

    /// The target of an object with no `spec.image`, from its OSUpgrade's inline catalog.
    pub(crate) fn from_parent(
        spec: &OSUpgradeProgressSpec,
        parent: &OSUpgradeSpec,
        platform: &Platform,
    ) -> Result<Self, Failure> {
        let name = &spec.source_ref.name;
        let not_found = |why: &dyn std::fmt::Display| {
            Failure::new(Reason::ImageNotFound, format!("OSUpgrade {name}: {why}"))
        };
        if parent.catalog.inline.is_empty() {
            return Err(not_found(
                &"the catalog is not inline, so this object needs spec.targetVersion and spec.image",
            ));
        }
        let catalog = Catalog::parse(&parent.catalog.inline).map_err(|error| not_found(&error))?;
        let named = [&spec.target_version, &parent.desired_version];
        let version = match named.into_iter().find(|version| !version.is_empty()) {
            Some(version) => parse_version(version)?,
            None => catalog.channel(&parent.channel).map_err(|error| not_found(&error))?.clone(),
        };
        let image = catalog.image(&version, platform).map_err(|error| match error {
            LookupError::UnknownFeature { .. } => Failure::new(Reason::FeatureUnsupported, error),
            _ => not_found(&error),
        })?;
        let min_version = image.min_version.clone();
        Ok(Self {
            release: Release { version, ..image.release.clone() },
            url_keys: Vec::new(),
            min_version,
        })
    }

    /// Refuses an image that cannot be installed over `current`.
    pub(super) fn check_from(&self, current: &Version) -> Result<(), Failure> {
        let version = self.version();
        match &self.min_version {
            Some(least) if current < least => Err(Failure::new(
                Reason::VersionTooOld,
                format!("the node runs {current}, but {version} needs {least} or later first"),
            )),
            _ => Ok(()),
        }
    }
}

pub(super) fn refuse_downgrade(current: &Version, version: &Version) -> Result<(), Failure> {
    if version < current {
        let message = format!(
            "the node runs {current}, which is later than {version}; to go back, set \
             allowDowngradeTo on the OSUpgrade, or allowDowngrade here if written by hand"
        );
        return Err(Failure::new(Reason::DowngradeNotAllowed, message));
    }
    Ok(())
}

fn parse_version(text: &str) -> Result<Version, Failure> {
    text.parse().map_err(|error| Failure::new(Reason::ImageNotFound, format!("{text:?}: {error}")))
}
