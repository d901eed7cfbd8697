//! Blocks, and the limits that are counted in them.

use std::ops::Range;

use twox_hash::XxHash3_64;

/// The unit of reuse. File systems start each file on such a boundary.
pub(crate) const BLOCK: usize = 4096;
/// The index has a fingerprint for each group of this many blocks.
pub(crate) const GROUP_BLOCKS: u32 = 8;
pub(crate) const GROUP: usize = GROUP_BLOCKS as usize * BLOCK;
pub(crate) static ZEROS: [u8; GROUP] = [0; GROUP];
/// The index has a SHA-256 for each section of this many bytes.
pub(crate) const SECTION: u64 = 32 << 20;
/// The largest image that has an index, which takes an agent 3 MiB of memory for each GiB.
pub const MAX_IMAGE: u64 = 32 << 30;
pub(crate) const MAX_FRAME_BLOCKS: u32 = 256;

/// Finds and checks blocks quickly, but is no defence against forgery: the image's digest is.
pub(crate) fn fingerprint(block: &[u8]) -> u64 {
    XxHash3_64::oneshot(block)
}

/// The blocks of all the groups that these bytes of an image lie in.
pub(crate) fn groups_around(bytes: &Range<u64>) -> Range<u32> {
    let [start, end] = [bytes.start / GROUP as u64, bytes.end.div_ceil(GROUP as u64)];
    start as u32 * GROUP_BLOCKS..end as u32 * GROUP_BLOCKS
}

pub(crate) fn offset_of(block: u32) -> u64 {
    u64::from(block) * BLOCK as u64
}

/// The most that zstd makes of so many blocks, and room for a segment's lists.
pub(super) const fn packed_limit(blocks: u32) -> u32 {
    blocks * BLOCK as u32 + (64 << 10)
}
