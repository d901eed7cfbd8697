//! Leader election by a Lease. Safety does not rest on it: it only keeps two replicas from
//! spoiling each other's writes.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use osupgrade_service::{CallError, deadline_of};
use tokio::time::{Instant, sleep, timeout_at};

const NAME: &str = "osupgrade-controller";

pub(crate) struct Election {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    /// The Lease's `resourceVersion`, and when we first saw it. Its own times are by another machine's clock.
    seen: Option<(Option<String>, Instant)>,
    last_error: String,
}

impl Election {
    pub(crate) fn new(client: Client, identity: String, duration: Duration) -> Self {
        let api = Api::default_namespaced(client);
        Self { api, identity, duration, seen: None, last_error: String::new() }
    }

    /// Returns once this replica leads.
    pub(crate) async fn win(&mut self) {
        while self.attempt().await != Some(true) {
            sleep(self.pause()).await;
        }
    }

    /// Renews the Lease. Returns once that has failed for so long that another replica may soon lead.
    pub(crate) async fn keep(&mut self) {
        let mut renewed = Instant::now();
        loop {
            sleep(self.pause()).await;
            let started = Instant::now();
            match timeout_at(renewed + self.duration * 4 / 5, self.attempt()).await {
                Ok(Some(true)) => renewed = started,
                Ok(None) if renewed.elapsed() < self.duration * 2 / 3 => {}
                _ => return,
            }
        }
    }

    /// Lets a successor start at once.
    pub(crate) async fn resign(&self) {
        let resign = async {
            let mut lease = self.api.get(NAME).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = deadline_of(Duration::from_secs(3), resign).await {
            tracing::debug!(%error, "cannot give up the lease; it will expire");
        }
    }

    fn pause(&self) -> Duration {
        self.duration.mul_f64(0.12 + fastrand::f64() * 0.03)
    }

    /// Whether we hold the Lease now, if that could be found out.
    async fn attempt(&mut self) -> Option<bool> {
        match self.take().await {
            Ok(held) => {
                self.last_error.clear();
                Some(held)
            }
            Err(error) if error.is_conflict() => None,
            Err(error) => {
                if error.to_string() != self.last_error {
                    tracing::warn!(%error, "cannot use the Lease {NAME}; retrying");
                    self.last_error = error.to_string();
                }
                None
            }
        }
    }

    async fn take(&mut self) -> Result<bool, CallError> {
        let (limit, params) = (self.duration / 2, PostParams::default());
        let Some(mut lease) = deadline_of(limit, self.api.get_opt(NAME)).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            let lease = Lease { metadata, spec: Some(self.held(LeaseSpec::default())) };
            return deadline_of(limit, self.api.create(&params, &lease)).await.map(|_| true);
        };
        let resource_version = lease.metadata.resource_version.clone();
        self.seen.take_if(|(seen, _)| *seen != resource_version);
        let unchanged_for = self.seen.get_or_insert((resource_version, Instant::now())).1.elapsed();
        let spec = lease.spec.take().unwrap_or_default();
        let is_taken =
            spec.holder_identity.as_ref().is_some_and(|id| !id.is_empty() && *id != self.identity);
        let lasts = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        if is_taken && unchanged_for < lasts.map_or(self.duration, Duration::from_secs) {
            return Ok(false);
        }
        lease.spec = Some(self.held(spec));
        deadline_of(limit, self.api.replace(NAME, &params, &lease)).await.map(|_| true)
    }

    fn held(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        let seconds = self.duration.as_secs_f64().ceil() as i32;
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(seconds), ..spec }
    }
}
