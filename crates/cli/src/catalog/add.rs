//! `catalog add`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{Catalog, Checksum, Image, IndexLink, KubernetesVersion, Platform};
use osupgrade_catalog::{Version, beside, parse_url};
use osupgrade_image::{Measured, measure_index};
use serde_json::{Map, Value, json};
use tempfile::Builder;
use url::Url;

use super::insert::{Entry, insert};
use super::{Keys, signature};
use crate::files;
use crate::image::inspect;
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file; it is created if need be
    catalog: PathBuf,
    /// The image file, exactly as nodes will download it
    image: PathBuf,
    /// Where nodes find the file. If it ends in a slash, the file's name is added
    #[arg(long)]
    url: String,
    /// The image's version [default: read from its os-release]
    #[arg(long)]
    version: Option<Version>,
    /// The key of os-release that holds the version, as in the agent's configuration
    #[arg(long, value_name = "KEY", default_value = "IMAGE_VERSION")]
    version_key: String,
    /// The nodes' kubernetes.io/arch [default: any]
    #[arg(long)]
    arch: Option<String>,
    /// The nodes' osupgrade.dev/variant
    #[arg(long)]
    variant: Option<String>,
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
    /// The index's signature, which does for the image too
    #[arg(long, value_name = "FILE", requires = "index")]
    index_signature: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
}

fn kubernetes_version(text: &str) -> Result<String> {
    text.parse::<KubernetesVersion>()?;
    Ok(text.to_owned())
}

pub(super) fn run(args: Args, output: Output) -> Result<()> {
    let image = args.describe()?;
    let entry = entry(&image, args.kubernetes_version.as_deref());
    let name = args.catalog.display();
    let changed = update(&args.catalog, |text| with_image(text, &image, &entry))
        .with_context(|| name.to_string())?;
    let verb = if changed { "now has" } else { "already has" };
    let data = Map::from_iter(entry.into_iter().map(|(key, value)| (key.to_owned(), value)));
    output.print(&data, format!("{name} {verb} {} for {}", image.version, image.platform))
}

impl Args {
    fn describe(&self) -> Result<Image> {
        let mut url = parse_url(&self.url).context("--url")?;
        if url.path().ends_with('/')
            && let (Some(name), Ok(mut path)) = (self.image.file_name(), url.path_segments_mut())
        {
            path.pop_if_empty().push(&name.to_string_lossy());
        }
        let keys = self.keys.load()?;
        let found = inspect(&self.image, &self.version_key)?;
        let Measured { checksum, size } = found.measured;
        let signature = read_signature(self.signature.as_deref(), checksum)?;
        let index = self.index.as_ref().map(|path| {
            self.link(path, &url, checksum).with_context(|| path.display().to_string())
        });
        let index = index.transpose()?;
        let trust = keys.trust(checksum, signature.as_deref(), index.as_ref())?;
        ensure!(
            trust.index || index.is_none(),
            "no given key signed the index, so nodes would not use it; give --index-signature"
        );
        Ok(Image {
            version: found.settle_version(self.version.clone(), &self.version_key)?,
            url: url.into(),
            checksum,
            platform: Platform::new(self.arch.as_deref(), self.variant.as_deref()),
            requires: Vec::new(),
            size: Some(size),
            signature,
            index,
            min_version: self.min_version.clone(),
            kubernetes_version: self.kubernetes_version.as_deref().map(str::parse).transpose()?,
            risks: Vec::new(),
        })
    }

    /// The entry for the index at `path`, which must be that of the image at `url`.
    fn link(&self, path: &Path, url: &Url, image: Checksum) -> Result<IndexLink> {
        let (header, checksum) = measure_index(File::open(path)?)?;
        ensure!(
            header.checksum == image,
            "it is not the index of {}; give the .img.zst that `image pack` wrote with it",
            self.image.display()
        );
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

fn entry(image: &Image, kubernetes_version: Option<&str>) -> Entry {
    let fields = [
        ("version", json!(image.version)),
        ("arch", json!(image.platform.arch)),
        ("variant", json!(image.platform.variant)),
        ("url", json!(image.url)),
        ("checksum", json!(image.checksum)),
        ("size", json!(image.size)),
        ("signature", json!(image.signature)),
        ("index", image.index.as_ref().map(index_entry).unwrap_or_default()),
        ("minVersion", json!(image.min_version)),
        ("kubernetesVersion", json!(kubernetes_version)),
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

/// The catalog's new text; the same, if a pipeline runs a second time.
fn with_image(text: &str, image: &Image, entry: &Entry) -> Result<String> {
    let text = if text.trim().is_empty() { "images: []\n" } else { text };
    let catalog = Catalog::parse(text)?;
    if let Some(old) = catalog.images(&image.version).find(|old| old.platform == image.platform) {
        ensure!(
            Image { risks: Vec::new(), ..old.clone() } == *image,
            "it has another entry of {} for {}; remove that first, or publish a new version",
            image.version,
            image.platform
        );
        return Ok(text.to_owned());
    }
    let new = insert(text, entry).context("cannot find where its list of images starts")?;
    let catalog = Catalog::parse(&new).context("the new entry would make it invalid")?;
    ensure!(catalog.images(&image.version).any(|new| new == image), "the entry does not read back");
    Ok(new)
}

/// Replaces a file whole or not at all, one caller at a time. Returns whether it changed.
fn update(path: &Path, edit: impl FnOnce(&str) -> Result<String>) -> Result<bool> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let parent = path.parent().context("it is not a file")?;
    let directory = File::open(parent)?;
    // A pipeline may add the images of several architectures at once.
    directory.lock()?;
    let blank =
        if path.extension().is_some_and(|e| e == "json") { "{\n  \"images\": []\n}\n" } else { "" };
    let old = match path.exists() {
        true => String::from_utf8(files::read(&path)?).context("save it as UTF-8 first")?,
        false => blank.to_owned(),
    };
    let new = edit(&old)?;
    if new == old {
        return Ok(false);
    }
    // A web server must be able to read a new catalog, as far as the umask allows.
    let mut draft =
        Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(parent)?;
    if let Ok(about) = path.metadata() {
        draft.as_file().set_permissions(about.permissions())?;
    }
    draft.write_all(new.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(true)
}
