//! Reads a catalog from where `spec.catalog` says it is.

mod access;
pub mod copy;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use osupgrade_api::{CatalogSource, ConfigMapRef};
use osupgrade_catalog::{Catalog, MAX_CATALOG_BYTES, redact_url};
use osupgrade_fetch::{Credentials, DocumentRequest};
use osupgrade_planner::snapshot::CatalogState;
use osupgrade_service::deadline;
use tokio::sync::watch;
use url::Url;

use self::copy::{CatalogCopy, Login};

/// What became of the last read's request to a URL. It decides whether a copy may serve.
#[derive(Clone, Default)]
pub enum Contact {
    /// None was made: the source is no URL, or its Secret cannot be used.
    #[default]
    NotAsked,
    /// It is still on its way, or the server is down or busy.
    Unanswered(Login),
    /// The server answered, but not with a valid catalog.
    Refused,
    Served(CatalogCopy),
}

/// Reads one source.
pub struct CatalogReader {
    client: Client,
    http: osupgrade_fetch::Client,
    spec: CatalogSource,
    /// What was read last, and its ETag or resource_version.
    known: Option<(String, CatalogState)>,
    /// The last document that the URL served.
    text: Arc<Vec<u8>>,
    contact: watch::Sender<Contact>,
    retry_after: Option<Duration>,
}

impl CatalogReader {
    pub fn new(client: Client, http: osupgrade_fetch::Client, spec: CatalogSource) -> Self {
        let (text, contact) = Default::default();
        Self { client, http, spec, known: None, text, contact, retry_after: None }
    }

    /// It can be looked at while a read is under way.
    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.contact.subscribe()
    }

    /// How long the server asked to be left alone, when it refused the last read.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Names the catalog, for a message.
    pub fn describe(&self) -> String {
        let namespace = self.client.default_namespace();
        match &self.spec.config_map_ref {
            _ if !self.spec.url.is_empty() => {
                format!("the catalog at {}", redact_url(&self.spec.url))
            }
            Some(map) if !map.name.is_empty() => {
                format!("the catalog in the ConfigMap {namespace}/{}", map.name)
            }
            _ => "the inline catalog".into(),
        }
    }

    pub async fn read(&mut self) -> CatalogState {
        self.contact.send_replace(Contact::NotAsked);
        let read = match self.spec.config_map_ref.clone() {
            _ if !self.spec.url.is_empty() => self.read_url().await,
            Some(reference) if !reference.name.is_empty() => self.read_config_map(&reference).await,
            _ => Ok(parse(self.describe(), Arc::new(self.spec.inline.clone().into())).await),
        };
        read.unwrap_or_else(CatalogState::Unavailable)
    }

    async fn read_config_map(
        &mut self,
        ConfigMapRef { name, key }: &ConfigMapRef,
    ) -> Result<CatalogState, String> {
        let origin = format!("the ConfigMap {}/{name}", self.client.default_namespace());
        let api = Api::<ConfigMap>::default_namespaced(self.client.clone());
        let map = deadline(api.get(name))
            .await
            .map_err(|error| format!("cannot read {origin}: {error}"))?;
        let resource_version = map.metadata.resource_version.unwrap_or_default();
        if let Some((_, source)) =
            self.known.as_ref().filter(|(known, _)| *known == resource_version)
        {
            return Ok(source.clone());
        }
        // kubectl stores a file that is not UTF-8 under binaryData.
        let mut data = map.data.unwrap_or_default();
        let binary = || Some(map.binary_data?.remove(key)?.0);
        let source = match data.remove(key).map(String::into_bytes).or_else(binary) {
            Some(text) => parse(self.describe(), Arc::new(text)).await,
            None => CatalogState::Invalid(format!(
                "{origin} has no key {key:?}; set configMapRef.key to one of {:?}",
                data.keys().take(10).collect::<Vec<_>>()
            )),
        };
        self.known = Some((resource_version, source.clone()));
        Ok(source)
    }

    async fn read_url(&mut self) -> Result<CatalogState, String> {
        let url = match access::url(&self.spec) {
            Ok(url) => url,
            Err(problem) => return Ok(CatalogState::Invalid(problem)),
        };
        let credentials = match &self.spec.secret_ref {
            Some(secret) => Some(self.credentials(&secret.name, &url).await?),
            None => None,
        };
        let (read, login) = (Timestamp::now(), Login::of(credentials.as_ref()));
        self.contact.send_replace(Contact::Unanswered(login.clone()));
        let fetched = self.fetch(credentials).await;
        self.retry_after = fetched.as_ref().err().and_then(|error| error.retry_after());
        self.contact.send_replace(match &fetched {
            Ok(CatalogState::Ready(catalog)) => {
                let (text, catalog) = (self.text.clone(), catalog.clone());
                Contact::Served(CatalogCopy { read, login, text, catalog })
            }
            Err(error) if error.is_transient() => Contact::Unanswered(login),
            _ => Contact::Refused,
        });
        fetched.map_err(|error| format!("cannot read the catalog: {error}"))
    }

    async fn fetch(
        &mut self,
        credentials: Option<Credentials>,
    ) -> Result<CatalogState, osupgrade_fetch::Error> {
        let etag = self.known.as_ref().map(|(etag, _)| etag.as_str());
        let request =
            DocumentRequest { limit: MAX_CATALOG_BYTES, etag, credentials: credentials.as_ref() };
        let Some(document) = self.http.document(&self.spec.url, &request).await? else {
            return Ok(self.known.clone().map(|(_, source)| source).unwrap_or_default());
        };
        self.text = Arc::new(document.body);
        let source = parse(self.describe(), self.text.clone()).await;
        self.known = document.etag.map(|etag| (etag, source.clone()));
        Ok(source)
    }

    async fn credentials(&self, name: &str, url: &Url) -> Result<Credentials, String> {
        let origin = format!("the Secret {}/{name}", self.client.default_namespace());
        let secret =
            deadline(Api::<Secret>::default_namespaced(self.client.clone()).get(name)).await;
        let secret = secret.map_err(|error| format!("cannot read {origin}: {error}"))?;
        access::credentials(secret, &origin, url)
    }
}

/// Off the async threads: a large catalog must not delay the renewal of the lease.
async fn parse(origin: String, bytes: Arc<Vec<u8>>) -> CatalogState {
    let parse = move || Catalog::from_bytes(&bytes).map_err(|problem| problem.to_string());
    match tokio::task::spawn_blocking(parse).await.unwrap_or_else(|panic| Err(panic.to_string())) {
        Ok(catalog) => CatalogState::Ready(Arc::new(catalog)),
        Err(problem) => CatalogState::Invalid(format!("{origin} is invalid: {problem}")),
    }
}
