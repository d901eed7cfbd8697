//! A patch: the blocks that an old image lacks, compressed against the old blocks that the new
//! image no longer has.
//!
//! It says nothing of the blocks that both have. An agent finds those by the index.

use std::collections::{BTreeMap, HashSet};

use super::error::PackError;
use super::frames::Framed;
use super::input::{ImageFile, Input};
use super::output::{Draft, Finished};
use super::parallel::in_parallel;
use super::pool::{Blocks, Pool};
use crate::format::{BLOCK, MAX_SEGMENT_BLOCKS, Patch, Sample, Segment, SegmentEntry};
use crate::format::{ZEROS, fingerprint};
use crate::hash::sha256;

const SAMPLES: usize = 32;

/// `framed` is what `new` was packed into.
pub(super) fn write(
    old: &ImageFile,
    new: &ImageFile,
    framed: &Framed,
    mut out: Draft,
) -> Result<(Patch, Finished), PackError> {
    let mut lacking: HashSet<u64> = framed.fingerprints.iter().copied().collect();
    let pool = read_old(old, &mut lacking)?;

    let mut new = Reader::open(new)?;
    let next = || {
        let mut blocks = Blocks::default();
        while blocks.numbers.len() < MAX_SEGMENT_BLOCKS
            && let Some((number, block)) = new.next()?
        {
            let print = fingerprint(block);
            if framed.fingerprints.get(number as usize) != Some(&print) {
                return Err(PackError::Changed(new.input.path.to_owned()));
            }
            if lacking.contains(&print) {
                blocks.push(number, block);
            }
        }
        Ok(blocks.numbers.last().map(|last| last + 1).map(|end| (end, blocks)))
    };
    let encode = |(end, new): (u32, Blocks)| {
        let old = pool.most_like(&new.bytes);
        let bytes = Segment::encode(&old.numbers, &old.bytes, &new.numbers, &new.bytes)?;
        let (length, replaces) = (bytes.len() as u32, framed.cost_of(&new.numbers));
        Ok((SegmentEntry { end, length, replaces, checksum: sha256(&bytes) }, bytes, old))
    };
    let (mut segments, mut drawn_on) = (Vec::new(), BTreeMap::new());
    in_parallel(next, encode, |(entry, bytes, old)| {
        segments.push(entry);
        drawn_on.extend(old.numbers.into_iter().zip(old.bytes.chunks(BLOCK).map(fingerprint)));
        out.write(&bytes)
    })?;

    let step = drawn_on.len().div_ceil(SAMPLES).max(1);
    let sample = |(block, fingerprint)| Sample { block, fingerprint };
    let samples = drawn_on.into_iter().step_by(step).map(sample).collect();
    let file = out.finish("patch")?;
    let (name, checksum) = (file.about.name.clone(), file.about.checksum);
    Ok((Patch { name, checksum, samples, segments }, file))
}

/// Removes the old image's blocks from `lacking`, and returns those of its blocks that the new
/// image does not have.
fn read_old(image: &ImageFile, lacking: &mut HashSet<u64>) -> Result<Pool, PackError> {
    let mut shared = HashSet::from([fingerprint(&ZEROS)]);
    lacking.remove(&fingerprint(&ZEROS));
    let (mut old, mut spare) = (Reader::open(image)?, Blocks::default());
    while let Some((number, block)) = old.next()? {
        let print = fingerprint(block);
        if lacking.remove(&print) {
            shared.insert(print);
        } else if !shared.contains(&print) && !spare.fills_a_pool() {
            spare.push(number, block);
        }
    }
    Ok(Pool::new(spare))
}

/// The whole blocks of an image. A short last one is left to its frame.
struct Reader<'a> {
    input: Input<'a>,
    stride: Vec<u8>,
    number: u32,
}

impl<'a> Reader<'a> {
    fn open(image: &'a ImageFile) -> Result<Self, PackError> {
        Ok(Self { input: Input::open(image)?, stride: Vec::new(), number: 0 })
    }

    fn next(&mut self) -> Result<Option<(u32, &[u8])>, PackError> {
        let (number, start) = (self.number, self.number as usize * BLOCK % Input::STRIDE);
        if start == 0 {
            self.stride = self.input.next()?.unwrap_or_default();
        }
        let block = self.stride.get(start..start + BLOCK);
        self.number += u32::from(block.is_some());
        Ok(block.map(|block| (number, block)))
    }
}
