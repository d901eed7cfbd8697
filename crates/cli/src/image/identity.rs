//! The version and the hardware that an image is published under.

use anyhow::{Result, anyhow, bail};
use osupgrade_catalog::{Hardware, Version, os_release_value, parse_arch, parse_variant};

use super::inspect::Inspected;
use crate::output::warn;

#[derive(clap::Args)]
pub(super) struct IdentityArgs {
    /// The image's version [default: read from its os-release]
    #[arg(long)]
    version: Option<Version>,
    /// The key of os-release that holds the version, as in the agent's configuration
    #[arg(long, value_name = "KEY", default_value = "IMAGE_VERSION")]
    version_key: String,
    /// The nodes' kubernetes.io/arch [default: that of the image's programs, or else any]
    #[arg(long, value_parser = parse_arch)]
    arch: Option<String>,
    /// The nodes' osupgrade.dev/variant; can be repeated [default: nodes that have none]
    #[arg(long, value_parser = parse_variant, value_delimiter = ',')]
    pub(super) variant: Vec<String>,
}

impl IdentityArgs {
    /// What was given, checked against the image, and the image's own for what was not.
    pub(super) fn resolve(&self, image: Inspected) -> Result<(Version, Hardware)> {
        if let (Some(given), Some(inside)) = (&self.arch, image.arch)
            && given != inside
        {
            bail!("the image's programs are for {inside}, not {given}; correct --arch or the file");
        }
        let arch = self.arch.clone().or(image.arch.map(str::to_owned));
        let hardware = Hardware { arch, variants: self.variant.iter().cloned().collect() };
        Ok((self.version(image.os_release)?, hardware))
    }

    /// Refuses a unified kernel image whose os-release gives another version than the release's.
    pub(super) fn check_kernel(&self, version: &Version, os_release: &str) -> Result<()> {
        let key = &self.version_key;
        match os_release_value(os_release, key) {
            Ok(its) if its.parse().as_ref() != Ok(version) => bail!(
                "the unified kernel image's {key} is {its}, but the system's is {version}; give \
                 the files of one build"
            ),
            _ => Ok(()),
        }
    }

    fn version(&self, os_release: Result<String>) -> Result<Version> {
        let key = &self.version_key;
        let inside = os_release.and_then(|text| {
            let value = os_release_value(&text, key);
            Ok(value.map_err(|error| anyhow!("its os-release {error}"))?.parse::<Version>()?)
        });
        match (self.version.clone(), inside) {
            (Some(given), Ok(inside)) if given != inside => bail!(
                "the image's {key} is {inside}, not {given}; a node would boot it and fall back"
            ),
            (Some(version), Ok(_)) | (None, Ok(version)) => Ok(version),
            (Some(given), Err(why)) => {
                warn(format!("cannot check the version against the image: {why:#}"));
                Ok(given)
            }
            (None, Err(why)) => bail!("cannot read the image's version: {why:#}; give --version"),
        }
    }
}
