//! The blocks that have to come from the server: by a patch where one fits, and else by frames.

use std::io;
use std::ops::Range;

use osupgrade_catalog::{Checksum, beside};
use osupgrade_fetch::{Client, Download};
use url::Url;

use super::assembly::Assembly;
use super::pieces::Pieces;
use super::plan::{Need, Patching};
use crate::format::{BLOCK, MAX_PREFIX_BLOCKS, Patch, Sample, Segment, fingerprint, offset_of};
use crate::hash::sha256;
use crate::slot::{Buffer, Slot};
use crate::{Error, IndexError};

/// Hides the round trips of a distant server, as frames come in hundreds of small requests.
const LANES: usize = 4;

/// Where the files of a packed image are.
pub(super) struct Origin {
    pub client: Client,
    pub image: Download,
    pub index_url: Url,
}

#[derive(Debug, thiserror::Error)]
enum PatchError {
    #[error(transparent)]
    Unavailable(Error),
    #[error("it does not match its checksum in the index")]
    Mismatch,
    #[error(transparent)]
    Damaged(#[from] io::Error),
}

impl Origin {
    /// A patch only saves bytes, so whatever is wrong with one leaves its blocks to the frames.
    pub(super) fn apply_patch(&self, assembly: &mut Assembly, running: &Slot) -> Result<(), Error> {
        let index = assembly.index.clone();
        let need =
            Need { index: &index, lacks: |b| assembly.lacks(b), seekable: self.is_seekable() };
        let fitting = index.patches.iter().filter(|patch| fits(patch, running));
        let Some(Patching { patch, segments, .. }) = need.best(fitting) else { return Ok(()) };

        tracing::info!(patch = patch.name, segments = segments.len(), "downloading a patch");
        let ranges: Vec<_> = segments.iter().map(|(_, bytes)| bytes.clone()).collect();
        let mut pieces = pieces(vec![self.patch(patch)?], &ranges, assembly);
        let (mut prefix, mut content) = (Buffer::new(MAX_PREFIX_BLOCKS * BLOCK), Vec::new());
        for (entry, _) in segments {
            let piece = pieces.next().map_err(PatchError::Unavailable);
            match piece.and_then(|p| open(&p, entry.checksum, running, &mut prefix, &mut content)) {
                Ok(runs) => (runs.into_iter().flatten().zip(content.chunks(BLOCK)))
                    .try_for_each(|(block, bytes)| assembly.offer(block, bytes))?,
                Err(error) => {
                    assembly.check_cancelled()?;
                    tracing::warn!(patch = patch.name, "going on without the patch: {error}");
                    break;
                }
            }
        }
        Ok(())
    }

    /// Completes the image.
    pub(super) fn fetch_frames(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let index = assembly.index.clone();
        let need =
            Need { index: &index, lacks: |b| assembly.lacks(b), seekable: self.is_seekable() };
        let stretches = need.stretches();
        let ranges: Vec<_> = stretches.iter().map(|stretch| stretch.bytes.clone()).collect();
        let lanes = (0..if self.is_seekable() { LANES } else { 1 }).map(|_| self.image.fork());
        let mut pieces = pieces(lanes.collect(), &ranges, assembly);

        let (mut decoder, mut content) = (zstd::zstd_safe::DCtx::create(), Vec::new());
        for stretch in stretches {
            let piece = pieces.next()?;
            let (mut rest, mut first) = (&piece[..], stretch.first_block);
            for frame in &index.frames[stretch.frames] {
                let blocks = first..first + frame.blocks;
                let packed = rest.split_off(..frame.length as usize).unwrap_or_default();
                content.resize(index.header.length_of(blocks.clone()), 0);
                if decoder.decompress(&mut content[..], packed).is_ok() {
                    assembly.offer_all(first, &content)?;
                }
                if let Some(block) = blocks.clone().find(|block| assembly.lacks(*block)) {
                    return Err(Error::Index(IndexError::BlockDiffers(offset_of(block))));
                }
                first = blocks.end;
            }
        }
        Ok(())
    }

    fn is_seekable(&self) -> bool {
        self.image.remote().seekable
    }

    fn patch(&self, patch: &Patch) -> Result<Download, Error> {
        let url = beside(&self.index_url, &patch.name);
        Ok(self
            .client
            .download(url.as_str(), patch.checksum)?
            .known_to_exist()
            .no_further_than(&self.image))
    }
}

fn pieces(downloads: Vec<Download>, ranges: &[Range<u64>], assembly: &Assembly) -> Pieces {
    Pieces::start(downloads, ranges, &assembly.progress, &assembly.cancel)
}

/// Whether the slot holds the image that the patch is from, give or take a few blocks.
fn fits(patch: &Patch, slot: &Slot) -> bool {
    let mut buffer = Buffer::new(BLOCK);
    let differs = |sample: &&Sample| {
        let read = slot.read(&mut buffer, offset_of(sample.block), BLOCK);
        read.is_err() || fingerprint(buffer.bytes()) != sample.fingerprint
    };
    patch.samples.iter().filter(differs).nth(patch.samples.len() / 8).is_none()
}

/// Decodes a segment into `content`, and returns which blocks that is.
fn open(
    bytes: &[u8],
    checksum: Checksum,
    running: &Slot,
    prefix: &mut Buffer,
    content: &mut Vec<u8>,
) -> Result<Vec<Range<u32>>, PatchError> {
    if sha256(bytes) != checksum {
        return Err(PatchError::Mismatch);
    }
    let segment = Segment::parse(bytes)?;
    prefix.length = 0;
    for run in &segment.old {
        // Blocks that cannot be read are as good as changed ones: they spoil what copies them.
        let _ = running.read_more(prefix, offset_of(run.start), run.len() * BLOCK);
    }
    segment.decode(prefix.bytes(), content)?;
    Ok(segment.new)
}
