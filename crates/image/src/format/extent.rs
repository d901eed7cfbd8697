//! What the packed file holds besides the image. Each such thing is the content of a skippable
//! frame, which a zstd decoder passes over.

use std::io::{self, Read};
use std::ops::Range;

use osupgrade_catalog::Checksum;

use super::fields::{Fields, require};

const SKIPPABLE_MAGIC: u32 = 0x184d_2a5b;
const SKIPPABLE_HEADER: u64 = 8;
/// Far above any file's length, and far enough below the end of `u64` that no sum overflows.
const MAX_OFFSET: u64 = 1 << 48;

/// Where in the packed file the content of a skippable frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub offset: u64,
    pub length: u32,
    pub checksum: Checksum,
}

pub(crate) fn skippable_header(length: u32) -> Vec<u8> {
    [SKIPPABLE_MAGIC, length].map(u32::to_le_bytes).concat()
}

impl Extent {
    pub(crate) fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.length)
    }

    /// The content of the next skippable frame.
    pub(super) fn followed_by(&self, length: u32, checksum: Checksum) -> Self {
        Self { offset: self.bytes().end + SKIPPABLE_HEADER, length, checksum }
    }

    pub(super) fn read(fields: &mut Fields<impl Read>, what: &str, most: u32) -> io::Result<Self> {
        let offset = fields.u64()?;
        require(offset <= MAX_OFFSET, || format!("an offset is {offset}"))?;
        Ok(Self { offset, length: fields.amount(what, most)?, checksum: fields.array()?.into() })
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.offset.to_le_bytes());
        out.extend(self.length.to_le_bytes());
        out.extend(self.checksum.as_bytes());
    }
}
