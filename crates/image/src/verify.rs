//! Reading a slot back.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::section::Section;
use crate::slot::{Buffer, Slot};
use crate::transfers::{Reader, transfers};
use crate::workers::Workers;
use crate::{Error, Phase, Progress};

/// An image that is in its slot but for its head.
pub(crate) struct Unsealed {
    pub head: Buffer,
    /// They cover the image, in order. The first one has all of the head.
    pub sections: Vec<Section>,
}

pub(crate) async fn read_back(
    slot: &Arc<Slot>,
    sections: Vec<Section>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    let start = sections.first().map_or(0, |first| first.bytes.start);
    let end = sections.last().map_or(0, |last| last.bytes.end);
    if end > slot.capacity {
        return Err(slot.differs());
    }
    progress.send_modify(|progress| {
        (progress.phase, progress.read, progress.read_total) = (Phase::Verifying, start, end);
        progress.reusing = false;
    });
    let (slot, progress, cancel) = (slot.clone(), progress.clone(), cancel.clone());
    spawn(move || {
        // One core hashes more slowly than most disks read.
        let mut lanes = Workers::new(2, move |part| check(part, &slot, &progress, &cancel));
        sections.into_iter().for_each(|section| lanes.give(section));
        std::iter::from_fn(|| lanes.take()).collect()
    })
    .await
}

fn check(
    mut section: Section,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    let mut reader = Reader::new(slot, transfers(section.bytes.clone()));
    for range in transfers(section.bytes.clone()) {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        section.take(reader.next()?);
        progress.send_modify(|progress| progress.read += range.end - range.start);
    }
    if section.passes() { Ok(()) } else { Err(slot.differs()) }
}

/// Verifies a slot that has all of an image but its head, and only then writes that. So a slot that
/// has a superblock never holds half a system.
pub(crate) async fn seal(
    slot: &Arc<Slot>,
    Unsealed { head, mut sections }: Unsealed,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    if let Some(first) = sections.first_mut() {
        first.take(head.bytes());
    }
    read_back(slot, sections, progress, cancel).await?;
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
