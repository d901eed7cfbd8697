//! The index: what each part of an image holds, and where to get it.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use osupgrade_catalog::Checksum;

use super::block::{BLOCK, GROUP_BLOCKS, MAX_FRAME_BLOCKS, MAX_IMAGE, SECTION};
use super::block::{offset_of, packed_limit};
use super::extent::Extent;
use super::fields::{Fields, put_list, require};
use super::patch::Patch;
use super::patch_file::PatchFile;
use crate::{Error, IndexError};

/// The format that is written. Every earlier one is read too.
pub(crate) const FORMAT: u32 = 2;
pub(crate) const HEADER: usize = 84;
pub(crate) const MAX_PATCHES: usize = 64;
const MAGIC: [u8; 8] = *b"OSUPINDX";
const WINDOW_LOG: u32 = 20;
/// Above what zstd makes of the fingerprints of the largest image.
const MAX_LIST: u32 = 65 << 20;

/// Which image an index is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub format: u32,
    /// The size and the digest are those of the decoded image.
    pub size: u64,
    pub digest: Checksum,
    /// The checksum of the packed file.
    pub checksum: Checksum,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Index {
    pub header: Header,
    /// A SHA-256 for each section, and a fingerprint for each group of blocks. Format 1 has neither.
    pub sections: Vec<Checksum>,
    pub groups: Vec<u64>,
    pub frames: Vec<Frame>,
    pub list: List,
    pub patches: Vec<Patch>,
    /// Only format 1 has any.
    pub patch_files: Vec<PatchFile>,
}

/// Where the list is that has a fingerprint for each block. The last block may be short.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum List {
    /// As in format 1.
    Here(Arc<Vec<u64>>),
    /// The frames follow it.
    InImage(Extent),
}

/// A zstd frame of the packed file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub blocks: u32,
    pub length: u32,
}

impl Header {
    pub(crate) fn read(input: impl Read) -> Result<Self, Error> {
        let mut fields = Fields(input);
        if fields.array().map_err(explain)? != MAGIC {
            return Err(IndexError::NotAnIndex.into());
        }
        let format = fields.u32().map_err(explain)?;
        if format > FORMAT {
            return Err(IndexError::TooNew(format).into());
        }
        let mut rest = || {
            require(format > 0, || "its format version is 0")?;
            let size = fields.u64()?;
            require((1..=MAX_IMAGE).contains(&size), || format!("its image has {size} bytes"))?;
            let (digest, checksum) = (fields.array()?.into(), fields.array()?.into());
            Ok(Self { format, size, digest, checksum })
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
        let body = if header.format == 1 { Self::read_format_1 } else { Self::read_format_2 };
        decompress(input).and_then(|mut fields| body(header, &mut fields)).map_err(explain)
    }

    fn read_format_1(header: Header, fields: &mut Fields<impl Read>) -> io::Result<Self> {
        let blocks = header.blocks();
        let list = List::Here(fingerprints(fields, blocks)?.into());
        let frames = frames(fields, blocks, 1)?;
        let patch_files = fields.list("patches", MAX_PATCHES, |f| PatchFile::read(f, blocks))?;
        let (sections, groups, patches) = Default::default();
        Ok(Self { header, sections, groups, frames, list, patches, patch_files })
    }

    fn read_format_2(header: Header, fields: &mut Fields<impl Read>) -> io::Result<Self> {
        let count = header.size.div_ceil(SECTION) as usize;
        let sections = fields.list("sections", count, |fields| fields.array().map(Into::into))?;
        require(sections.len() == count, || "some sections have no checksum")?;
        let groups = fingerprints(fields, header.blocks().div_ceil(GROUP_BLOCKS))?;
        let frames = frames(fields, header.blocks(), GROUP_BLOCKS)?;
        let list = List::InImage(Extent::read(fields, "the list's length", MAX_LIST)?);
        let patches = fields.list("patches", MAX_PATCHES, Patch::read)?;
        Ok(Self { header, sections, groups, frames, list, patches, patch_files: Vec::new() })
    }

    pub(crate) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let List::InImage(list) = &self.list else {
            return Err(io::Error::other("format 1 is no longer written"));
        };
        let mut body = Vec::new();
        put_list(&mut body, &self.sections, |out, checksum| out.extend(checksum.as_bytes()));
        put_fingerprints(&mut body, &self.groups);
        put_list(&mut body, &self.frames, |out, frame| {
            out.extend([frame.blocks, frame.length].map(u32::to_le_bytes).as_flattened());
        });
        list.put(&mut body);
        put_list(&mut body, &self.patches, |out, patch| patch.put(out));
        let Header { format, size, digest, checksum } = self.header;
        let (format, size, body) = (format.to_le_bytes(), size.to_le_bytes(), compress(&body)?);
        Ok([&MAGIC[..], &format, &size, digest.as_bytes(), checksum.as_bytes(), &body].concat())
    }

