//! One entry of a catalog.

use std::fmt;

use crate::{Checksum, KubernetesVersion, Risk, Version, redact_url};

/// The names in `requires` that this release understands.
const FEATURES: &[&str] = &[];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub version: Version,
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    /// Of the file as downloaded.
    pub checksum: Checksum,
    pub platform: Platform,
    pub requires: Vec<String>,
    /// Bytes once decoded.
    pub size: Option<u64>,
    /// ECDSA P-256 over `checksum`, in base64.
    pub signature: Option<String>,
    pub index: Option<IndexLink>,
    pub min_version: Option<Version>,
    pub kubernetes_version: Option<KubernetesVersion>,
    pub risks: Vec<Risk>,
}

/// Where an image's index is, for delta downloads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IndexLink {
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    pub checksum: Checksum,
    /// ECDSA P-256 over `checksum`, in base64.
    pub signature: Option<String>,
}

impl fmt::Debug for IndexLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
    }
}

/// The hardware that a node is, or that an image is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    /// As the label `kubernetes.io/arch`.
    pub arch: Option<String>,
    /// As the label `osupgrade.dev/variant`.
    pub variant: Option<String>,
}

impl Platform {
    /// Takes `uname`'s names for architectures too, and an empty text as absent.
    pub fn new(arch: Option<&str>, variant: Option<&str>) -> Self {
        let tidy = |text: &str| Some(text.trim().to_ascii_lowercase()).filter(|t| !t.is_empty());
        let arch = arch.and_then(tidy).map(|arch| match arch.as_str() {
            "x86_64" | "x86-64" => "amd64".to_owned(),
            "aarch64" => "arm64".to_owned(),
            "armv7l" | "armhf" => "arm".to_owned(),
            _ => arch,
        });
        Self { arch, variant: variant.and_then(tidy) }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.arch.as_deref().unwrap_or("any architecture"))?;
        self.variant.iter().try_for_each(|variant| write!(f, " (variant {variant})"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the image requires the feature {0:?}, which this release of osupgrade does not have; \
     upgrade osupgrade first"
)]
pub struct UnknownFeature(pub String);

/// Refuses an entry that must not be installed by a reader who ignores part of it.
pub fn check_requires(requires: &[String]) -> Result<(), UnknownFeature> {
    match requires.iter().find(|name| !FEATURES.contains(&name.as_str())) {
        Some(name) => Err(UnknownFeature(name.clone())),
        None => Ok(()),
    }
}
