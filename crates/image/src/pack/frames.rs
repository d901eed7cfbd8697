//! The packed file: small zstd frames, each of which can be fetched and decoded alone.

use std::io;

use osupgrade_catalog::Checksum;

use super::error::PackError;
use super::input::{ImageFile, Input};
use super::output::Draft;
use super::parallel::in_parallel;
use crate::format::{BLOCK, Frame, MAX_FRAME_BLOCKS, fingerprint};
use crate::hash::Hasher;
use crate::slot::is_zeros;

/// Larger frames compress better, and bring more that a node has already. From 16 KiB to 32 KiB
/// the file shrinks by 4% and a small delta grows by 19%; at 64 KiB, by 7% and 44%.
const FRAME: usize = 32 << 10;
/// Higher levels gain under 1% on frames this small.
const LEVEL: i32 = 6;

const _: () = assert!(Input::STRIDE <= MAX_FRAME_BLOCKS as usize * BLOCK);

pub(super) struct Framed {
    pub size: u64,
    pub digest: Checksum,
    pub fingerprints: Vec<u64>,
    pub frames: Vec<Frame>,
}

impl Framed {
    /// The bytes of the frames that hold any of `blocks`, which ascend.
    pub(super) fn cost_of(&self, mut blocks: &[u32]) -> u32 {
        let (mut end, mut cost) = (0, 0_u32);
        for frame in &self.frames {
            end += frame.blocks;
            if blocks.first().is_some_and(|block| *block < end) {
                blocks = &blocks[blocks.partition_point(|block| *block < end)..];
                cost = cost.saturating_add(frame.length);
            }
        }
        cost
    }
}

pub(super) fn write(image: &ImageFile, out: &mut Draft) -> Result<Framed, PackError> {
    let (mut input, mut hasher) = (Input::open(image)?, Hasher::new());
    let (mut fingerprints, mut frames) = (Vec::new(), Vec::new());
    let next = || {
        let stride = input.next()?;
        if let Some(stride) = &stride {
            hasher.update(stride);
            fingerprints.extend(stride.chunks(BLOCK).map(fingerprint));
        }
        Ok(stride)
    };
    in_parallel(next, compress, |packed| {
        packed.into_iter().try_for_each(|(blocks, bytes)| {
            frames.push(Frame { blocks, length: bytes.len() as u32 });
            out.write(&bytes)
        })
    })?;
    Ok(Framed { size: input.length, digest: hasher.finish(), fingerprints, frames })
}

/// The frames of a stride, each with its number of blocks. Zeros in a row share one.
fn compress(stride: Vec<u8>) -> io::Result<Vec<(u32, Vec<u8>)>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    let (mut rest, mut packed) = (&stride[..], Vec::new());
    while !rest.is_empty() {
        let zeros = rest.chunks(FRAME).take_while(|part| is_zeros(part)).count();
        let frame;
        (frame, rest) = rest.split_at(rest.len().min(zeros.max(1) * FRAME));
        packed.push((frame.len().div_ceil(BLOCK) as u32, compressor.compress(frame)?));
    }
    Ok(packed)
}
