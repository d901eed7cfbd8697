//! Reads nodes from the API server, each with its OSUpgradeProgresses and their OSUpgrades.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use osupgrade_planner::snapshot::{ClusterSnapshot, Node, NodeProgress, Query, Upgrade};

use super::locks;
use crate::CONCURRENCY;
use crate::object::{self, Trimmed};

/// By name, the object or that there is none; or why it could not be read.
type Found<T> = BTreeMap<String, Result<Option<T>, String>>;

pub(super) async fn read(
    client: &Client,
    cluster: &mut ClusterSnapshot,
    nodes: BTreeSet<String>,
) -> Vec<(Query, Result<(), String>)> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let own = cluster.progresses.values().filter(|p| nodes.contains(&p.spec.node_name));
    let own: Vec<_> = own.map(|p| [&p.spec.node_name, &p.name, &p.spec.source_ref.name]).collect();
    let upgrades = own.iter().map(|[.., name]| *name).filter(|n| cluster.upgrades.contains_key(*n));
    let (found_nodes, progresses, upgrades) = futures::join!(
        get_each::<Node>(client, nodes.clone()),
        get_each::<NodeProgress>(client, own.iter().map(|[_, name, _]| (*name).clone()).collect()),
        get_each::<Upgrade>(client, upgrades.cloned().collect()),
    );
    let of_nodes = nodes.iter().map(|node| (node, error(&found_nodes, node)));
    let of_others = own.iter().map(|[node, progress, upgrade]| {
        (*node, error(&progresses, progress).or_else(|| error(&upgrades, upgrade)))
    });
    let failed = of_nodes.chain(of_others).filter_map(|(node, error)| Some((node.clone(), error?)));
    let mut errors: BTreeMap<String, String> = failed.collect();
    store_each(cluster, found_nodes);
    store_each(cluster, progresses);
    store_each(cluster, upgrades);
    cluster.pods.iter_mut().for_each(|(node, pods)| pods.is_outdated |= nodes.contains(node));

    // If the locks are still as we last saw them, they did not change during those reads.
    match locks::find(client).await.map(Option::unwrap_or_default) {
        Ok(locks) if locks.resource_version == cluster.locks.resource_version => {
            cluster.freshly_read.extend(nodes.iter().filter(|n| !errors.contains_key(*n)).cloned());
        }
        Ok(locks) => {
            cluster.freshly_read.clear();
            cluster.set_locks(locks, Timestamp::now());
        }
        Err(error) => errors.extend(nodes.iter().map(|node| (node.clone(), error.to_string()))),
    }
    let outcome = |node: String| {
        let outcome = errors.remove(&node).map_or(Ok(()), Err);
        (Query::Fresh(node), outcome)
    };
    nodes.into_iter().map(outcome).collect()
}

async fn get_each<T: Trimmed>(client: &Client, names: BTreeSet<String>) -> Found<T> {
    let get = |name: String| async {
        let found = object::get(client, &name).await.map_err(|error| error.to_string());
        (name, found)
    };
    stream::iter(names).map(get).buffer_unordered(CONCURRENCY).collect().await
}

fn error<T>(found: &Found<T>, name: &str) -> Option<String> {
    found.get(name)?.as_ref().err().cloned()
}

fn store_each<T: Trimmed>(cluster: &mut ClusterSnapshot, found: Found<T>) {
    for (name, item) in found {
        if let Ok(item) = item {
            object::store(cluster, &name, item);
        }
    }
}
