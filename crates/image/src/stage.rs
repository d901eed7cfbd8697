//! The preflight, and staging from start to end.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use osupgrade_catalog::{Checksum, redact_url};
use osupgrade_fetch::{Client, Download};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::decode::Decoder;
use crate::feed::{Feed, Input, Retry, Running};
use crate::slot::{Access, Slot};
use crate::verify::read_back;
use crate::write::{erase_head, write};
use crate::{DownloadSettings, Error, Phase, Progress, SetupError, StageError, TrustedKeys};
use crate::{sniff, spawn};

/// How often a download starts over because its file changed on the server.
const MAX_RESTARTS: usize = 2;

/// What the catalog says of an image.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    pub url: String,
    pub checksum: Checksum,
    pub size: Option<u64>,
    pub signature: Option<String>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
    }
}

/// What a slot holds: the digest and length of the decoded image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staged {
    pub digest: Checksum,
    pub length: u64,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Stager {
    client: Client,
    keys: TrustedKeys,
}

impl Stager {
    pub fn new(
        settings: &DownloadSettings,
        host_root: &Path,
        trusted_keys: &[String],
    ) -> Result<Self, SetupError> {
        let client = Client::new(settings)?.with_host_root(host_root);
        Ok(Self { client, keys: TrustedKeys::parse(trusted_keys)? })
    }

    /// Finds what can be found wrong from the image's first bytes. It writes nothing, may be
    /// dropped at any time, and does not wait for a server that is down.
    pub async fn probe(&self, source: &Source, slot: &Path) -> Result<(), Error> {
        let slot = self.admit(source, slot, Access::Read)?;
        let progress = watch::Sender::default();
        let feed = self.feed(source, Retry::WhileAdvancing, &progress)?;
        let (input, running) = feed.start(&CancellationToken::new());
        let decoder = identify(input, &running, &slot).await?;
        let remote = running.remote();
        drop(running);

        let may_be_bundle = decoder.is_raw() && sniff::is_squashfs(decoder.head());
        if let (true, Some(length)) = (may_be_bundle && remote.seekable, remote.length) {
            let download = self.client.download(&source.url, source.checksum)?;
            let start = length.saturating_sub(sniff::TAIL as u64);
            sniff::check_tail(&tail(download.starting_at(start)).await?)?;
        }
        Ok(())
    }

    /// Streams an image into a slot, syncs it, and reads it back. Faults that may pass are
    /// retried until `cancel`.
    ///
    /// `before_write` runs once, when the image's first bytes look right and before any is
    /// written. To stop, cancel and go on awaiting: once this returns, nothing writes any more.
    pub async fn stage<E>(
        &self,
        source: &Source,
        slot: &Path,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), E>>,
    ) -> Result<Staged, StageError<E>> {
        let slot = Arc::new(self.admit(source, slot, Access::Write)?);
        progress.send_replace(Progress::default());
        let mut before_write = Some(before_write);
        let mut restarts = 0;
        let staged = loop {
            let (input, running) = self.feed(source, Retry::Always, progress)?.start(cancel);
            let outcome = match identify(input, &running, &slot).await {
                _ if cancel.is_cancelled() => Err(Error::Cancelled),
                Ok(decoder) => {
                    if let Some(hook) = before_write.take() {
                        hook.await.map_err(StageError::Hook)?;
                    }
                    progress.send_modify(|progress| progress.phase = Phase::Writing);
                    write(decoder, source.checksum, &slot, progress, cancel).await
                }
                Err(error) => Err(error),
            };
            match outcome {
                Err(
                    Error::ChecksumMismatch { .. } | Error::Damaged { .. } | Error::Download(_),
                ) if running.remote().changed && restarts < MAX_RESTARTS => {
                    tracing::warn!("the image changed on the server; starting over");
                    restarts += 1;
                }
                outcome => break outcome?,
            }
        };
        let verified = read_back(&slot, &staged, progress, cancel).await;
        if matches!(verified, Err(Error::SlotDiffers { .. } | Error::ReadBack { .. })) {
            // A disk that has just failed may refuse this too; the first error says more.
            let _ = erase_head(&slot).await;
        }
        Ok(verified.map(|()| staged)?)
    }

    /// The checks that need no download.
    fn admit(&self, source: &Source, slot: &Path, access: Access) -> Result<Slot, Error> {
        self.keys.check(source.checksum, source.signature.as_deref())?;
        let slot = Slot::open(slot, access)?;
        slot.check_fit(source.size.unwrap_or(0), true)?;
        Ok(slot)
    }

    fn feed(
        &self,
        source: &Source,
        retry: Retry,
        progress: &watch::Sender<Progress>,
    ) -> Result<Feed, Error> {
        let download = self.client.download(&source.url, source.checksum)?;
        Ok(Feed { download, checksum: source.checksum, retry, progress: progress.clone() })
    }
}

/// Reads the image's head, and refuses one that is of the wrong kind or known not to fit.
async fn identify(input: Input, running: &Running, slot: &Slot) -> Result<Decoder, Error> {
    let decoder = spawn(|| Decoder::new(input)).await?;
    let known = if decoder.is_raw() { running.remote().length } else { decoder.declared_length() };
    slot.check_fit(known.unwrap_or(0), decoder.is_raw())?;
    Ok(decoder)
}

async fn tail(mut download: Download) -> Result<Vec<u8>, Error> {
    let mut tail = Vec::new();
    while tail.len() < sniff::TAIL
        && let Some(chunk) = download.chunk().await?
    {
        tail.extend_from_slice(&chunk);
    }
    Ok(tail)
}
