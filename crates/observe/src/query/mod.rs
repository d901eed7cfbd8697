//! Answers the planner's queries. Each succeeds or fails by itself.

mod attachments;
mod daemon_sets;
mod fresh;
pub mod hooks;
pub mod image_urls;
pub mod locks;
mod pdbs;
mod pods;
mod prometheus;

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use osupgrade_catalog::KubernetesVersion;
use osupgrade_planner::snapshot::{ClusterSnapshot, CronJobAnswer, JobAnswer, Query};
use osupgrade_service::deadline;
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
    let (mut nodes, mut with_volumes, mut others) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for query in queries {
        match query {
            Query::Fresh(node) => drop(nodes.insert(node)),
            Query::Attachments(node) => drop(with_volumes.insert(node)),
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
    if !with_volumes.is_empty() {
        let listed = attachments::list(client, &with_volumes, now).await;
        let outcome = listed.map(|l| cluster.attachments.extend(l)).map_err(|e| e.to_string());
        outcomes.extend(with_volumes.into_iter().map(|n| (Query::Attachments(n), outcome.clone())));
    }
    outcomes
}

/// `None` for a version that cannot be parsed.
pub async fn api_server_version(client: &Client) -> Result<Option<KubernetesVersion>, Error> {
    let server = deadline(client.apiserver_version()).await;
    Ok(server.map_err(Error::cannot("read the API server's version"))?.git_version.parse().ok())
}

async fn ask(client: &Client, query: &Query, now: Timestamp) -> Result<Store, Error> {
    Ok(match query.clone() {
        Query::Pods(node) => {
            let pods = pods::list(client, &node).await?;
            Box::new(move |cluster| cluster.set_pods(node, pods, now))
        }
        Query::DaemonSet(name) => {
            let selectors = daemon_sets::node_selectors(client, &name).await?;
            Box::new(|cluster| drop(cluster.daemon_sets.insert(name, selectors)))
        }
        Query::CronJob(name) => {
            let found =
                hooks::template(client, &name).await?.map(drop).map_err(|why| why.to_string());
            let answer = CronJobAnswer { at: now, found };
            Box::new(|cluster| drop(cluster.cron_jobs.insert(name, answer)))
        }
        Query::Job(name) => {
            let answer = JobAnswer { at: now, state: hooks::job(client, &name).await? };
            Box::new(|cluster| drop(cluster.jobs.insert(name, answer)))
        }
        Query::ApiServerVersion => {
            let version = api_server_version(client).await?;
            Box::new(move |cluster| (cluster.api_server, cluster.api_server_read) = (version, now))
        }
        Query::ImageUrls => {
            let urls = image_urls::read(client).await?;
            Box::new(move |cluster| cluster.image_urls = Some((urls, now)))
        }
        Query::Pdbs => {
            let pdbs = pdbs::list(client).await?;
            Box::new(|cluster| cluster.pdbs = Some(pdbs))
        }
        Query::Fresh(_) | Query::Attachments(_) | Query::Catalog(_) | Query::PromQl(_) => {
            unreachable!("{query:?} is answered elsewhere")
        }
    })
}
