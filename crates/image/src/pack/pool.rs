//! The blocks of an old image that the new one has not, searchable by likeness.
//!
//! They are mostly the earlier versions of the files that changed, so new blocks compress well
//! against them. An agent has room for a few MiB of them at a time, and this picks which.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::format::{BLOCK, MAX_PREFIX_BLOCKS, fingerprint};

/// Blocks are picked in groups of this many, so that an agent reads them in long runs.
const GROUP: usize = 16;
/// Bounds the packer's memory at 2 GiB of blocks. A group's number fits a `u16`.
const MAX_BLOCKS: usize = GROUP << 15;
/// One byte in `1 << SPACING` is an anchor.
const SPACING: u32 = 5;
/// Of a group's 2,048 anchors. Fewer in common are chance.
const MIN_VOTES: usize = 16;

#[derive(Default)]
pub(super) struct Blocks {
    /// Where each is in its image.
    pub numbers: Vec<u32>,
    pub bytes: Vec<u8>,
}

impl Blocks {
    pub(super) fn push(&mut self, number: u32, block: &[u8]) {
        self.numbers.push(number);
        self.bytes.extend_from_slice(block);
    }

    pub(super) fn fills_a_pool(&self) -> bool {
        self.numbers.len() == MAX_BLOCKS
    }
}

pub(super) struct Pool {
    blocks: Blocks,
    /// By an anchor's low bits: its tag, and the last group that has it.
    table: Vec<(u16, u16)>,
}

impl Pool {
    pub(super) fn new(blocks: Blocks) -> Self {
        let size = (blocks.bytes.len() >> (SPACING - 1)).next_power_of_two();
        let mut table = vec![(0, 0); size];
        for (bytes, group) in blocks.bytes.chunks(GROUP * BLOCK).zip(0..) {
            anchors(bytes).for_each(|anchor| table[anchor as usize % size] = (tag(anchor), group));
        }
        Self { blocks, table }
    }

    /// The blocks that have the most in common with `content`, in their order.
    pub(super) fn most_like(&self, content: &[u8]) -> Blocks {
        let mut distinct: Vec<_> = anchors(content).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let mut votes = BTreeMap::<u16, usize>::new();
        for anchor in distinct {
            let (found, group) = self.table[anchor as usize % self.table.len()];
            if found == tag(anchor) {
                *votes.entry(group).or_default() += 1;
            }
        }
        let mut groups: Vec<_> = votes.into_iter().filter(|(_, n)| *n >= MIN_VOTES).collect();
        groups.sort_by_key(|(_, votes)| Reverse(*votes));
        groups.truncate(MAX_PREFIX_BLOCKS / GROUP);
        groups.sort_unstable();

        let mut chosen = Blocks::default();
        for (group, _) in groups {
            let first = usize::from(group) * GROUP;
            let blocks = self.blocks.bytes[first * BLOCK..].chunks(BLOCK).take(GROUP);
            let numbers = &self.blocks.numbers[first..];
            blocks.zip(numbers).for_each(|(block, number)| chosen.push(*number, block));
        }
        chosen
    }
}

/// Hashes of 32 bytes each, at places that the content picks, so that a shift does not alter them.
fn anchors(bytes: &[u8]) -> impl Iterator<Item = u64> {
    static GEAR: LazyLock<[u64; 256]> =
        LazyLock::new(|| std::array::from_fn(|byte| fingerprint(&[byte as u8])));
    let (gear, mut hash) = (&*GEAR, 0_u64);
    bytes.iter().filter_map(move |byte| {
        hash = (hash << 2).wrapping_add(gear[usize::from(*byte)]);
        // The low bits know only the last few bytes, until they are mixed.
        (hash.leading_zeros() >= SPACING).then(|| fingerprint(&hash.to_le_bytes()))
    })
}

/// Never 0, which marks an empty place.
fn tag(anchor: u64) -> u16 {
    (anchor >> 48) as u16 | 1
}
