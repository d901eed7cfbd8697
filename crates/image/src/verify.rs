//! Reading a slot back.

use std::sync::Arc;

use osupgrade_catalog::StagedPart;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::hash::Hasher;
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::{Error, Phase, Progress};

/// `head` stands in for the slot's first bytes, which are yet to be written.
pub(crate) async fn read_back(
    slot: &Arc<Slot>,
    head: &[u8],
    staged: &StagedPart,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    if staged.size > slot.capacity {
        return Err(slot.differs());
    }
    progress.send_modify(|progress| {
        (progress.phase, progress.read, progress.read_total) = (Phase::Verifying, 0, staged.size);
        progress.reusing = false;
    });
    let mut hasher = Hasher::new();
    hasher.update(head);
    let (mut full, mut spare) = (Buffer::new(TRANSFER), Buffer::new(TRANSFER));
    let mut offset = head.len() as u64;
    // One transfer is read while the one before is hashed.
    while offset < staged.size || full.length > 0 {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let length = (staged.size - offset).min(TRANSFER as u64);
        let hashing = spawn(move || {
            hasher.update(full.bytes());
            Ok((hasher, full))
        });
        let slot = slot.clone();
        full =
            spawn(move || slot.read(&mut spare, offset, length as usize).map(|()| spare)).await?;
        (hasher, spare) = hashing.await?;
        progress.send_modify(|progress| progress.read = offset);
        offset += length;
    }
    if hasher.finish() == staged.digest { Ok(()) } else { Err(slot.differs()) }
}

/// Verifies a slot that has all of an image but its head, and only then writes that. So a slot that
/// has a superblock never holds half a system.
pub(crate) async fn seal(
    slot: &Arc<Slot>,
    head: Buffer,
    staged: &StagedPart,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    read_back(slot, head.bytes(), staged, progress, cancel).await?;
    progress.send_modify(|progress| progress.written += head.length as u64);
    let slot = slot.clone();
    spawn(move || {
        slot.write(&head, 0)?;
        slot.sync()?;
        let mut found = Buffer::new(head.length);
        let read = slot.read(&mut found, 0, head.length);
        if read.is_ok() && found.bytes() == head.bytes() {
            return Ok(());
        }
        // A disk that has just failed may refuse this too; the first error says more.
        let _ = slot.erase_head();
        read.and(Err(slot.differs()))
    })
    .await
}
