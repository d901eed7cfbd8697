//! The server that has the packed image.

use std::io::{self, BufReader, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use osupgrade_catalog::{beside, parse_url};
use osupgrade_fetch::{Client, Download, Error as FetchError};
use url::Url;

use super::lookup::Lookup;
use super::pieces::{Pieces, RemoteFile};
use crate::format::patch_file::PatchFile;
use crate::format::{Index, List};
use crate::hash::Hasher;
use crate::retry::{Persistent, Retry};
use crate::transfers::transfers;
use crate::{Error, IndexError};

pub(super) struct Origin {
    pub image: RemoteFile,
    /// It remembers whether a mirror serves the image.
    image_download: Download,
    client: Client,
    index_url: Url,
}

/// Pieces, as one stream.
struct Joined {
    pieces: Pieces,
    current: Cursor<Vec<u8>>,
    hasher: Hasher,
}

impl Origin {
    /// `image` has had its first answer.
    pub(super) fn new(lookup: &Lookup<'_>, image: Persistent) -> Result<Self, Error> {
        let Lookup { client, link, cancel, .. } = *lookup;
        let index_url = parse_url(&link.url).map_err(|error| FetchError::new(&link.url, error))?;
        let (seekable, image_download) = (image.remote().seekable, image.download().fork());
        let image = RemoteFile::new(image, seekable, cancel.clone());
        Ok(Self { image, image_download, client: client.clone(), index_url })
    }

    /// The fingerprint of each block. This blocks.
    pub(super) fn fingerprints(&self, index: &Index) -> Result<Arc<Vec<u64>>, Error> {
        let extent = match &index.list {
            List::Here(fingerprints) => return Ok(fingerprints.clone()),
            List::InImage(extent) => extent,
        };
        let ranges: Vec<Range<u64>> = transfers(extent.bytes()).collect();
        let (pieces, current) = (self.image.pieces(&ranges, 1), Cursor::default());
        let mut list = Joined { pieces, current, hasher: Hasher::new() };
        let fingerprints = match List::read(&index.header, BufReader::new(&mut list)) {
            Err(error @ (Error::Download(_) | Error::Cancelled)) => return Err(error),
            read => read,
        };
        io::copy(&mut list, &mut io::sink())
            .map_err(|error| error.downcast().unwrap_or_else(Error::Read))?;
        if list.hasher.finish() != extent.checksum {
            return Err(IndexError::ListDiffers.into());
        }
        fingerprints.map(Arc::new)
    }

    /// A patch of format 1, which lies beside the index.
    pub(super) fn patch_file(&self, patch: &PatchFile) -> Result<RemoteFile, Error> {
        let url = beside(&self.index_url, &patch.name);
        let download = self.client.download(url.as_str(), patch.checksum)?.known_to_exist();
        let download = download.no_further_than(&self.image_download);
        let download = Persistent::new(download, Retry::Always, self.image.progress.clone());
        Ok(RemoteFile::new(download, self.image.seekable, self.image.cancel.clone()))
    }
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            if self.pieces.has_ended() {
                return Ok(0);
            }
            let piece = self.pieces.next().map_err(io::Error::other)?;
            self.hasher.update(&piece);
            self.current = Cursor::new(piece);
        }
        self.current.read(buffer)
    }
}
