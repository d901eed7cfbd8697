//! What a catalog needs to know of an image file, and of its index.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use osupgrade_catalog::Checksum;

use crate::Error;
use crate::decode::Decoder;
use crate::format::{Header, Index};
use crate::hash::Hasher;
use crate::slot::TRANSFER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measured {
    pub checksum: Checksum,
    /// Bytes once decoded.
    pub size: u64,
}

/// Decodes a file as an agent would, with the same refusals, and hands each block and its
/// offset to `decoded`.
pub fn measure(mut file: File, mut decoded: impl FnMut(&[u8], u64)) -> Result<Measured, Error> {
    let checksum = checksum_of(&mut file)?;
    let mut buffer = vec![0; TRANSFER];
    let mut decoder = Decoder::new(BufReader::with_capacity(TRANSFER, file))?;
    let mut size = 0;
    while let length @ 1.. = decoder.fill(&mut buffer)? {
        decoded(&buffer[..length], size);
        size += length as u64;
    }
    Ok(Measured { checksum, size })
}

/// Reads an index as an agent would. Returns which image it is of, and its own checksum.
pub fn measure_index(mut file: File) -> Result<(Header, Checksum), Error> {
    let checksum = checksum_of(&mut file)?;
    let mut input = BufReader::new(file);
    Ok((Index::read(Header::read(&mut input)?, input)?.header, checksum))
}

/// Leaves the file at its start.
fn checksum_of(file: &mut File) -> Result<Checksum, Error> {
    let (mut buffer, mut hasher) = (vec![0; TRANSFER], Hasher::new());
    while let length @ 1.. = file.read(&mut buffer).map_err(Error::Read)? {
        hasher.update(&buffer[..length]);
    }
    file.rewind().map_err(Error::Read)?;
    Ok(hasher.finish())
}
