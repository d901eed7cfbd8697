//! Finds the file of each part, from what the command line gives.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{MAX_PARTS, PartName};
use osupgrade_image::{ImageFile, check_kind};

use super::mkosi;
use crate::files::refuse_url;
use crate::image::{bundle, decoded};

pub(super) type Files = BTreeMap<PartName, ImageFile>;

/// `NAME=FILE`.
#[derive(Clone)]
pub(super) struct NamedFile(PartName, PathBuf);

impl FromStr for NamedFile {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = text.split_once('=').filter(|(_, path)| !path.is_empty());
        let (name, path) = pair.context("expected NAME=FILE, such as boot=boot.vfat")?;
        Ok(Self(name.parse()?, path.into()))
    }
}

/// The parts that are `named`, and those that `image` stands for. `variants` chooses among the
/// images of a RAUC bundle. For a bundle it also returns what the publisher should know.
pub(super) fn release(
    image: Option<&Path>,
    named: &[NamedFile],
    variants: &[String],
) -> Result<(Files, Option<String>)> {
    let (mut files, mut notice) = (Files::new(), None);
    for NamedFile(name, path) in named {
        let file = open(path)?;
        if let Some(kind) = bundle::kind_of(&file)? {
            bail!("{} is {kind}, and not one part; give it without {name}=", path.display());
        }
        insert(&mut files, name.clone(), file)?;
    }
    if let Some(image) = image.map(open).transpose()? {
        let parts = if let Some(kind) = bundle::kind_of(&image)? {
            let unpacked = bundle::unpack(&image, kind, variants)?;
            notice = Some(unpacked.notice(&image.name, kind));
            unpacked.into_parts(&image.name)
        } else if check_kind(&PartName::uki(), &decoded::head(&image)?).is_ok() {
            let mut parts = mkosi::partitions_beside(&image, &files)?;
            parts.push((PartName::uki(), image));
            parts
        } else {
            vec![(PartName::root(), image)]
        };
        parts.into_iter().try_for_each(|(name, file)| insert(&mut files, name, file))?;
    }
    let count = files.len();
    ensure!(count <= MAX_PARTS, "the release has {count} parts, over the limit of {MAX_PARTS}");
    Ok((files, notice))
}

/// What `--from` names: a whole release, or one part as `NAME=FILE`.
pub(super) fn old_release(path: &Path, variants: &[String]) -> Result<Files> {
    let named = path.to_str().filter(|_| !path.exists()).and_then(|text| text.parse().ok());
    let (files, _) = match named {
        Some(named) => release(None, &[named], variants)?,
        None => release(Some(path), &[], variants)?,
    };
    Ok(files)
}

pub(super) fn open(path: &Path) -> Result<ImageFile> {
    refuse_url(path)?;
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(ImageFile { name: path.to_owned(), file })
}

fn insert(files: &mut Files, name: PartName, file: ImageFile) -> Result<()> {
    let shown = file.name.display();
    check_kind(&name, &decoded::head(&file)?)
        .with_context(|| format!("{shown} cannot be the part {name}"))?;
    if let Some(other) = files.get(&name) {
        bail!("both {} and {shown} are the part {name}; give one of them", other.name.display());
    }
    files.insert(name, file);
    Ok(())
}
