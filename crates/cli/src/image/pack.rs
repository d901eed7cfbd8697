//! `image pack`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osupgrade_catalog::{Checksum, Hardware, Version, beside, parse_url};
use osupgrade_image::{Packed, PackedFile};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::bundle;
use super::identity::{IdentityArgs, variant_field};
use super::inspect::inspect;
use crate::interrupts::uninterrupted;
use crate::output::{Output, printable, warn};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The image file: raw, in zstd, gzip, xz or bzip2, or in a RAUC bundle or Mender artifact
    image: PathBuf,
    #[command(flatten)]
    identity: IdentityArgs,
    /// Where nodes will find the files of DIR: a directory's URL, or oci://REGISTRY/REPOSITORY:TAG
    #[arg(long, value_name = "URL")]
    base_url: String,
    /// Where to write the files; it is created if need be
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// Also write a patch for nodes that run this image; can be repeated
    #[arg(long, value_name = "OLD_IMAGE")]
    from: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Entry {
    version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    arch: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    variant: Value,
    #[serde(flatten)]
    image: Link,
    size: u64,
    index: Link,
}

#[derive(Serialize)]
struct Link {
    url: String,
    checksum: Checksum,
}

pub(super) fn run(args: &Args, output: Output) -> Result<()> {
    let base = directory_url(&args.base_url).context("--base-url")?;
    let (version, hardware, packed) = pack(&args.image, &args.identity, &args.from, &args.out_dir)?;

    let link =
        |file: &PackedFile| Link { url: beside(&base, &file.name).into(), checksum: file.checksum };
    let (image, index) = (link(&packed.image), link(&packed.index));
    let entry = Entry {
        version,
        variant: variant_field(&hardware),
        arch: hardware.arch,
        image,
        size: packed.size,
        index,
    };
    output.print(&entry, serde_saphyr::to_string(&entry)?.trim_end())
}

/// Writes the packed files, and lists them.
pub(crate) fn pack(
    image: &Path,
    identity: &IdentityArgs,
    old_images: &[PathBuf],
    directory: &Path,
) -> Result<(Version, Hardware, Packed)> {
    let (image, notice) = bundle::open(image, &identity.variant)?;
    notice.into_iter().for_each(warn);
    let (version, hardware) = identity.resolve(inspect(&image)?)?;
    let old = old_images.iter().map(|path| Ok(bundle::open(path, &identity.variant)?.0));
    let old = old.collect::<Result<Vec<_>>>()?;
    let unsaved = osupgrade_image::pack(&image, &version, &old, directory)?;
    let packed = uninterrupted(|| unsaved.save())?;
    list(&packed, old_images, directory);
    Ok((version, hardware, packed))
}

pub(crate) fn directory_url(text: &str) -> Result<Url> {
    let mut url = parse_url(text)?;
    if url.scheme() != "oci" && !url.path().ends_with('/') {
        url.set_path(&format!("{}/", url.path()));
    }
    Ok(url)
}

/// On standard error, so that the entry can be piped.
fn list(packed: &Packed, old_images: &[PathBuf], directory: &Path) {
    let show = |file: &PackedFile, what: &str| {
        let (path, mib) = (directory.join(&file.name), file.length as f64 / f64::from(1 << 20));
        eprintln!("{}", printable(format!("wrote {}: {what}, {mib:.1} MiB", path.display())));
    };
    show(&packed.image, "the image");
    for (patch, old) in packed.patches.iter().zip(old_images) {
        show(patch, &format!("the patch from {}", old.display()));
    }
    show(&packed.index, "the index");
}
