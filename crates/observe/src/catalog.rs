//! Reads a catalog from where `spec.catalog` says it is.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use osupgrade_api::{CatalogSource, ConfigMapRef};
use osupgrade_catalog::{Catalog, MAX_CATALOG_BYTES, redact_url};
use osupgrade_fetch::{Credentials, DocumentRequest};
use osupgrade_planner::snapshot::CatalogState;
use osupgrade_service::deadline;

/// Reads one source.
pub struct CatalogReader {
    client: Client,
    http: osupgrade_fetch::Client,
    spec: CatalogSource,
    /// What was read last, and its ETag or resource_version.
    known: Option<(String, CatalogState)>,
}

impl CatalogReader {
    pub fn new(client: Client, http: osupgrade_fetch::Client, spec: CatalogSource) -> Self {
        Self { client, http, spec, known: None }
    }

    pub async fn read(&mut self) -> CatalogState {
        let read = match self.spec.config_map_ref.clone() {
            _ if !self.spec.url.is_empty() => self.read_url().await,
            Some(reference) if !reference.name.is_empty() => self.read_config_map(&reference).await,
            _ => Ok(parse("the inline catalog".into(), self.spec.inline.clone().into()).await),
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
            Some(text) => parse(format!("the catalog in {origin}"), text).await,
            None => CatalogState::Invalid(format!(
                "{origin} has no key {key:?}; set configMapRef.key to one of {:?}",
                data.keys().take(10).collect::<Vec<_>>()
            )),
        };
        self.known = Some((resource_version, source.clone()));
        Ok(source)
    }

    async fn read_url(&mut self) -> Result<CatalogState, String> {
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
async fn parse(origin: String, bytes: Vec<u8>) -> CatalogState {
    let parse = move || Catalog::from_bytes(&bytes).map_err(|problem| problem.to_string());
    match tokio::task::spawn_blocking(parse).await.unwrap_or_else(|panic| Err(panic.to_string())) {
        Ok(catalog) => CatalogState::Ready(Arc::new(catalog)),
        Err(problem) => CatalogState::Invalid(format!("{origin} is invalid: {problem}")),
    }
}
