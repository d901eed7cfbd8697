//! Takes the root file system out of a RAUC bundle or a Mender artifact.
//!
//! This happens on the publisher's machine, so the agent needs to know neither format, and the image
//! can be packed for delta downloads like any other.

mod mender;
mod rauc;
mod rauc_manifest;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::Checksum;
use osupgrade_image::{Bundle, ImageFile, MAX_IMAGE, checksum_of};

use super::sparse::SparseCopy;

/// The most that a manifest or a header may hold.
const MAX_METADATA: u64 = 1 << 20;

/// What came out of a bundle.
struct Unpacked {
    image: File,
    /// The bundle's name for the image.
    source: String,
    /// What the bundle says of the boards that it is for, such as `compatible=demo`.
    boards: String,
}

/// Which kind of bundle the file is, if any.
pub(crate) fn kind_of(path: &Path) -> Result<Option<Bundle>> {
    let kind = File::open(path).and_then(|file| Bundle::of(&file));
    kind.with_context(|| format!("cannot read {}", path.display()))
}

/// The image that is published from `path`: the file itself, or the one in it. `variants` chooses
/// among the images of a RAUC bundle. For a bundle it also returns what the publisher should know.
pub(super) fn open(path: &Path, variants: &[String]) -> Result<(ImageFile, Option<String>)> {
    let (kind, name) = (kind_of(path)?, path.to_owned());
    let file = File::open(path)?;
    let Some(kind) = kind else { return Ok((ImageFile { name, file }, None)) };
    let unpacked = match kind {
        Bundle::Rauc => rauc::unpack(&file, variants),
        Bundle::Mender => mender::unpack(&file),
    };
    let Unpacked { image, source, boards } =
        unpacked.with_context(|| path.display().to_string())?;
    let notice = format!(
        "{} is {kind}, and its {source} is published. Its own signature is not checked, and nodes \
         never see it: sign the packed index in its place. Nor do nodes check its {boards}: give \
         --variant if the image is for only some of them",
        path.display()
    );
    Ok((ImageFile { name, file: image }, Some(notice)))
}

/// Copies a payload to a temporary file, and checks it against what the bundle's manifest says.
fn copy_payload(payload: impl Read, name: &str, size: u64, expected: Checksum) -> Result<File> {
    ensure!(size <= MAX_IMAGE, "its {name} is over the limit of {} GiB", MAX_IMAGE >> 30);
    let mut copy = SparseCopy::new()?;
    let copied = io::copy(&mut payload.take(size + 1), &mut copy);
    let copied = copied.with_context(|| format!("cannot unpack its {name}"))?;
    ensure!(copied == size, "its {name} does not have the {size} bytes that it should: {DAMAGED}");
    let mut file = copy.finish()?;
    ensure!(
        checksum_of(&mut file)? == expected,
        "its {name} does not match its manifest: {DAMAGED}"
    );
    Ok(file)
}

const DAMAGED: &str = "the file is damaged or was cut short, so copy or build it again";

fn read_metadata(source: impl Read, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = source.take(MAX_METADATA + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read its {name}: {DAMAGED}"))?;
    ensure!(bytes.len() as u64 <= MAX_METADATA, "its {name} is over the limit of 1 MiB");
    Ok(bytes)
}

/// Nothing is ever written under a name from a bundle, but no tool makes such a name by accident.
fn require_inside(name: &str) -> Result<()> {
    let leads_out = name.starts_with('/') || name.split('/').any(|part| part == "..");
    ensure!(!leads_out, "its file name {name:?} leads outside it; build it again");
    Ok(())
}
