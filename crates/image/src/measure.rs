//! What a catalog needs to know of an image file.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use osupgrade_catalog::Checksum;

use crate::Error;
use crate::decode::Decoder;
use crate::hash::Hasher;
use crate::slot::BLOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measured {
    pub checksum: Checksum,
    /// Bytes once decoded.
    pub size: u64,
}

/// Decodes a file as an agent would, with the same refusals, and hands each block and its
/// offset to `decoded`.
pub fn measure(mut file: File, mut decoded: impl FnMut(&[u8], u64)) -> Result<Measured, Error> {
    let mut buffer = vec![0; BLOCK];
    let mut hasher = Hasher::new();
    while let length @ 1.. = file.read(&mut buffer).map_err(Error::Read)? {
        hasher.update(&buffer[..length]);
    }
    file.rewind().map_err(Error::Read)?;

    let mut decoder = Decoder::new(BufReader::with_capacity(BLOCK, file))?;
    let mut size = 0;
    while let length @ 1.. = decoder.fill(&mut buffer)? {
        decoded(&buffer[..length], size);
        size += length as u64;
    }
    Ok(Measured { checksum: hasher.finish(), size })
}
