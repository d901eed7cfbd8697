//! A small file, fetched whole.

use osupgrade_catalog::parse_url;
use reqwest::header::{ETAG, HeaderMap, IF_NONE_MATCH};
use reqwest::{Response, StatusCode};

use crate::client::{Get, Reply, header};
use crate::range::marks_its_end;
use crate::{Cause, Client, Credentials, Error};

#[derive(Clone, Copy, Debug)]
pub struct DocumentRequest<'a> {
    /// The most bytes to accept.
    pub limit: usize,
    /// The ETag of the caller's cached copy.
    pub etag: Option<&'a str>,
    pub credentials: Option<&'a Credentials>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub body: Vec<u8>,
    pub etag: Option<String>,
}

impl Client {
    /// One attempt to get a document over HTTP. `None` says that the cached copy is current.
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
            let response = whole(reply)?;
            if marks_its_end(&response) {
                let etag = header(&response, ETAG).map(str::to_owned);
                let body = self.body(response, request.limit).await?;
                return Ok(Some(Document { body, etag }));
            }
            // A connection that broke looks like the end of this reply, and half a catalog can be
            // a valid one. So a second read must agree, and no ETag keeps the result for longer.
            let body = self.body(response, request.limit).await?;
            let again = whole(self.ask(url, &DocumentRequest { etag: None, ..*request }).await?)?;
            if self.body(again, request.limit).await? != body {
                let why = "two reads differ, and the server gives no length; one was cut short";
                return Err(Cause::Network(why.to_owned()));
            }
            Ok(Some(Document { body, etag: None }))
        })
        .await
    }

    /// The status and body of one GET, for an API that explains its errors in the body. Like the
    /// credentials, a header that is marked as sensitive follows no redirect to another server.
    pub async fn answer(
        &self,
        url: &str,
        limit: usize,
        credentials: Option<&Credentials>,
        headers: HeaderMap,
    ) -> Result<(StatusCode, Vec<u8>), Error> {
        self.in_time(url, async {
            let reply = self.ask_with(url, credentials, headers).await?;
            Ok((reply.status(), self.body(reply.response, limit).await?))
        })
        .await
    }

    async fn ask(&self, url: &str, request: &DocumentRequest<'_>) -> Result<Reply, Cause> {
        let known = request.etag.and_then(|etag| etag.parse().ok());
        let headers = HeaderMap::from_iter(known.map(|etag| (IF_NONE_MATCH, etag)));
        self.ask_with(url, request.credentials, headers).await
    }

    async fn ask_with(
        &self,
        url: &str,
        credentials: Option<&Credentials>,
        headers: HeaderMap,
    ) -> Result<Reply, Cause> {
        let url = parse_url(url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Cause::Refused("expected an https:// or http:// URL".to_owned()));
        }
        self.get(Get { url: &url, headers, credentials, checksummed: false }, &self.keyring()?)
            .await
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

fn whole(reply: Reply) -> Result<Response, Cause> {
    match reply.status() {
        StatusCode::PARTIAL_CONTENT => Err(Cause::Network("got only a part of it".to_owned())),
        _ => reply.success(),
    }
}
