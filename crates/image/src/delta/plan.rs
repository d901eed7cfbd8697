//! The cheapest way to download the blocks that are missing.

use std::ops::Range;

use crate::format::patch_file::{self, PatchFile};
use crate::format::{Frame, Index, SegmentEntry, groups_around};

/// A request and its answer have about this much in headers, so a smaller gap is read through.
const REQUEST_COST: u64 = 700;
/// The most that one request for frames asks for, unless a single frame is larger.
const MAX_REQUEST: u64 = 1 << 20;

/// Frames in a row, fetched by one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub frames: Range<usize>,
    pub first_block: u32,
    pub bytes: Range<u64>,
}

/// The segments of a patch of format 1 that are worth their bytes, and where each is in its file.
pub(super) struct Patching<'a> {
    pub patch: &'a PatchFile,
    pub segments: Vec<(&'a patch_file::SegmentEntry, Range<u64>)>,
    saving: u64,
}

/// What is missing, and how the server hands it out.
pub(super) struct Need<'a, F> {
    pub index: &'a Index,
    pub lacks: F,
    /// If the server ignores ranges, a byte costs all those before it.
    pub seekable: bool,
}

impl<'a, F: Fn(u32) -> bool> Need<'a, F> {
    /// The requests for the frames that hold a missing block.
    pub(super) fn stretches(&self) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for frame in self.needed() {
            match stretches.last_mut() {
                Some(last)
                    if frame.bytes.start - last.bytes.end <= REQUEST_COST
                        && frame.bytes.end - last.bytes.start <= MAX_REQUEST =>
                {
                    (last.frames.end, last.bytes.end) = (frame.frames.end, frame.bytes.end);
                }
                _ => stretches.push(frame),
            }
        }
        stretches
    }

    /// The bytes of the frames that hold a missing block.
    pub(super) fn cost(&self) -> u64 {
        self.needed().map(|frame| frame.bytes.end - frame.bytes.start).sum()
    }

    /// Each segment is weighed by itself: after a power cut, most are needed no more.
    pub(super) fn worthwhile(&self, mut segments: Vec<SegmentEntry>) -> Vec<SegmentEntry> {
        let mut by_frames = vec![0; segments.len()];
        for frame in self.needed() {
            let (start, blocks) = (frame.first_block, self.index.frames[frame.frames.start].blocks);
            let first = segments.partition_point(|s| groups_around(&s.gives).end <= start);
            let end = segments.partition_point(|s| groups_around(&s.gives).start < start + blocks);
            for cost in &mut by_frames[first..end] {
                *cost += frame.bytes.end - frame.bytes.start;
            }
        }
        let mut by_frames = by_frames.into_iter();
        // In a near tie the segment wins, since what a patch leaves is searched for, at a price.
        // Without ranges it always does, since it comes before the frames.
        segments.retain(|segment| match by_frames.next() {
            None | Some(0) => false,
            Some(cost) => !self.seekable || u64::from(segment.extent.length) <= cost + cost / 16,
        });
        segments
    }

    /// Of these patches of format 1, the one that saves the most over frames, if any does.
    pub(super) fn best(
        &self,
        patches: impl Iterator<Item = &'a PatchFile>,
    ) -> Option<Patching<'a>> {
        let worthwhile = patches.map(|patch| self.patching(patch)).filter(|p| p.saving > 0);
        worthwhile.max_by_key(|patching| patching.saving)
    }

    fn patching(&self, patch: &'a PatchFile) -> Patching<'a> {
        let mut by_frames = vec![0; patch.segments.len()];
        let mut patching = Patching { patch, segments: Vec::new(), saving: 0 };
        for (frame, missing) in self.frames() {
            let Some(block) = missing else { continue };
            let segment = patch.segments.partition_point(|segment| segment.end <= block);
            match by_frames.get_mut(segment) {
                Some(cost) => *cost += frame.bytes.end - frame.bytes.start,
                // All the frames that the patch would replace come before this one.
                None if !self.seekable => return patching,
                None => {}
            }
        }
        let mut start = 0;
        for (segment, by_frames) in patch.segments.iter().zip(by_frames) {
            // A patch from a later image may fit too, and lack much of what is missing.
            let (length, replaced) =
                (u64::from(segment.length), by_frames.min(segment.replaces.into()));
            if replaced > length || (replaced > 0 && !self.seekable) {
                patching.segments.push((segment, start..start + length));
                patching.saving += replaced.saturating_sub(length);
            }
            start += length;
        }
        patching
    }

    fn needed(&self) -> impl Iterator<Item = Stretch> {
        self.frames().filter_map(|(frame, missing)| missing.map(|_| frame))
    }

    /// Each frame, and its first missing block.
    fn frames(&self) -> impl Iterator<Item = (Stretch, Option<u32>)> {
        let (mut block, mut byte) = (0, self.index.frames_start());
        self.index.frames.iter().enumerate().map(move |(number, &Frame { blocks, length })| {
            let (first_block, start) = (block, byte);
            (block, byte) = (block + blocks, byte + u64::from(length));
            let frame = Stretch { frames: number..number + 1, first_block, bytes: start..byte };
            (frame, (first_block..block).find(|block| (self.lacks)(*block)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Extent, GROUP, Header, List};

    /// Frames of two blocks each.
    fn index(lengths: &[u32], patches: &[&[(u32, u32)]]) -> Index {
        let checksum = [0; 32].into();
        let segment = |&(end, length): &(u32, u32)| patch_file::SegmentEntry {
            end,
            length,
            replaces: u32::MAX,
            checksum,
        };
        let patch = |(number, segments): (usize, &&[_])| PatchFile {
            name: number.to_string(),
            checksum,
            samples: Vec::new(),
            segments: segments.iter().map(segment).collect(),
        };
        Index {
            header: Header { format: 1, size: 0, digest: checksum, checksum },
            sections: Vec::new(),
            groups: Vec::new(),
            list: List::Here(Vec::new().into()),
            patches: Vec::new(),
            frames: lengths.iter().map(|&length| Frame { blocks: 2, length }).collect(),
            patch_files: patches.iter().enumerate().map(patch).collect(),
        }
    }

    fn requests(index: &Index, missing: &[u32]) -> Vec<(u64, u64)> {
        let need = Need { index, lacks: |block| missing.contains(&block), seekable: true };
        need.stretches().iter().map(|stretch| (stretch.bytes.start, stretch.bytes.end)).collect()
    }

    #[test]
    fn frames_share_a_request_across_a_gap_that_is_cheaper_than_another() {
        let index = index(&[5000, 100, 5000, 5000, 5000, 5000], &[]);
        assert_eq!(requests(&index, &[1, 4, 9]), [(0, 10_100), (15_100, 20_100)]);
        assert_eq!(requests(&index, &[]), []);
    }

    #[test]
    fn no_request_outgrows_its_limit() {
        let index = index(&[400_000; 3], &[]);
        assert_eq!(requests(&index, &[0, 2, 4]), [(0, 800_000), (800_000, 1_200_000)]);
    }

    #[test]
    fn without_ranges_a_patch_is_no_use_if_a_later_frame_is_needed() {
        let index = index(&[1000; 3], &[&[(4, 100)]]);
        for (last, is_used) in [(3, true), (4, false)] {
            let need = Need { index: &index, lacks: |block| block <= last, seekable: false };
            assert_eq!(need.best(index.patch_files.iter()).is_some(), is_used);
        }
    }

    #[test]
    fn the_cheapest_patch_is_taken_where_it_beats_the_frames() {
        let index = index(&[1000; 6], &[&[(12, 4500)], &[(4, 500), (8, 1500), (12, 1200)]]);
        let choose = |missing: &[u32]| {
            let need = Need { index: &index, lacks: |b| missing.contains(&b), seekable: true };
            let best = need.best(index.patch_files.iter())?;
            let starts = Vec::from_iter(best.segments.iter().map(|(_, bytes)| bytes.start));
            Some((best.patch.name.clone(), starts))
        };
        assert_eq!(choose(&[0, 2, 4, 6, 8, 10]), Some(("1".into(), vec![0, 500, 2000])));
        assert_eq!(choose(&[5, 8, 10]), Some(("1".into(), vec![2000])));
        assert_eq!(choose(&[5, 8]), None);
    }

    #[test]
    fn a_segment_is_taken_where_it_beats_the_frames_that_it_has_a_part_of() {
        let mut index = index(&[], &[]);
        index.frames = vec![Frame { blocks: 8, length: 1000 }; 4];
        let half = GROUP as u64 / 2;
        let segments = [(0..3, 1500), (3..6, 100), (6..8, 1200)].map(|(halves, length)| {
            let extent = Extent { offset: halves.start, length, checksum: [0; 32].into() };
            SegmentEntry { gives: halves.start * half..halves.end * half, extent }
        });
        let choose = |missing: &[u32], seekable| {
            let need = Need { index: &index, lacks: |b| missing.contains(&b), seekable };
            Vec::from_iter(need.worthwhile(segments.to_vec()).iter().map(|s| s.extent.offset))
        };
        assert_eq!(choose(&[0, 8, 16, 24], true), [0, 3]);
        assert_eq!(choose(&[8], true), [3]);
        assert_eq!(choose(&[8, 24], false), [0, 3, 6]);
        assert!(choose(&[], false).is_empty());
    }
}
