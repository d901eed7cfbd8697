//! The preflight, and staging from start to end.

use std::path::Path;
use std::sync::Arc;

use osupgrade_fetch::{Cause, Client};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::decode::Decoder;
use crate::delta::{self, Delta};
use crate::feed::{Feed, Input, Running};
use crate::retry::{Persistent, Retry};
use crate::slot::{Access, Slot};
use crate::verify::seal;
use crate::write::write;
use crate::{
    DownloadSettings, Error, Phase, Progress, SetupError, SlotContent, Source, StageError,
};
use crate::{FileSystem, IndexError, Trust, TrustedKeys, sniff, superblock};

/// How often a download starts over because its file changed on the server.
const MAX_RESTARTS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct SlotPaths<'a> {
    pub idle: &'a Path,
    /// It is only ever read.
    pub running: &'a Path,
}

/// Stages images with one configuration. Cheap to clone.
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

    /// Finds what can be found wrong from the first bytes of the image, or of its index. It writes
    /// nothing, may be dropped at any time, and does not wait for a server that is down.
    pub async fn probe(&self, source: &Source, slot: &Path) -> Result<(), Error> {
        loop {
            match self.probe_once(source, slot).await {
                Err(error) if self.blame_mirror(&error) => {}
                outcome => return outcome,
            }
        }
    }

    async fn probe_once(&self, source: &Source, slot: &Path) -> Result<(), Error> {
        let (trust, slot) = self.admit(source, slot, Access::Read)?;
        if let Some(link) = source.index.as_ref().filter(|_| trust.index) {
            match delta::probe(&self.client, source, link, &slot).await {
                Err(error) if can_do_without_index(&error, trust) => {}
                outcome => return outcome,
            }
        }
        let progress = watch::Sender::default();
        let feed = self.feed(source, Retry::WhileAdvancing, &progress)?;
        let (input, running) = feed.start(&CancellationToken::new());
        let decoder = identify(input, &running, &slot).await?;
        let remote = running.remote();
        drop(running);

        let may_be_bundle =
            decoder.is_raw() && FileSystem::of(decoder.head()) == Some(FileSystem::SquashFs);
        if let (true, Some(length)) = (may_be_bundle && remote.seekable, remote.length) {
            let Feed { mut download, .. } = self.feed(source, Retry::WhileAdvancing, &progress)?;
            let tail = length.saturating_sub(crate::bundle::TAIL as u64)..length;
            sniff::check_tail(&download.piece(tail).await?)?;
        }
        Ok(())
    }

    /// Gets an image into the idle slot, syncs it, and reads it back. Transient faults are
    /// retried until `cancel`.
    ///
    /// `before_write` runs once, when the image looks right and before any of it is written. To
    /// stop, cancel and go on awaiting: once this returns, nothing writes any more.
    pub async fn stage<E>(
        &self,
        source: &Source,
        slots: SlotPaths<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), E>>,
    ) -> Result<SlotContent, StageError<E>> {
        let (mut before_write, mut discarded) = (Some(before_write), 0);
        loop {
            progress.send_replace(Progress { discarded, ..Progress::default() });
            let once =
                async { if let Some(hook) = before_write.take() { hook.await } else { Ok(()) } };
            match self.stage_once(source, slots, progress, cancel, once).await {
                Err(StageError::Image(error)) if self.blame_mirror(&error) => {
                    discarded += progress.borrow().downloaded;
                }
                outcome => return outcome,
            }
        }
    }

    /// Whether a mirror may be the cause of this error. It is then left out of the next attempt.
    fn blame_mirror(&self, error: &Error) -> bool {
        let is_about_content = match error {
            Error::Download(error) => matches!(error.cause, Cause::Changed),
            Error::ChecksumMismatch { .. } | Error::Damaged { .. } | Error::CutShort { .. } => true,
            Error::Index(_) | Error::Unsupported(_) | Error::Bundle(_) | Error::TooLarge { .. } => {
                true
            }
            _ => false,
        };
        let mirror = is_about_content.then(|| self.client.blame_mirror()).flatten();
        mirror
            .inspect(
                |mirror| tracing::warn!(%mirror, "{error}; going on without this mirror's copy"),
            )
            .is_some()
    }

    async fn stage_once<E>(
        &self,
        source: &Source,
        slots: SlotPaths<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), E>>,
    ) -> Result<SlotContent, StageError<E>> {
        let (trust, idle) = self.admit(source, slots.idle, Access::Write)?;
        let idle = &Arc::new(idle);
        match &source.index {
            Some(link) if trust.index => {
                let (client, running) = (&self.client, peek(slots.running));
                let delta = Delta { client, source, link, idle, running, progress, cancel };
                match delta.survey().await {
                    Ok(survey) => {
                        before_write.await.map_err(StageError::Hook)?;
                        return Ok(delta.finish(survey).await?);
                    }
                    Err(error) if can_do_without_index(&error, trust) => {
                        tracing::warn!("{error}; downloading the whole image");
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            Some(_) => {
                tracing::warn!("no trusted key signed the index; downloading the whole image")
            }
            None => {}
        }
        self.stream(source, idle, progress, cancel, before_write).await
    }

    /// Stages the whole file.
    async fn stream<E>(
        &self,
        source: &Source,
        slot: &Arc<Slot>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), E>>,
    ) -> Result<SlotContent, StageError<E>> {
        let mut before_write = Some(before_write);
        let mut restarts = 0;
        let (staged, head) = loop {
            let (input, running) = self.feed(source, Retry::Always, progress)?.start(cancel);
            let outcome = match identify(input, &running, slot).await {
                _ if cancel.is_cancelled() => Err(Error::Cancelled),
                Ok(decoder) => {
                    if let Some(hook) = before_write.take() {
                        hook.await.map_err(StageError::Hook)?;
                    }
                    progress.send_modify(|progress| progress.phase = Phase::Writing);
                    write(decoder, source.checksum, slot, progress, cancel).await
                }
                Err(error) => Err(error),
            };
            match outcome {
                Err(
                    Error::ChecksumMismatch { .. }
                    | Error::Damaged { .. }
                    | Error::CutShort { .. }
                    | Error::Download(_),
                ) if running.remote().changed && restarts < MAX_RESTARTS => {
                    tracing::warn!("the image changed on the server; starting over");
                    restarts += 1;
                }
                outcome => break outcome?,
            }
        };
        seal(slot, head, &staged, progress, cancel).await?;
        Ok(staged)
    }

    /// The checks that need no download.
    fn admit(&self, source: &Source, slot: &Path, access: Access) -> Result<(Trust, Slot), Error> {
        let Source { checksum, signature, index, .. } = source;
        let trust = self.keys.trust(*checksum, signature.as_deref(), index.as_ref())?;
        let slot = Slot::open(slot, access)?;
        slot.check_fit(source.size.unwrap_or(0), true)?;
        Ok((trust, slot))
    }

    fn feed(
        &self,
        source: &Source,
        retry: Retry,
        progress: &watch::Sender<Progress>,
    ) -> Result<Feed, Error> {
        let download = self.client.download(&source.url, source.checksum)?;
        let download = Persistent::new(download, retry, progress.clone());
        Ok(Feed { download, checksum: source.checksum })
    }
}

/// Only an index of a later format is skipped. Any other fault of an index is for its publisher to
/// fix: if we skipped it too, every node would download the whole image and nobody would notice.
fn can_do_without_index(error: &Error, trust: Trust) -> bool {
    trust.file && matches!(error, Error::Index(IndexError::TooNew(_)))
}

fn peek(running: &Path) -> Option<Arc<Slot>> {
    let opened = Slot::open(running, Access::Peek);
    opened
        .inspect_err(|error| tracing::warn!("{error}; its blocks are not reused"))
        .ok()
        .map(Arc::new)
}

/// Reads the image's head, and refuses one that is of the wrong kind, or known to be cut short
/// or not to fit.
async fn identify(input: Input, running: &Running, slot: &Slot) -> Result<Decoder, Error> {
    let decoder = spawn(|| Decoder::new(input)).await?;
    let known = if decoder.is_raw() { running.remote().length } else { decoder.declared_length() };
    slot.check_fit(known.unwrap_or(0), decoder.is_raw())?;
    if let (true, Some(length)) = (decoder.is_raw(), known) {
        superblock::check_length(decoder.head(), length)?;
    }
    Ok(decoder)
}
