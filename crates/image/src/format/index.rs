//! The index: what each block of an image holds, and where to get it.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use osupgrade_catalog::Checksum;

use super::block::{BLOCK, MAX_FRAME_BLOCKS, MAX_IMAGE, offset_of, packed_limit};
use super::fields::{Fields, put_list, require};
use super::segment::MAX_SEGMENT_BLOCKS;
use crate::{Error, IndexError};

pub(crate) const HEADER: usize = 84;
pub(crate) const MAX_PATCHES: usize = 64;
const MAGIC: [u8; 8] = *b"OSUPINDX";
const VERSION: u32 = 1;
const WINDOW_LOG: u32 = 20;
const MAX_NAME: usize = 255;
const MAX_SAMPLES: usize = 256;
/// Twice what the packer makes of an image with no block in common with the old one.
const BLOCKS_PER_SEGMENT_ENTRY: usize = MAX_SEGMENT_BLOCKS / 2;

/// Which image an index is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// The size and the digest are those of the decoded image.
    pub size: u64,
    pub digest: Checksum,
    /// The checksum of the packed file.
    pub checksum: Checksum,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Index {
    pub header: Header,
    /// One for each block. The last block may be short.
    pub fingerprints: Vec<u64>,
    pub frames: Vec<Frame>,
    pub patches: Vec<Patch>,
}

/// A zstd frame of the packed file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub blocks: u32,
    pub length: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Patch {
    /// The name of the patch's file, which lies beside the index.
    pub name: String,
    pub checksum: Checksum,
    /// Some of the old blocks that it needs, by which a node tells whether it has the old image.
    pub samples: Vec<Sample>,
    pub segments: Vec<SegmentEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub block: u32,
    pub fingerprint: u64,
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

impl Header {
    pub(crate) fn read(input: impl Read) -> Result<Self, Error> {
        let mut fields = Fields(input);
        if fields.array().map_err(explain)? != MAGIC {
            return Err(IndexError::NotAnIndex.into());
        }
        let version = fields.u32().map_err(explain)?;
        if version > VERSION {
            return Err(IndexError::TooNew(version).into());
        }
        let mut rest = || {
            require(version == VERSION, || "its format version is 0")?;
            let size = fields.u64()?;
            require((1..=MAX_IMAGE).contains(&size), || format!("its image has {size} bytes"))?;
            Ok(Self { size, digest: fields.array()?.into(), checksum: fields.array()?.into() })
        };
        rest().map_err(explain)
    }

    pub(crate) fn blocks(&self) -> u32 {
        self.size.div_ceil(BLOCK as u64) as u32
    }

    /// How many bytes the image has in these blocks.
    pub(crate) fn length_of(&self, blocks: Range<u32>) -> usize {
        offset_of(blocks.end).min(self.size).saturating_sub(offset_of(blocks.start)) as usize
    }
}

impl Index {
    /// Reads what follows the header. Whatever that is, it takes memory in proportion to the
    /// header's `size`.
    pub(crate) fn read(header: Header, input: impl BufRead) -> Result<Self, Error> {
        let read = || {
            let mut body = zstd::Decoder::with_buffer(input)?.single_frame();
            body.window_log_max(WINDOW_LOG)?;
            let mut fields = Fields(BufReader::new(body));
            let blocks = header.blocks() as usize;
            let fingerprints = fields.list("fingerprints", blocks, Fields::u64)?;
            require(fingerprints.len() == blocks, || "some blocks have no fingerprint")?;
            let frames = fields.list("frames", blocks, Frame::read)?;
            let framed: usize = frames.iter().map(|frame| frame.blocks as usize).sum();
            require(framed == blocks, || format!("its frames have {framed} of {blocks} blocks"))?;
            let patches = fields.list("patches", MAX_PATCHES, |f| Patch::read(f, &header))?;
            Ok(Self { header, fingerprints, frames, patches })
        };
        read().map_err(explain)
    }

    pub(crate) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        put_list(&mut body, &self.fingerprints, |out, print| out.extend(print.to_le_bytes()));
        put_list(&mut body, &self.frames, |out, frame| {
            out.extend([frame.blocks, frame.length].map(u32::to_le_bytes).as_flattened());
        });
        put_list(&mut body, &self.patches, |out, patch| patch.put(out));
        let mut compressor = zstd::bulk::Compressor::new(9)?;
        compressor.window_log(WINDOW_LOG)?;
        let Header { size, digest, checksum } = self.header;
        let (version, size) = (VERSION.to_le_bytes(), size.to_le_bytes());
        let body = compressor.compress(&body)?;
        Ok([&MAGIC[..], &version, &size, digest.as_bytes(), checksum.as_bytes(), &body].concat())
    }

    pub(crate) fn file_length(&self) -> u64 {
        self.frames.iter().map(|frame| u64::from(frame.length)).sum()
    }
}

impl Frame {
    fn read(fields: &mut Fields<impl Read>) -> io::Result<Self> {
        let blocks = fields.amount("a frame's number of blocks", MAX_FRAME_BLOCKS)?;
        Ok(Self { blocks, length: fields.amount("a frame's length", packed_limit(blocks))? })
    }
}

impl Patch {
    fn read(fields: &mut Fields<impl Read>, header: &Header) -> io::Result<Self> {
        let name = fields.list("letters in a name", MAX_NAME, |f| f.array().map(|[byte]| byte))?;
        let name = String::from_utf8(name).unwrap_or_default();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        require(is_plain, || "a patch's name is not that of a file beside it")?;
        let checksum = fields.array()?.into();
        let samples = fields.list("samples", MAX_SAMPLES, |fields| {
            Ok(Sample { block: fields.u32()?, fingerprint: fields.u64()? })
        })?;
        let most = (header.blocks() as usize).div_ceil(BLOCKS_PER_SEGMENT_ENTRY);
        let segments = fields.list("segments", most, |fields| {
            let end = fields.amount("a segment's end", header.blocks())?;
            let limit = packed_limit(MAX_SEGMENT_BLOCKS as u32);
            let length = fields.amount("a segment's length", limit)?;
            Ok(SegmentEntry {
                end,
                length,
                replaces: fields.u32()?,
                checksum: fields.array()?.into(),
            })
        })?;
        require(segments.is_sorted_by(|a, b| a.end < b.end), || "its segments are out of order")?;
        Ok(Self { name, checksum, samples, segments })
    }

    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.name.as_bytes(), |out, byte| out.push(*byte));
        out.extend(self.checksum.as_bytes());
        put_list(out, &self.samples, |out, sample| {
            out.extend(sample.block.to_le_bytes());
            out.extend(sample.fingerprint.to_le_bytes());
        });
        put_list(out, &self.segments, |out, segment| {
            let numbers = [segment.end, segment.length, segment.replaces];
            out.extend(numbers.map(u32::to_le_bytes).as_flattened());
            out.extend(segment.checksum.as_bytes());
        });
    }
}

/// An [`Error`] inside an error of the input comes back out as itself.
fn explain(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => IndexError::Damaged("it ends early".to_owned()).into(),
        _ => IndexError::Damaged(cause.to_string()).into(),
    })
}
