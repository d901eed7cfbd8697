//! Connects the simulated machines to the API server. Each writes with its own node's token, so
//! the admission policy runs; they share one watch and a few connections.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use osupgrade_agent::decide::new_os_node;
use osupgrade_api::{OSNode, OSNodeStatus, OSUpgradeProgress};
use osupgrade_testbed::{Bed, Object};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::is_progress_report;
use super::machine::{Machine, Need};
use super::objects::{self, Registration};

const CONNECTIONS: usize = 32;
const WORK_TIME: Duration = Duration::from_secs(1);
const BOOT_TIME: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 10;

pub(super) struct Agents {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
}

struct Shared {
    admin: Client,
    anonymous: Client,
    connections: Semaphore,
    progress_reports: AtomicUsize,
    finished: AtomicUsize,
}

type Inbox = mpsc::UnboundedSender<Box<OSUpgradeProgress>>;

/// One machine, and what its agent knows of the API server.
struct Agent {
    name: String,
    token: String,
    machine: Machine,
    os_node: OSNode,
}

impl Agents {
    /// Returns once each node has its OSNode.
    pub(super) async fn start(bed: &Bed, nodes: Vec<Registration>) -> Result<Self> {
        let shared = Arc::new(Shared {
            admin: bed.client(),
            anonymous: bed.cluster().anonymous_client().await?,
            connections: Semaphore::new(CONNECTIONS),
            progress_reports: AtomicUsize::new(0),
            finished: AtomicUsize::new(0),
        });
        let (mut tasks, mut inboxes) = (JoinSet::new(), HashMap::new());
        let started = stream::iter(nodes).map(|node| shared.start_agent(node));
        for agent in started.buffer_unordered(CONNECTIONS).try_collect::<Vec<_>>().await? {
            let (inbox, changes) = mpsc::unbounded_channel();
            inboxes.insert(agent.name.clone(), inbox);
            tasks.spawn(run(Arc::clone(&shared), agent, changes));
        }
        tasks.spawn(deliver(bed.api(), inboxes));
        Ok(Self { shared, tasks })
    }

    /// Returns only if an agent cannot go on.
    pub(super) async fn failure(&mut self) -> Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            _ => anyhow!("a simulated agent has ended"),
        }
    }

    /// How many run the new version, were released, and have nothing more to report.
    pub(super) fn finished(&self) -> usize {
        self.shared.finished.load(Ordering::Relaxed)
    }

    pub(super) fn progress_reports(&self) -> usize {
        self.shared.progress_reports.load(Ordering::Relaxed)
    }
}

async fn deliver(api: Api<OSUpgradeProgress>, inboxes: HashMap<String, Inbox>) -> Result<()> {
    let watch = watcher(api, watcher::Config::default()).default_backoff();
    let mut objects = watch.applied_objects().boxed();
    while let Some(object) = objects.next().await {
        // After an error the watcher catches up by itself.
        let Ok(object) = object else { continue };
        inboxes.get(&object.spec.node_name).context("an unknown node")?.send(Box::new(object))?;
    }
    Ok(())
}

async fn run(
    shared: Arc<Shared>,
    Agent { name, token, mut machine, mut os_node }: Agent,
    mut changes: mpsc::UnboundedReceiver<Box<OSUpgradeProgress>>,
) -> Result<()> {
    let mut object = changes.recv().await.context("the watch has ended")?;
    let mut finished = false;
    loop {
        // Half of the object, which a debug build is slow to copy and the API server has anyway.
        object.metadata.managed_fields = None;
        match machine.advance(&object)? {
            Need::Report(report) => *object = persist(|| shared.report(&report, &token)).await?,
            Need::Inventory(status) => {
                os_node = persist(|| shared.write_os_node(&os_node, &status, &token)).await?;
            }
            Need::Work => sleep(WORK_TIME).await,
            Need::Reboot => sleep(BOOT_TIME).await,
            Need::NodeReady(boot_id) => {
                let _connection = shared.connections.acquire().await?;
                persist(|| objects::report_node(&shared.admin, &name, Some(&boot_id))).await?;
            }
            Need::Nothing => {
                if !finished && machine.is_upgraded() && object.spec.hold_at.is_some() {
                    finished = true;
                    shared.finished.fetch_add(1, Ordering::Relaxed);
                }
                // The replies to its own reports overtake the watch.
                let seen = revision(&object);
                while revision(&object) <= seen {
                    object = changes.recv().await.context("the watch has ended")?;
                }
            }
        }
    }
}

/// An API server that is short of CPU time fails a request now and then.
async fn persist<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match call().await {
            Ok(reply) => return Ok(reply),
            Err(error) => eprintln!("retrying: {error}"),
        }
        sleep(Duration::from_secs(2)).await;
    }
    call().await
}

impl Shared {
    async fn start_agent(&self, Registration { name, uid, token }: Registration) -> Result<Agent> {
        let body = serde_json::to_vec(&new_os_node(&name, &uid))?;
        let mut request =
            Request::new(OSNode::url_path(&(), None)).create(&PostParams::default(), body)?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        let created = self.anonymous.request(request).await?;
        let mut machine = Machine::new(name.clone(), uid);
        let status = machine.first_status()?;
        let os_node = persist(|| self.write_os_node(&created, &status, &token)).await?;
        Ok(Agent { name, token, machine, os_node })
    }

    async fn write_os_node(
        &self,
        object: &OSNode,
        status: &OSNodeStatus,
        token: &str,
    ) -> Result<OSNode> {
        self.write_status(&OSNode { status: Some(status.clone()), ..object.clone() }, token).await
    }

    async fn report(&self, object: &OSUpgradeProgress, token: &str) -> Result<OSUpgradeProgress> {
        self.progress_reports.fetch_add(is_progress_report(object).into(), Ordering::Relaxed);
        self.write_status(object, token).await
    }

    /// Returns the object as it is afterwards, as the agent does.
    async fn write_status<K: Object>(&self, object: &K, token: &str) -> Result<K> {
        let _connection = self.connections.acquire().await?;
        let (name, body) = (object.name_any(), serde_json::to_vec(object)?);
        let mut request = Request::new(K::url_path(&(), None)).replace_subresource(
            "status",
            &name,
            &PostParams::default(),
            body,
        )?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        match self.anonymous.request(request).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                Ok(Api::all(self.admin.clone()).get(&name).await?)
            }
            written => Ok(written?),
        }
    }
}

fn revision(object: &OSUpgradeProgress) -> Option<u64> {
    object.resource_version()?.parse().ok()
}
