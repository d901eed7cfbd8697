//! A large file as a stream of chunks that picks up where it broke off.

use std::ops::Range;

use bytes::{Buf, Bytes};
use osupgrade_catalog::{Checksum, parse_url};
use reqwest::{Response, StatusCode};
use tokio::time::Instant;
use url::Url;

use crate::client::Get;
use crate::local::LocalFile;
use crate::oci::Artifact;
use crate::range::{self, Part, is_web_page};
use crate::route::Route;
use crate::{Cause, Client, Error};

pub struct Download {
    client: Client,
    /// The origin.
    url: Url,
    artifact: Option<Artifact>,
    route: Route,
    body: Option<Body>,
    /// The next byte to hand on.
    offset: u64,
    /// Where to stop, if not at the end of the file.
    end: Option<u64>,
    /// Received, and yet to pass the throttle.
    held: Bytes,
    /// Where `held` starts: before `offset` if the server ignored our range.
    position: u64,
    /// What the first response said of the file.
    first: Option<Part>,
    changed: bool,
    /// Whether a web page in place of the file is a passing fault, and not a wrong URL.
    is_known_to_exist: bool,
    /// Where a reply of no stated length last ended, which may have been a broken connection.
    doubtful_end: Option<u64>,
}

enum Body {
    Http(Response),
    File(LocalFile),
}

/// What is known of the file so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub length: Option<u64>,
    /// Whether the server honours ranges, so that a part of the file costs only its own bytes.
    pub seekable: bool,
    /// The chunks may be of more than one file. If they fail their checksum, start over.
    pub changed: bool,
}

impl Client {
    /// Prepares a download. `checksum` picks the layer of an OCI artifact; the caller verifies it.
    pub fn download(&self, url: &str, checksum: Checksum) -> Result<Download, Error> {
        let invalid = |cause| Error::new(url, cause);
        let url = parse_url(url).map_err(invalid)?;
        let artifact = (url.scheme() == "oci").then(|| Artifact::new(url.clone(), checksum));
        let route = Route::new(self.clone(), &url, checksum);
        Ok(Download::new(self.clone(), url, artifact.transpose().map_err(invalid)?, route))
    }
}

impl Download {
    fn new(client: Client, url: Url, artifact: Option<Artifact>, route: Route) -> Self {
        Self {
            client,
            url,
            artifact,
            route,
            body: None,
            offset: 0,
            end: None,
            held: Bytes::new(),
            position: 0,
            first: None,
            changed: false,
            is_known_to_exist: false,
            doubtful_end: None,
        }
    }

    /// Another download of the same file, which need not find its mirror or log in to its
    /// registry again.
    pub fn fork(&self) -> Self {
        let fresh = Self::new(
            self.client.clone(),
            self.url.clone(),
            self.artifact.clone(),
            self.route.clone(),
        );
        Self { first: self.first.clone(), changed: self.changed, ..fresh }.known_to_exist()
    }

    /// Says that the URL is right, so that a web page in place of the file must come from a login
    /// portal on the way, and is a transient error. Once bytes have come, that goes without saying.
    pub fn known_to_exist(self) -> Self {
        Self { is_known_to_exist: true, ..self }
    }

    /// For a file that only saves downloading some of `other`. If a mirror serves `other`, this
    /// file's origin is not worth its bytes, nor a wait while it is down.
    pub fn no_further_than(mut self, other: &Self) -> Self {
        self.route.skips_origin = other.route.mirror().is_some();
        self
    }

    /// Takes back the end of a file that failed its checksum, if the server never gave its length
    /// and so may have been cut off. The next chunk then resumes. Returns false if the end is
    /// certain: the length is known, or it is the second time that the file ends here.
    pub fn doubt_end(&mut self) -> bool {
        let is_doubtful = self.remote().length.is_none()
            && self.doubtful_end.replace(self.offset) != Some(self.offset);
        if is_doubtful {
            self.body = None;
        }
        is_doubtful
    }

    /// Limits the next chunks to `range`. If the server ignores ranges, its one response serves
    /// range after range, as long as they ascend.
    pub fn select(&mut self, range: Range<u64>) {
        if self.status() != Some(StatusCode::OK) || range.start < self.position {
            (self.body, self.held) = (None, Bytes::new());
        }
        (self.offset, self.end) = (range.start, Some(range.end));
    }

    pub fn remote(&self) -> Remote {
        Remote {
            length: self.first.as_ref().and_then(|part| part.length),
            seekable: self.first.as_ref().is_some_and(|part| part.seekable),
            changed: self.changed,
        }
    }

