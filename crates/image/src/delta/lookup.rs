//! Getting an index, and checking it against the catalog, the slot and the server.

use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;

use osupgrade_catalog::{IndexLink, Part};
use osupgrade_fetch::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Site;
use super::origin::Origin;
use crate::blocking::spawn;
use crate::feed::Feed;
use crate::format::{HEADER, Header, Index};
use crate::retry::{Persistent, Retry};
use crate::slot::Room;
use crate::{Error, IndexError, Progress};

/// Above the largest index of the largest image.
const MAX_INDEX: u64 = 256 << 20;

pub(super) struct Lookup<'a> {
    pub client: &'a Client,
    pub source: &'a Part,
    pub link: &'a IndexLink,
    pub retry: Retry,
    pub progress: &'a watch::Sender<Progress>,
    pub cancel: &'a CancellationToken,
}

/// Writes what is read through it to `copy`.
struct Tee<R, W> {
    input: R,
    copy: W,
}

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
    admit(&header, source, Some(slot))
}

/// Reads an index only to offer it to peers, as after a restart.
pub(crate) async fn share(
    client: &Client,
    source: &Part,
    link: &IndexLink,
    site: &Site,
) -> Result<(), Error> {
    let (progress, cancel) = (&watch::Sender::default(), &CancellationToken::new());
    let lookup = Lookup { client, source, link, retry: Retry::WhileAdvancing, progress, cancel };
    lookup.index(None, Some(site)).await.map(drop)
}

impl Lookup<'_> {
    /// The index of an image that fits `slot`. In a site, it comes from a peer if one has it, and is
    /// kept for the others.
    pub(super) async fn index(
        &self,
        slot: Option<Room>,
        site: Option<&Site>,
    ) -> Result<Index, Error> {
        let Some(site) = site else { return Ok(self.download(slot, io::sink()).await?.0) };
        let asked = self.cancel.run_until_cancelled(site.index(self.link.checksum)).await;
        let (index, bytes) = match asked.ok_or(Error::Cancelled)? {
            None => self.download(slot, Vec::new()).await?,
            Some(bytes) => {
                self.progress.send_modify(|progress| progress.from_peers += bytes.len() as u64);
                let mut input = &bytes[..];
                let header = Header::read(&mut input)?;
                admit(&header, self.source, slot.as_ref())?;
                (Index::read(header, input)?, bytes)
            }
        };
        site.indexes.insert(self.link.checksum, &index, bytes);
        Ok(index)
    }

    /// The index's bytes go to `copy`, which is given back.
    async fn download<W: Write + Send + 'static>(
        &self,
        slot: Option<Room>,
        copy: W,
    ) -> Result<(Index, W), Error> {
        let IndexLink { url, checksum, .. } = self.link;
        let download = self.client.download(url, *checksum)?.known_to_exist();
        let download = Persistent::new(download, self.retry, self.progress.clone());
        let (input, _running) = Feed { download, checksum: *checksum }.start(self.cancel);
        let source = self.source.clone();
        // It is parsed as it arrives, so that it is never in memory twice.
        let read = spawn(move || {
            let mut input = BufReader::new(Tee { input: input.take(MAX_INDEX), copy });
            let index = Header::read(&mut input).and_then(|header| {
                admit(&header, &source, slot.as_ref())?;
                Index::read(header, &mut input)
            });
            if let Err(
                error @ (Error::Index(IndexError::NotAnIndex)
                | Error::Download(_)
                | Error::ChecksumMismatch { .. }),
            ) = index
            {
                return Err(error);
            }
            // Read to the end, where the checksum is checked. Until then, neither the index nor an
            // error in it can be believed.
            io::copy(&mut input, &mut io::sink())
                .map_err(|error| error.downcast().unwrap_or_else(Error::Read))?;
            let Tee { input, copy } = input.into_inner();
            match input.limit() {
                0 => Err(IndexError::Damaged(format!("it has over {MAX_INDEX} bytes")).into()),
                _ => Ok((index?, copy)),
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
    /// ranges.
    pub(super) async fn origin(&self, index: &Index) -> Result<Arc<Origin>, Error> {
        let download = self.client.download(&self.source.url, self.source.checksum)?;
        let mut image =
            Persistent::new(download.known_to_exist(), self.retry, self.progress.clone());
        self.cancel.run_until_cancelled(image.piece(0..1)).await.ok_or(Error::Cancelled)??;
        let expected = index.file_length();
        if let Some(actual) = image.remote().length.filter(|actual| *actual != expected) {
            return Err(IndexError::Length { expected, actual }.into());
        }
        Origin::new(self, image).map(Arc::new)
    }
}

fn admit(header: &Header, source: &Part, slot: Option<&Room>) -> Result<(), Error> {
    if header.checksum != source.checksum {
        return Err(IndexError::OtherImage(header.checksum).into());
    }
    slot.map_or(Ok(()), |slot| slot.check_fit(header.size, true))
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.copy.write_all(&buffer[..length]).map(|()| length)
    }
}
