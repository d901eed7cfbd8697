//! The places that blocks come from.

mod finder;
mod frames;
mod patch;
mod patch_file;
mod peers;
mod slots;

pub(super) use self::frames::Frames;
pub(super) use self::patch::Patch;
pub(super) use self::patch_file::PatchFile;
pub(super) use self::peers::Peers;
pub(super) use self::slots::{IdleSlot, RunningSlot};
use super::assembly::Assembly;
use crate::Error;
use crate::format::{BLOCK, ZEROS, fingerprint};

pub(super) trait BlockSource: Send {
    /// Offers what it has of the blocks that are missing. It may block, and need not be right: the
    /// next source gets what is left. An error ends the staging.
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error>;
}

pub(super) struct Zeros;

impl BlockSource for Zeros {
    fn fill(&self, assembly: &mut Assembly) -> Result<(), Error> {
        let (unit, _) = assembly.units();
        let zeros = &ZEROS[..unit as usize * BLOCK];
        let print = fingerprint(zeros);
        for first in (0..assembly.index.header.blocks()).step_by(unit as usize) {
            if assembly.units().1[(first / unit) as usize] == print {
                assembly.offer(first, zeros)?;
            }
        }
        Ok(())
    }
}
