//! One part of a release: its preflight, and its staging from start to end.

use std::path::Path;
use std::sync::Arc;

use osupgrade_catalog::{Part, PartName, StagedPart};
use osupgrade_fetch::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::decode::Decoder;
use crate::delta::{self, Delta, Site};
use crate::feed::{Feed, Input, Running};
use crate::retry::{Persistent, Retry};
use crate::slot::{Access, Room, Slot};
use crate::verify::seal;
use crate::write::write;
use crate::{Destination, Error, FileSystem, IndexError, Phase, Progress, StageError, Trust};
use crate::{sniff, superblock};

/// How often a download starts over because its file changed on the server.
const MAX_RESTARTS: usize = 2;

pub(crate) struct PartStager<'a> {
    pub client: &'a Client,
    pub site: Option<&'a Site>,
    pub name: &'a PartName,
    pub part: &'a Part,
    pub destination: &'a Destination,
    pub trust: Trust,
}

impl PartStager<'_> {
    pub(crate) async fn probe(&self) -> Result<(), Error> {
        loop {
            match self.probe_once().await {
                Err(error) if self.blame_mirror(&error) => {}
                outcome => return outcome,
            }
        }
    }

    async fn probe_once(&self) -> Result<(), Error> {
        let Self { part: source, trust, .. } = *self;
        let slot = self.destination.room(source)?;
        slot.check_fit(source.size.unwrap_or(0), true)?;
        if let Some(link) = source.index.as_ref().filter(|_| trust.index) {
            match delta::probe(self.client, source, link, &slot).await {
                Err(error) if can_do_without_index(&error, trust) => {}
                outcome => return outcome,
            }
        }
        let progress = watch::Sender::default();
        let feed = self.feed(Retry::WhileAdvancing, &progress)?;
        let (input, running) = feed.start(&CancellationToken::new());
        let decoder = self.identify(input, &running, &slot).await?;
        let remote = running.remote();
        drop(running);

        let may_be_bundle =
            decoder.is_raw() && FileSystem::of(decoder.head()) == Some(FileSystem::SquashFs);
        if let (true, Some(length)) = (may_be_bundle && remote.seekable, remote.length) {
            let Feed { mut download, .. } = self.feed(Retry::WhileAdvancing, &progress)?;
            let tail = length.saturating_sub(crate::bundle::TAIL as u64)..length;
            sniff::check_tail(&download.piece(tail).await?)?;
        }
        Ok(())
    }

    pub(crate) async fn stage<E>(
        &self,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), StageError<E>>>,
    ) -> Result<StagedPart, StageError<E>> {
        let (destination, part) = (self.destination.clone(), self.part.clone());
        let idle = Arc::new(spawn(move || destination.open(&part)).await?);
        idle.check_fit(self.part.size.unwrap_or(0), true)?;
        let mut before_write = Some(before_write);
        let staged = loop {
            match self.fill(&idle, progress, cancel, once(&mut before_write)).await {
                Err(StageError::Image(error)) if self.blame_mirror(&error) => {
                    progress.send_modify(Progress::start_over);
                }
                outcome => break outcome?,
            }
        };
        if self.destination.is_file() && staged.size < idle.capacity {
            self.destination.set_length(staged.size)?;
        }
        Ok(staged)
    }

    /// Whether a mirror may be the cause of this error. It is then left out of the next attempt.
    fn blame_mirror(&self, error: &Error) -> bool {
        let mirror = error.is_about_content().then(|| self.client.blame_mirror()).flatten();
        let warn =
            |mirror: &_| tracing::warn!(%mirror, "{error}; going on without this mirror's copy");
        mirror.inspect(warn).is_some()
    }

    async fn fill<E>(
        &self,
        idle: &Arc<Slot>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), StageError<E>>>,
    ) -> Result<StagedPart, StageError<E>> {
        let Self { client, site, part: source, trust, .. } = *self;
        match &source.index {
            Some(link) if trust.index => {
                let running = peek(&self.destination.running);
                let delta = Delta { client, site, source, link, idle, running, progress, cancel };
                match delta.survey().await {
                    Ok(survey) => {
                        before_write.await?;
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
        self.stream(idle, progress, cancel, before_write).await
    }

    /// Stages the whole file.
    async fn stream<E>(
        &self,
        slot: &Arc<Slot>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), StageError<E>>>,
    ) -> Result<StagedPart, StageError<E>> {
        let mut before_write = Some(before_write);
        let mut restarts = 0;
        let (staged, unsealed) = loop {
            let (input, running) = self.feed(Retry::Always, progress)?.start(cancel);
            let outcome = match self.identify(input, &running, &slot.room()).await {
                _ if cancel.is_cancelled() => Err(Error::Cancelled),
                Ok(decoder) => {
                    once(&mut before_write).await?;
                    progress.send_modify(|progress| progress.phase = Phase::Writing);
                    write(decoder, self.part.checksum, slot, progress, cancel).await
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
        seal(slot, unsealed, progress, cancel).await?;
        Ok(staged)
    }

    fn feed(&self, retry: Retry, progress: &watch::Sender<Progress>) -> Result<Feed, Error> {
        let Part { url, checksum, .. } = self.part;
        let download =
            Persistent::new(self.client.download(url, *checksum)?, retry, progress.clone());
        Ok(Feed { download, checksum: *checksum })
    }

    /// Reads the image's head, and refuses one that is of the wrong kind, or known to be cut short
    /// or not to fit.
    async fn identify(
        &self,
        input: Input,
        running: &Running,
        slot: &Room,
    ) -> Result<Decoder, Error> {
        let decoder = spawn(|| Decoder::new(input)).await?;
        sniff::check_kind(self.name, decoder.head())?;
        let known =
            if decoder.is_raw() { running.remote().length } else { decoder.declared_length() };
        slot.check_fit(known.unwrap_or(0), decoder.is_raw())?;
        if let (true, Some(length)) = (decoder.is_raw(), known) {
            superblock::check_length(decoder.head(), length)?;
        }
        Ok(decoder)
    }
}

/// Runs the hook, unless it has run before.
pub(crate) async fn once<E>(
    hook: &mut Option<impl Future<Output = Result<(), E>>>,
) -> Result<(), E> {
    if let Some(hook) = hook.take() { hook.await } else { Ok(()) }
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
