//! `image pack`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osupgrade_catalog::{Image, IndexLink, Part, PartName, beside, parse_url};
use osupgrade_image::{ImageFile, Packed, PackedFile};
use url::Url;

use super::bar::Bar;
use super::release::{ReleaseArgs, ReleaseFiles};
use crate::entry::Entry;
use crate::interrupts::uninterrupted;
use crate::output::{Output, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    release: ReleaseArgs,
    /// Where nodes will find the files of DIR: a directory's URL, or oci://REGISTRY/REPOSITORY:TAG
    #[arg(long, value_name = "URL")]
    base_url: String,
    /// Where to write the files; it is created if need be
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// Also make patches for nodes that run this release, given as IMAGE is or as NAME=FILE; can
    /// be repeated
    #[arg(long, value_name = "OLD")]
    from: Vec<PathBuf>,
    /// Also write the release's manifest, which is the text to sign
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

pub(super) fn run(args: &Args, output: Output) -> Result<()> {
    let base = directory_url(&args.base_url).context("--base-url")?;
    let image = pack(&args.release.open()?, &args.from, &args.out_dir, &base)?;
    if let Some(path) = &args.manifest {
        let written = fs::write(path, image.release.manifest());
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let entry = Entry::of(&image, None);
    output.print(&entry, serde_saphyr::to_string(&entry)?.trim_end())
}

/// Writes the packed files to `directory`, which nodes find at `base`, and lists them.
pub(crate) fn pack(
    files: &ReleaseFiles,
    from: &[PathBuf],
    directory: &Path,
    base: &Url,
) -> Result<Image> {
    let mut older = files.older(from)?;
    // The system takes longest, so a fault in any other part shows before that work.
    let mut order = Vec::from_iter(&files.parts);
    order.sort_by_key(|(name, _)| name.is_system());
    let mut unsaved = Vec::new();
    for (name, part) in order {
        let (version, old) = (&files.version, older.remove(name).unwrap_or_default());
        let stem =
            if files.is_single() { version.to_string() } else { format!("{version}-{name}") };
        let bar = Bar::new(&old);
        let packed = osupgrade_image::pack(&part.image, stem, &old, directory, &|at| bar.show(at))?;
        drop(bar);
        unsaved.push((name, packed, old));
    }

    let mut parts = BTreeMap::new();
    for (name, unsaved, old) in unsaved {
        let packed = uninterrupted(|| unsaved.save())?;
        list(&packed, Some(name).filter(|_| !files.is_single()), &old, directory);
        parts.insert(name.clone(), part(&packed, base));
    }
    Ok(files.published_as(parts))
}

fn part(Packed { size, image, index, .. }: &Packed, base: &Url) -> Part {
    let url = |file: &PackedFile| String::from(beside(base, &file.name));
    let index = IndexLink { url: url(index), checksum: index.checksum, signature: None };
    Part { size: Some(*size), index: Some(index), ..Part::new(url(image), image.checksum) }
}

pub(crate) fn directory_url(text: &str) -> Result<Url> {
    let mut url = parse_url(text)?;
    if url.scheme() != "oci" && !url.path().ends_with('/') {
        url.set_path(&format!("{}/", url.path()));
    }
    Ok(url)
}

/// On standard error, so that the entry can be piped.
fn list(packed: &Packed, part: Option<&PartName>, old_images: &[ImageFile], directory: &Path) {
    let mib = |length: u64| format!("{:.1} MiB", length as f64 / f64::from(1 << 20));
    let show = |file: &PackedFile, what: &str| {
        let (path, size) = (directory.join(&file.name), mib(file.length));
        eprintln!("{}", printable(format!("wrote {}: {what}, {size}", path.display())));
    };
    show(&packed.image, &part.map_or("the image".to_owned(), |name| format!("the part {name}")));
    for (patch, old) in packed.patches.iter().zip(old_images) {
        let old = printable(old.name.display().to_string());
        match patch {
            Some(length) => eprintln!("  with the patch from {old}, {}", mib(*length)),
            None => eprintln!("  with no patch from {old}, which has nothing in common with it"),
        }
    }
    show(&packed.index, "the index");
}
