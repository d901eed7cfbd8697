//! Finds the blocks of an image that are wanted, among the blocks of a slot.

use std::collections::VecDeque;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::format::{BLOCK, ZEROS, fingerprint};

pub(super) struct Finder<'a> {
    fingerprints: &'a [u64],
    /// The wanted blocks, by fingerprint and then by number. Zeros need no finding.
    wanted: Vec<u32>,
    /// Where in `wanted` the fingerprints start that were found before.
    found: FixedBitSet,
}

impl<'a> Finder<'a> {
    pub(super) fn new(fingerprints: &'a [u64], is_wanted: impl Fn(u32) -> bool) -> Self {
        let zeros = fingerprint(&ZEROS[..BLOCK]);
        let mut wanted = Vec::with_capacity(fingerprints.len());
        let blocks = (0..).zip(fingerprints).filter(|(_, print)| **print != zeros);
        wanted.extend(blocks.map(|(block, _)| block).filter(|block| is_wanted(*block)));
        wanted.sort_unstable_by_key(|block| (fingerprints[*block as usize], *block));
        Self { fingerprints, found: FixedBitSet::with_capacity(wanted.len()), wanted }
    }

    /// Each wanted block that `bytes` are the first to hold, with which of their blocks that is.
    ///
    /// Of a file that the image has twice, all of one copy comes before the other, so that
    /// neighbours follow each other and can be written together.
    pub(super) fn find(&mut self, bytes: &[u8]) -> impl Iterator<Item = (u32, usize)> {
        let mut open: VecDeque<_> = (bytes.as_chunks::<BLOCK>().0.iter())
            .enumerate()
            .filter_map(|(source, block)| Some((self.take(fingerprint(block))?, source)))
            .collect();
        let wanted = &self.wanted;
        std::iter::from_fn(move || {
            let (mut copies, source) = open.pop_front()?;
            let block = wanted[copies.next()?];
            if !copies.is_empty() {
                open.push_back((copies, source));
            }
            Some((block, source))
        })
    }

    /// The part of `wanted` that has this fingerprint, the first time that it is asked for.
    fn take(&mut self, print: u64) -> Option<Range<usize>> {
        let print_of = |block: &u32| self.fingerprints[*block as usize];
        let start = self.wanted.partition_point(|block| print_of(block) < print);
        let is_new = self.wanted.get(start).is_some_and(|block| print_of(block) == print)
            && !self.found.put(start);
        let copies = self.wanted[start..].iter().take_while(|block| print_of(block) == print);
        is_new.then(|| start..start + copies.count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_there_twice_is_found_copy_by_copy_and_once() {
        let blocks = |fill: &[u8]| Vec::from_iter(fill.iter().flat_map(|byte| [*byte; BLOCK]));
        let image = Vec::from_iter(blocks(&[1, 2, 0, 1, 2, 3, 4]).chunks(BLOCK).map(fingerprint));
        let mut finder = Finder::new(&image, |block| block != 5);
        let slot = blocks(&[0, 9, 1, 2, 3, 1]);
        assert_eq!(Vec::from_iter(finder.find(&slot)), [(0, 2), (1, 3), (3, 2), (4, 3)]);
        assert_eq!(finder.find(&slot).count(), 0);
    }
}
