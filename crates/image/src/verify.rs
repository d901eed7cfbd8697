//! Reading a slot back.

use std::ops::Range;
use std::sync::Arc;

use osupgrade_catalog::Checksum;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::hash::Hasher;
use crate::slot::{Buffer, Slot};
use crate::transfers::{Reader, transfers};
use crate::workers::Workers;
use crate::{Error, Phase, Progress};

/// A part of an image that can be verified without the others.
pub(crate) struct Section {
    pub bytes: Range<u64>,
    /// Given those bytes too, it comes to `checksum`.
    pub hasher: Hasher,
    pub checksum: Checksum,
}

/// An image that is in its slot but for its head.
pub(crate) struct Unsealed {
    pub head: Buffer,
    /// They cover the image, in order. The first one has all of the head.
    pub sections: Vec<Section>,
}

impl Section {
    pub(crate) fn new(bytes: Range<u64>, checksum: Checksum) -> Self {
        Self { bytes, hasher: Hasher::new(), checksum }
    }
}

pub(crate) async fn read_back(
    slot: &Arc<Slot>,
    mut sections: Vec<Section>,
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
        let mut lanes = Workers::new(2, move |part| check(part, &slot, &progress, &cancel));
        // One core hashes more slowly than most disks read, so each of two takes a half.
        let mut second = sections.split_off(sections.len().div_ceil(2)).into_iter();
        for section in sections {
            lanes.give(section);
            second.next().into_iter().for_each(|section| lanes.give(section));
        }
        std::iter::from_fn(|| lanes.take()).collect()
    })
    .await
}

fn check(
    Section { bytes, mut hasher, checksum }: Section,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    let mut reader = Reader::new(slot, transfers(bytes.clone()));
    for range in transfers(bytes) {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        hasher.update(reader.next()?);
        progress.send_modify(|progress| progress.read += range.end - range.start);
    }
    if hasher.finish() == checksum { Ok(()) } else { Err(slot.differs()) }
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
        first.hasher.update(head.bytes());
        first.bytes.start = head.length as u64;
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
