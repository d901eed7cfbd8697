//! The content of an image file, which may be compressed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use anyhow::Result;
use osupgrade_image::{ImageFile, decoded_size, decompressed};

use super::sparse::SparseCopy;

/// Enough for any superblock.
const HEAD: u64 = 128 << 10;

pub(super) fn stream(image: &ImageFile) -> io::Result<impl Read + use<>> {
    decompressed(BufReader::new(image.reader()?))
}

/// The first bytes, as far as they can be decoded. Damage is reported when the whole file is read.
pub(super) fn head(image: &ImageFile) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let _ = stream(image)?.take(HEAD).read_to_end(&mut head);
    Ok(head)
}

/// The first bytes as they are stored. It leaves the file at its start.
pub(super) fn raw_head(mut file: &File) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head)?;
    file.rewind().map(|()| head)
}

pub(super) fn is_compressed(image: &ImageFile) -> io::Result<bool> {
    Ok(head(image)? != raw_head(&image.reader()?)?)
}

/// A decoded copy and its size, for what is read at random.
pub(super) fn copy(file: File) -> Result<(File, u64)> {
    let (mut copy, mut written) = (SparseCopy::new()?, Ok(()));
    let size = decoded_size(file, |block| {
        if written.is_ok() {
            written = copy.write_all(block);
        }
    })?;
    Ok((written.and_then(|()| copy.finish())?, size))
}
