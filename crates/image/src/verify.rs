//! Reading a slot back.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::hash::Hasher;
use crate::slot::{Access, BLOCK, Block, Slot};
use crate::{Error, Phase, Progress, Staged, spawn};

/// Checks that a slot still holds what was staged there.
pub async fn verify(
    slot: &Path,
    staged: &Staged,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    read_back(&Arc::new(Slot::open(slot, Access::Read)?), staged, progress, cancel).await
}

/// One block is read while the one before is hashed.
pub(crate) async fn read_back(
    slot: &Arc<Slot>,
    staged: &Staged,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    let differs = || Error::SlotDiffers { slot: slot.path.clone() };
    if staged.length > slot.capacity {
        return Err(differs());
    }
    progress.send_modify(|progress| {
        progress.phase = Phase::Verifying;
        progress.written = staged.length;
        progress.verified = 0;
    });
    let mut hasher = Hasher::new();
    let (mut full, mut spare) = (Block::new(), Block::new());
    let mut offset = 0;
    while offset < staged.length || full.length > 0 {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let length = (staged.length - offset).min(BLOCK as u64);
        let hashing = spawn(move || {
            hasher.update(full.bytes());
            Ok((hasher, full))
        });
        let slot = slot.clone();
        full =
            spawn(move || slot.read(&mut spare, offset, length as usize).map(|()| spare)).await?;
        (hasher, spare) = hashing.await?;
        progress.send_modify(|progress| progress.verified = offset);
        offset += length;
    }
    if hasher.finish() == staged.digest { Ok(()) } else { Err(differs()) }
}
