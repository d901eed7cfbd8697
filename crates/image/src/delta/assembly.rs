//! The image as it comes together in the idle slot, block by block and in any order.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::format::{BLOCK, Index, fingerprint, offset_of};
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::{Error, Progress, sniff, superblock};

/// Every source of blocks offers them here, where each is checked against its fingerprint.
pub(super) struct Assembly {
    pub index: Arc<Index>,
    pub slot: Arc<Slot>,
    pub progress: watch::Sender<Progress>,
    pub cancel: CancellationToken,
    placed: FixedBitSet,
    missing: u32,
    /// The image's first blocks. They are written last, once the rest has been verified.
    head: Buffer,
    /// Blocks in a row, from `pending_at` on, that are yet to be written.
    pending: Buffer,
    pending_at: u64,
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
        let (placed, missing) =
            (FixedBitSet::with_capacity(index.fingerprints.len()), index.header.blocks());
        let pending = Buffer::new(TRANSFER);
        Self { index, slot, progress, cancel, placed, missing, head, pending, pending_at: 0 }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.missing == 0
    }

    pub(super) fn lacks(&self, block: u32) -> bool {
        block < self.index.header.blocks() && !self.placed.contains(block as usize)
    }

    pub(super) fn check_cancelled(&self) -> Result<(), Error> {
        if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Leaves a block of the slot as it is, if `bytes`, read from there, are right.
    pub(super) fn keep(&mut self, block: u32, bytes: &[u8]) {
        self.accept(block, bytes);
    }

    /// Writes a block, unless it is there already or `bytes` are wrong.
    pub(super) fn offer(&mut self, block: u32, bytes: &[u8]) -> Result<(), Error> {
        let offset = offset_of(block);
        let Some(bytes) = self.accept(block, bytes).filter(|_| offset >= sniff::HEAD as u64) else {
            return Ok(());
        };
        let length = self.pending.length;
        if length == TRANSFER || self.pending_at + length as u64 != offset {
            self.flush()?;
            self.pending_at = offset;
        }
        self.pending.append(bytes);
        Ok(())
    }

    /// Offers `bytes` as the blocks from `first` on.
    pub(super) fn offer_all(&mut self, first: u32, bytes: &[u8]) -> Result<(), Error> {
        bytes.chunks(BLOCK).zip(first..).try_for_each(|(bytes, block)| self.offer(block, bytes))
    }

    pub(super) fn flush(&mut self) -> Result<(), Error> {
        self.check_cancelled()?;
        if self.pending.length > 0 {
            self.slot.write(&self.pending, self.pending_at)?;
            let written = std::mem::take(&mut self.pending.length) as u64;
            self.progress.send_modify(|progress| progress.written += written);
        }
        Ok(())
    }

    /// The image's first bytes, unless they say that the image should be longer.
    pub(super) fn into_head(self) -> Result<Buffer, Error> {
        superblock::check_length(self.head.bytes(), self.index.header.size)?;
        Ok(self.head)
    }

    /// Counts a block as placed if it is wanted and right, and returns the image's part of it.
    fn accept<'a>(&mut self, block: u32, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if !self.lacks(block) {
            return None;
        }
        let bytes = bytes.get(..self.index.header.length_of(block..block + 1))?;
        if fingerprint(bytes) != self.index.fingerprints[block as usize] {
            return None;
        }
        self.placed.insert(block as usize);
        self.missing -= 1;
        if offset_of(block) < sniff::HEAD as u64 {
            let start = block as usize * BLOCK;
            self.head.space(start + bytes.len())[start..].copy_from_slice(bytes);
        }
        Some(bytes)
    }
}
