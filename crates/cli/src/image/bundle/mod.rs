//! Takes the images out of a RAUC bundle or a Mender artifact.
//!
//! This happens on the publisher's machine, so the agent needs to know neither format, and the images
//! can be packed for delta downloads like any others.

mod mender;
mod rauc;
mod rauc_classes;
mod rauc_manifest;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{Checksum, PartName};
use osupgrade_image::{Bundle, ImageFile, MAX_IMAGE, checksum_of};

use super::sparse::SparseCopy;

/// The most that a manifest or a header may hold.
const MAX_METADATA: u64 = 1 << 20;

/// What came out of a bundle.
pub(super) struct Unpacked {
    payloads: Vec<Payload>,
    /// What the bundle says of the boards that it is for, such as `compatible=demo`.
    boards: String,
}

struct Payload {
    part: PartName,
    /// Under the bundle's name for it.
    image: ImageFile,
}

/// Which kind of bundle the file is, if any.
pub(super) fn kind_of(image: &ImageFile) -> Result<Option<Bundle>> {
    Bundle::of(&image.file).with_context(|| format!("cannot read {}", image.name.display()))
}

/// `variants` chooses among the images of a RAUC bundle.
pub(super) fn unpack(bundle: &ImageFile, kind: Bundle, variants: &[String]) -> Result<Unpacked> {
    let unpacked = match kind {
        Bundle::Rauc => rauc::unpack(&bundle.file, variants),
        Bundle::Mender => mender::unpack(&bundle.reader()?),
    };
    unpacked.with_context(|| bundle.name.display().to_string())
}

impl Unpacked {
    /// What the publisher of the bundle at `path` should know.
    pub(super) fn notice(&self, path: &Path, kind: Bundle) -> String {
        let taken = |Payload { part, image }: &Payload| {
            format!("its {} is published as {part}", image.name.display())
        };
        format!(
            "{} is {kind}, and {}. Its own signature is not checked, and nodes never see it: sign \
             the release's manifest in its place. Nor do nodes check its {}: give --variant if the \
             release is for only some of them",
            path.display(),
            Vec::from_iter(self.payloads.iter().map(taken)).join(", and "),
            self.boards
        )
    }

    /// Messages call each by the bundle's `path`, and by its name in there if it has several.
    pub(super) fn into_parts(self, path: &Path) -> Vec<(PartName, ImageFile)> {
        let has_several = self.payloads.len() > 1;
        let named = |Payload { part, image }| {
            let name = match has_several {
                true => format!("{} {}", path.display(), image.name.display()).into(),
                false => path.to_owned(),
            };
            (part, ImageFile { name, ..image })
        };
        self.payloads.into_iter().map(named).collect()
    }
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
