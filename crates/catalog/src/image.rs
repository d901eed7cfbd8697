//! One entry of a catalog.

use std::fmt;

use crate::{Hardware, KubernetesVersion, PARTS_FEATURE, Release, Risk, Version};

/// The names in `requires` that this release understands.
const FEATURES: &[&str] = &[PARTS_FEATURE];

/// A release, and the nodes that may install it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub release: Release,
    pub hardware: Hardware,
    pub requires: Vec<String>,
    pub min_version: Option<Version>,
    pub kubernetes_version: Option<KubernetesVersion>,
    pub risks: Vec<Risk>,
}

impl Image {
    pub fn version(&self) -> &Version {
        &self.release.version
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.version(), self.hardware)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the image requires the feature {0:?}, which this release of osupgrade does not have; \
     upgrade osupgrade first"
)]
pub struct UnknownFeature(pub String);

/// Refuses an entry that needs a feature of a later release. To install it while ignoring the
/// fields of that feature could leave a node with half a system.
pub fn check_requires(requires: &[String]) -> Result<(), UnknownFeature> {
    match requires.iter().find(|name| !FEATURES.contains(&name.as_str())) {
        Some(name) => Err(UnknownFeature(name.clone())),
        None => Ok(()),
    }
}
