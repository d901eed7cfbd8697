//! Why an image was not packed.

use std::io;
use std::path::PathBuf;

use crate::Error;
use crate::format::{MAX_IMAGE, MAX_PATCHES};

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
