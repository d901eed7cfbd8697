//! The image as it comes together in the idle slot, in any order.

use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::origin::Origin;
use crate::format::{BLOCK, GROUP_BLOCKS, Index, List, fingerprint, offset_of};
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::transfers::Writer;
use crate::{Error, Progress, sniff, superblock};

/// Every source of blocks offers them here, where they are checked against their fingerprints:
/// one by one if the whole list of those is known, and else in the groups that the index has.
pub(super) struct Assembly {
    pub index: Arc<Index>,
    pub slot: Arc<Slot>,
    pub progress: watch::Sender<Progress>,
    pub cancel: CancellationToken,
    fingerprints: Option<Arc<Vec<u64>>>,
    placed: FixedBitSet,
    missing: u32,
    /// The image's first blocks. They are written last, once the rest has been verified.
    head: Buffer,
    /// Blocks in a row, from `pending_at` on, that are yet to be written.
    pending: Buffer,
    pending_at: u64,
    writer: Writer,
}

impl Assembly {
    pub(super) fn new(
        index: Arc<Index>,
        slot: Arc<Slot>,
        progress: watch::Sender<Progress>,
        cancel: CancellationToken,
    ) -> Self {
        let mut head = Buffer::new(sniff::HEAD);
        head.length = index.header.size.min(sniff::HEAD as u64) as usize;
        Self {
            fingerprints: match &index.list {
                List::Here(fingerprints) => Some(fingerprints.clone()),
                List::InImage(_) => None,
            },
            placed: FixedBitSet::with_capacity(index.header.blocks() as usize),
            missing: index.header.blocks(),
            head,
            pending: Buffer::new(TRANSFER),
            pending_at: 0,
            writer: Writer::new(&slot, &progress),
            index,
            slot,
            progress,
            cancel,
        }
    }

    /// One for each block, if they are known.
    pub(super) fn fingerprints(&self) -> Option<Arc<Vec<u64>>> {
        self.fingerprints.clone()
    }

    /// Downloads them, unless they are known.
    pub(super) fn learn_fingerprints(&mut self, origin: &Origin) -> Result<Arc<Vec<u64>>, Error> {
        let known = self.fingerprints().map(Ok);
        let fingerprints = known.unwrap_or_else(|| origin.fingerprints(&self.index))?;
        Ok(self.fingerprints.insert(fingerprints).clone())
    }

    /// How many blocks are checked as one, and the fingerprint of each such unit.
    pub(super) fn units(&self) -> (u32, &[u64]) {
        match &self.fingerprints {
            Some(fingerprints) => (1, fingerprints),
            None => (GROUP_BLOCKS, &self.index.groups),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.missing == 0
    }

    pub(super) fn lacks(&self, block: u32) -> bool {
        block < self.index.header.blocks() && !self.placed.contains(block as usize)
    }

    pub(super) fn lacks_any(&self, mut blocks: Range<u32>) -> bool {
        blocks.any(|block| self.lacks(block))
    }

    pub(super) fn check_cancelled(&self) -> Result<(), Error> {
        if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Leaves blocks of the slot as they are, where `bytes`, read from `first` on, are right.
    pub(super) fn keep(&mut self, first: u32, bytes: &[u8]) {
        for (block, bytes) in self.split(first, bytes) {
            self.accept(block, bytes);
        }
    }

    /// Writes `bytes` as the blocks from `first` on, where those are missing and they are right.
    pub(super) fn offer(&mut self, first: u32, bytes: &[u8]) -> Result<(), Error> {
        for (block, bytes) in self.split(first, bytes) {
            let offset = offset_of(block);
            if let Some(bytes) = self.accept(block, bytes).filter(|_| offset >= sniff::HEAD as u64)
            {
                let length = self.pending.length;
                if length + bytes.len() > TRANSFER || self.pending_at + length as u64 != offset {
                    self.flush()?;
                    self.pending_at = offset;
                }
                self.pending.append(bytes);
            }
        }
        Ok(())
    }

    /// Ends the writes, and syncs. Returns the image's first bytes, unless they say that the image
    /// should be longer.
    pub(super) fn finish(mut self) -> Result<Buffer, Error> {
        self.flush()?;
        self.writer.finish()?;
        self.slot.sync()?;
        superblock::check_length(self.head.bytes(), self.index.header.size)?;
        Ok(self.head)
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.check_cancelled()?;
        if self.pending.length > 0 {
            self.writer.write(&mut self.pending, self.pending_at)?;
        }
        Ok(())
    }

    /// The units that start in `bytes`, each with its first block.
    fn split<'a>(
        &self,
        first: u32,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (u32, &'a [u8])> + use<'a> {
        let (unit, _) = self.units();
        let skipped = (unit - first % unit) % unit;
        let units = bytes.chunks(BLOCK).len().saturating_sub(skipped as usize);
        (0..units).step_by(unit as usize).map(move |number| {
            let number = skipped + number as u32;
            (first.saturating_add(number), &bytes[number as usize * BLOCK..])
        })
    }

    /// Counts the unit that `bytes` start with as placed, if it is wanted and right, and returns it.
    fn accept<'a>(&mut self, first: u32, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if !self.lacks(first) {
            return None;
        }
        let (unit, fingerprints) = self.units();
        let bytes = bytes.get(..self.index.header.length_of(first..first + unit))?;
        if fingerprint(bytes) != fingerprints[(first / unit) as usize] {
            return None;
        }
        let blocks = bytes.len().div_ceil(BLOCK);
        self.placed.insert_range(first as usize..first as usize + blocks);
        self.missing -= blocks as u32;
        if offset_of(first) < sniff::HEAD as u64 {
            let start = first as usize * BLOCK;
            self.head.space(start + bytes.len())[start..].copy_from_slice(bytes);
        }
        Some(bytes)
    }
}
