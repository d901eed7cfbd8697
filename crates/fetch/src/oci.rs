//! `oci://`: an image that is a layer of an artifact in a registry.
//!
//! A layer's digest is the checksum of its file, so the catalog's checksum picks the layer.

use osupgrade_catalog::{Checksum, InvalidUrl};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::client::{Get, Reply, header};
use crate::credentials::Keyring;
use crate::host::{api_host, is_loopback, same_server};
use crate::{Cause, Client, Credentials};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_JSON_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Artifact {
    registry: Url,
    repository: String,
    layer: Checksum,
    /// The tag or digest, until its manifest has been seen to hold the layer.
    unchecked: Option<String>,
    in_url: Option<Credentials>,
    /// What the registry last accepted.
    session: Option<Credentials>,
}

#[derive(Deserialize)]
struct Manifest {
    /// Absent from an index, whose artifacts keep their layers in the same repository.
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
struct Layer {
    digest: String,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl Artifact {
    pub(crate) fn new(mut url: Url, layer: Checksum) -> Result<Self, InvalidUrl> {
        let in_url = Credentials::take_from(&mut url);
        let path = url.path().trim_start_matches('/');
        let (name, digest) = path.split_once('@').map_or((path, None), |(n, d)| (n, Some(d)));
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let host = api_host(url.host_str().ok_or(InvalidUrl::Oci)?);
        let port = url.port().unwrap_or(443);
        Ok(Self {
            registry: format!("https://{host}:{port}").parse().map_err(InvalidUrl::Syntax)?,
            repository: repository.to_owned(),
            layer,
            unchecked: Some(digest.unwrap_or(tag).to_owned()).filter(|r| r.parse() != Ok(layer)),
            in_url,
            session: None,
        })
    }

    pub(crate) async fn layer(
        &mut self,
        client: &Client,
        range: HeaderMap,
    ) -> Result<Reply, Cause> {
        if let Some(reference) = self.unchecked.clone() {
            self.check_manifest(client, &reference).await?;
            self.unchecked = None;
        }
        self.get(client, &format!("blobs/{}", self.layer), range).await
    }

    async fn check_manifest(&mut self, client: &Client, reference: &str) -> Result<(), Cause> {
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        let reply = self.get(client, &format!("manifests/{reference}"), accept).await?;
        let Manifest { layers: Some(layers) } = json(client, reply, "manifest").await? else {
            return Ok(());
        };
        let digests: Vec<Checksum> = layers.iter().flat_map(|layer| layer.digest.parse()).collect();
        if digests.contains(&self.layer) {
            return Ok(());
        }
        let listed: Vec<_> = digests.iter().take(3).map(Checksum::to_string).collect();
        Err(Cause::NotInArtifact { expected: self.layer, layers: listed.join(", ") })
    }

    async fn get(&mut self, client: &Client, path: &str, head: HeaderMap) -> Result<Reply, Cause> {
        let reply = match self.send(client, path, &head).await {
            Err(cause @ Cause::Network(_)) if is_loopback(&self.registry) => {
                self.send_without_tls(client, path, &head).await.ok_or(cause)?
            }
            reply => reply?,
        };
        // Only the registry itself may say where its credentials go, not a server it redirects to.
        let challenged = reply.status() == StatusCode::UNAUTHORIZED
            && same_server(&self.registry, reply.response.url());
        if !challenged {
            return Ok(reply);
        }
        let challenge = header(&reply.response, WWW_AUTHENTICATE).unwrap_or_default();
        self.session = self.log_in(client, challenge).await?;
        self.send(client, path, &head).await
    }

    async fn send(&self, client: &Client, path: &str, head: &HeaderMap) -> Result<Reply, Cause> {
        let url = &self.url(&format!("v2/{}/{path}", self.repository));
        let credentials = self.session.as_ref();
        let get = Get { url, headers: head.clone(), credentials, checksummed: true };
        client.get(get, &Keyring::default()).await
    }

    /// As container runtimes do, lets a registry on this very machine go without TLS.
    async fn send_without_tls(
        &mut self,
        client: &Client,
        path: &str,
        head: &HeaderMap,
    ) -> Option<Reply> {
        let before = self.registry.clone();
        self.registry.set_scheme("http").ok()?;
        // 400 is how a TLS port answers plain HTTP.
        let reply = self.send(client, path, head).await.ok();
        let reply = reply.filter(|reply| reply.status() != StatusCode::BAD_REQUEST);
        if reply.is_none() {
            self.registry = before;
        }
        reply
    }

    /// Answers a challenge: with our own credentials, or with a token that they are exchanged for.
    async fn log_in(&self, client: &Client, challenge: &str) -> Result<Option<Credentials>, Cause> {
        let keyring = client.keyring()?;
        let own = match &self.in_url {
            None => keyring.find(&self.url(&self.repository))?,
            in_url => in_url.as_ref(),
        };
        let wants_token = challenge.to_ascii_lowercase().starts_with("bearer");
        if !wants_token || matches!(own, Some(Credentials::Bearer(_))) {
            return Ok(own.cloned());
        }
        let mut realm = parameter(challenge, "realm")
            .and_then(|realm| Url::parse(realm).ok())
            .filter(|realm| may_get_credentials(&self.registry, realm))
            .ok_or_else(|| Cause::Refused("the registry names no HTTPS token service".into()))?;
        realm
            .query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.repository));
        let get =
            Get { url: &realm, headers: HeaderMap::new(), credentials: own, checksummed: false };
        let reply = client.get(get, &Keyring::default()).await?;
        let token: Token = json(client, reply, "token").await?;
        Ok(token.token.or(token.access_token).map(Credentials::Bearer))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.registry.clone();
        url.set_path(path);
        url
    }
}

async fn json<T: DeserializeOwned>(client: &Client, reply: Reply, what: &str) -> Result<T, Cause> {
    let body = client.body(reply.success()?, MAX_JSON_BYTES).await?;
    serde_json::from_slice(&body).map_err(|_| {
        let html = osupgrade_catalog::looks_like_html(&body);
        let got = if html { "an HTML page" } else { "something else" };
        Cause::Refused(format!("expected a registry's {what}, but got {got}"))
    })
}

/// A token service gets the registry's credentials, which must not cross a network in the clear.
fn may_get_credentials(registry: &Url, realm: &Url) -> bool {
    realm.scheme() == "https" || (realm.scheme() == registry.scheme() && is_loopback(realm))
}

/// A quoted parameter of a `WWW-Authenticate` header.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_on_loopback_cannot_send_credentials_elsewhere_in_the_clear() {
        let registry = "http://127.0.0.1:5000".parse().unwrap();
        let allows = |realm: &str| may_get_credentials(&registry, &realm.parse().unwrap());
        assert!(allows("http://localhost:5001/token") && allows("https://example.com/token"));
        assert!(!allows("http://example.com/token"));
    }
}
