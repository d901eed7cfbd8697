//! One entry of a catalog.

use std::fmt;

use crate::{Checksum, Hardware, KubernetesVersion, Risk, Version, redact_url};

/// The names in `requires` that this release understands.
const FEATURES: &[&str] = &[];

#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    pub version: Version,
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    /// The SHA-256 of the file as downloaded, before it is decompressed.
    pub checksum: Checksum,
    pub hardware: Hardware,
    pub requires: Vec<String>,
    /// Bytes once decoded.
    pub size: Option<u64>,
    /// A signature over `checksum`, in base64.
    pub signature: Option<String>,
    pub index: Option<IndexLink>,
    pub min_version: Option<Version>,
    pub kubernetes_version: Option<KubernetesVersion>,
    pub risks: Vec<Risk>,
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {} ({})", redact_url(&self.url), self.checksum)
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.version, self.hardware)
    }
}

/// Where an image's index is, for delta downloads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IndexLink {
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    pub checksum: Checksum,
    /// A signature over `checksum`, in base64.
    pub signature: Option<String>,
}

impl fmt::Debug for IndexLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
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
