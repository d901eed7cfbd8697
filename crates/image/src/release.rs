//! Staging a release: its parts one after another, in an order that is safe to cut anywhere.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use osupgrade_catalog::{PartName, Release, StagedRelease};
use osupgrade_fetch::{Client, peers};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::blocking::spawn;
use crate::delta::{self, Site};
use crate::destination::{self, Destinations};
use crate::section::Section;
use crate::slot::{Access, Slot};
use crate::stage::{PartStager, once};
use crate::verify::read_back;
use crate::{
    DownloadSettings, Error, Progress, SetupError, SharedIndexes, StageError, TrustedKeys,
};

/// Stages releases with one configuration. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Stager {
    client: Client,
    keys: TrustedKeys,
    /// `None` unless `download.peers` is set.
    site: Option<Site>,
}

impl Stager {
    pub fn new(
        settings: &DownloadSettings,
        host_root: &Path,
        trusted_keys: &[String],
    ) -> Result<Self, SetupError> {
        let client = Client::new(settings)?.with_host_root(host_root);
        let to_peers = settings.peers.as_ref().map(peers::Client::new).transpose()?;
        let site = to_peers.map(|client| Site {
            client,
            peers: Vec::new(),
            indexes: SharedIndexes::default(),
        });
        Ok(Self { client, keys: TrustedKeys::parse(trusted_keys)?, site })
    }

    /// Asks these peers before the origin, and keeps each index in `indexes`. Without
    /// `download.peers`, it does neither.
    pub fn with_peers(self, peers: Vec<SocketAddr>, indexes: SharedIndexes) -> Self {
        Self { site: self.site.map(|site| Site { peers, indexes, ..site }), ..self }
    }

    /// Downloads the index of one part, for the peers. One that staging would not trust is left
    /// out: with an index of their own making, peers could find out what else a slot holds.
    pub async fn share_index(&self, release: &Release, part: &PartName) -> Result<(), Error> {
        let part = release.parts.get(part).and_then(|part| Some((part, part.index.as_ref()?)));
        match (part, &self.site) {
            (Some((part, link)), Some(site)) if self.keys.trust(release)?.index => {
                delta::share(&self.client, part, link, site).await
            }
            _ => Ok(()),
        }
    }

    /// Finds what can be found wrong from the first bytes of each part, or of its index. It writes
    /// nothing, may be dropped at any time, and does not wait for a server that is down.
    pub async fn probe(&self, release: &Release, slot: &Destinations) -> Result<(), Error> {
        for part in self.parts(release, slot)? {
            part.probe().await.map_err(|error| named(release, part.name, error))?;
        }
        Ok(())
    }

    /// Gets a release into the idle slot, syncs it, and reads it back. Transient faults are
    /// retried until `cancel`.
    ///
    /// `before_write` runs once, when every part looks right and before any is written. To stop,
    /// cancel and go on awaiting: once this returns, nothing writes any more.
    pub async fn stage<E>(
        &self,
        release: &Release,
        slot: &Destinations,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
        before_write: impl Future<Output = Result<(), E>>,
    ) -> Result<StagedRelease, StageError<E>> {
        let parts = self.parts(release, slot)?;
        let later = parts.get(1..).unwrap_or_default();
        // The idle slot may hold the version to go back to. It is kept unless all files are there.
        for part in later {
            let probed = cancel.run_until_cancelled(part.probe()).await.ok_or(Error::Cancelled)?;
            probed.map_err(|error| named(release, part.name, error))?;
        }
        // A bootloader that has lost its variables tries any slot that it can load a kernel from.
        // So the part that it loads is the first to be erased, and the last to be written.
        let erased = Vec::from_iter(later.iter().rev().map(|part| part.destination.clone()));
        let mut before_write = Some(async {
            before_write.await.map_err(StageError::Hook)?;
            Ok(spawn(move || erased.iter().try_for_each(|each| each.erase_head())).await?)
        });

        let mut staged = BTreeMap::new();
        progress.send_replace(Progress::default());
        for part in &parts {
            let label = release.single().is_none().then(|| part.name.clone());
            progress.send_modify(|progress| progress.begin_part(label));
            let hook = once(&mut before_write);
            let outcome = part.stage(progress, cancel, hook).await.map_err(|error| match error {
                StageError::Image(error) => named(release, part.name, error).into(),
                hook => hook,
            });
            staged.insert(part.name.clone(), outcome?);
        }
        Ok(StagedRelease { checksum: release.checksum(), parts: staged })
    }

    /// The checks that need no download. It gives the parts in the order in which to write them.
    fn parts<'a>(
        &'a self,
        release: &'a Release,
        slot: &'a Destinations,
    ) -> Result<Vec<PartStager<'a>>, Error> {
        let trust = self.keys.trust(release)?;
        let mut parts = destination::pair(&release.parts, slot)?;
        destination::check_room(&parts)?;
        parts.sort_by_key(|(name, _, place)| (name.is_kernel(), place.is_file(), name.is_system()));
        let (client, site) = (&self.client, self.site.as_ref());
        let stager =
            |(name, part, destination)| PartStager { client, site, name, part, destination, trust };
        Ok(parts.into_iter().map(stager).collect())
    }
}

/// Checks that a slot still holds what was staged there.
pub async fn verify(
    staged: &StagedRelease,
    slot: &Destinations,
    progress: &watch::Sender<Progress>,
    cancel: &CancellationToken,
) -> Result<(), Error> {
    for (name, part, destination) in destination::pair(&staged.parts, slot)? {
        let label = (staged.parts.len() > 1).then(|| name.clone());
        progress.send_modify(|progress| progress.part = label);
        let opened = match Slot::open(&destination.idle, Access::Read) {
            Err(Error::SlotUnusable { slot, cause }) if destination.is_file() => {
                Err(Error::ReadBack { slot, cause })
            }
            opened => opened,
        };
        let whole = vec![Section::new(0..part.size, part.digest)];
        read_back(&opened?.into(), whole, progress, cancel).await?;
    }
    Ok(())
}

fn named(release: &Release, name: &PartName, error: Error) -> Error {
    match error {
        error if release.single().is_some() || matches!(error, Error::Cancelled) => error,
        error => Error::InPart(name.clone(), Box::new(error)),
    }
}
