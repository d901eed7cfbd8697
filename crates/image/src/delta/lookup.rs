//! Getting an index, and checking it against the catalog, the slot and the server.

use std::io::{self, Read};
use std::sync::Arc;

use osupgrade_catalog::{IndexLink, Part};
use osupgrade_fetch::{Client, Download};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::feed::Feed;
use crate::format::{HEADER, Header, Index};
use crate::retry::{Persistent, Retry};
use crate::slot::{Room, Slot};
use crate::{Error, IndexError, Progress};

/// Above the largest index of the largest image.
const MAX_INDEX: u64 = 256 << 20;

/// The preflight. It reads only the index's header, whose checksum cannot be checked by itself.
/// That is safe, since a wrong header can only make us refuse.
pub(crate) async fn probe(
    client: &Client,
    source: &Part,
    link: &IndexLink,
    slot: &Room,
) -> Result<(), Error> {
    let download = client.download(&link.url, link.checksum)?;
    let mut download = Persistent::new(download, Retry::WhileAdvancing, watch::Sender::default());
    let header = Header::read(&download.piece(0..HEADER as u64).await?[..])?;
    admit(&header, source, slot)
}

pub(super) async fn index(
    client: &Client,
    source: &Part,
    link: &IndexLink,
    slot: &Arc<Slot>,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<Index, Error> {
    let download = client.download(&link.url, link.checksum)?.known_to_exist();
    let download = Persistent::new(download, Retry::Always, progress.clone());
    let (input, _running) = Feed { download, checksum: link.checksum }.start(cancel);
    let (source, slot) = (source.clone(), slot.room());
    // It is parsed as it arrives, so that it is never in memory twice.
    let read = spawn(move || {
        let mut input = input.take(MAX_INDEX);
        let index = Header::read(&mut input).and_then(|header| {
            admit(&header, &source, &slot)?;
            Index::read(header, &mut input)
        });
        if let Err(
            Error::Index(IndexError::NotAnIndex)
            | Error::Download(_)
            | Error::ChecksumMismatch { .. },
        ) = index
        {
            return index;
        }
        // Read to the end, where the checksum is checked. Until then, neither the index nor an
        // error in it can be believed.
        io::copy(&mut input, &mut io::sink())
            .map_err(|error| error.downcast().unwrap_or_else(Error::Read))?;
        match input.limit() {
            0 => Err(IndexError::Damaged(format!("it has over {MAX_INDEX} bytes")).into()),
            _ => index,
        }
    });
    read.await.map_err(|error| match error {
        Error::ChecksumMismatch { expected, actual, .. } => {
            IndexError::Checksum { expected, actual }.into()
        }
        error => error,
    })
}

/// Asks for the image's first byte, to learn the file's length and whether the server honours
/// ranges. The download that it returns remembers both.
pub(super) async fn reach_image(
    client: &Client,
    source: &Part,
    index: &Index,
    progress: &watch::Sender<Progress>,
) -> Result<Download, Error> {
    let download = client.download(&source.url, source.checksum)?.known_to_exist();
    let mut download = Persistent::new(download, Retry::Always, progress.clone());
    download.piece(0..1).await?;
    let (remote, expected) = (download.remote(), index.file_length());
    match remote.length {
        Some(actual) if actual != expected => Err(IndexError::Length { expected, actual }.into()),
        _ => Ok(download.fork()),
    }
}

fn admit(header: &Header, source: &Part, slot: &Room) -> Result<(), Error> {
    if header.checksum != source.checksum {
        return Err(IndexError::OtherImage(header.checksum).into());
    }
    slot.check_fit(header.size, true)
}
