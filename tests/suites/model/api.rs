//! The API server: objects with revisions, and compare-and-swap. It enforces nothing else, not
//! even the CRD's own rule on `rebooting`, so that the programs get no help from it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::Timestamp;
use osupgrade_api::OSUpgradeProgress;
use osupgrade_planner::snapshot::{DisruptionLocks, Node, NodeProgress, Upgrade};

use crate::hooks::Jobs;

pub(crate) type Objects<T> = BTreeMap<String, Arc<Stored<T>>>;

/// One resource_version of an object.
#[derive(Debug)]
pub(crate) struct Stored<T> {
    pub(crate) value: T,
    pub(crate) resource_version: String,
    /// Of all but the resource_version, so that states merge when they differ only in how they came about.
    digest: u64,
}

pub(crate) trait Object: Clone {
    fn digest(&self, hasher: &mut DefaultHasher);
    fn set_revision(&mut self, resource_version: String);
}

/// An OSUpgradeProgress, as the agent reads it and as the controller does.
#[derive(Clone, Debug)]
pub(crate) struct StoredProgress {
    pub(crate) object: OSUpgradeProgress,
    pub(crate) trimmed: NodeProgress,
}

impl Object for StoredProgress {
    fn digest(&self, hasher: &mut DefaultHasher) {
        self.trimmed.hash(hasher);
        let Some(status) = &self.object.status else { return };
        (status.phase, &status.reason, &status.staged, &status.attempt).hash(hasher);
        (&status.observed_target_version, &status.observed_retry_nonce).hash(hasher);
        status.observed_verify_nonce.hash(hasher);
        status.conditions.iter().for_each(|c| (&c.type_, &c.status).hash(hasher));
    }

    fn set_revision(&mut self, resource_version: String) {
        self.object.metadata.resource_version = Some(resource_version.clone());
        self.trimmed.resource_version = resource_version;
    }
}

impl Object for Node {
    fn digest(&self, hasher: &mut DefaultHasher) {
        (&self.labels, self.health, self.health_since, &self.boot_id, &self.managed).hash(hasher);
    }

    fn set_revision(&mut self, resource_version: String) {
        self.resource_version = resource_version;
    }
}

impl Object for Upgrade {
    fn digest(&self, hasher: &mut DefaultHasher) {
        (self.generation, self.deleting, &self.finalizers, &self.status.rollback).hash(hasher);
        (self.spec.paused, &self.spec.desired_version, &self.spec.retry_nonce).hash(hasher);
    }

    fn set_revision(&mut self, resource_version: String) {
        self.resource_version = resource_version;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Api {
    pub(crate) nodes: Objects<Node>,
    pub(crate) progresses: Objects<StoredProgress>,
    pub(crate) upgrades: Objects<Upgrade>,
    pub(crate) locks: Arc<DisruptionLocks>,
    pub(crate) jobs: Jobs,
    pub(crate) now: Timestamp,
    /// How many OSUpgradeProgresses each node has had, for their UIDs.
    pub(crate) births: BTreeMap<String, u32>,
    resource_version: u64,
}

impl Api {
    pub(crate) fn put_node(&mut self, node: Node) {
        self.nodes.insert(node.name.clone(), stamp(&mut self.resource_version, node));
    }

    pub(crate) fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.nodes[name].value.clone();
        edit(&mut node);
        self.put_node(node);
    }

    /// An object that is being deleted goes with its last finalizer.
    pub(crate) fn put_upgrade(&mut self, upgrade: Upgrade) {
        if upgrade.deleting && upgrade.finalizers.is_empty() {
            self.upgrades.remove(&upgrade.name);
        } else {
            self.upgrades.insert(upgrade.name.clone(), stamp(&mut self.resource_version, upgrade));
        }
    }

    /// Changes the spec of an upgrade, or deletes it.
    pub(crate) fn edit_upgrade(&mut self, name: &str, edit: impl FnOnce(&mut Upgrade)) {
        let mut upgrade = self.upgrades[name].value.clone();
        edit(&mut upgrade);
        upgrade.generation += 1;
        self.put_upgrade(upgrade);
    }

    pub(crate) fn put_progress(&mut self, mut object: OSUpgradeProgress) {
        let name = object.metadata.name.clone().unwrap_or_default();
        let earlier = self.progresses.remove(&name);
        let earlier = earlier.as_ref().map(|stored| &stored.value);
        let meta = &mut object.metadata;
        let deleting = meta.deletion_timestamp.is_some();
        if deleting && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            return;
        }
        let same = |old: &StoredProgress| {
            old.object.spec == object.spec && old.trimmed.deleting == deleting
        };
        meta.generation =
            Some(earlier.map_or(1, |old| old.trimmed.generation + i64::from(!same(old))));
        let mut trimmed = NodeProgress::observe(object.clone(), self.now);
        if let Some(old) = earlier {
            trimmed = trimmed.following(&old.trimmed);
        }
        self.progresses
            .insert(name, stamp(&mut self.resource_version, StoredProgress { object, trimmed }));
    }

