//! Finds out what the planner asked for.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, Client};
use osupgrade_service::deadline;

use super::cache::{self, Cached};
use super::prometheus::Prometheus;
use super::{CONCURRENCY, SyncError, get, ledger};
use crate::fleet::{Child, DisruptionBudget, Fleet, GateAnswer, Node, PodObject, Pods, Upgrade};
use crate::plan::Read;

pub(super) async fn all(
    client: &Client,
    prometheus: &Prometheus,
    fleet: &mut Fleet,
    reads: &BTreeSet<Read>,
    now: Timestamp,
) -> Result<(), SyncError> {
    let (mut nodes, mut pods, mut gates) = (BTreeSet::new(), Vec::new(), Vec::new());
    for read in reads {
        match read {
            Read::Node(name) => drop(nodes.insert(name.clone())),
            Read::Pods(node) => pods.push(node.clone()),
            Read::Gate(query) => gates.push(query),
            Read::DisruptionBudgets => {
                fleet.disruption_budgets = Some(disruption_budgets(client).await?)
            }
        }
    }
    if !nodes.is_empty() {
        make_live(client, fleet, nodes).await?;
    }
    let listed = stream::iter(pods)
        .map(|node| async { pods_of(client, &node, now).await.map(|pods| (node, pods)) });
    fleet.pods.extend(listed.buffer_unordered(CONCURRENCY).try_collect::<Vec<_>>().await?);
    let answers = gates.into_iter().map(|query| async move {
        (query.clone(), GateAnswer { at: now, passes: prometheus.holds(query, now).await })
    });
    fleet.gates.extend(futures::future::join_all(answers).await);
    Ok(())
}

async fn make_live(
    client: &Client,
    fleet: &mut Fleet,
    nodes: BTreeSet<String>,
) -> Result<(), SyncError> {
    let children = fleet.children.values().filter(|child| nodes.contains(&child.spec.node_name));
    let (children, mut upgrades): (BTreeSet<_>, BTreeSet<_>) =
        children.map(|child| (child.name.clone(), child.spec.source_ref.name.clone())).unzip();
    upgrades.retain(|name| fleet.upgrades.contains_key(name));
    fleet.pods.retain(|node, _| !nodes.contains(node));

    let (nodes_read, children, upgrades) = futures::try_join!(
        get_each::<Node>(client, nodes.clone()),
        get_each::<Child>(client, children),
        get_each::<Upgrade>(client, upgrades),
    )?;
    store_each(fleet, nodes_read);
    store_each(fleet, children);
    store_each(fleet, upgrades);

    // If the ledger has not moved since we last saw it, it stood still through those reads.
    let ledger = ledger::read(client).await?;
    if ledger.revision == fleet.ledger.revision {
        fleet.live.extend(nodes);
    } else {
        fleet.live.clear();
        fleet.ledger = ledger;
    }
    Ok(())
}

type Found<T> = Vec<(String, Option<T>)>;

async fn get_each<T: Cached>(
    client: &Client,
    names: BTreeSet<String>,
) -> Result<Found<T>, SyncError> {
    let gets = stream::iter(names)
        .map(|name| async { get(client, &name).await.map(|found| (name, found)) });
    gets.buffer_unordered(CONCURRENCY).try_collect().await
}

fn store_each<T: Cached>(fleet: &mut Fleet, found: Found<T>) {
    found.into_iter().for_each(|(name, item)| cache::store(fleet, &name, item));
}

async fn pods_of(client: &Client, node: &str, at: Timestamp) -> Result<Pods, SyncError> {
    let of_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = deadline(Api::<PodObject>::all(client.clone()).list(&of_node)).await;
    let listed = listed.map_err(SyncError::to(format!("list the pods of {node}")))?;
    let items = listed.into_iter().filter_map(|pod| pod.trim(client.default_namespace()));
    Ok(Pods { at, items: items.collect() })
}

pub(super) async fn disruption_budgets(
    client: &Client,
) -> Result<Vec<DisruptionBudget>, SyncError> {
    // They only steer the order, so the API server's cache will do.
    let cached = ListParams::default().match_any();
    let listed = deadline(Api::<PodDisruptionBudget>::all(client.clone()).list(&cached)).await;
    let listed = listed.map_err(SyncError::to("list the PodDisruptionBudgets"))?;
    Ok(listed.into_iter().map(Into::into).collect())
}
