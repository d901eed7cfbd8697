//! The answers to peers. A node offers only the images that its own OSUpgradeProgresses name.

use std::sync::Arc;

use bytes::Bytes;
use osupgrade_catalog::{Checksum, PartName};
use osupgrade_image::{SharedIndex, SharedIndexes, peers::Request};
use tokio::sync::{Mutex, watch};

use super::{metrics::Metrics, urls::ImageUrls};
use crate::{
    decide::{Snapshot, Target},
    host::{ActionError, System, blocking},
};

/// Clones share all of it.
#[derive(Clone)]
pub(super) struct Offer {
    current: watch::Sender<Option<Current>>,
    indexes: SharedIndexes,
    /// Held while an index is downloaded, so that several peers who ask for it cause one download.
    downloading: Arc<Mutex<()>>,
    urls: ImageUrls,
    metrics: Metrics,
}

/// What the last pass saw.
#[derive(Clone)]
struct Current {
    system: Arc<System>,
    targets: Arc<[Target]>,
}

impl Offer {
    pub(super) fn new(indexes: SharedIndexes, urls: ImageUrls, metrics: Metrics) -> Self {
        Self {
            current: watch::Sender::new(None),
            indexes,
            downloading: Arc::default(),
            urls,
            metrics,
        }
    }

    pub(super) fn update(&self, system: Option<&Arc<System>>, seen: &Snapshot) {
        let specs = seen.own_progresses().into_iter().map(|progress| &progress.object.spec);
        let targets = specs.filter_map(|spec| Target::from_spec(spec)?.ok()).collect();
        let current = system.cloned().map(|system| Current { system, targets });
        self.indexes.retain(|index| current.as_ref().is_some_and(|now| now.find(index).is_some()));
        self.current.send_replace(current);
    }

    pub(super) async fn answer(self, request: Request) -> Option<Bytes> {
        let current = self.current.borrow().clone()?;
        let (target, part) = current.find(request.index())?;
        let index = self.index(&current.system, target, part, request.index()).await?;
        let (system, part) = (current.system.clone(), part.clone());
        let bytes = blocking(move || {
            let slots =
                system.disk().ok()?.destinations(&system.host, |file| &file.current).ok()?;
            index.answer(request, slots.get(&part)?)
        })
        .await?;
        self.metrics.count_served(bytes.len());
        Some(bytes)
    }

    /// Staging has left the index in memory, unless the agent has restarted since.
    async fn index(
        &self,
        system: &System,
        target: &Target,
        part: &PartName,
        checksum: Checksum,
    ) -> Option<Arc<SharedIndex>> {
        if let Some(index) = self.indexes.get(checksum) {
            return Some(index);
        }
        let _alone = self.downloading.lock().await;
        if self.indexes.get(checksum).is_none() {
            let share = |release| async move {
                let stager = system.stager()?.with_peers(Vec::new(), self.indexes.clone());
                Ok::<_, ActionError>(stager.share_index(&release, part).await?)
            };
            if let Err(error) = self.urls.with_release(target, share).await {
                tracing::warn!("cannot serve a peer without the index: {error}");
            }
        }
        self.indexes.get(checksum)
    }
}

impl Current {
    /// The part that has this index.
    fn find(&self, index: Checksum) -> Option<(&Target, &PartName)> {
        self.targets.iter().find_map(|target| {
            let mut parts = target.release.parts.iter();
            let found = parts.find(|(_, p)| p.index.as_ref().is_some_and(|i| i.checksum == index));
            found.map(|(name, _)| (target, name))
        })
    }
}