    pub(crate) fn delete_progress(&mut self, name: &str) {
        let mut object = self.progresses[name].value.object.clone();
        object.metadata.deletion_timestamp = Some(osupgrade_api::condition::time(self.now));
        self.put_progress(object);
    }

    pub(crate) fn progresses_of<'a>(
        &'a self,
        node: &'a str,
    ) -> impl Iterator<Item = &'a StoredProgress> {
        let progresses = self.progresses.values().map(|stored| &stored.value);
        progresses.filter(move |progress| progress.object.spec.node_name == node)
    }
}

impl Hash for Api {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hash_copy(&self.nodes, &self.nodes, hasher);
        hash_copy(&self.progresses, &self.progresses, hasher);
        hash_copy(&self.upgrades, &self.upgrades, hasher);
        (&self.locks, &self.jobs, self.now, &self.births).hash(hasher);
    }
}

fn stamp<T: Object>(counter: &mut u64, mut value: T) -> Arc<Stored<T>> {
    let mut hasher = DefaultHasher::new();
    value.set_revision(String::new());
    value.digest(&mut hasher);
    *counter += 1;
    value.set_revision(counter.to_string());
    Arc::new(Stored { value, resource_version: counter.to_string(), digest: hasher.finish() })
}

/// The object, if it is still at this resource_version.
pub(crate) fn current<'a, T>(
    objects: &'a Objects<T>,
    name: &str,
    resource_version: &str,
) -> Option<&'a T> {
    objects
        .get(name)
        .filter(|stored| stored.resource_version == resource_version)
        .map(|stored| &stored.value)
}

/// All that matters about a copy's resource_version is whether it is still the server's.
pub(crate) fn hash_copy<T>(copy: &Objects<T>, server: &Objects<T>, hasher: &mut impl Hasher) {
    copy.len().hash(hasher);
    for (name, stored) in copy {
        (name, stored.digest, current(server, name, &stored.resource_version).is_some())
            .hash(hasher);
    }
}

/// A watch. It keeps up with the server until it is frozen; then only replies update the copy.
#[derive(Clone, Debug)]
pub(crate) struct Cache<T>(Option<Objects<T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Cache<T> {
    pub(crate) fn view<'a>(&'a self, server: &'a Objects<T>) -> &'a Objects<T> {
        self.0.as_ref().unwrap_or(server)
    }

    /// These return whether anything changed.
    pub(crate) fn freeze(&mut self, server: &Objects<T>) -> bool {
        self.0.is_none() && self.0.replace(server.clone()).is_none()
    }

    pub(crate) fn thaw(&mut self) -> bool {
        self.0.take().is_some()
    }

    pub(crate) fn learn(&mut self, server: &Objects<T>, name: &str) -> bool {
        match (&mut self.0, server.get(name)) {
            (None, _) => false,
            (Some(copy), None) => copy.remove(name).is_some(),
            (Some(copy), Some(stored)) => {
                let known = copy.insert(name.into(), Arc::clone(stored));
                known.is_none_or(|known| known.resource_version != stored.resource_version)
            }
        }
    }

    pub(crate) fn hash(&self, server: &Objects<T>, hasher: &mut impl Hasher) {
        self.0.is_some().hash(hasher);
        self.0.iter().for_each(|copy| hash_copy(copy, server, hasher));
    }
}
