//! `catalog remove`.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{Catalog, IndexLink, Version, beside, parse_url, redact_url};
use osupgrade_image::measure_index;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::edit::{self, BY_HAND};
use super::file;
use super::gaps::{all_images, missing_hops};
use crate::output::{self, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The catalog file
    catalog: PathBuf,
    /// The version whose entries go. If it is blocked, it stays so
    version: Version,
    /// Where the version's indexes are, which name its patches [default: beside the catalog]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub(super) fn run(Args { catalog: path, version, dir }: &Args, output: Output) -> Result<()> {
    let (old, new) = file::update(path, None, |text| {
        let old = Catalog::parse(text)?;
        ensure!(old.versions().contains(version), "it has no version {version}");
        if let Some((channel, _)) = old.channels().iter().find(|(_, at)| *at == version) {
            bail!("channel {channel} is at {version}; move it with `catalog promote` first");
        }
        let text = edit::remove_images(text, version).context(BY_HAND)?;
        // Another entry may take its fields from this one, through an anchor.
        let new = Catalog::parse(&text).context(BY_HAND)?;
        let kept = all_images(&old).filter(|image| image.version() != version);
        ensure!(kept.eq(all_images(&new)) && !new.versions().contains(version), BY_HAND);
        Ok((text, (old, new)))
    })?;
    missing_hops(&new).into_iter().for_each(output::warn);

    let dir = dir.as_deref().or(path.parent()).unwrap_or(Path::new("."));
    let unused = unused_files(&old, &new, version, dir);
    let mut text = format!("{} no longer has {version}", path.display());
    if !unused.is_empty() {
        text += "; nothing in it needs these files:";
        text.extend(unused.iter().map(|url| format!("\n{url}")));
    }
    output.print(&json!({"removed": version, "unusedFiles": unused}), text)
}

/// Their URLs, without passwords and queries. In a registry, a URL stands for a whole artifact.
fn unused_files(old: &Catalog, new: &Catalog, version: &Version, dir: &Path) -> BTreeSet<String> {
    let needed: HashSet<_> = all_images(new)
        .flat_map(|image| image.release.files())
        .map(|(url, _)| redact_url(url))
        .collect();
    let mut unused = BTreeSet::new();
    for image in old.images(version) {
        unused.extend(image.release.files().map(|(url, _)| redact_url(url)));
        // A patch leads to one image, so it goes when that image's index does.
        let indexes = image.release.parts.values().filter_map(|part| part.index.as_ref());
        for index in indexes.filter(|index| !needed.contains(&redact_url(&index.url))) {
            match patches(index, dir) {
                Ok(urls) => unused.extend(urls),
                Err(why) => output::warn(format!("cannot list the patches of {image}: {why:#}")),
            }
        }
    }
    unused.retain(|url| !needed.contains(url));
    unused
}

fn patches(index: &IndexLink, dir: &Path) -> Result<Vec<String>> {
    let url = parse_url(&index.url)?;
    if url.scheme() == "oci" {
        return Ok(Vec::new());
    }
    let name = url.path().rsplit('/').next().unwrap_or_default();
    let path = dir.join(&*percent_decode_str(name).decode_utf8_lossy());
    let file = File::open(&path).with_context(|| format!("{} names them", path.display()))?;
    let found = measure_index(file)?;
    ensure!(found.checksum == index.checksum, "{} is another index", path.display());
    Ok(found.patches.iter().map(|name| redact_url(beside(&url, name).as_str())).collect())
}
