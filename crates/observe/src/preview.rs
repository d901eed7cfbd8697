//! Reads a cluster once, to show what the planner would do.

use std::fmt::Debug;

use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use osupgrade_api::OSUpgrade;
use osupgrade_catalog::Version;
use osupgrade_planner::snapshot::{
    CatalogState, ClusterSnapshot, Inventory, Node, NodeProgress, PodList, Query, Upgrade,
};
use osupgrade_planner::{NodeWayBack, Preview};
use osupgrade_service::deadline;
use serde::de::DeserializeOwned;

use crate::catalog::copy::{self, StoredCopies};
use crate::catalog::{CatalogReader, Contact};
use crate::decode::PodObject;
use crate::error::Error;
use crate::gate::{ObjectGate, ObjectGateError};
use crate::object::{self, Trimmed};
use crate::query::{api_server_version, list_pdbs, locks};

/// `upgrade` may be from the cluster or from a file. It takes the place of any with the same name.
pub async fn preview(client: &Client, upgrade: OSUpgrade) -> Result<Preview, Error> {
    let (name, now) = (upgrade.name_any(), Timestamp::now());
    let mut cluster = read_objects(client, upgrade).await?;
    read_workloads(client, &mut cluster, now).await?;
    for query in osupgrade_planner::gate_queries(&cluster, &name, now) {
        if let Query::Objects { query, nodes } = query {
            let answer =
                ObjectGate::new(&cluster, query.clone(), &nodes).ask(client, explain).await;
            cluster.set_object_answer(query, answer);
        }
    }
    Ok(osupgrade_planner::preview(&cluster, &name, now))
}

/// The preview reads with its user's rights, which say nothing about the controller's.
fn explain(error: ObjectGateError) -> String {
    match error {
        ObjectGateError::Forbidden { verb, resource, .. } => {
            format!("you may not {verb} {resource}")
        }
        other => other.to_string(),
    }
}

/// Where each node would go in a rollback `to` that version, or else to what it ran before. It reads no pods.
pub async fn ways_back(
    client: &Client,
    upgrade: OSUpgrade,
    to: Option<&Version>,
) -> Result<Vec<NodeWayBack>, Error> {
    let name = upgrade.name_any();
    let cluster = read_objects(client, upgrade).await?;
    Ok(osupgrade_planner::ways_back(&cluster, &name, to, Timestamp::now()))
}

async fn read_objects(client: &Client, proposed: OSUpgrade) -> Result<ClusterSnapshot, Error> {
    let http = osupgrade_fetch::Client::new(&Default::default());
    let http = http.map_err(|error| Error::Http(error.to_string()))?;
    let mut cluster = ClusterSnapshot::default();
    insert_all::<Node>(client, &mut cluster).await?;
    insert_all::<Inventory>(client, &mut cluster).await?;
    insert_all::<NodeProgress>(client, &mut cluster).await?;
    insert_all::<Upgrade>(client, &mut cluster).await?;

    let proposed = Upgrade::from(proposed);
    let spec = proposed.spec.clone();
    let upgrade = cluster.upgrades.entry(proposed.name.clone()).or_insert(proposed);
    (upgrade.spec, upgrade.undecodable) = (spec, None);
    read_catalog(client, http, upgrade).await;
    Ok(cluster)
}

/// Falls back to the controller's copy as the controller would, if its user may read that.
async fn read_catalog(client: &Client, http: osupgrade_fetch::Client, upgrade: &mut Upgrade) {
    let source = upgrade.spec.catalog.clone();
    let mut reader = CatalogReader::new(client.clone(), http, source.clone());
    upgrade.catalog = reader.read().await;
    let login = match reader.contact().borrow().clone() {
        Contact::Unanswered(login) if !source.max_stale.get().is_zero() => login,
        _ => return,
    };
    match (StoredCopies::read(client).await, &mut upgrade.catalog) {
        (Ok(stored), _) => {
            if let Some(copy) = stored.copy(&copy::key(&source)).await.filter(|c| c.login == login)
            {
                upgrade.fall_back_to(copy.catalog, copy.read, Timestamp::now());
            }
        }
        (Err(error), CatalogState::Unavailable(cause)) => {
            *cause += &format!("; the controller may have a copy, but you {error}");
        }
        (Err(_), _) => {}
    }
}

async fn read_workloads(
    client: &Client,
    cluster: &mut ClusterSnapshot,
    now: Timestamp,
) -> Result<(), Error> {
    let none = |node: &String| (node.clone(), PodList { at: now, ..PodList::default() });
    cluster.pods = cluster.nodes.keys().map(none).collect();
    for pod in list::<PodObject>(client).await? {
        let pods = cluster.pods.entry(pod.node().into()).or_default();
        pods.items.extend(pod.trim(client.default_namespace()));
    }
    cluster.pdbs = Some(list_pdbs(client).await?);
    cluster.api_server = api_server_version(client).await.ok().flatten();
    // Someone who may only view cannot read the locks. The cordons tell nearly as much.
    cluster.locks = locks::find(client).await.ok().flatten().unwrap_or_default();
    Ok(())
}

async fn insert_all<T: Trimmed>(
    client: &Client,
    cluster: &mut ClusterSnapshot,
) -> Result<(), Error> {
    list(client).await?.into_iter().for_each(|object| object::insert(cluster, T::trim(object)));
    Ok(())
}

async fn list<K>(client: &Client) -> Result<Vec<K>, Error>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, mut params) = (Api::<K>::all(client.clone()), ListParams::default().limit(500));
    let mut all = Vec::new();
    loop {
        let page = deadline(api.list(&params)).await;
        let page = page.map_err(Error::cannot(format!("list {}", K::plural(&()))))?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}
