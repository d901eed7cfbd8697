//! A part of a patch: some new blocks, compressed against some old ones.

use std::io;
use std::ops::Range;

use zstd::zstd_safe::{CCtx, CParameter, DCtx, compress_bound, get_error_name};

use super::block::BLOCK;
use super::fields::{Fields, put_list, require};

/// An agent holds a segment's new and old blocks at once: 4 MiB and 6 MiB.
pub(crate) const MAX_SEGMENT_BLOCKS: usize = 1024;
pub(crate) const MAX_PREFIX_BLOCKS: usize = 1536;
/// 16 MiB, so that any new block can refer to any old one.
const WINDOW_LOG: u32 = 24;
/// Level 16 saves another 2% of a patch, and takes over three times as long.
const LEVEL: i32 = 12;

pub(crate) struct Segment<'a> {
    /// The blocks of the old image that, joined, are the prefix.
    pub old: Vec<Range<u32>>,
    /// The blocks of the new image that it holds.
    pub new: Vec<Range<u32>>,
    frame: &'a [u8],
}

impl<'a> Segment<'a> {
    /// `prefix` is the content of the blocks `old`, and `content` that of the blocks `new`.
    pub(crate) fn encode(
        old: &[u32],
        prefix: &[u8],
        new: &[u32],
        content: &[u8],
    ) -> io::Result<Vec<u8>> {
        let mut frame = Vec::with_capacity(compress_bound(content.len()));
        let mut context = CCtx::create();
        context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(from_zstd)?;
        context.set_parameter(CParameter::WindowLog(WINDOW_LOG)).map_err(from_zstd)?;
        context.ref_prefix(prefix).map_err(from_zstd)?;
        context.compress2(&mut frame, content).map_err(from_zstd)?;

        let mut out = Vec::new();
        for blocks in [old, new] {
            let runs: Vec<_> = blocks.chunk_by(|a, b| a + 1 == *b).collect();
            put_list(&mut out, &runs, |out, run| {
                out.extend([run[0], run.len() as u32].map(u32::to_le_bytes).as_flattened());
            });
        }
        out.extend(frame);
        Ok(out)
    }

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
