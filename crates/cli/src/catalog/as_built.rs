//! Describes files that nodes download exactly as they are.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osupgrade_catalog::{Image, IndexLink, Part, PartName, beside, parse_url};
use osupgrade_image::measure_index;
use url::Url;

use crate::image::{ReleaseFiles, directory_url};
use crate::output::printable;

/// `url` is that of a directory, unless it can be that of the one file.
pub(super) fn describe(files: &ReleaseFiles, url: &str, indexes: &[PathBuf]) -> Result<Image> {
    let has_several = files.parts.len() > 1;
    let url = if has_several { directory_url(url)? } else { parse_url(url)? };
    let mut parts = BTreeMap::new();
    for (name, file) in &files.parts {
        let path = &file.image.name;
        parts.insert(name.clone(), file.measure(url_of(path, &url))?);
        // The files of other builds may lie beside these.
        if has_several {
            eprintln!("{}", printable(format!("the part {name} is {}", path.display())));
        }
    }
    for path in indexes {
        link(path, &mut parts, files).with_context(|| path.display().to_string())?;
    }
    Ok(files.published_as(parts))
}

fn url_of(path: &Path, given: &Url) -> Url {
    let mut url = given.clone();
    if url.path().ends_with('/') {
        return beside_as(&url, path);
    } else if url.scheme() != "oci" {
        // S3 reads a + as a space, and every server reads %2B as a +.
        url.set_path(&given.path().replace('+', "%2B"));
    }
    url
}

fn beside_as(url: &Url, path: &Path) -> Url {
    beside(url, &path.file_name().unwrap_or_default().to_string_lossy())
}

/// Gives the index at `path` to the part that it describes.
fn link(path: &Path, parts: &mut BTreeMap<PartName, Part>, files: &ReleaseFiles) -> Result<()> {
    let index = measure_index(File::open(path)?)?;
    let part = parts.values_mut().find(|part| part.checksum == index.image && part.index.is_none());
    let part = part.with_context(|| {
        let names = files.parts.values().map(|file| file.image.name.display().to_string());
        format!(
            "it is not the index of {}; give one index for each .img.zst that `image pack` wrote",
            Vec::from_iter(names).join(" or ")
        )
    })?;
    let url = beside_as(&parse_url(&part.url)?, path).into();
    part.index = Some(IndexLink { url, checksum: index.checksum, signature: None });
    Ok(())
}
