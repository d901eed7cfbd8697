//! Reading an image to pack it.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use super::error::PackError;
use super::progress::Report;
use crate::Error;
use crate::decode::Decoder;
use crate::format::MAX_IMAGE;

/// An image to read from its start, as often as need be.
#[derive(Debug)]
pub struct ImageFile {
    /// What messages call it. The file may be a temporary one, with no name of its own.
    pub name: PathBuf,
    pub file: File,
}

impl ImageFile {
    /// It shares its position with every other reader of this file.
    pub fn reader(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind().map(|()| file)
    }
}

/// An image file, decoded.
pub(super) struct Input<'a> {
    pub path: &'a Path,
    file: &'a File,
    decoder: Decoder,
    pub length: u64,
}

impl<'a> Input<'a> {
    /// What is read at once: a whole number of frames.
    pub(super) const STRIDE: usize = 1 << 20;

    pub(super) fn open(image: &'a ImageFile) -> Result<Self, PackError> {
        let path = &image.name;
        let failed = |cause| PackError::Input { path: path.to_owned(), cause };
        let file = image.reader().map_err(Error::Read).map_err(failed)?;
        if file.metadata().is_ok_and(|about| about.len() > MAX_IMAGE) {
            return Err(PackError::TooLarge(path.to_owned()));
        }
        let decoder = Decoder::new(BufReader::new(file)).map_err(failed)?;
        Ok(Self { path, file: &image.file, decoder, length: 0 })
    }

    /// Goes by the file, since the decoded length is not known before the end.
    pub(super) fn report(&self, report: Report<'_>) {
        if let (Ok(done), Ok(about)) = ({ self.file }.stream_position(), self.file.metadata()) {
            report(done, about.len());
        }
    }

    /// The next stride, which is short only if it is the last.
    pub(super) fn next(&mut self) -> Result<Option<Vec<u8>>, PackError> {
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
