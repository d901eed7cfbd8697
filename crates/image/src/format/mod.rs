//! The index and the patches, as docs/reference/index-format.md specifies them. No I/O of their own.

mod block;
mod fields;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod index;
mod segment;
#[cfg(test)]
mod tests;

pub use self::block::MAX_IMAGE;
pub(crate) use self::block::{BLOCK, MAX_FRAME_BLOCKS, ZEROS, fingerprint, offset_of};
pub(crate) use self::index::{
    Frame, HEADER, Header, Index, MAX_PATCHES, Patch, Sample, SegmentEntry,
};
pub(crate) use self::segment::{MAX_PREFIX_BLOCKS, MAX_SEGMENT_BLOCKS, Segment};
