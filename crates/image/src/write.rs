//! From the decoder into the slot. One transfer is decoded while the one before is written and
//! hashed.

use std::sync::Arc;

use osupgrade_catalog::{Checksum, DigestSource, StagedPart};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::decode::Decoder;
use crate::hash::Hasher;
use crate::slot::{Buffer, Slot, TRANSFER};
use crate::{Error, Progress, sniff};

/// How far past the slot's end an image is decoded, only to be able to say how large it is.
const OVERRUN: u64 = 64 << 20;

struct Transfers {
    decoder: Decoder,
    length: u64,
    ended: bool,
}

impl Transfers {
    /// Starts to fill the buffer: with the head first, and from then on up to a boundary.
    fn next(mut self, mut buffer: Buffer) -> impl Future<Output = Result<(Self, Buffer), Error>> {
        spawn(move || {
            let wanted = match self.length {
                0 => sniff::HEAD,
                length => TRANSFER - (length % TRANSFER as u64) as usize,
            };
            buffer.length = if self.ended { 0 } else { self.decoder.fill(buffer.space(wanted))? };
            self.ended = buffer.length < wanted;
            self.length += buffer.length as u64;
            Ok((self, buffer))
        })
    }
}

/// Erases the slot's head, writes the image without its head, and syncs. Returns the image's head.
/// Every write has ended by the time this returns.
pub(crate) async fn write(
    decoder: Decoder,
    checksum: Checksum,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(StagedPart, Buffer), Error> {
    // The digest of a raw image is its checksum.
    let mut hasher = (!decoder.is_raw()).then(Hasher::new);
    let image = Transfers { decoder, length: 0, ended: false };
    let (mut image, head) = image.next(Buffer::new(sniff::HEAD)).await?;
    hasher.iter_mut().for_each(|hasher| hasher.update(head.bytes()));
    on(slot, Slot::erase_head).await?;

    let (mut full, mut spare) = (Buffer::new(TRANSFER), Buffer::new(TRANSFER));
    let mut offset = image.length;
    while !image.ended || offset < image.length {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let fits = image.length <= slot.capacity;
        if !fits && (image.ended || image.length > slot.capacity + OVERRUN) {
            slot.check_fit(image.length, image.ended)?;
        }
        let decoding = image.next(spare);
        if fits {
            let length = full.length as u64;
            (hasher, full) = write_and_hash(slot, full, offset, hasher).await?;
            offset += length;
            progress.send_modify(|progress| progress.written += length);
        }
        spare = full;
        (image, full) = decoding.await?;
    }
    slot.check_fit(image.length, true)?;
    on(slot, Slot::sync).await?;
    let digest = hasher.map_or(checksum, Hasher::finish);
    Ok((StagedPart { digest, size: image.length, source: DigestSource::File }, head))
}

/// Writes and hashes a buffer on two threads at once. Gives back the hasher and the buffer.
async fn write_and_hash(
    slot: &Arc<Slot>,
    buffer: Buffer,
    offset: u64,
    mut hasher: Option<Hasher>,
) -> Result<(Option<Hasher>, Buffer), Error> {
    let buffer = Arc::new(buffer);
    let (hashed, written) = (buffer.clone(), buffer.clone());
    let hashing = spawn(move || {
        hasher.iter_mut().for_each(|hasher| hasher.update(hashed.bytes()));
        Ok(hasher)
    });
    on(slot, move |slot| slot.write(&written, offset)).await?;
    let hasher = hashing.await?;
    Ok((hasher, Arc::into_inner(buffer).unwrap_or_else(|| Buffer::new(TRANSFER))))
}

async fn on(
    slot: &Arc<Slot>,
    work: impl FnOnce(&Slot) -> Result<(), Error> + Send + 'static,
) -> Result<(), Error> {
    let slot = slot.clone();
    spawn(move || work(&slot)).await
}
