//! The patches of format 1, which are files of their own. They are read, and no longer written.

use std::io::{self, Read};
use std::ops::Range;

use osupgrade_catalog::Checksum;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::block::{BLOCK, packed_limit};
use super::fields::{Fields, require};
use super::patch::Sample;

/// An agent holds a segment's new and old blocks at once: 4 MiB and 6 MiB.
pub(crate) const MAX_SEGMENT_BLOCKS: usize = 1024;
pub(crate) const MAX_PREFIX_BLOCKS: usize = 1536;
const MAX_NAME: usize = 255;
/// Twice what the packer made of an image with no block in common with the old one.
const BLOCKS_PER_SEGMENT_ENTRY: usize = MAX_SEGMENT_BLOCKS / 2;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PatchFile {
    /// The file lies beside the index.
    pub name: String,
    pub checksum: Checksum,
    pub samples: Vec<Sample>,
    pub segments: Vec<SegmentEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentEntry {
    /// Its blocks lie before this one, and not before the end of the previous segment.
    pub end: u32,
    pub length: u32,
    /// The bytes of the frames that hold its blocks.
    pub replaces: u32,
    pub checksum: Checksum,
}

/// Some new blocks, compressed against some old ones.
pub(crate) struct Segment<'a> {
    /// The blocks of the old image that, joined, are the prefix.
    pub old: Vec<Range<u32>>,
    /// The blocks of the new image that it holds.
    pub new: Vec<Range<u32>>,
    frame: &'a [u8],
}

impl PatchFile {
    /// Reads its entry in the index of an image that has so many blocks.
    pub(super) fn read(fields: &mut Fields<impl Read>, blocks: u32) -> io::Result<Self> {
        let name = fields.list("letters in a name", MAX_NAME, |f| f.array().map(|[byte]| byte))?;
        let name = String::from_utf8(name).unwrap_or_default();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        require(is_plain, || "a patch's name is not that of a file beside it")?;
        let (checksum, samples) = (fields.array()?.into(), Sample::read_all(fields)?);
        let most = (blocks as usize).div_ceil(BLOCKS_PER_SEGMENT_ENTRY);
        let segments = fields.list("segments", most, |fields| {
            let end = fields.amount("a segment's end", blocks)?;
            let limit = packed_limit(MAX_SEGMENT_BLOCKS as u32);
            let length = fields.amount("a segment's length", limit)?;
            let (replaces, checksum) = (fields.u32()?, fields.array()?.into());
            Ok(SegmentEntry { end, length, replaces, checksum })
        })?;
        require(segments.is_sorted_by(|a, b| a.end < b.end), || "its segments are out of order")?;
        Ok(Self { name, checksum, samples, segments })
    }
}

impl<'a> Segment<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let mut fields = Fields(bytes);
        let old = runs(&mut fields, MAX_PREFIX_BLOCKS)?;
        let new = runs(&mut fields, MAX_SEGMENT_BLOCKS)?;
        Ok(Self { old, new, frame: fields.0 })
    }

    /// The frame has no checksum, so a wrong byte in `prefix` spoils only the blocks that copy it.
    pub(crate) fn decode(&self, prefix: &[u8], content: &mut Vec<u8>) -> io::Result<()> {
        let length = blocks_in(&self.new) * BLOCK;
        content.resize(length, 0);
        let mut context = DCtx::create();
        context.ref_prefix(prefix).map_err(from_zstd)?;
        let decoded = context.decompress(&mut content[..], self.frame).map_err(from_zstd)?;
        require(decoded == length, || format!("a segment has {decoded} of {length} bytes"))
    }
}

/// Runs of at most `most` blocks in all.
fn runs(fields: &mut Fields<&[u8]>, most: usize) -> io::Result<Vec<Range<u32>>> {
    let runs = fields.list("runs", most, |fields| {
        let first = fields.u32()?;
        let count = fields.amount("a run's length", (u32::MAX - first).min(most as u32))?;
        Ok(first..first + count)
    })?;
    require(blocks_in(&runs) <= most, || format!("a segment names over {most} blocks"))?;
    Ok(runs)
}

fn blocks_in(runs: &[Range<u32>]) -> usize {
    runs.iter().map(ExactSizeIterator::len).sum()
}

fn from_zstd(code: usize) -> io::Error {
    io::Error::other(format!("zstd says: {}", get_error_name(code)))
}
