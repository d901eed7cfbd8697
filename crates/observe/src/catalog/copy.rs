//! The copies of catalogs that `maxStale` needs, and how they are stored.
//!
//! A catalog may hold passwords and signed URLs, so the copies are in a Secret. It is not the one
//! with the images' URLs, since every agent can read that.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_api::CatalogSource;
use osupgrade_catalog::{Catalog, MAX_CATALOG_BYTES};
use osupgrade_fetch::Credentials;
use osupgrade_service::deadline;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Error;

pub const SECRET: &str = "osupgrade-catalogs";

/// A valid catalog as a URL served it.
#[derive(Clone)]
pub struct CatalogCopy {
    pub read: Timestamp,
    pub login: Login,
    pub text: Arc<Vec<u8>>,
    pub catalog: Arc<Catalog>,
}

/// A digest of the credentials that a request was made with. A server may have another catalog for
/// each of its users, so a copy serves only for the same ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login(String);

impl Login {
    pub fn of(credentials: Option<&Credentials>) -> Self {
        Self(hash(&match credentials {
            Some(Credentials::Bearer(token)) => json!([token]),
            Some(Credentials::Basic { username, password }) => json!([username, password]),
            None => json!([]),
        }))
    }
}

/// The key of a source's copy in the Secret. OSUpgrades that have the same source share one.
pub fn key(source: &CatalogSource) -> String {
    hash(&json!([source.url, source.secret_ref.as_ref().map(|secret| &secret.name)]))
}

fn hash(parts: &Value) -> String {
    let digest = digest(&SHA256, parts.to_string().as_bytes());
    digest.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A stored format: each value is gzip, of this as one line of JSON and then the catalog's text.
#[derive(Serialize, Deserialize)]
struct Header {
    read: Timestamp,
    login: Login,
}

impl CatalogCopy {
    /// It takes a while for a large catalog, so call it off the async threads.
    pub fn encode(&self) -> std::io::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        writeln!(gzip, "{}", json!(Header { read: self.read, login: self.login.clone() }))?;
        gzip.write_all(&self.text)?;
        gzip.finish()
    }

    /// `None` for a value that is damaged. The next read of the source replaces it.
    fn decode(value: &[u8]) -> Option<Self> {
        let mut content = BufReader::new(GzDecoder::new(value).take(2 * MAX_CATALOG_BYTES as u64));
        let (mut line, mut text) = (String::new(), Vec::new());
        content.read_line(&mut line).and_then(|_| content.read_to_end(&mut text)).ok()?;
        let Header { read, login } = serde_json::from_str(&line).ok()?;
        let catalog = Arc::new(Catalog::from_bytes(&text).ok()?);
        Some(Self { read, login, text: Arc::new(text), catalog })
    }
}

/// The Secret's content.
#[derive(Clone, Default)]
pub struct StoredCopies {
    pub resource_version: String,
    pub values: BTreeMap<String, Arc<Vec<u8>>>,
}

impl StoredCopies {
    /// A Secret that does not exist is as an empty one.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let found =
            deadline(Api::<Secret>::default_namespaced(client.clone()).get_opt(SECRET)).await;
        let found = found.map_err(Error::cannot(format!("read the Secret {SECRET}")))?;
        let Secret { metadata, data, .. } = found.unwrap_or_default();
        let values = data.into_iter().flatten().map(|(key, value)| (key, Arc::new(value.0)));
        let resource_version = metadata.resource_version.unwrap_or_default();
        Ok(Self { resource_version, values: values.collect() })
    }

    pub async fn copy(&self, key: &str) -> Option<CatalogCopy> {
        let value = self.values.get(key)?.clone();
        tokio::task::spawn_blocking(move || CatalogCopy::decode(&value)).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_api::{Duration, SecretRef};

    use super::*;

    #[test]
    fn a_copy_reads_back_whole_or_not_at_all() {
        let text = Arc::new(b"images: []\nblocked: [v2]\n".to_vec());
        let (read, login) = ("2027-01-01T12:00Z".parse().unwrap(), Login::of(None));
        let copy = CatalogCopy { read, login, text, catalog: Arc::default() };
        let value = copy.encode().unwrap();

        let back = CatalogCopy::decode(&value).unwrap();
        assert_eq!((back.read, back.login, back.text), (copy.read, copy.login, copy.text));
        assert!(back.catalog.is_blocked(&"v2".parse().unwrap()));
        assert!((0..value.len()).all(|length| CatalogCopy::decode(&value[..length]).is_none()));
    }

    #[test]
    fn a_copy_belongs_to_one_url_and_one_secret_whatever_the_intervals() {
        let source = || CatalogSource { url: "https://h/a".into(), ..CatalogSource::default() };
        let secret_ref = Some(SecretRef { name: "s".into() });
        let others = [
            CatalogSource { max_stale: Duration::from_secs(1), ..source() },
            CatalogSource { url: "https://h/a?tenant=2".into(), ..source() },
            CatalogSource { secret_ref, ..source() },
        ];
        assert_eq!(others.map(|other| key(&other) == key(&source())), [true, false, false]);
    }
}
