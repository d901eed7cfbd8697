//! This node's OSUpgradeProgresses, as the watch and the replies to our own writes have shown them.

use std::{collections::BTreeMap, time::Instant};

use kube::{ResourceExt, core::DeserializeGuard, runtime::watcher::Event};
use osupgrade_api::OSUpgradeProgress;

use crate::decide::NodeProgress;

pub(super) type WatchEvent = Event<DeserializeGuard<OSUpgradeProgress>>;

#[derive(Default)]
pub(super) struct Cache {
    /// By name; `None` until the first list has ended.
    progresses: Option<BTreeMap<String, Cached>>,
    /// The objects of a list that has not ended yet.
    listing: Vec<OSUpgradeProgress>,
    /// Whether a status was written while that list was being received. The reply to the write may
    /// then be newer than the list.
    wrote_while_listing: bool,
}

pub(super) struct Cached {
    pub(super) progress: NodeProgress,
    /// When its OSUpgrade was last read.
    pub(super) resolved: Option<Instant>,
}

impl Cache {
    /// `None` until the first list has ended.
    pub(super) fn all(&self) -> Option<impl Iterator<Item = &Cached> + Clone> {
        self.progresses.as_ref().map(BTreeMap::values)
    }

    /// Call it before each write of a status.
    pub(super) fn note_write(&mut self) {
        self.wrote_while_listing = true;
    }

    /// Caches an object whose OSUpgrade has just been read.
    pub(super) fn store_resolved(&mut self, progress: NodeProgress) {
        let (name, resolved) = (progress.object.name_any(), Some(Instant::now()));
        self.progresses.get_or_insert_default().insert(name, Cached { progress, resolved });
    }

    pub(super) fn apply(&mut self, event: WatchEvent) {
        match event {
            Event::Init => (self.listing, self.wrote_while_listing) = (Vec::new(), false),
            Event::InitApply(progress) => self.listing.extend(readable(progress)),
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listing);
                let progresses = self.progresses.get_or_insert_default();
                progresses
                    .retain(|name, _| listed.iter().any(|progress| progress.name_any() == *name));
                // Unless our own write explains it, a listed object replaces the cached one even if
                // it looks older: a restore of etcd makes resource versions go back.
                for progress in listed {
                    if !(self.wrote_while_listing && self.has_newer(&progress)) {
                        self.store(progress);
                    }
                }
            }
            Event::Apply(progress) | Event::Delete(progress) if self.has_newer(&progress) => {}
            Event::Apply(progress) => {
                let name = progress.name_any();
                match readable(progress) {
                    Some(progress) => self.store(progress),
                    None => self.forget(&name),
                }
            }
            Event::Delete(progress) => self.forget(&progress.name_any()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Cached> {
        self.progresses.as_ref()?.get(name)
    }

    /// Whether the cache has a later version of the object. The reply to a write of ours is stored
    /// at once, and the watch may deliver earlier versions after that.
    fn has_newer(&self, progress: &impl ResourceExt) -> bool {
        let order = |version: Option<String>| version?.parse::<u64>().ok();
        let known = self.get(&progress.name_any()).map(|cached| &cached.progress.object);
        let known = order(known.and_then(ResourceExt::resource_version));
        known.zip(order(progress.resource_version())).is_some_and(|(known, new)| known > new)
    }

    /// Caches the object. What was looked up for it is kept unless its spec or owner has changed.
    pub(super) fn store(&mut self, object: OSUpgradeProgress) {
        let name = object.name_any();
        let same_spec = |Cached { progress, .. }: &&Cached| {
            progress.object.metadata.uid == object.metadata.uid
                && progress.object.spec == object.spec
                && progress.object.owner_uid() == object.owner_uid()
        };
        let cached = match self.get(&name).filter(same_spec) {
            Some(old) => Cached {
                progress: NodeProgress { object, ..old.progress.clone() },
                resolved: old.resolved,
            },
            None => Cached {
                progress: NodeProgress { object, target: None, parent_uid: None },
                resolved: None,
            },
        };
        self.progresses.get_or_insert_default().insert(name, cached);
    }

    pub(super) fn forget(&mut self, name: &str) {
        self.progresses.as_mut().and_then(|progresses| progresses.remove(name));
    }
}

fn readable(progress: DeserializeGuard<OSUpgradeProgress>) -> Option<OSUpgradeProgress> {
    let name = progress.name_any();
    let ignore = |error: &_| tracing::warn!(%error, "ignoring OSUpgradeProgress {name}");
    progress.0.inspect_err(ignore).ok()
}
