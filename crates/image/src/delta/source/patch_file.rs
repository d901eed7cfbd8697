//! A patch of format 1, which has the blocks that the running slot has nowhere.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use osupgrade_catalog::Checksum;

use super::BlockSource;
use super::patch::misfits;
use crate::Error;
use crate::delta::assembly::Assembly;
use crate::delta::origin::Origin;
use crate::delta::plan::{Need, Patching};
use crate::format::patch_file::{MAX_PREFIX_BLOCKS, Segment};
use crate::format::{BLOCK, offset_of};
use crate::hash::sha256;
use crate::slot::{Buffer, Slot};

pub(in crate::delta) struct PatchFile {
    pub running: Arc<Slot>,
    pub origin: Arc<Origin>,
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

impl BlockSource for PatchFile {
    /// A patch only saves bytes, so whatever is wrong with one leaves its blocks to the frames.
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let (index, Self { running, origin }) = (assembly.index.clone(), self);
        let seekable = origin.image.seekable;
        let need = Need { index: &index, lacks: |block| assembly.lacks(block), seekable };
        let fitting = index.patch_files.iter().filter(|p| misfits(&p.samples, running).is_some());
        let Some(Patching { patch, segments, .. }) = need.best(fitting) else { return Ok(()) };

        tracing::info!(patch = patch.name, segments = segments.len(), "downloading a patch");
        let ranges: Vec<_> = segments.iter().map(|(_, bytes)| bytes.clone()).collect();
        let mut pieces = origin.patch_file(patch)?.pieces(&ranges, 1);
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
