//! Makes an image fit for delta downloads: the packed file, its index, and patches.

mod frames;
mod output;
mod patch;
mod pool;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use osupgrade_catalog::Version;

pub use self::output::PackedFile;
use self::output::{Directory, Finished};
use crate::Error;
use crate::decode::Decoder;
use crate::format::{Header, Index, MAX_IMAGE, MAX_PATCHES};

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

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("{}: {cause}", .path.display())]
    Input { path: PathBuf, cause: Error },
    #[error("{} is over the limit of {} GiB; publish it with no index", .0.display(), MAX_IMAGE >> 30)]
    TooLarge(PathBuf),
    #[error("{} changed while it was packed; try again", .0.display())]
    Changed(PathBuf),
    #[error(
        "{0} old images are over the limit of {MAX_PATCHES}; leave out those that no node runs"
    )]
    TooManyPatches(usize),
    #[error("cannot write the packed files: {0}")]
    Output(#[from] io::Error),
}

/// The images may be in any format that an agent reads. The same inputs give the same files.
pub fn pack(
    image: &Path,
    version: &Version,
    old_images: &[PathBuf],
    directory: &Path,
) -> Result<Unsaved, PackError> {
    if old_images.len() > MAX_PATCHES {
        return Err(PackError::TooManyPatches(old_images.len()));
    }
    // A mistyped name should not show only after minutes of work.
    for path in old_images.iter().map(PathBuf::as_path).chain([image]) {
        Input::open(path)?;
    }
    let directory = Directory::create(directory, version)?;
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

/// An image file, decoded.
struct Input<'a> {
    path: &'a Path,
    decoder: Decoder,
    length: u64,
}

impl<'a> Input<'a> {
    /// What is read at once: a whole number of frames.
    const STRIDE: usize = 1 << 20;

    fn open(path: &'a Path) -> Result<Self, PackError> {
        let failed = |cause| PackError::Input { path: path.to_owned(), cause };
        let file = File::open(path).map_err(Error::Read).map_err(failed)?;
        if file.metadata().is_ok_and(|about| about.len() > MAX_IMAGE) {
            return Err(PackError::TooLarge(path.to_owned()));
        }
        let decoder = Decoder::new(BufReader::new(file)).map_err(failed)?;
        Ok(Self { path, decoder, length: 0 })
    }

    /// The next stride, which is short only if it is the last.
    fn next(&mut self) -> Result<Option<Vec<u8>>, PackError> {
        let mut stride = vec![0; Self::STRIDE];
        let filled = self.decoder.fill(&mut stride);
        stride
            .truncate(filled.map_err(|cause| PackError::Input { path: self.path.into(), cause })?);
        self.length += stride.len() as u64;
        if self.length > MAX_IMAGE {
            return Err(PackError::TooLarge(self.path.to_owned()));
        }
        Ok(Some(stride).filter(|stride| !stride.is_empty()))
    }
}

/// Runs `work` on every core for the items of `next`, and hands its results to `then` in order.
fn in_parallel<T: Send, U: Send>(
    mut next: impl FnMut() -> Result<Option<T>, PackError>,
    work: impl Fn(T) -> io::Result<U> + Sync,
    mut then: impl FnMut(U) -> io::Result<()>,
) -> Result<(), PackError> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    std::thread::scope(|scope| {
        let mut running = VecDeque::new();
        loop {
            while running.len() <= cores
                && let Some(item) = next()?
            {
                running.push_back(scope.spawn(|| work(item)));
            }
            let Some(thread) = running.pop_front() else { return Ok(()) };
            then(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)?;
        }
    })
}
