//! Keeps this node's OSNode up to date. No upgrade depends on it, so a failure is only logged.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::ExponentialBuilder;
use kube::Client;
use osupgrade_api::OSNodeStatus;
use osupgrade_catalog::Version;
use osupgrade_service::Backoff;

use super::os_node::{Error, StoredOSNode};
use crate::{
    decide::{Failure, Inspection, Now, SlotsView, Snapshot, Step, os_node_is_due, os_node_status},
    host::{System, blocking},
};

/// How often a host that seems unchanged is inspected again: if it can be upgraded, and if someone
/// may be repairing it.
const INSPECT_FIT: Duration = Duration::from_secs(300);
const INSPECT_UNFIT: Duration = Duration::from_secs(20);

/// Every node of a fleet retries when the CRD or a role is missing, and that takes a person to fix.
const RETRY_REFUSED: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(150))
    .with_jitter();

pub(super) struct Inventory {
    stored: StoredOSNode,
    /// The status that the OSNode should have. It keeps the history while writes fail, and when the
    /// object is deleted.
    status: Option<OSNodeStatus>,
    inspected: Option<Inspected>,
    backoff: Backoff,
    refused_backoff: Backoff,
    /// After a failure: when to try again, and the error, so that one which persists is logged once.
    failed: Option<(Instant, String)>,
}

struct Inspected {
    inspection: Inspection,
    at: Instant,
    /// The slots and the running version at that time.
    host: (Result<SlotsView, Failure>, Result<Version, Failure>),
}

impl Inventory {
    pub(super) fn new(client: Client, node_name: &str) -> Self {
        let stored = StoredOSNode::new(client, node_name);
        Self {
            stored,
            status: None,
            inspected: None,
            backoff: Backoff::default(),
            refused_backoff: Backoff::new(RETRY_REFUSED),
            failed: None,
        }
    }

    /// Waits until someone else has changed the OSNode, or a retry is due. It is cancel safe.
    pub(super) async fn changed(&mut self) {
        match self.failed.as_ref().filter(|(at, _)| *at > Instant::now()) {
            Some((at, _)) => tokio::time::sleep_until((*at).into()).await,
            None => self.stored.changed().await,
        }
    }

    /// Call it before `steps` are taken.
    pub(super) async fn update(
        &mut self,
        system: Option<&Arc<System>>,
        seen: &Snapshot,
        steps: &[Step],
        peer_address: Option<SocketAddr>,
        now: Now,
    ) {
        if !os_node_is_due(seen, steps, self.status.as_ref(), now) {
            return;
        }
        // The history is in the stored status, so nothing can be decided until that has been read.
        if self.status.is_none() {
            let Some(stored) = self.call(async |stored| stored.status().await).await else {
                return;
            };
            self.status = stored;
            if !os_node_is_due(seen, steps, self.status.as_ref(), now) {
                return;
            }
        }
        self.inspect(system, seen).await;
        let Some(Inspected { inspection, .. }) = &self.inspected else { return };
        let status =
            os_node_status(seen, steps, inspection, peer_address, self.status.as_ref(), now);
        self.call(async |stored| stored.write(&status).await).await;
        self.status = Some(status);
    }

    /// Makes the call, unless it is too soon after a failure.
    async fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut StoredOSNode) -> Result<T, Error>,
    ) -> Option<T> {
        let started = Instant::now();
        if self.failed.as_ref().is_some_and(|(at, _)| started < *at) {
            return None;
        }
        match call(&mut self.stored).await {
            Ok(reply) => {
                self.backoff.reset();
                self.refused_backoff.reset();
                self.failed = None;
                Some(reply)
            }
            Err(error) => {
                let delay = match error {
                    Error::Call(_) => self.backoff.next_delay(),
                    Error::NoNode(_) | Error::NotInstalled(_) => self.refused_backoff.next_delay(),
                };
                let error = error.to_string();
                if self.failed.as_ref().is_none_or(|(_, last)| *last != error) {
                    tracing::warn!(%error, "cannot update this node's OSNode; retrying");
                }
                // Calls that hang, as behind a dead webhook, get a fifth of the agent's time at most.
                let pause = delay + started.elapsed() * 4;
                self.failed = Some((Instant::now() + pause, error));
                None
            }
        }
    }

    async fn inspect(&mut self, system: Option<&Arc<System>>, seen: &Snapshot) {
        let host = (seen.host.slots.clone(), seen.host.version.clone());
        let unchanged = self.inspected.as_ref().filter(|last| last.host == host);
        let is_recent = unchanged.is_some_and(|Inspected { inspection, at, .. }| {
            at.elapsed() < if inspection.obstacles.is_empty() { INSPECT_FIT } else { INSPECT_UNFIT }
        });
        // A job holds the lock that an inspection needs.
        if is_recent || seen.memory.running.is_some() {
            return;
        }
        let idle_version = unchanged.and_then(|last| last.inspection.idle_version.clone());
        let inspection = match system.cloned() {
            Some(system) => blocking(move || system.inspection(idle_version)).await,
            None => {
                let obstacles = seen.host.fault().cloned().into_iter().collect();
                Inspection { obstacles, ..Inspection::default() }
            }
        };
        self.inspected = Some(Inspected { inspection, at: Instant::now(), host });
    }
}
