//! An old image, as far as a patch needs to know it.

use std::collections::{HashMap, HashSet};

use super::pool::{Pool, PoolBuilder};
use crate::format::{BLOCK, ZEROS, fingerprint};
use crate::pack::error::PackError;
use crate::pack::input::{ImageFile, Input};
use crate::pack::progress::Report;

pub(super) struct OldImage {
    /// One for each block.
    pub fingerprints: Vec<u64>,
    pub size: u64,
    /// The first block that has each fingerprint which the new image has too.
    shared: HashMap<u64, u32>,
    /// The fingerprints of the deflate streams in its other blocks.
    streams: HashSet<u64>,
}

impl OldImage {
    /// Also returns its blocks that the image with the fingerprints `new` does not have.
    pub(super) fn read(
        image: &ImageFile,
        new: &[u64],
        report: Report<'_>,
    ) -> Result<(Self, Pool), PackError> {
        let (wanted, zeros): (HashSet<_>, _) = (new.iter().collect(), fingerprint(&ZEROS[..BLOCK]));
        let (mut input, mut pool) = (Input::open(image)?, PoolBuilder::default());
        let (mut fingerprints, mut shared) = (Vec::new(), HashMap::new());
        while let Some(stride) = input.next()? {
            for block in stride.chunks(BLOCK) {
                let (number, print) = (fingerprints.len() as u32, fingerprint(block));
                fingerprints.push(print);
                if wanted.contains(&print) {
                    shared.entry(print).or_insert(number);
                } else if print != zeros {
                    pool.push(number, block);
                }
            }
            input.report(report);
        }
        let (pool, streams) = pool.finish();
        Ok((Self { fingerprints, size: input.length, shared, streams }, pool))
    }

    /// A block that has this fingerprint: `hint`, if that does.
    pub(super) fn find(&self, print: u64, hint: u32) -> Option<u32> {
        let is_there = self.fingerprints.get(hint as usize) == Some(&print);
        if is_there { Some(hint) } else { self.shared.get(&print).copied() }
    }

    pub(super) fn has_stream(&self, stream: &[u8]) -> bool {
        self.streams.contains(&fingerprint(stream))
    }
}
