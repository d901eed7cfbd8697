//! Makes an image fit for delta downloads: the packed file, its index, and patches.

mod error;
mod frames;
mod input;
mod output;
mod parallel;
mod patch;
mod pool;

use std::fmt::Display;
use std::path::Path;

pub use self::error::PackError;
pub use self::input::ImageFile;
use self::input::Input;
pub use self::output::PackedFile;
use self::output::{Directory, Finished};
use crate::format::{Header, Index, MAX_PATCHES};

#[derive(Debug)]
pub struct Packed {
    /// Bytes once decoded.
    pub size: u64,
    pub image: PackedFile,
    pub index: PackedFile,
    /// One for each old image.
    pub patches: Vec<PackedFile>,
}

/// The files of a packed image, before they appear in their directory.
#[derive(Debug)]
#[must_use]
pub struct Unsaved {
    directory: Directory,
    size: u64,
    image: Finished,
    index: Finished,
    patches: Vec<Finished>,
}

impl Unsaved {
    /// Gives the files their names, the index last. This is the one step that leaves a temporary
    /// file if it is interrupted, and it takes only as long as a copy.
    pub fn save(self) -> Result<Packed, PackError> {
        let save = |file| self.directory.save(file);
        let image = save(self.image)?;
        let patches = self.patches.into_iter().map(save).collect::<Result<_, _>>()?;
        Ok(Packed { size: self.size, image, patches, index: save(self.index)? })
    }
}

/// The images may be in any format that an agent reads. The same inputs give the same files.
/// Their names begin with `name`, such as the version.
pub fn pack(
    image: &ImageFile,
    name: impl Display,
    old_images: &[ImageFile],
    directory: &Path,
) -> Result<Unsaved, PackError> {
    if old_images.len() > MAX_PATCHES {
        return Err(PackError::TooManyPatches(old_images.len()));
    }
    // A wrong file should not show only after minutes of work.
    for file in old_images.iter().chain([image]) {
        Input::open(file)?;
    }
    let directory = Directory::create(directory, &name.to_string())?;
    let mut draft = directory.draft()?;
    let framed = frames::write(image, &mut draft)?;
    let packed_image = draft.finish("img.zst")?;

    let (mut patches, mut patch_files) = (Vec::new(), Vec::new());
    for old in old_images {
        let (patch, file) = patch::write(old, image, &framed, directory.draft()?)?;
        patches.push(patch);
        patch_files.push(file);
    }

    let frames::Framed { size, digest, fingerprints, frames } = framed;
    let header = Header { size, digest, checksum: packed_image.about.checksum };
    let mut draft = directory.draft()?;
    draft.write(&Index { header, fingerprints, frames, patches }.to_bytes()?)?;
    let index = draft.finish("index")?;
    Ok(Unsaved { directory, size, image: packed_image, index, patches: patch_files })
}
