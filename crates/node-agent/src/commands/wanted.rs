//! The release that `write` is asked for: an entry of a catalog, or one image by its URL.

use std::{fs::File, io::Read, path::PathBuf};

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{
    Catalog, Checksum, IndexLink, MAX_CATALOG_BYTES, Part, Platform, Release, Version,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["catalog", "url"]).required(true))]
pub struct Wanted {
    /// A catalog file, from which to take the release of --version
    #[arg(long, value_name = "FILE", requires = "version")]
    catalog: Option<PathBuf>,

    /// The version to write
    #[arg(long)]
    version: Option<Version>,

    /// This node's osupgrade.dev/variant, if it has one
    #[arg(long, conflicts_with = "url")]
    variant: Option<String>,

    /// Where a single root image is: an http, https, oci or file URL
    #[arg(long, requires = "checksum")]
    url: Option<String>,

    /// The SHA-256 of the file as downloaded
    #[arg(long, value_name = "SUM", conflicts_with = "catalog")]
    checksum: Option<Checksum>,

    /// The image's signature in base64, as in a catalog; needed with trustedKeys
    #[arg(long, value_name = "BASE64", conflicts_with = "catalog")]
    signature: Option<String>,

    /// Where the image's index is. With one, only what neither slot holds is downloaded
    #[arg(long, value_name = "URL", requires = "index_checksum", conflicts_with = "catalog")]
    index_url: Option<String>,

    /// The SHA-256 of the index
    #[arg(long, value_name = "SUM", requires = "index_url")]
    index_checksum: Option<Checksum>,

    /// The index's signature in base64, which does for the image too
    #[arg(long, value_name = "BASE64", requires = "index_url")]
    index_signature: Option<String>,
}

impl Wanted {
    /// `running` is the node's version, if that is known.
    pub(super) fn release(self, running: Option<&Version>) -> Result<Release> {
        // The version of a single image matters only to a signature of its manifest.
        let version = self.version.map_or_else(|| "unknown".parse(), Ok)?;
        let Some(path) = self.catalog else {
            let (url, checksum) =
                self.url.zip(self.checksum).context("give --url and --checksum")?;
            let link =
                |(url, checksum)| IndexLink { url, checksum, signature: self.index_signature };
            let index = self.index_url.zip(self.index_checksum).map(link);
            let root = Part { index, ..Part::new(url, checksum) };
            return Ok(Release::of_root(version, root, self.signature));
        };
        let platform = Platform::new(Some(std::env::consts::ARCH), self.variant.as_deref());
        let look_up = || {
            let mut bytes = Vec::new();
            File::open(&path)?.take(MAX_CATALOG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            let catalog = Catalog::from_bytes(&bytes)?;
            let image = catalog.image(&version, &platform)?;
            if let Some((running, least)) = running.zip(image.min_version.as_ref()) {
                let is_too_old = running < least;
                ensure!(
                    !is_too_old,
                    "this node runs {running}, but {version} needs {least} or later first"
                );
            }
            Ok(image.release.clone())
        };
        look_up().map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))
    }
}
