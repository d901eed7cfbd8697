//! A small file, fetched whole.

use osupgrade_catalog::parse_url;
use reqwest::StatusCode;
use reqwest::header::{ETAG, HeaderMap, IF_NONE_MATCH};

use crate::client::{Get, Reply, header};
use crate::{Cause, Client, Credentials, Error};

#[derive(Clone, Copy, Debug)]
pub struct DocumentRequest<'a> {
    /// The most bytes to accept.
    pub limit: usize,
    /// That of the copy in hand.
    pub etag: Option<&'a str>,
    pub credentials: Option<&'a Credentials>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub body: Vec<u8>,
    pub etag: Option<String>,
}

impl Client {
    /// One attempt to get a document over HTTP. `None` says that the copy in hand is current.
    pub async fn document(
        &self,
        url: &str,
        request: &DocumentRequest<'_>,
    ) -> Result<Option<Document>, Error> {
        self.in_time(url, async {
            let reply = self.ask(url, request).await?;
            if reply.status() == StatusCode::NOT_MODIFIED && request.etag.is_some() {
                return Ok(None);
            }
            let response = reply.success()?;
            let etag = header(&response, ETAG).map(str::to_owned);
            Ok(Some(Document { body: self.body(response, request.limit).await?, etag }))
        })
        .await
    }

    /// The status and body of one GET, for an API that explains its errors in the body.
    pub async fn answer(&self, url: &str, limit: usize) -> Result<(StatusCode, Vec<u8>), Error> {
        self.in_time(url, async {
            let reply =
                self.ask(url, &DocumentRequest { limit, etag: None, credentials: None }).await?;
            Ok((reply.status(), self.body(reply.response, limit).await?))
        })
        .await
    }

    async fn ask(&self, url: &str, request: &DocumentRequest<'_>) -> Result<Reply, Cause> {
        let url = parse_url(url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Cause::Refused("expected an https:// or http:// URL".to_owned()));
        }
        let known = request.etag.and_then(|etag| etag.parse().ok());
        let headers = HeaderMap::from_iter(known.map(|etag| (IF_NONE_MATCH, etag)));
        let get = Get { url: &url, headers, credentials: request.credentials, checksummed: false };
        self.get(get, &self.keyring()?).await
    }

    /// A server that sends a byte now and then never counts as silent, so the whole has a limit.
    async fn in_time<T>(
        &self,
        url: &str,
        work: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Error> {
        let deadline = self.settings.idle_timeout * 4;
        tokio::time::timeout(deadline, work)
            .await
            .unwrap_or_else(|_| Err(Cause::Network(format!("not done after {deadline:?}"))))
            .map_err(|cause| Error::new(url, cause))
    }
}
