//! From the decoder into the slot. One thread decodes, the next hashes, and the last ones write.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use osupgrade_catalog::{Checksum, DigestSource, StagedPart};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::decode::Decoder;
use crate::section::{Digest, Section};
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::transfers::Writer;
use crate::verify::Unsealed;
use crate::{Error, Progress, sniff};

/// How far past the slot's end an image is decoded, only to be able to say how large it is.
const OVERRUN: u64 = 64 << 20;
/// How many transfers the decoder may be ahead of the hash.
const AHEAD: usize = 4;

/// Erases the slot's head, writes the image without its head, and syncs. Every write has
/// ended by the time this returns.
pub(crate) async fn write(
    mut decoder: Decoder,
    checksum: Checksum,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(StagedPart, Unsealed), Error> {
    let (slot, progress, cancel) = (slot.clone(), progress.clone(), cancel.clone());
    spawn(move || {
        let mut head = Buffer::new(sniff::HEAD);
        head.length = decoder.fill(head.space(sniff::HEAD))?;
        // The digest of a raw image is its checksum.
        let mut digest = (!decoder.is_raw()).then(Digest::new);
        digest.iter_mut().for_each(|digest| digest.update(head.bytes()));
        slot.erase_head()?;

        let ((pass_on, full), (give_back, empty)) = (channel(), channel());
        let writer = Writer::new(&slot, &progress);
        let length = std::thread::scope(|scope| {
            let storing = scope.spawn(|| store(full, give_back, digest.as_mut(), writer));
            let decoded = decode(decoder, head.length, empty, pass_on, &slot, &cancel);
            storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(decoded)
        })?;
        slot.check_fit(length, true)?;
        slot.sync()?;
        let raw = || (checksum, vec![Section::new(0..length, checksum)]);
        let (digest, sections) = digest.map_or_else(raw, Digest::finish);
        Ok((
            StagedPart { digest, size: length, source: DigestSource::File },
            Unsealed { head, sections },
        ))
    })
    .await
}

/// Passes on what follows the head, each buffer with its offset. Returns the image's length.
fn decode(
    mut decoder: Decoder,
    head_length: usize,
    empty: Receiver<Buffer>,
    pass_on: Sender<(Buffer, u64)>,
    slot: &Slot,
    cancel: &CancellationToken,
) -> Result<u64, Error> {
    let mut spare = Vec::from_iter((0..AHEAD).map(|_| Buffer::new(TRANSFER)));
    let (mut length, mut ended) = (head_length as u64, head_length < sniff::HEAD);
    while !ended {
        // No buffer comes back once `store` has failed, and its error is the one that is reported.
        let buffer = spare.pop().or_else(|| empty.recv().ok());
        let mut buffer = buffer.filter(|_| !cancel.is_cancelled()).ok_or(Error::Cancelled)?;
        let (offset, wanted) = (length, TRANSFER - (length % TRANSFER as u64) as usize);
        buffer.length = decoder.fill(buffer.space(wanted))?;
        (length, ended) = (length + buffer.length as u64, buffer.length < wanted);
        if length <= slot.capacity && buffer.length > 0 {
            let _ = pass_on.send((buffer, offset));
        } else if length <= slot.capacity + OVERRUN {
            spare.push(buffer);
        } else {
            slot.check_fit(length, ended)?;
        }
    }
    Ok(length)
}

fn store(
    full: Receiver<(Buffer, u64)>,
    give_back: Sender<Buffer>,
    mut digest: Option<&mut Digest>,
    mut writer: Writer,
) -> Result<(), Error> {
    for (mut buffer, offset) in full {
        digest.iter_mut().for_each(|digest| digest.update(buffer.bytes()));
        writer.write(&mut buffer, offset)?;
        let _ = give_back.send(buffer);
    }
    writer.finish()
}
