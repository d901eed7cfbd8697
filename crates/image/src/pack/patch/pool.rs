//! What an old image has and the new one has not, searchable by likeness.
//!
//! That is mostly the earlier versions of the files that changed. An agent has room for a few MiB
//! of it at a time, and this picks which.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use super::streams::Streams;
use crate::format::{BLOCK, Excerpt, MAX_EXCERPTS, MAX_OLD, Match, fingerprint, offset_of};

/// Blocks are picked in chunks of this size, so that an agent reads them in long runs.
const CHUNK: usize = 16 * BLOCK;
/// Bounds the packer's memory. The anchors take a quarter as much again.
const MAX_BYTES: usize = 2 << 30;
/// One byte in `1 << SPACING` is an anchor.
const SPACING: u32 = 5;
/// An anchor that more chunks have says nothing of where to look.
const MAX_HOLDERS: usize = 16;
/// A chunk is worth its room if it adds an anchor for each so many of its bytes.
const BYTES_PER_ANCHOR: usize = 4096;

#[derive(Default)]
pub(super) struct PoolBuilder {
    bytes: Vec<u8>,
    /// Of blocks in a row: where they are in the image, and in `bytes`.
    runs: Vec<(u64, Range<usize>)>,
}

pub(super) struct Pool {
    bytes: Vec<u8>,
    /// Each with where it starts in `bytes`. A deflate stream is there as it is, and as its text.
    chunks: Vec<(Excerpt, usize)>,
    /// Each anchor with each chunk that has it, in order.
    anchors: Vec<(u32, u32)>,
}

/// The old side of one segment.
#[derive(Default)]
pub(super) struct Selection {
    pub excerpts: Vec<Excerpt>,
    pub bytes: Vec<u8>,
}

impl PoolBuilder {
    pub(super) fn push(&mut self, number: u32, block: &[u8]) {
        let (offset, start) = (offset_of(number), self.bytes.len());
        if start < MAX_BYTES {
            self.bytes.extend_from_slice(block);
            match self.runs.last_mut() {
                Some((first, run)) if *first + run.len() as u64 == offset => run.end += block.len(),
                _ => self.runs.push((offset, start..self.bytes.len())),
            }
        }
    }

    /// Also returns the fingerprints of the deflate streams.
    pub(super) fn finish(self) -> (Pool, HashSet<u64>) {
        let Self { mut bytes, runs } = self;
        let (mut chunks, mut texts) = (Vec::new(), Vec::new());
        let (mut streams, mut known) = (Streams::new(), HashSet::new());
        for (first, run) in runs {
            let excerpt = |start: usize, length, text| Excerpt {
                offset: first + (start - run.start) as u64,
                length,
                text,
            };
            for start in run.clone().step_by(CHUNK) {
                chunks.push((excerpt(start, CHUNK.min(run.end - start), None), start));
            }
            let mut searched = run.start;
            while let Some((stream, text)) = streams.find(&bytes[..run.end], searched..run.end) {
                searched = stream.end;
                if known.insert(fingerprint(&bytes[stream.clone()])) && bytes.len() < MAX_BYTES {
                    texts
                        .push((excerpt(stream.start, stream.len(), Some(text.len())), bytes.len()));
                    bytes.extend_from_slice(text);
                }
            }
        }
        chunks.append(&mut texts);
        let mut all = Vec::new();
        for ((excerpt, start), number) in chunks.iter().zip(0..) {
            let found = anchors(&bytes[*start..][..excerpt.expanded()]);
            all.extend(found.into_iter().map(|anchor| (anchor, number)));
        }
        all.sort_unstable();
        (Pool { bytes, chunks, anchors: all }, known)
    }
}

impl Pool {
    /// The chunks that together have the most in common with `new`.
    pub(super) fn most_like(&self, new: &[u8]) -> Selection {
        let (mut chosen, mut room) = (BTreeSet::new(), MAX_OLD);
        let mut choose = |chunk: usize, chosen: &mut BTreeSet<usize>| {
            let size = self.chunks.get(chunk).map_or(usize::MAX, |(e, _)| e.expanded());
            if size <= room && chosen.len() < MAX_EXCERPTS && chosen.insert(chunk) {
                room -= size;
            }
        };
        self.ranked(new).into_iter().for_each(|chunk| choose(chunk, &mut chosen));
        // A table of addresses may have no anchor left in common, but lies beside what has.
        for _ in 0..2 {
            for chunk in Vec::from_iter(chosen.iter().copied()) {
                choose(chunk + 1, &mut chosen);
                choose(chunk.saturating_sub(1), &mut chosen);
            }
        }
        let mut selection = Selection::default();
        for (excerpt, start) in chosen.into_iter().map(|chunk| self.chunks[chunk]) {
            selection.excerpts.push(excerpt);
            selection.bytes.extend_from_slice(&self.bytes[start..][..excerpt.expanded()]);
        }
        selection
    }

