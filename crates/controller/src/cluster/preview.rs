//! Reads a cluster once, to show what the planner would do. Writes nothing.

use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use osupgrade_api::OSUpgrade;
use osupgrade_service::deadline;

use super::cache::{self, Cached};
use super::catalogs::Reader;
use super::{SyncError, ledger, read};
use crate::fleet::{Child, Fleet, Node, PodObject, Upgrade};
use crate::plan::{self, Preview};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PreviewError(String);

/// `upgrade` may be live or from a file; it stands in for a live one of the same name.
/// `client`'s default namespace must be the operator's.
pub async fn preview(client: &Client, upgrade: OSUpgrade) -> Result<Preview, PreviewError> {
    let http = osupgrade_fetch::Client::new(&Default::default());
    let http = http.map_err(|error| PreviewError(error.to_string()))?;
    let now = Timestamp::now();
    let mut fleet = observe(client, now).await.map_err(|error| PreviewError(error.to_string()))?;

    let proposed = Upgrade::from(upgrade);
    let name = proposed.name.clone();
    fleet.upgrades.entry(name.clone()).or_insert(proposed.clone()).spec = proposed.spec.clone();
    let source = Reader::new(client.clone(), http, proposed.spec.catalog).read().await;
    fleet.upgrades.entry(name.clone()).and_modify(|upgrade| upgrade.source = source);
    Ok(plan::preview(&fleet, &name, now))
}

async fn observe(client: &Client, now: Timestamp) -> Result<Fleet, SyncError> {
    let mut fleet = Fleet::default();
    for object in list::<<Node as Cached>::Object>(client).await? {
        cache::insert(&mut fleet, Node::trim(object));
    }
    for object in list::<<Child as Cached>::Object>(client).await? {
        cache::insert(&mut fleet, Child::trim(object));
    }
    for object in list::<<Upgrade as Cached>::Object>(client).await? {
        cache::insert(&mut fleet, Upgrade::trim(object));
    }
    for pod in list::<PodObject>(client).await? {
        let pods = fleet.pods.entry(pod.node().into()).or_default();
        pods.at = now;
        pods.items.extend(pod.trim(client.default_namespace()));
    }
    fleet.disruption_budgets = Some(read::disruption_budgets(client).await?);
    let server = deadline(client.apiserver_version()).await;
    fleet.api_server = server.ok().and_then(|server| server.git_version.parse().ok());
    // Someone who may only view has no access to the ledger; cordons tell nearly as much.
    let ledger = ledger::find(&Api::default_namespaced(client.clone())).await;
    fleet.ledger = ledger.ok().flatten().unwrap_or_default();
    Ok(fleet)
}

async fn list<K>(client: &Client) -> Result<Vec<K>, SyncError>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let (api, mut params) = (Api::<K>::all(client.clone()), ListParams::default().limit(500));
    let mut all = Vec::new();
    loop {
        let page = deadline(api.list(&params))
            .await
            .map_err(SyncError::to(format!("list {}", K::plural(&()))))?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}
