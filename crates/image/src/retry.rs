//! A download that waits out faults, and shows how far it is.

use std::ops::Range;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use osupgrade_fetch::{Download, Remote};
use tokio::sync::watch;

use crate::{Error, Progress};

/// The delays between attempts at a download. The jitter, which keeps a fleet from retrying in
/// step, adds up to as much again: the first delay is at most half a second, the longest a minute.
pub const RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    /// Until dropped.
    Always,
    /// Only after an attempt that brought some bytes.
    WhileAdvancing,
}

pub(crate) struct Persistent {
    download: Download,
    retry: Retry,
    pub progress: watch::Sender<Progress>,
    /// Whether bytes have come since the last fault.
    advanced: bool,
}

impl Persistent {
    pub(crate) fn new(download: Download, retry: Retry, progress: watch::Sender<Progress>) -> Self {
        Self { download, retry, progress, advanced: false }
    }

    pub(crate) fn download(&self) -> &Download {
        &self.download
    }

    pub(crate) fn remote(&self) -> Remote {
        self.download.remote()
    }

    pub(crate) fn fork(&self) -> Self {
        Self::new(self.download.fork(), self.retry, self.progress.clone())
    }

    /// See [`Download::doubt_end`].
    pub(crate) fn doubt_end(&mut self) -> bool {
        self.download.doubt_end()
    }

    /// The next bytes, or `None` at the end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let mut delays = RETRY_DELAYS.build();
        loop {
            let error = match self.download.chunk().await {
                Ok(chunk) => return Ok(chunk.inspect(|chunk| self.count(chunk))),
                Err(error) => error,
            };
            let advanced = std::mem::take(&mut self.advanced);
            if !error.is_transient() || !(advanced || self.retry == Retry::Always) {
                return Err(error.into());
            }
            let cause = error.to_string();
            if self.progress.borrow().retrying.as_ref() != Some(&cause) {
                tracing::warn!("{cause}; retrying");
                self.progress.send_modify(|progress| progress.retrying = Some(cause));
            }
            // The delay comes on top of the server's wish, so that a fleet does not return at once.
            let delay = delays.next().unwrap_or(Duration::MAX);
            tokio::time::sleep(delay.saturating_add(error.retry_after().unwrap_or_default())).await;
        }
    }

    /// The bytes of `range`, or fewer if the file ends before it does.
    pub(crate) async fn piece(&mut self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let mut piece = Vec::with_capacity((range.end - range.start) as usize);
        self.download.select(range);
        while let Some(chunk) = self.chunk().await? {
            piece.extend_from_slice(&chunk);
        }
        Ok(piece)
    }

    fn count(&mut self, chunk: &Bytes) {
        self.advanced = true;
        self.progress.send_modify(|progress| {
            progress.downloaded += chunk.len() as u64;
            progress.retrying = None;
        });
    }
}
