//! From the decoder into the slot: one block is decoded while the one before is written.

use std::sync::Arc;

use osupgrade_catalog::Checksum;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::decode::Decoder;
use crate::hash::Hasher;
use crate::slot::{BLOCK, Block, Slot};
use crate::{Error, Progress, Staged, sniff, spawn};

/// How far past the slot's end an image is decoded, only to be able to say how large it is.
const OVERRUN: u64 = 64 << 20;

struct Blocks {
    decoder: Decoder,
    /// None for a raw image, whose digest is its checksum.
    hasher: Option<Hasher>,
    length: u64,
    ended: bool,
}

impl Blocks {
    fn next(&mut self, block: &mut Block) -> Result<(), Error> {
        let wanted = match self.length {
            0 => sniff::HEAD,
            length => BLOCK - (length % BLOCK as u64) as usize,
        };
        block.length = if self.ended { 0 } else { self.decoder.fill(block.space(wanted))? };
        self.ended = block.length < wanted;
        self.length += block.length as u64;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(block.bytes());
        }
        Ok(())
    }
}

/// Writes the whole image and syncs it. Every write has ended by the time this returns.
///
/// The slot's head is erased first, and the image's goes in last, once the checksum has matched.
/// Until then the slot has no file system, even to a bootloader that has lost its variables.
pub(crate) async fn write(
    decoder: Decoder,
    checksum: Checksum,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<Staged, Error> {
    let hasher = (!decoder.is_raw()).then(Hasher::new);
    let mut blocks = Blocks { decoder, hasher, length: 0, ended: false };
    let (mut head, mut full, mut spare) = (Block::new(), Block::new(), Block::new());
    (blocks, head) = spawn(move || blocks.next(&mut head).map(|()| (blocks, head))).await?;
    erase_head(slot).await?;

    let mut offset = blocks.length;
    while !blocks.ended || offset < blocks.length {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let fits = blocks.length <= slot.capacity;
        if !fits && (blocks.ended || blocks.length > slot.capacity + OVERRUN) {
            slot.check_fit(blocks.length, blocks.ended)?;
        }
        let decoding = spawn(move || blocks.next(&mut spare).map(|()| (blocks, spare)));
        if fits {
            let slot = slot.clone();
            full = spawn(move || slot.write(&full, offset).map(|()| full)).await?;
            offset += full.length as u64;
            progress.send_modify(|progress| progress.written = offset);
        }
        spare = full;
        (blocks, full) = decoding.await?;
    }
    slot.check_fit(blocks.length, true)?;
    let slot = slot.clone();
    spawn(move || {
        slot.sync()?;
        slot.write(&head, 0)?;
        slot.sync()
    })
    .await?;
    Ok(Staged { digest: blocks.hasher.map_or(checksum, Hasher::finish), length: blocks.length })
}

pub(crate) async fn erase_head(slot: &Arc<Slot>) -> Result<(), Error> {
    let slot = slot.clone();
    let mut zeros = Block::new();
    zeros.length = slot.capacity.min(sniff::HEAD as u64) as usize;
    spawn(move || slot.write(&zeros, 0).and_then(|()| slot.sync())).await
}
