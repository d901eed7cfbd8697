//! Staging by an index: each block comes from the cheapest place that has it.
//!
//! Each [`BlockSource`] offers what it has to an [`Assembly`], which takes the blocks that are
//! missing and right. So a source that goes wrong loses nothing but bytes, and the last one makes
//! up for it.

mod assembly;
mod lookup;
mod origin;
mod pieces;
mod plan;
mod site;
mod source;

use std::sync::Arc;

use osupgrade_catalog::{DigestSource, IndexLink, Part, StagedPart};
use osupgrade_fetch::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::assembly::Assembly;
use self::lookup::Lookup;
pub(crate) use self::lookup::{probe, share};
use self::origin::Origin;
pub(crate) use self::site::Site;
use self::source::{BlockSource, Frames, IdleSlot, Patch, PatchFile, Peers, RunningSlot, Zeros};
use crate::blocking::spawn;
use crate::format::{Index, SECTION};
use crate::retry::Retry;
use crate::section::Section;
use crate::slot::Slot;
use crate::verify::{Unsealed, read_back, seal};
use crate::{Error, Phase, Progress};

type Sources = Vec<Box<dyn BlockSource>>;

pub(crate) struct Delta<'a> {
    pub client: &'a Client,
    pub site: Option<&'a Site>,
    pub source: &'a Part,
    pub link: &'a IndexLink,
    pub idle: &'a Arc<Slot>,
    pub running: Option<Arc<Slot>>,
    pub progress: &'a watch::Sender<Progress>,
    pub cancel: &'a CancellationToken,
}

/// What was found by reading the index and the slots, before anything is written.
pub(crate) struct Survey {
    assembly: Assembly,
    /// None if the idle slot is the image already.
    sources: Option<Sources>,
}

impl Delta<'_> {
    pub(crate) async fn survey(&self) -> Result<Survey, Error> {
        let index = Arc::new(self.lookup().index(Some(self.idle.room()), self.site).await?);
        let mut assembly = self.assembly(&index);
        let mut assembly =
            spawn(move || IdleSlot::keep_until_it_differs(&mut assembly).map(|()| assembly))
                .await?;
        if assembly.is_complete() {
            return Ok(Survey { assembly, sources: None });
        }
        // The idle slot may hold the version to roll back to. So check that the server has the
        // new image before anything overwrites it.
        let (origin, running) = (self.lookup().origin(&index).await?, self.running.clone());
        let site = self.site.filter(|site| !site.peers.is_empty() && index.has_groups());
        let peers = site.map(|site| Peers { site: site.clone(), index: self.link.checksum });
        spawn(move || {
            let sources = Some(sources(&mut assembly, &origin, running, peers)?);
            Ok(Survey { assembly, sources })
        })
        .await
    }

    /// Fills the idle slot and verifies it.
    pub(crate) async fn finish(&self, survey: Survey) -> Result<StagedPart, Error> {
        let Survey { assembly, sources } = survey;
        let index = assembly.index.clone();
        let staged = StagedPart {
            digest: index.header.digest,
            size: index.header.size,
            source: DigestSource::Index(self.link.checksum),
        };
        let outcome = match sources {
            None => {
                // An agent that was killed may have left its last write in the disk's cache.
                spawn(move || assembly.finish()).await?;
                read_back(self.idle, sections(&index), self.progress, self.cancel).await
            }
            Some(sources) => self.fill(assembly, sources).await,
        };
        if let Err(Error::SlotDiffers { .. }) = outcome {
            // Whoever can write a file on the node can forge a block's fingerprint.
            tracing::warn!("the slot does not match the image's digest; writing all of it");
            let frames = Frames(self.lookup().origin(&index).await?);
            let sources: Sources = vec![Box::new(Zeros), Box::new(frames)];
            self.fill(self.assembly(&index), sources).await?;
            return Ok(staged);
        }
        outcome.map(|()| staged)
    }

    async fn fill(&self, mut assembly: Assembly, sources: Sources) -> Result<(), Error> {
        self.progress.send_modify(|now| (now.phase, now.reusing) = (Phase::Writing, true));
        let sections = sections(&assembly.index);
        let head = spawn(move || {
            assembly.slot.erase_head()?;
            for source in sources {
                if !assembly.is_complete() {
                    source.fill(&mut assembly)?;
                }
            }
            assembly.finish()
        })
        .await?;
        seal(self.idle, Unsealed { head, sections }, self.progress, self.cancel).await
    }

    fn assembly(&self, index: &Arc<Index>) -> Assembly {
        Assembly::new(index.clone(), self.idle.clone(), self.progress.clone(), self.cancel.clone())
    }

    fn lookup(&self) -> Lookup<'_> {
        let Self { client, source, link, progress, cancel, .. } = *self;
        Lookup { client, source, link, retry: Retry::Always, progress, cancel }
    }
}

/// Where to get what the idle slot lacks, the cheapest first. This only reads.
fn sources(
    assembly: &mut Assembly,
    origin: &Arc<Origin>,
    running: Option<Arc<Slot>>,
    peers: Option<Peers>,
) -> Result<Sources, Error> {
    let patch = running.as_ref().and_then(|slot| Patch::that_fits(&assembly.index, slot, origin));
    if patch.is_none() && peers.is_none() {
        // A patch says where the running slot has each block. Without one, they are searched for.
        assembly.learn_fingerprints(origin)?;
    }
    let mut sources: Sources = vec![Box::new(IdleSlot::survey(assembly)?), Box::new(Zeros)];
    if let Some(peers) = peers {
        sources.push(Box::new(peers));
    }
    if let Some(patch) = patch {
        sources.push(Box::new(patch));
    }
    if let Some(running) = running {
        sources.push(Box::new(RunningSlot { slot: running.clone(), origin: origin.clone() }));
        sources.push(Box::new(PatchFile { running, origin: origin.clone() }));
    }
    sources.push(Box::new(Frames(origin.clone())));
    Ok(sources)
}

/// What vouches for the slot. An index of format 1 has only the digest of the whole.
fn sections(Index { header, sections, .. }: &Index) -> Vec<Section> {
    if sections.is_empty() {
        return vec![Section::new(0..header.size, header.digest)];
    }
    let starts = (0..header.size).step_by(SECTION as usize);
    let section = |(start, sum)| Section::new(start..header.size.min(start + SECTION), sum);
    starts.zip(sections.iter().copied()).map(section).collect()
}
