//! `catalog add`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{Catalog, Checksum, Image, IndexLink, KubernetesVersion};
use osupgrade_catalog::{Part, PartName, Release, Version, beside, parse_url, redact_url};
use osupgrade_image::{ImageFile, checksum_of, decoded_size, measure_index};
use serde_json::{Value, json};
use url::Url;

use super::edit::{self, BY_HAND, Entry};
use super::keys::Keys;
use super::{file, gaps, signature};
use crate::files;
use crate::image::{IdentityArgs, bundle, directory_url, inspect, pack, variant_field};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file; it is created if need be
    catalog: PathBuf,
    /// The image file, exactly as nodes will download it, unless you give --out-dir
    image: PathBuf,
    /// Where nodes find the file. If it ends in a slash, the file's name is added
    #[arg(long)]
    url: String,
    /// First pack the image, RAUC bundle or Mender artifact into DIR. --url is then that of DIR
    #[arg(long, value_name = "DIR", conflicts_with_all = ["signature", "index"])]
    out_dir: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    /// The oldest version that can take this image directly
    #[arg(long, value_name = "VERSION")]
    min_version: Option<Version>,
    /// The version of the kubelet inside
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    kubernetes_version: Option<String>,
    /// The image's signature: a cosign bundle, base64, or DER
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// The image's index from `image pack`. Nodes find it beside the image
    #[arg(long, value_name = "FILE")]
    index: Option<PathBuf>,
    /// The index's signature, which covers the image too
    #[arg(long, value_name = "FILE", requires = "index")]
    index_signature: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
}

fn kubernetes_version(text: &str) -> Result<String> {
    text.parse::<KubernetesVersion>()?;
    Ok(text.to_owned())
}

pub(super) fn run(mut args: Args, output: Output) -> Result<()> {
    match (args.out_dir.take(), bundle::kind_of(&args.image)?) {
        (Some(directory), _) => args.pack_into(&directory)?,
        (None, Some(kind)) => bail!(
            "{} is {kind}, which nodes cannot install as it is; give --out-dir DIR, and publish \
             what is written there",
            args.image.display()
        ),
        (None, None) => {}
    }
    let image = args.describe()?;
    let entry = entry(&image, args.kubernetes_version.as_deref());
    let name = args.catalog.display();
    let is_json = args.catalog.extension().is_some_and(|extension| extension == "json");
    let blank = if is_json { "{\n  \"images\": []\n}\n" } else { "" };
    let verb = file::update(&args.catalog, Some(blank), |text| {
        Ok(match with_image(text, &image, &entry)? {
            Some(new) => (new, "now has"),
            None => (text.to_owned(), "already has"),
        })
    })?;
    let mut data = Value::from_iter(entry);
    for url in ["/url", "/index/url"] {
        if let Some(Value::String(url)) = data.pointer_mut(url) {
            *url = redact_url(url);
        }
    }
    output.print(&data, format!("{name} {verb} {image}"))
}

impl Args {
    /// Packs the image, and makes the arguments name the packed files.
    fn pack_into(&mut self, directory: &Path) -> Result<()> {
        let base = directory_url(&self.url).context("--url")?;
        let (_, _, packed) = pack(&self.image, &self.identity, &[], directory)?;
        self.url = beside(&base, &packed.image.name).into();
        self.image = directory.join(packed.image.name);
        self.index = Some(directory.join(packed.index.name));
        Ok(())
    }

    fn describe(&self) -> Result<Image> {
        let mut url = parse_url(&self.url).context("--url")?;
        if let Some(name) = self.image.file_name().filter(|_| url.path().ends_with('/')) {
            url = beside(&url, &name.to_string_lossy());
        } else if url.scheme() != "oci" {
            // S3 reads a + as a space, and every server reads %2B as a +.
            url.set_path(&url.path().replace('+', "%2B"));
        }
        let keys = self.keys.load()?;
        let found =
            inspect(&ImageFile { name: self.image.clone(), file: File::open(&self.image)? })?;
        let (checksum, size) =
            self.measure(found.size).with_context(|| self.image.display().to_string())?;
        let (version, hardware) = self.identity.resolve(found)?;
        let signature = read_signature(self.signature.as_deref(), checksum)?;
        let index = self.index.as_ref().map(|path| {
            self.link(path, &url, checksum).with_context(|| path.display().to_string())
        });
        let index = index.transpose()?;
        let has_index = index.is_some();
        let root = Part { size: Some(size), index, ..Part::new(url, checksum) };
        let release = Release::of_root(version, root, signature);
        ensure!(
            keys.trust(&release)?.index || !has_index,
            "no given key signed the index, so nodes would not use it; give --index-signature"
        );
        Ok(Image {
            release,
            hardware,
            requires: Vec::new(),
            min_version: self.min_version.clone(),
            kubernetes_version: self.kubernetes_version.as_deref().map(str::parse).transpose()?,
            risks: Vec::new(),
        })
    }

    /// The file's checksum, and its size once decoded.
    fn measure(&self, known_size: Option<u64>) -> Result<(Checksum, u64)> {
        let mut file = File::open(&self.image)?;
        let checksum = checksum_of(&mut file)?;
        Ok((checksum, known_size.map_or_else(|| decoded_size(file, |_| {}), Ok)?))
    }

    /// The entry for the index at `path`, which must be that of the image at `url`.
    fn link(&self, path: &Path, url: &Url, image: Checksum) -> Result<IndexLink> {
        let index = measure_index(File::open(path)?)?;
        ensure!(
            index.image == image,
            "it is not the index of {}; give the .img.zst that `image pack` wrote with it",
            self.image.display()
        );
        let checksum = index.checksum;
        let url = beside(url, &path.file_name().unwrap_or_default().to_string_lossy()).into();
        let signature = read_signature(self.index_signature.as_deref(), checksum)?;
        Ok(IndexLink { url, checksum, signature })
    }
}

fn read_signature(path: Option<&Path>, checksum: Checksum) -> Result<Option<String>> {
    let read = |path: &Path| {
        signature::extract(&files::read(path)?, checksum).context(path.display().to_string())
    };
    path.map(read).transpose()
}

/// What restricts an entry comes before its checksum, so that in a copy of the file that is cut
/// short, no entry is valid without it.
fn entry(image: &Image, kubernetes_version: Option<&str>) -> Entry {
    let root = &image.release.parts[PartName::ROOT];
    let fields = [
        ("version", json!(image.version())),
        ("arch", json!(image.hardware.arch)),
        ("variant", variant_field(&image.hardware)),
        ("minVersion", json!(image.min_version)),
        ("kubernetesVersion", json!(kubernetes_version)),
        ("url", json!(root.url)),
        ("checksum", json!(root.checksum)),
        ("size", json!(root.size)),
        ("signature", json!(image.release.signature)),
        ("index", root.index.as_ref().map(index_entry).unwrap_or_default()),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn index_entry(index: &IndexLink) -> Value {
    let mut entry = json!({"url": index.url, "checksum": index.checksum});
    if let Some(signature) = &index.signature {
        entry["signature"] = json!(signature);
    }
    entry
}

/// The catalog's new text, or none if it has the entry, as when a pipeline runs a second time.
fn with_image(text: &str, image: &Image, entry: &Entry) -> Result<Option<String>> {
    let text = if text.trim().is_empty() { "images: []\n" } else { text };
    let catalog = Catalog::parse(text)?;
    if let Some(old) = catalog.images(image.version()).find(|old| old.hardware == image.hardware) {
        ensure!(
            Image { risks: Vec::new(), ..old.clone() } == *image,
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
