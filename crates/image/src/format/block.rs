//! Blocks, and the limits that are counted in them.

use twox_hash::XxHash3_64;

/// The unit of reuse. File systems start each file on such a boundary.
pub(crate) const BLOCK: usize = 4096;
pub(crate) const ZEROS: [u8; BLOCK] = [0; BLOCK];
/// The largest image that has an index, which takes an agent 3 MiB of memory for each GiB.
pub const MAX_IMAGE: u64 = 32 << 30;
pub(crate) const MAX_FRAME_BLOCKS: u32 = 256;

/// Finds and checks blocks quickly, but is no defence against forgery: the image's digest is.
pub(crate) fn fingerprint(block: &[u8]) -> u64 {
    XxHash3_64::oneshot(block)
}

pub(crate) fn offset_of(block: u32) -> u64 {
    u64::from(block) * BLOCK as u64
}

/// The most that zstd makes of so many blocks, and room for a segment's lists.
pub(super) const fn packed_limit(blocks: u32) -> u32 {
    blocks * BLOCK as u32 + (64 << 10)
}
