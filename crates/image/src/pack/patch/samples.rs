//! The old blocks by which a node tells whether a patch is from the image that it runs.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::old::OldImage;
use crate::format::{BLOCK, Piece, Sample, Segment};

/// Of the blocks that are copied, and as many of those that the diffs draw on.
const SAMPLES: usize = 32;

/// Which blocks of its old image a patch needs.
pub(in crate::pack) struct Needs {
    /// Of the whole blocks. A short one reads differently in a slot.
    fingerprints: Vec<u64>,
    copied: FixedBitSet,
    drawn_on: FixedBitSet,
}

impl Needs {
    pub(super) fn new(old: &OldImage) -> Self {
        let fingerprints = old.fingerprints[..(old.size / BLOCK as u64) as usize].to_vec();
        let none = FixedBitSet::with_capacity(fingerprints.len());
        Self { fingerprints, copied: none.clone(), drawn_on: none }
    }

    pub(super) fn add(&mut self, segment: &Segment) {
        let insert = |set: &mut FixedBitSet, first: u64, end: u64| {
            let [first, end] = [first, end].map(|block| set.len().min(block as usize));
            set.insert_range(first..end);
        };
        for piece in &segment.pieces {
            if let Piece::Copied { length, block } = *piece {
                insert(&mut self.copied, block.into(), u64::from(block) + length / BLOCK as u64);
            }
        }
        for excerpt in &segment.excerpts {
            let end = (excerpt.offset + excerpt.length as u64).div_ceil(BLOCK as u64);
            insert(&mut self.drawn_on, excerpt.offset / BLOCK as u64, end);
        }
    }

    /// Blocks from all over what it needs, and one that tells it from each of the `others` that
    /// has most of the same. There are none if the old image is of no use.
    pub(in crate::pack) fn samples(&self, others: &[&Self]) -> Vec<Sample> {
        let mut blocks = BTreeSet::new();
        for set in [&self.copied, &self.drawn_on] {
            blocks.extend(set.ones().step_by(set.count_ones(..).div_ceil(SAMPLES).max(1)));
        }
        for other in others {
            let differs = |b: &usize| other.fingerprints.get(*b) != Some(&self.fingerprints[*b]);
            if !blocks.iter().any(differs) {
                blocks.extend(self.copied.union(&self.drawn_on).find(differs));
            }
        }
        let sample = |block| Sample { block: block as u32, fingerprint: self.fingerprints[block] };
        blocks.into_iter().map(sample).collect()
    }
}