    /// The next bytes, or `None` at the end. After a transient error, call again to resume.
    /// An error is always the origin's, after every mirror has failed.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let cause = match self.next().await {
                Ok(chunk) => return Ok(chunk.inspect(|_| self.route.has_advanced = true)),
                Err(cause) => cause,
            };
            self.body = None;
            if !self.route.goes_on_after(&cause) {
                self.changed |= matches!(cause, Cause::Changed);
                let error = Error::new(self.url.as_str(), cause);
                return Err(error.after_mirrors(self.route.start_over()));
            }
        }
    }

    /// The status of the response that is being read.
    fn status(&self) -> Option<StatusCode> {
        match &self.body {
            Some(Body::Http(response)) => Some(response.status()),
            _ => None,
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Cause> {
        loop {
            let end = self.end.unwrap_or(u64::MAX);
            if self.offset >= end || (self.held.is_empty() && !self.receive().await?) {
                return Ok(None);
            }
            let mut length = (end - self.position).min(self.held.len() as u64) as usize;
            let is_local = matches!(self.body, Some(Body::File(_)));
            if let Some(throttle) = self.client.throttle.as_ref().filter(|_| !is_local) {
                length = length.min(throttle.portion());
                tokio::time::sleep_until(throttle.charge(length, Instant::now())).await;
            }
            let mut chunk = self.held.split_to(length);
            let seen = (self.offset - self.position).min(length as u64);
            chunk.advance(seen as usize);
            self.position += length as u64;
            self.offset += chunk.len() as u64;
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
        }
    }

    /// Refills `held`, unless the file has ended.
    async fn receive(&mut self) -> Result<bool, Cause> {
        if self.remote().length == Some(self.offset) {
            return Ok(false);
        }
        if self.body.is_none() && !self.connect().await? {
            return Ok(false);
        }
        let chunk = match &mut self.body {
            _ if !self.held.is_empty() => return Ok(true),
            Some(Body::Http(response)) => self.client.chunk(response).await?,
            Some(Body::File(file)) => file.chunk(self.position).await?,
            None => None,
        };
        if let Some(chunk) = chunk {
            self.held = chunk;
            return Ok(true);
        }
        // A server may send less of a range than was asked for, and not say how long the file is.
        let asked = self.end.filter(|_| self.status() == Some(StatusCode::PARTIAL_CONTENT));
        let is_early = match self.remote().length.or(asked) {
            Some(length) => self.offset < length,
            None if self.end.is_some() => self.doubt_end(),
            None => self.position < self.offset,
        };
        if is_early {
            Err(Cause::Network("the transfer ended early".to_owned()))
        } else {
            Ok(false)
        }
    }

    /// Sets `body`, and may put its first bytes in `held`. Returns false at the end of the file.
    async fn connect(&mut self) -> Result<bool, Cause> {
        let mut start = Bytes::new();
        let on_mirror = self.route.url_on_mirror()?;
        let url = on_mirror.as_ref().unwrap_or(&self.url);
        let (body, part) = if url.scheme() == "file" {
            let allowed = match self.route.mirror() {
                Some(mirror) => &Vec::from_iter(mirror.directory()),
                None => &self.client.settings.local_directories,
            };
            let file = LocalFile::open(url, &self.client.host_root, allowed)?;
            let length = Some(file.length);
            (Body::File(file), Part { start: self.offset, length, validator: None, seekable: true })
        } else {
            let Some(mut response) = self.request(on_mirror.as_ref()).await? else {
                return Ok(false);
            };
            let part = Part::of(&response, self.offset, self.end)?;
            // Some servers have a web page for every name, which a mirror must not pass off as the file.
            let expects_file =
                self.is_known_to_exist || self.first.is_some() || on_mirror.is_some();
            if part.start == 0 && expects_file {
                start = self.client.chunk(&mut response).await?.unwrap_or_default();
                if is_web_page(&response, &start) {
                    let why = "got an HTML page in place of the file; it may be a login page";
                    return Err(Cause::Network(why.to_owned()));
                }
            }
            (Body::Http(response), part)
        };
        self.position = part.start;
        match &mut self.first {
            None => self.first = Some(part),
            Some(first) if first.length.zip(part.length).is_none_or(|(a, b)| a == b) => {
                self.changed |= first.validator != part.validator;
                first.length = first.length.or(part.length);
            }
            Some(_) => return Err(Cause::Changed),
        }
        self.route.opened();
        (self.body, self.held) = (Some(body), start);
        Ok(true)
    }

    /// `None` if the file ends at `offset`.
    async fn request(&mut self, on_mirror: Option<&Url>) -> Result<Option<Response>, Cause> {
        let headers = range::headers(self.offset, self.end);
        let reply = match (&mut self.artifact, on_mirror) {
            (Some(artifact), None) => artifact.layer(&self.client, headers).await?,
            _ => {
                // Always from the first URL: the one it redirected to may have expired.
                let url = on_mirror.unwrap_or(&self.url);
                let get = Get { url, headers, credentials: None, checksummed: true };
                self.client.get(get, &self.client.keyring()?).await?
            }
        };
        match reply.status() {
            StatusCode::RANGE_NOT_SATISFIABLE if self.doubtful_end == Some(self.offset) => Ok(None),
            StatusCode::RANGE_NOT_SATISFIABLE => Err(Cause::Changed),
            _ => reply.success().map(Some),
        }
    }
}
