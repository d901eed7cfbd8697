//! The index and the patches, as docs/reference/index-format.md specifies them. No I/O of their own.

mod block;
pub(crate) mod deflate;
mod diff;
mod extent;
mod fields;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod index;
mod patch;
pub(crate) mod patch_file;
mod segment;
#[cfg(test)]
pub(crate) mod tests;

pub use self::block::MAX_IMAGE;
pub(crate) use self::block::{BLOCK, GROUP, GROUP_BLOCKS, MAX_FRAME_BLOCKS, SECTION, ZEROS};
pub(crate) use self::block::{fingerprint, groups_around, offset_of};
pub(crate) use self::diff::{Diff, Match};
pub(crate) use self::extent::{Extent, skippable_header};
pub(crate) use self::index::{FORMAT, Frame, HEADER, Header, Index, List, MAX_PATCHES};
pub(crate) use self::patch::{Patch, Sample, SegmentEntry, TableRow};
pub(crate) use self::segment::{Excerpt, MAX_EXCERPTS, MAX_NEW, MAX_OLD, MAX_PIECES};
pub(crate) use self::segment::{Piece, Segment};
