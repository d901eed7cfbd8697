//! What a catalog needs to know of an image file, and of its index.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use osupgrade_catalog::Checksum;

use crate::Error;
use crate::decode::Decoder;
use crate::format::{Header, Index};
use crate::hash::Hasher;
use crate::slot::TRANSFER;

/// Decodes a file as an agent would, with the same refusals, and hands each block to `each`.
/// Returns the decoded size.
pub fn decoded_size(file: File, mut each: impl FnMut(&[u8])) -> Result<u64, Error> {
    let mut buffer = vec![0; TRANSFER];
    let mut decoder = Decoder::new(BufReader::with_capacity(TRANSFER, file))?;
    let mut size = 0;
    while let length @ 1.. = decoder.fill(&mut buffer)? {
        each(&buffer[..length]);
        size += length as u64;
    }
    Ok(size)
}

/// What a catalog needs to know of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeasuredIndex {
    pub checksum: Checksum,
    /// The checksum of the packed image that it describes.
    pub image: Checksum,
    /// The names of the patch files beside it. Only an index of format 1 has any.
    pub patches: Vec<String>,
}

/// Reads an index as an agent would.
pub fn measure_index(mut file: File) -> Result<MeasuredIndex, Error> {
    let checksum = checksum_of(&mut file)?;
    let mut input = BufReader::new(file);
    let Index { header, patch_files, .. } = Index::read(Header::read(&mut input)?, input)?;
    let patches = patch_files.into_iter().map(|patch| patch.name).collect();
    Ok(MeasuredIndex { checksum, image: header.checksum, patches })
}

/// Leaves the file at its start.
pub fn checksum_of(file: &mut File) -> Result<Checksum, Error> {
    let (mut buffer, mut hasher) = (vec![0; TRANSFER], Hasher::new());
    while let length @ 1.. = file.read(&mut buffer).map_err(Error::Read)? {
        hasher.update(&buffer[..length]);
    }
    file.rewind().map_err(Error::Read)?;
    Ok(hasher.finish())
}