    /// Whether blocks can be checked in groups, with no list of their own fingerprints.
    pub(crate) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Where in the packed file the first frame is.
    pub(crate) fn frames_start(&self) -> u64 {
        match &self.list {
            List::Here(_) => 0,
            List::InImage(list) => list.bytes().end,
        }
    }

    pub(crate) fn file_length(&self) -> u64 {
        self.frames_start() + self.frames.iter().map(|frame| u64::from(frame.length)).sum::<u64>()
    }
}

impl List {
    /// Reads the list as the packed file has it.
    pub(crate) fn read(header: &Header, input: impl BufRead) -> Result<Vec<u64>, Error> {
        let read = |mut fields| fingerprints(&mut fields, header.blocks());
        decompress(input).and_then(read).map_err(explain)
    }

    pub(crate) fn to_bytes(fingerprints: &[u64]) -> io::Result<Vec<u8>> {
        let mut list = Vec::new();
        put_fingerprints(&mut list, fingerprints);
        compress(&list)
    }
}

fn fingerprints(fields: &mut Fields<impl Read>, count: u32) -> io::Result<Vec<u64>> {
    let fingerprints = fields.list("fingerprints", count as usize, Fields::u64)?;
    require(fingerprints.len() == count as usize, || "some blocks have no fingerprint")?;
    Ok(fingerprints)
}

fn put_fingerprints(out: &mut Vec<u8>, fingerprints: &[u64]) {
    put_list(out, fingerprints, |out, print| out.extend(print.to_le_bytes()));
}

/// Each frame starts on a multiple of `unit` blocks, so that it can be checked by itself.
fn frames(fields: &mut Fields<impl Read>, total: u32, unit: u32) -> io::Result<Vec<Frame>> {
    let mut framed = 0;
    let frames = fields.list("frames", total.div_ceil(unit) as usize, |fields| {
        require(framed % unit == 0, || "a frame starts inside a group of blocks")?;
        let blocks = fields.amount("a frame's number of blocks", MAX_FRAME_BLOCKS)?;
        framed += blocks;
        Ok(Frame { blocks, length: fields.amount("a frame's length", packed_limit(blocks))? })
    })?;
    require(framed == total, || format!("its frames have {framed} of {total} blocks"))?;
    Ok(frames)
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(9)?;
    compressor.window_log(WINDOW_LOG)?;
    compressor.compress(bytes)
}

fn decompress<R: BufRead>(input: R) -> io::Result<Fields<BufReader<zstd::Decoder<'static, R>>>> {
    let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
    decoder.window_log_max(WINDOW_LOG)?;
    Ok(Fields(BufReader::new(decoder)))
}

/// An [`Error`] inside an error of the input comes back out as itself.
fn explain(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => IndexError::Damaged("it ends early".to_owned()).into(),
        _ => IndexError::Damaged(cause.to_string()).into(),
    })
}
