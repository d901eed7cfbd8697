//! The image that an OSUpgradeProgress asks for, from its own spec or from its OSUpgrade.

use osupgrade_api::{ImageRef, IndexRef, OSUpgradeProgressSpec, OSUpgradeSpec};
use osupgrade_catalog::{
    Catalog, Checksum, IndexLink, LookupError, Platform, Version, check_requires,
};

use crate::failure::{Failure, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub version: Version,
    /// It may hold secrets.
    pub url: String,
    /// If set, `url` is redacted, and the whole URL is under this key of the controller's Secret.
    pub url_key: Option<String>,
    pub checksum: Checksum,
    pub size: Option<u64>,
    pub signature: Option<String>,
    pub index: Option<Box<IndexLink>>,
    /// The same as `url_key`, for the URL of the index.
    pub index_url_key: Option<String>,
    /// Known only from an inline catalog. The controller plans intermediate versions itself, so
    /// its objects do not need this.
    pub min_version: Option<Version>,
}

/// The signatures that come with an image: that of its file, and its index with the index's own.
#[derive(Clone, Debug, Default)]
pub(super) struct Signatures {
    pub(super) file: Option<String>,
    pub(super) index: Option<IndexLink>,
}

impl Target {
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
        Ok(Self {
            version: parse_version(version)?,
            url: image.url.clone(),
            url_key: given(&image.url_key),
            checksum: parse_checksum("checksum", &image.checksum)?,
            size: image.size,
            signature: given(&image.signature),
            index: image.index.as_ref().map(index_link).transpose()?.map(Box::new),
            index_url_key: image.index.as_ref().and_then(|index| given(&index.url_key)),
            min_version: None,
        })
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
        Ok(Self {
            version,
            url: image.url.clone(),
            url_key: None,
            checksum: image.checksum,
            size: image.size,
            signature: image.signature.clone(),
            index: image.index.clone().map(Box::new),
            index_url_key: None,
            min_version: image.min_version.clone(),
        })
    }

    pub(super) fn signatures(&self) -> Signatures {
        Signatures { file: self.signature.clone(), index: self.index.as_deref().cloned() }
    }

    /// Refuses an image that cannot be installed over `current`.
    pub(super) fn check_from(&self, current: &Version) -> Result<(), Failure> {
        let version = &self.version;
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

fn index_link(index: &IndexRef) -> Result<IndexLink, Failure> {
    let checksum = parse_checksum("index.checksum", &index.checksum)?;
    Ok(IndexLink { url: index.url.clone(), checksum, signature: given(&index.signature) })
}

fn given(text: &str) -> Option<String> {
    Some(text.to_owned()).filter(|text| !text.is_empty())
}

fn parse_checksum(field: &str, text: &str) -> Result<Checksum, Failure> {
    text.parse().map_err(|error| {
        Failure::new(Reason::ImageNotFound, format!("spec.image.{field}: {error}"))
    })
}

fn parse_version(text: &str) -> Result<Version, Failure> {
    text.parse().map_err(|error| Failure::new(Reason::ImageNotFound, format!("{text:?}: {error}")))
}
