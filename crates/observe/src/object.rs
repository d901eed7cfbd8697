//! The kinds that the snapshot holds by name: OSUpgrades, OSUpgradeProgresses, Nodes and OSNodes.

use std::collections::BTreeMap;
use std::fmt::Debug;

use jiff::Timestamp;
use kube::{Api, Client, Resource};
use osupgrade_api::{OSNode, OSUpgradeProgress};
use osupgrade_planner::snapshot::{ClusterSnapshot, Inventory, Node, NodeProgress, Upgrade};
use osupgrade_service::deadline;
use serde::de::DeserializeOwned;

use crate::decode::{NodeObject, UpgradeObject};
use crate::error::Error;

/// A value in the snapshot that is trimmed from a cluster-scoped object.
pub trait Trimmed: Sized + Send + 'static {
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static;

    fn trim(object: Self::Object) -> Self;
    fn all_in(cluster: &mut ClusterSnapshot) -> &mut BTreeMap<String, Self>;
    fn name(&self) -> &str;
    fn resource_version(&self) -> &str;

    /// Takes over from an earlier copy what the controller knows and the object does not say.
    fn following(self, _earlier: &Self) -> Self {
        self
    }

    /// Called when an object of this kind is found to be gone.
    fn note_removal(_cluster: &mut ClusterSnapshot) {}
}

impl Trimmed for Upgrade {
    type Object = UpgradeObject;

    fn trim(object: UpgradeObject) -> Self {
        object.into()
    }

    fn all_in(cluster: &mut ClusterSnapshot) -> &mut BTreeMap<String, Self> {
        &mut cluster.upgrades
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

impl Trimmed for NodeProgress {
    type Object = OSUpgradeProgress;

    fn trim(object: OSUpgradeProgress) -> Self {
        Self::observe(object, Timestamp::now())
    }

    fn all_in(cluster: &mut ClusterSnapshot) -> &mut BTreeMap<String, Self> {
        &mut cluster.progresses
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }

    fn following(self, earlier: &Self) -> Self {
        NodeProgress::following(self, earlier)
    }

    fn note_removal(cluster: &mut ClusterSnapshot) {
        cluster.last_progress_removal = Some(Timestamp::now());
    }
}

impl Trimmed for Node {
    type Object = NodeObject;

    fn trim(object: NodeObject) -> Self {
        object.into()
    }

    fn all_in(cluster: &mut ClusterSnapshot) -> &mut BTreeMap<String, Self> {
        &mut cluster.nodes
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

impl Trimmed for Inventory {
    type Object = OSNode;

    fn trim(object: OSNode) -> Self {
        object.into()
    }

    fn all_in(cluster: &mut ClusterSnapshot) -> &mut BTreeMap<String, Self> {
        &mut cluster.inventories
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// Reads one object from the API server, past any cache.
pub async fn get<T: Trimmed>(client: &Client, name: &str) -> Result<Option<T>, Error> {
    let found = deadline(Api::all(client.clone()).get_opt(name)).await;
    let found = found.map_err(Error::cannot(format!("read {} {name}", T::Object::kind(&()))))?;
    Ok(found.map(T::trim))
}

/// Stores what the API server has just said of this name: an object, or that there is none.
pub fn store<T: Trimmed>(cluster: &mut ClusterSnapshot, name: &str, item: Option<T>) {
    match item {
        Some(item) => insert(cluster, item),
        None if T::all_in(cluster).remove(name).is_some() => T::note_removal(cluster),
        None => {}
    }
}

pub fn insert<T: Trimmed>(cluster: &mut ClusterSnapshot, item: T) {
    let (all, name) = (T::all_in(cluster), item.name().to_owned());
    let item = match all.get(&name) {
        Some(earlier) => item.following(earlier),
        None => item,
    };
    all.insert(name, item);
}
