//! Answers the planner's queries. Each succeeds or fails by itself.

mod attachments;
mod daemon_sets;
mod fresh;
pub mod hooks;
pub mod image_urls;
pub mod locks;
mod pdbs;
mod pods;

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use osupgrade_catalog::KubernetesVersion;
use osupgrade_planner::snapshot::{ClusterSnapshot, CronJobAnswer, JobAnswer, Query};
use osupgrade_service::deadline;
pub(crate) use pdbs::list as list_pdbs;

use crate::CONCURRENCY;
use crate::error::Error;

/// Stores an answer, once no other call borrows the snapshot.
type Store<'a> = Box<dyn FnOnce(&mut ClusterSnapshot) + Send + 'a>;

/// Puts the answers into the snapshot, and returns how each query went. It leaves out catalogs and
/// gates, which the controller reads in the background.
pub async fn answer(
    client: &Client,
    cluster: &mut ClusterSnapshot,
    queries: Vec<Query>,
    now: Timestamp,
) -> Vec<(Query, Result<(), String>)> {
    let (mut nodes, mut with_volumes, mut calls) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for query in &queries {
        let call = match query {
            Query::Pods(node) => read(pods::list(client, node), move |cluster, pods| {
                cluster.set_pods(node.clone(), pods, now);
            }),
            Query::DaemonSet(name) => {
                read(daemon_sets::node_selectors(client, name), |cluster, found| {
                    cluster.daemon_sets.insert(name.clone(), found);
                })
            }
            Query::CronJob(name) => read(hooks::template(client, name), move |cluster, found| {
                let found = found.map(drop).map_err(|why| why.to_string());
                cluster.cron_jobs.insert(name.clone(), CronJobAnswer { at: now, found });
            }),
            Query::Job(name) => read(hooks::job(client, name), move |cluster, state| {
                cluster.jobs.insert(name.clone(), JobAnswer { at: now, state });
            }),
            Query::ApiServerVersion => read(api_server_version(client), move |cluster, version| {
                (cluster.api_server, cluster.api_server_read) = (version, now);
            }),
            Query::ImageUrls => read(image_urls::read(client), move |cluster, urls| {
                cluster.image_urls = Some((urls, now));
            }),
            Query::Pdbs => read(pdbs::list(client), |cluster, pdbs| cluster.pdbs = Some(pdbs)),
            // These two are read for all their nodes together.
            Query::Fresh(node) => {
                nodes.insert(node.clone());
                continue;
            }
            Query::Attachments(node) => {
                with_volumes.insert(node.clone());
                continue;
            }
            Query::Catalog(_) | Query::PromQl(_) | Query::Objects { .. } => continue,
        };
        calls.push(async { (call.await, query.clone()) });
    }
    // The fresh reads go first, since a list of a node's pods must not be older than they are.
    let mut outcomes = fresh::read(client, cluster, nodes).await;
    for (answer, query) in
        stream::iter(calls).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await
    {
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

/// Joins a call, which has not begun, with where its answer goes.
fn read<'a, T: Send + 'a>(
    call: impl Future<Output = Result<T, Error>> + Send + 'a,
    store: impl FnOnce(&mut ClusterSnapshot, T) + Send + 'a,
) -> BoxFuture<'a, Result<Store<'a>, Error>> {
    Box::pin(async {
        let answer = call.await?;
        let store: Store<'a> = Box::new(|cluster| store(cluster, answer));
        Ok(store)
    })
}
