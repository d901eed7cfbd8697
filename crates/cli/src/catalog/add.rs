//! `catalog add`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{Catalog, Image, KubernetesVersion, PartName, Version, redact_url};

use super::edit::{self, BY_HAND};
use super::keys::Keys;
use super::{as_built, file, gaps, signature};
use crate::entry::Entry;
use crate::image::{ReleaseArgs, directory_url, pack};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file; it is created if need be
    catalog: PathBuf,
    #[command(flatten)]
    release: ReleaseArgs,
    /// Where nodes find the file. If it ends in a slash, or the release has several parts, it is
    /// the URL of a directory
    #[arg(long)]
    url: String,
    /// First pack the release into DIR. --url is then that of DIR. Without this, nodes download the
    /// files exactly as they are
    #[arg(long, value_name = "DIR", conflicts_with = "index")]
    out_dir: Option<PathBuf>,
    /// Also write patches for nodes that run this release, given as IMAGE is or as NAME=FILE; can
    /// be repeated
    #[arg(long, value_name = "OLD", requires = "out_dir", conflicts_with = "index")]
    from: Vec<PathBuf>,
    /// The oldest version that can take this image directly
    #[arg(long, value_name = "VERSION")]
    min_version: Option<Version>,
    /// The version of the kubelet inside
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    kubernetes_version: Option<String>,
    /// The signature of the manifest, or of a single image: a cosign bundle, base64, or DER
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// An index from `image pack`, which nodes find beside its image; one for each part
    #[arg(long, value_name = "FILE")]
    index: Vec<PathBuf>,
    /// The signature of a single image's index, which covers the image too
    #[arg(long, value_name = "FILE", requires = "index", conflicts_with = "out_dir")]
    index_signature: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
}

fn kubernetes_version(text: &str) -> Result<String> {
    text.parse::<KubernetesVersion>()?;
    Ok(text.to_owned())
}

pub(super) fn run(args: &Args, output: Output) -> Result<()> {
    let mut image = args.describe()?;
    let entry = |image: &Image| Entry::of(image, args.kubernetes_version.as_deref());
    let is_json = args.catalog.extension().is_some_and(|extension| extension == "json");
    let blank = if is_json { "{\n  \"images\": []\n}\n" } else { "" };
    let verb = file::update(&args.catalog, Some(blank), |text| {
        Ok(match with_image(text, &image, &entry(&image))? {
            Some(new) => (new, "now has"),
            None => (text.to_owned(), "already has"),
        })
    })?;
    image.release.files_mut().for_each(|(url, _)| *url = redact_url(url));
    output.print(&entry(&image), format!("{} {verb} {image}", args.catalog.display()))
}

impl Args {
    fn describe(&self) -> Result<Image> {
        let (keys, base) = (self.keys.load()?, directory_url(&self.url).context("--url")?);
        let mut image = match (&self.out_dir, self.release.bundle()?) {
            (Some(directory), _) => pack(&self.release.open()?, &self.from, directory, &base)?,
            (None, None) => as_built::describe(&self.release.open()?, &self.url, &self.index)?,
            (None, Some((path, kind))) => bail!(
                "{} is {kind}, which nodes cannot install as it is; give --out-dir DIR, and \
                 publish what is written there",
                path.display()
            ),
        };
        image.min_version = self.min_version.clone();
        image.kubernetes_version =
            self.kubernetes_version.as_deref().map(str::parse).transpose()?;

        let release = &mut image.release;
        if let Some(path) = &self.signature {
            release.signature = Some(signature::read(path, &signature::signable(release))?);
        }
        if let Some(path) = &self.index_signature {
            let is_single = release.single().is_some();
            let root = release.parts.get_mut(PartName::ROOT).filter(|_| is_single);
            let index = root.and_then(|root| root.index.as_mut()).context(
                "a release of several parts has one signature, of its manifest; give that as \
                 --signature, in place of --index-signature",
            )?;
            index.signature = Some(signature::read(path, &[index.checksum])?);
        }
        ensure!(
            keys.trust(release)?.index || release.parts.values().all(|part| part.index.is_none()),
            "no given key signed the index, so nodes would not use it; sign the manifest, or give \
             --index-signature"
        );
        Ok(image)
    }
}

/// The catalog's new text, or none if it has the entry, as when a pipeline runs a second time.
fn with_image(text: &str, image: &Image, entry: &Entry) -> Result<Option<String>> {
    let text = if text.trim().is_empty() { "images: []\n" } else { text };
    let catalog = Catalog::parse(text)?;
    if let Some(old) = catalog.images(image.version()).find(|old| old.hardware == image.hardware) {
        // Risks and a signature may have been added since.
        let mut old = Image { risks: Vec::new(), ..old.clone() };
        old.release.signature.take_if(|_| image.release.signature.is_none());
        ensure!(
            old.release.signature == image.release.signature
                || old.release.manifest() != image.release.manifest(),
            "it has {image} without this signature; put it there with `catalog sign`"
        );
        ensure!(
            old == *image,
            "it has another entry of {image}; remove that first, or publish a new version"
        );
        return Ok(None);
    }
    let shared = gaps::shared_urls(gaps::all_images(&catalog).chain([image]));
    if let Some((_, why)) = shared.into_iter().find(|(entry, _)| *entry == image) {
        bail!(why);
    }
    let new = edit::add_image(text, entry).context(BY_HAND)?;
    let catalog = Catalog::parse(&new).context("the new entry would make it invalid")?;
    ensure!(catalog.images(image.version()).any(|new| new == image), BY_HAND);
    Ok(Some(new))
}
