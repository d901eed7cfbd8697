//! New bytes, told by how they differ from old ones.
//!
//! As in bsdiff, a match need not be exact. A program that was built again is mostly its old self
//! with other addresses, and these have moved by the same few amounts. So the differences between
//! the new bytes and the matched ones compress far better than the addresses would.

use std::io;

use super::fields::{Fields, put_signed, put_varint, require};

/// A difference is that of this many bytes, read as a number. Taken byte by byte, the same shift
/// of two addresses would look different wherever one has a carry.
const WORD: usize = 4;

/// New bytes that resemble old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Match {
    pub new: usize,
    pub old: usize,
    pub length: usize,
}

/// Each kind of number has a stream of its own, since like compresses well with like.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Diff {
    /// How many literals come next, how long the match after them is, and where it is.
    pub steps: Vec<u8>,
    pub literals: Vec<u8>,
    /// How many bytes are right before the next word that is not.
    pub gaps: Vec<u8>,
    /// What to add to each such word.
    pub addends: Vec<u8>,
}

impl Diff {
    /// `matches` ascend in `new`, and do not overlap there.
    pub(crate) fn new(old: &[u8], new: &[u8], matches: &[Match]) -> Self {
        let (mut diff, mut draft, mut old_end) = (Self::default(), Vec::new(), 0);
        for found in matches {
            let literals = &new[draft.len()..found.new];
            put_varint(&mut diff.steps, literals.len() as u64);
            put_varint(&mut diff.steps, found.length as u64);
            put_signed(&mut diff.steps, found.old as i64 - (old_end + literals.len()) as i64);
            diff.literals.extend(literals);
            old_end = found.old + found.length;
            draft.extend(literals);
            draft.extend(&old[found.old..old_end]);
        }
        diff.literals.extend(&new[draft.len()..]);
        draft.extend(&new[draft.len()..]);

        let mut at = 0;
        while let Some(gap) = new[at..].iter().zip(&draft[at..]).position(|(a, b)| a != b) {
            at += gap;
            put_varint(&mut diff.gaps, gap as u64);
            let addend = word(&new[at..]).wrapping_sub(word(&draft[at..]));
            put_signed(&mut diff.addends, addend.into());
            at = new.len().min(at + WORD);
        }
        diff
    }

    /// The new bytes, of which there must be `length`. A wrong byte in `old` spoils only the words
    /// that are made from it.
    pub(crate) fn apply(&self, old: &[u8], length: usize) -> io::Result<Vec<u8>> {
        let (mut steps, mut literals) = (Fields(&self.steps[..]), Fields(&self.literals[..]));
        let (mut new, mut old_end) = (Vec::with_capacity(length), 0);
        while !steps.0.is_empty() {
            let count = steps.up_to("a run of literals", length - new.len())?;
            new.extend(literals.bytes(count)?);
            let matched = steps.up_to("a match's length", length - new.len())?;
            let start = (old_end + count) as i64 + steps.signed()?;
            let is_inside = start >= 0 && start + matched as i64 <= old.len() as i64;
            require(is_inside, || "a match lies outside of the old bytes")?;
            old_end = start as usize + matched;
            new.extend(&old[start as usize..old_end]);
        }
        new.extend(literals.bytes(length - new.len())?);

        let (mut gaps, mut addends) = (Fields(&self.gaps[..]), Fields(&self.addends[..]));
        let mut at = 0;
        while !gaps.0.is_empty() {
            at += gaps.up_to("a gap", length - at)?;
            let sum = word(&new[at..]).wrapping_add(addends.signed()? as i32).to_le_bytes();
            let end = length.min(at + WORD);
            new[at..end].copy_from_slice(&sum[..end - at]);
            at = end;
        }
        Ok(new)
    }
}

/// The number that `bytes` start with. Zeros stand in for what is missing at the end.
fn word(bytes: &[u8]) -> i32 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    i32::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}