    /// Chunks, by how many anchors of `new` each adds for its size to those before it. So of two
    /// old programs that share a library, only the one that is more like `new` takes room.
    fn ranked(&self, new: &[u8]) -> Vec<usize> {
        let wanted = anchors(new);
        let mut held = BTreeMap::<usize, Vec<usize>>::new();
        for (number, anchor) in wanted.iter().enumerate() {
            let from = &self.anchors[self.anchors.partition_point(|(other, _)| other < anchor)..];
            let holders = from.iter().take_while(|(other, _)| other == anchor);
            if holders.clone().nth(MAX_HOLDERS).is_none() {
                holders
                    .for_each(|(_, chunk)| held.entry(*chunk as usize).or_default().push(number));
            }
        }
        let mut covered = vec![false; wanted.len()];
        let worth = |chunk: usize, covered: &[bool]| {
            let added = held[&chunk].iter().filter(|anchor| !covered[**anchor]).count();
            added * BYTES_PER_ANCHOR / self.chunks[chunk].0.expanded()
        };
        let mut queue = BinaryHeap::from_iter(held.keys().map(|c| (worth(*c, &covered), *c)));
        let mut ranked = Vec::new();
        while let Some((before @ 1.., chunk)) = queue.pop() {
            match worth(chunk, &covered) {
                now if now < before => queue.push((now, chunk)),
                _ => {
                    held[&chunk].iter().for_each(|anchor| covered[*anchor] = true);
                    ranked.push(chunk);
                }
            }
        }
        ranked
    }
}

impl Selection {
    /// Drops the excerpts that no match touches, so that an agent need not read them, and joins
    /// those that follow each other. The matches move with their bytes.
    pub(super) fn keep_matched(&mut self, matches: &mut [Match]) {
        let mut starts = vec![0];
        for excerpt in &self.excerpts {
            starts.push(starts[starts.len() - 1] + excerpt.expanded());
        }
        let holder = |byte: usize| starts.partition_point(|start| *start <= byte) - 1;
        let mut is_used = vec![false; self.excerpts.len()];
        for found in &*matches {
            is_used[holder(found.old)..=holder(found.old + found.length - 1)].fill(true);
        }
        let (all, mut shifts) = (std::mem::take(self), Vec::new());
        for (number, excerpt) in all.excerpts.into_iter().enumerate() {
            shifts.push(starts[number] - self.bytes.len());
            if is_used[number] {
                self.bytes.extend_from_slice(&all.bytes[starts[number]..starts[number + 1]]);
                match self.excerpts.last_mut() {
                    Some(Excerpt { offset, length, text: None })
                        if excerpt.text.is_none() && *offset + *length as u64 == excerpt.offset =>
                    {
                        *length += excerpt.length;
                    }
                    _ => self.excerpts.push(excerpt),
                }
            }
        }
        matches.iter_mut().for_each(|found| found.old -= shifts[holder(found.old)]);
    }
}

/// Hashes of 16 bytes each, at places that the content picks, so that a shift does not alter them.
/// They are in order, and distinct.
fn anchors(bytes: &[u8]) -> Vec<u32> {
    static GEAR: LazyLock<[u64; 256]> =
        LazyLock::new(|| std::array::from_fn(|byte| fingerprint(&[byte as u8])));
    let (gear, mut hash) = (&*GEAR, 0_u64);
    let mut anchors = Vec::from_iter(bytes.iter().filter_map(|byte| {
        hash = (hash << 4).wrapping_add(gear[usize::from(*byte)]);
        // The low bits know only the last few bytes.
        (hash.leading_zeros() >= SPACING).then_some((hash >> (32 - SPACING)) as u32)
    }));
    anchors.sort_unstable();
    anchors.dedup();
    anchors
}
