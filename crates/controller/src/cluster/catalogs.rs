//! Reads each upgrade's catalog, and again when it is due, without holding up a pass.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use osupgrade_api::{CatalogSource, ConfigMapRef};
use osupgrade_catalog::{Catalog, MAX_CATALOG_BYTES, redact_url};
use osupgrade_fetch::{Credentials, DocumentRequest};
use osupgrade_service::{Backoff, deadline};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::fleet::{Fleet, Source};

/// A ConfigMap costs little to read, and whoever edits one expects an answer.
const CONFIG_MAP_INTERVAL: Duration = Duration::from_secs(10);

/// The longest pause between two attempts on a source that is down or invalid.
const MEND_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Catalogs {
    client: Client,
    http: osupgrade_fetch::Client,
    /// By the upgrade's UID.
    feeds: HashMap<String, Feed>,
    changed: Arc<Notify>,
}

struct Feed {
    spec: CatalogSource,
    /// A new version or nonce may rest on a catalog that was published a moment ago.
    occasion: (String, String),
    latest: watch::Receiver<Source>,
    /// Ends the reading when dropped.
    _task: JoinSet<()>,
}

impl Catalogs {
    pub(super) fn new(client: Client, http: osupgrade_fetch::Client) -> Self {
        Self { client, http, feeds: HashMap::new(), changed: Arc::default() }
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Gives each upgrade the latest word on the source that its spec names now.
    pub(super) fn supply(&mut self, fleet: &mut Fleet) {
        self.feeds.retain(|uid, _| fleet.upgrades.values().any(|upgrade| upgrade.uid == *uid));
        for upgrade in fleet.upgrades.values_mut() {
            let spec = &upgrade.spec;
            let occasion =
                (format!("{}/{}", spec.desired_version, spec.channel), spec.retry_nonce.clone());
            let feed = self.feeds.get(&upgrade.uid);
            if feed.is_none_or(|feed| feed.spec != spec.catalog || feed.occasion != occasion) {
                let (sender, latest) = watch::channel(Source::Loading);
                let reader =
                    Reader::new(self.client.clone(), self.http.clone(), spec.catalog.clone());
                let _task = JoinSet::from_iter([reader.follow(sender, self.changed.clone())]);
                self.feeds.insert(
                    upgrade.uid.clone(),
                    Feed { spec: spec.catalog.clone(), occasion, latest, _task },
                );
            }
            upgrade.source = self.feeds[&upgrade.uid].latest.borrow().clone();
        }
    }
}

/// Reads one source. `client`'s default namespace is the operator's.
pub(super) struct Reader {
    client: Client,
    http: osupgrade_fetch::Client,
    spec: CatalogSource,
    /// What was read last, and its ETag or revision.
    known: Option<(String, Source)>,
}

impl Reader {
    pub(super) fn new(client: Client, http: osupgrade_fetch::Client, spec: CatalogSource) -> Self {
        Self { client, http, spec, known: None }
    }

    async fn follow(mut self, latest: watch::Sender<Source>, changed: Arc<Notify>) {
        let mut backoff = Backoff::default();
        loop {
            let source = self.read().await;
            let interval = self.spec.refresh_interval.get();
            let pause = match source {
                _ if !self.spec.inline.is_empty() => Duration::MAX,
                Source::Unavailable(_) => backoff.next_delay().min(interval),
                _ if self.spec.url.is_empty() => interval.min(CONFIG_MAP_INTERVAL),
                Source::Ready(_) => interval,
                _ => interval.min(MEND_INTERVAL),
            };
            if matches!(source, Source::Ready(_)) {
                backoff.reset();
            }
            if latest.send_replace(source.clone()) != source {
                changed.notify_one();
            }
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) async fn read(&mut self) -> Source {
        let read = match self.spec.config_map_ref.clone() {
            _ if !self.spec.url.is_empty() => self.read_url().await,
            Some(reference) if !reference.name.is_empty() => self.read_config_map(&reference).await,
            _ => Ok(parse("the inline catalog".into(), self.spec.inline.clone().into()).await),
        };
        read.unwrap_or_else(Source::Unavailable)
    }

    async fn read_config_map(
        &mut self,
        ConfigMapRef { name, key }: &ConfigMapRef,
    ) -> Result<Source, String> {
        let origin = format!("the ConfigMap {}/{name}", self.client.default_namespace());
        let api = Api::<ConfigMap>::default_namespaced(self.client.clone());
        let map = deadline(api.get(name))
            .await
            .map_err(|error| format!("cannot read {origin}: {error}"))?;
        let revision = map.metadata.resource_version.unwrap_or_default();
        if let Some((_, source)) = self.known.as_ref().filter(|(known, _)| *known == revision) {
            return Ok(source.clone());
        }
        // kubectl stores a file that is not UTF-8 under binaryData.
        let mut data = map.data.unwrap_or_default();
        let binary = || Some(map.binary_data?.remove(key)?.0);
        let source = match data.remove(key).map(String::into_bytes).or_else(binary) {
            Some(text) => parse(format!("the catalog in {origin}"), text).await,
            None => Source::Invalid(format!(
                "{origin} has no key {key:?}; set configMapRef.key to one of {:?}",
                data.keys().take(10).collect::<Vec<_>>()
            )),
        };
        self.known = Some((revision, source.clone()));
        Ok(source)
    }

    async fn read_url(&mut self) -> Result<Source, String> {
        let credentials = match &self.spec.secret_ref {
            Some(secret) => Some(self.credentials(&secret.name).await?),
            None => None,
        };
        let etag = self.known.as_ref().map(|(etag, _)| etag.as_str());
        let request =
            DocumentRequest { limit: MAX_CATALOG_BYTES, etag, credentials: credentials.as_ref() };
        let fetched = self.http.document(&self.spec.url, &request).await;
        let Some(document) =
            fetched.map_err(|error| format!("cannot read the catalog: {error}"))?
        else {
            return Ok(self.known.clone().map(|(_, source)| source).unwrap_or_default());
        };
        let source =
            parse(format!("the catalog at {}", redact_url(&self.spec.url)), document.body).await;
        self.known = document.etag.map(|etag| (etag, source.clone()));
        Ok(source)
    }

    async fn credentials(&self, name: &str) -> Result<Credentials, String> {
        let origin = format!("the Secret {}/{name}", self.client.default_namespace());
        let api = Api::<Secret>::default_namespaced(self.client.clone());
        let secret = deadline(api.get(name))
            .await
            .map_err(|error| format!("cannot read {origin}: {error}"))?;
        let data = secret.data.unwrap_or_default();
        // `echo` leaves a newline, which is no part of the secret.
        let text = |key: &str| {
            Some(
                String::from_utf8_lossy(&data.get(key)?.0)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            )
        };
        match (text("token"), text("username"), text("password")) {
            (Some(token), _, _) => Ok(Credentials::Bearer(token)),
            (None, Some(username), Some(password)) => Ok(Credentials::Basic { username, password }),
            _ => Err(format!("{origin} needs the key token, or the keys username and password")),
        }
    }
}

/// Off the async threads: a large catalog must not delay the renewal of the lease.
async fn parse(origin: String, bytes: Vec<u8>) -> Source {
    let parse = move || Catalog::from_bytes(&bytes).map_err(|problem| problem.to_string());
    match tokio::task::spawn_blocking(parse).await.unwrap_or_else(|panic| Err(panic.to_string())) {
        Ok(catalog) => Source::Ready(Arc::new(catalog)),
        Err(problem) => Source::Invalid(format!("{origin} is invalid: {problem}")),
    }
}
