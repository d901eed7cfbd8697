//! Staging by an index: each block comes from the cheapest place that has it.
//!
//! Each step offers what it has to an [`Assembly`], which takes the blocks that are missing and
//! right. So a step that goes wrong loses nothing but bytes, and the last step makes up for it.

mod assembly;
mod download;
mod finder;
mod lookup;
mod pieces;
mod plan;
mod reuse;

use std::sync::Arc;

use osupgrade_catalog::{DigestSource, IndexLink, Part, StagedPart, parse_url};
use osupgrade_fetch::{Client, Error as FetchError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::assembly::Assembly;
use self::download::Origin;
pub(crate) use self::lookup::probe;
use self::reuse::Move;
use crate::blocking::spawn;
use crate::format::Index;
use crate::slot::Slot;
use crate::verify::{read_back, seal};
use crate::{Error, Phase, Progress};

pub(crate) struct Delta<'a> {
    pub client: &'a Client,
    pub source: &'a Part,
    pub link: &'a IndexLink,
    pub idle: &'a Arc<Slot>,
    pub running: Option<Arc<Slot>>,
    pub progress: &'a watch::Sender<Progress>,
    pub cancel: &'a CancellationToken,
}

/// What was found by reading the index and the idle slot, before anything is written.
pub(crate) struct Survey {
    assembly: Assembly,
    moves: Vec<Move>,
    /// None if the idle slot is the image already.
    origin: Option<Origin>,
}

impl Delta<'_> {
    pub(crate) async fn survey(&self) -> Result<Survey, Error> {
        let Self { client, source, link, idle, progress, cancel, .. } = *self;
        let index = Arc::new(lookup::index(client, source, link, idle, progress, cancel).await?);
        let slots = self.running.iter().chain([idle]);
        let total = slots.map(|slot| reuse::extent(slot, index.header.size)).sum();
        progress.send_modify(|now| (now.reusing, now.read_total) = (true, total));

        let mut assembly = self.assembly(&index);
        let (assembly, moves) =
            spawn(move || reuse::survey_idle_slot(&mut assembly).map(|moves| (assembly, moves)))
                .await?;
        // The idle slot may hold the version to roll back to. So check that the server has the
        // new image before anything overwrites it.
        let origin = if assembly.is_complete() { None } else { Some(self.origin(&index).await?) };
        Ok(Survey { assembly, moves, origin })
    }

    /// Fills the idle slot and verifies it.
    pub(crate) async fn finish(&self, survey: Survey) -> Result<StagedPart, Error> {
        let Survey { assembly, moves, origin } = survey;
        let index = assembly.index.clone();
        let staged = StagedPart {
            digest: index.header.digest,
            size: index.header.size,
            source: DigestSource::Index(self.link.checksum),
        };
        let outcome = match origin {
            None => {
                // An agent that was killed may have left its last write in the disk's cache.
                spawn(move || assembly.slot.sync().and(assembly.into_head())).await?;
                read_back(self.idle, &[], &staged, self.progress, self.cancel).await
            }
            Some(origin) => self.fill(assembly, moves, self.running.clone(), origin, &staged).await,
        };
        if let Err(Error::SlotDiffers { .. }) = outcome {
            // Whoever can write a file on the node can forge a block's fingerprint.
            tracing::warn!("the slot does not match the image's digest; writing all of it");
            let origin = self.origin(&index).await?;
            self.fill(self.assembly(&index), Vec::new(), None, origin, &staged).await?;
            return Ok(staged);
        }
        outcome.map(|()| staged)
    }

    async fn fill(
        &self,
        mut assembly: Assembly,
        moves: Vec<Move>,
        running: Option<Arc<Slot>>,
        origin: Origin,
        staged: &StagedPart,
    ) -> Result<(), Error> {
        self.progress.send_modify(|now| (now.phase, now.reusing) = (Phase::Writing, true));
        let head = spawn(move || {
            assembly.slot.erase_head()?;
            reuse::move_within_idle_slot(&mut assembly, moves)?;
            reuse::write_zeros(&mut assembly)?;
            if let Some(running) = running {
                reuse::copy_from_running_slot(&mut assembly, &running)?;
                origin.apply_patch(&mut assembly, &running)?;
            }
            origin.fetch_frames(&mut assembly)?;
            assembly.flush()?;
            assembly.slot.sync()?;
            assembly.into_head()
        })
        .await?;
        seal(self.idle, head, staged, self.progress, self.cancel).await
    }

    fn assembly(&self, index: &Arc<Index>) -> Assembly {
        Assembly::new(index.clone(), self.idle.clone(), self.progress.clone(), self.cancel.clone())
    }

    async fn origin(&self, index: &Index) -> Result<Origin, Error> {
        let reached = lookup::reach_image(self.client, self.source, index, self.progress);
        let image = self.cancel.run_until_cancelled(reached).await.ok_or(Error::Cancelled)??;
        let index_url =
            parse_url(&self.link.url).map_err(|error| FetchError::new(&self.link.url, error))?;
        Ok(Origin { client: self.client.clone(), image, index_url })
    }
}
