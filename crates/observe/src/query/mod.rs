//! Answers the planner's queries. Each succeeds or fails by itself.

mod fresh;
pub mod locks;
mod pdbs;
mod pods;
mod prometheus;

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use osupgrade_planner::snapshot::{ClusterSnapshot, Query};
pub(crate) use pdbs::list as list_pdbs;
pub use prometheus::Prometheus;

use crate::CONCURRENCY;
use crate::error::Error;

/// Stores an answer, once no other call borrows the snapshot.
type Store = Box<dyn FnOnce(&mut ClusterSnapshot) + Send>;

/// Puts the answers into the snapshot, and returns how each query went. Those that the controller
/// answers in the background must be left out.
pub async fn answer(
    client: &Client,
    cluster: &mut ClusterSnapshot,
    queries: Vec<Query>,
    now: Timestamp,
) -> Vec<(Query, Result<(), String>)> {
    let (mut nodes, mut others) = (BTreeSet::new(), Vec::new());
    for query in queries {
        match query {
            Query::Fresh(node) => drop(nodes.insert(node)),
            other => others.push(other),
        }
    }
    // The fresh reads go first, since a list of a node's pods must not be older than they are.
    let mut outcomes = fresh::read(client, cluster, nodes).await;
    let calls = stream::iter(others).map(|query| async { (ask(client, &query, now).await, query) });
    for (answer, query) in calls.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
        let outcome = answer.map(|store| store(cluster));
        outcomes.push((query, outcome.map_err(|error| error.to_string())));
    }
    outcomes
}

async fn ask(client: &Client, query: &Query, now: Timestamp) -> Result<Store, Error> {
    Ok(match query.clone() {
        Query::Pods(node) => {
            let pods = pods::list(client, &node, now).await?;
            Box::new(|cluster| drop(cluster.pods.insert(node, pods)))
        }
        Query::Pdbs => {
            let pdbs = pdbs::list(client).await?;
            Box::new(|cluster| cluster.pdbs = Some(pdbs))
        }
        Query::Fresh(_) | Query::PromQl(_) => unreachable!("{query:?} is answered elsewhere"),
    })
}
