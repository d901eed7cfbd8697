//! The frames of the packed image, which have every block.

use std::sync::Arc;

use super::BlockSource;
use crate::delta::assembly::Assembly;
use crate::delta::origin::Origin;
use crate::delta::pieces::MAX_LANES;
use crate::delta::plan::Need;
use crate::format::offset_of;
use crate::{Error, IndexError};

/// It completes the image, or fails.
pub(in crate::delta) struct Frames(pub Arc<Origin>);

impl BlockSource for Frames {
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let (index, image) = (assembly.index.clone(), &self.0.image);
        let need = Need { index: &index, lacks: |b| assembly.lacks(b), seekable: image.seekable };
        let stretches = need.stretches();
        let ranges: Vec<_> = stretches.iter().map(|stretch| stretch.bytes.clone()).collect();
        let mut pieces = image.pieces(&ranges, MAX_LANES);

        let (mut decoder, mut content) = (zstd::zstd_safe::DCtx::create(), Vec::new());
        for stretch in stretches {
            let piece = pieces.next()?;
            let (mut rest, mut first) = (&piece[..], stretch.first_block);
            for frame in &index.frames[stretch.frames] {
                let blocks = first..first + frame.blocks;
                let packed = rest.split_off(..frame.length as usize).unwrap_or_default();
                content.resize(index.header.length_of(blocks.clone()), 0);
                if decoder.decompress(&mut content[..], packed).is_ok() {
                    assembly.offer(first, &content)?;
                }
                if let Some(block) = blocks.clone().find(|block| assembly.lacks(*block)) {
                    return Err(Error::Index(IndexError::BlockDiffers(offset_of(block))));
                }
                first = blocks.end;
            }
        }
        Ok(())
    }
}
