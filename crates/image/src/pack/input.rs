//! Reading an image to pack it.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use super::error::PackError;
use crate::Error;
use crate::decode::Decoder;
use crate::format::MAX_IMAGE;

/// An image file, decoded.
pub(super) struct Input<'a> {
    pub path: &'a Path,
    decoder: Decoder,
    pub length: u64,
}

impl<'a> Input<'a> {
    /// What is read at once: a whole number of frames.
    pub(super) const STRIDE: usize = 1 << 20;

    pub(super) fn open(path: &'a Path) -> Result<Self, PackError> {
        let failed = |cause| PackError::Input { path: path.to_owned(), cause };
        let file = File::open(path).map_err(Error::Read).map_err(failed)?;
        if file.metadata().is_ok_and(|about| about.len() > MAX_IMAGE) {
            return Err(PackError::TooLarge(path.to_owned()));
        }
        let decoder = Decoder::new(BufReader::new(file)).map_err(failed)?;
        Ok(Self { path, decoder, length: 0 })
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
