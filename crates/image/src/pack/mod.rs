//! Makes an image fit for delta downloads: the packed file, with any patches in it, and its index.

mod error;
mod frames;
mod input;
mod output;
mod parallel;
mod patch;
mod progress;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub use self::error::PackError;
pub use self::input::ImageFile;
use self::input::Input;
pub use self::output::PackedFile;
use self::output::{Directory, Draft, Finished};
pub use self::progress::{PackProgress, PackStep};
use crate::format::{FORMAT, Header, Index, List, MAX_PATCHES, Patch};

#[derive(Debug)]
pub struct Packed {
    /// Bytes once decoded.
    pub size: u64,
    pub image: PackedFile,
    pub index: PackedFile,
    /// For each old image, the bytes of its patch. It has none if the images have nothing in common.
    pub patches: Vec<Option<u64>>,
}

/// The files of a packed image, before they appear in their directory.
#[derive(Debug)]
#[must_use]
pub struct Unsaved {
    directory: Directory,
    size: u64,
    image: Finished,
    index: Finished,
    patches: Vec<Option<u64>>,
}

impl Unsaved {
    /// Gives the files their names, the index last. This is the one step that leaves a temporary
    /// file if it is interrupted, and it takes only as long as a copy.
    pub fn save(self) -> Result<Packed, PackError> {
        let Self { directory, size, image, index, patches } = self;
        let image = directory.save(image)?;
        Ok(Packed { size, image, patches, index: directory.save(index)? })
    }
}

/// The images may be in any format that an agent reads. The same inputs give the same files.
/// Their names begin with `name`, such as the version.
pub fn pack(
    image: &ImageFile,
    name: impl Display,
    old_images: &[ImageFile],
    directory: &Path,
    progress: &dyn Fn(PackProgress),
) -> Result<Unsaved, PackError> {
    if old_images.len() > MAX_PATCHES {
        return Err(PackError::TooManyPatches(old_images.len()));
    }
    // A wrong file should not show only after minutes of work.
    for file in old_images.iter().chain([image]) {
        Input::open(file)?;
    }
    let directory = Directory::create(directory, &name.to_string())?;
    let report = |step| move |done, total| progress(PackProgress { step, done, total });
    let mut spooled = directory.spool()?;
    let framed = frames::write(image, &mut spooled, &report(PackStep::Compressing))?;
    let mut made = Vec::new();
    for (number, old) in old_images.iter().enumerate() {
        let [reading, patching] =
            [PackStep::Reading(number), PackStep::Patching(number)].map(report);
        made.push(patch::make(old, image, &framed, directory.spool()?, [&reading, &patching])?);
    }

    // In the order in which a node needs them, for the sake of servers that ignore ranges.
    let mut draft = directory.draft()?;
    let (patches, lengths) = write_patches(made, &mut draft)?;
    let list = List::InImage(draft.write_skippable(&List::to_bytes(&framed.fingerprints)?)?);
    draft.append(spooled)?;
    let image = draft.finish("img.zst")?;

    let frames::Framed { size, digest, sections, groups, frames, .. } = framed;
    let header = Header { format: FORMAT, size, digest, checksum: image.about.checksum };
    let index = Index { header, sections, groups, frames, list, patches, patch_files: Vec::new() };
    let mut draft = directory.draft()?;
    draft.write(&index.to_bytes()?)?;
    let index = draft.finish("index")?;
    Ok(Unsaved { directory, size, image, index, patches: lengths })
}

/// Writes the patches that are of any use. Returns their entries, and the length of each.
fn write_patches(
    made: Vec<patch::Made>,
    out: &mut Draft<'_>,
) -> io::Result<(Vec<Patch>, Vec<Option<u64>>)> {
    let needs = Vec::from_iter(made.iter().map(|patch| &patch.needs));
    let samples = Vec::from_iter(needs.iter().map(|own| own.samples(&needs)));
    let (mut patches, mut lengths) = (Vec::new(), Vec::new());
    for (patch, samples) in made.into_iter().zip(samples) {
        let start = out.length();
        if !samples.is_empty() {
            let table = out.write_skippable(&Patch::table_of(&patch.rows)?)?;
            out.append(patch.segments)?;
            patches.push(Patch { table, samples });
        }
        lengths.push(Some(out.length() - start).filter(|length| *length > 0));
    }
    Ok((patches, lengths))
}
