//! A web server for images, with the faults of real ones.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Request, Response, header};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::process::Task;
use crate::{Image, http, tools, within_timeout};

/// How the server answers for one file. Offsets count from the start of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This status, such as 404 or 503, and no body.
    Status(u16),
    /// A 429 that asks for a pause of so many seconds.
    RetryAfter(u32),
    /// A 302 to this URL.
    Redirect(String),
    /// Sends up to the offset, then closes the connection.
    CutAt(usize),
    /// Sends up to the offset, then stays silent for good, with the socket open.
    StallAt(usize),
    /// Sends up to the offset, and the rest after [`ImageServer::heal`].
    PauseAt(usize),
    /// Answers a range request with the whole file.
    IgnoreRange,
}

/// A file on the server.
#[derive(Clone, Debug)]
pub struct Published {
    pub version: String,
    pub url: String,
    /// `sha256:…`
    pub checksum: String,
    /// The file as served.
    pub bytes: Bytes,
    path: String,
    entry: Option<Value>,
}

impl Published {
    /// The catalog's entry, to which a test may add fields.
    pub fn entry(&self) -> Value {
        let single =
            || json!({"version": self.version, "url": self.url, "checksum": self.checksum});
        self.entry.clone().unwrap_or_else(single)
    }

    /// Makes the file stand for a release that has more to it.
    pub fn with_entry(self, entry: Value) -> Self {
        Self { entry: Some(entry), ..self }
    }
}

/// The text of a catalog with these entries.
pub fn catalog(entries: impl IntoIterator<Item = Value>) -> String {
    let catalog = json!({"images": entries.into_iter().collect::<Vec<_>>()});
    serde_saphyr::to_string(&catalog).expect("JSON is YAML")
}

/// A request that the server received.
#[derive(Clone, Debug)]
pub struct Download {
    pub method: String,
    pub headers: HeaderMap,
    /// Where its range starts, or 0.
    pub offset: usize,
}

#[derive(Default)]
struct File {
    bytes: Bytes,
    etag: String,
    once: VecDeque<Fault>,
    always: Option<Fault>,
    requests: Vec<Download>,
}

type Files = watch::Sender<HashMap<String, File>>;

pub struct ImageServer {
    address: SocketAddr,
    files: Files,
    _task: Task,
}

impl ImageServer {
    pub async fn start() -> Self {
        let files = Files::default();
        let served = files.clone();
        let handle = move |request| std::future::ready(respond(&served, &request));
        let (address, _task) = http::serve(handle).await;
        Self { address, files, _task }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the image, compressed with zstd.
    pub fn publish(&self, image: &Image) -> Published {
        let bytes = zstd::encode_all(&image.bytes()[..], 1).expect("compressing into memory");
        let name = format!("{}-{}.img.zst", image.version(), &tools::sha256(&bytes)[..6]);
        self.publish_bytes(image.version(), &name, bytes)
    }

    /// Serves any bytes as `/NAME`, in place of what had that name.
    pub fn publish_bytes(&self, version: &str, name: &str, bytes: impl Into<Bytes>) -> Published {
        let (bytes, path) = (bytes.into(), format!("/{name}"));
        let digest = tools::sha256(&bytes);
        let published = Published {
            version: version.to_owned(),
            url: format!("http://{}{path}", self.address),
            checksum: format!("sha256:{digest}"),
            bytes: bytes.clone(),
            path,
            entry: None,
        };
        self.edit(&published, |file| (file.bytes, file.etag) = (bytes, format!("\"{digest}\"")));
        published
    }

    /// Serves other bytes at the file's URL, so that its checksum no longer holds.
    pub fn replace(&self, file: &Published, bytes: impl Into<Bytes>) {
        self.publish_bytes(&file.version, &file.path[1..], bytes);
    }

    /// Applies the fault to every request, until [`Self::heal`].
    pub fn fault(&self, file: &Published, fault: Fault) {
        self.edit(file, |file| file.always = Some(fault));
    }

    /// Applies the fault to one request. Several are applied in order.
    pub fn fault_once(&self, file: &Published, fault: Fault) {
        self.edit(file, |file| file.once.push_back(fault));
    }

    /// Ends the file's faults, and resumes what is paused.
    pub fn heal(&self, file: &Published) {
        self.edit(file, |file| (file.always, file.once) = Default::default());
    }

    pub fn requests(&self, file: &Published) -> Vec<Download> {
        self.files.borrow()[&file.path].requests.clone()
    }

    pub async fn wait_for_requests(&self, file: &Published, count: usize) {
        let mut files = self.files.subscribe();
        let reached = files.wait_for(|files| files[&file.path].requests.len() >= count);
        let _ = within_timeout(&format!("{count} requests for {}", file.url), reached).await;
    }

    fn edit(&self, file: &Published, change: impl FnOnce(&mut File)) {
        self.files.send_modify(|files| change(files.entry(file.path.clone()).or_default()));
    }
}

fn respond(files: &Files, request: &Request<Body>) -> Option<Response<Body>> {
    let (path, headers) = (request.uri().path().to_owned(), request.headers());
    let range = requested_range(headers);
    let mut found = None;
    files.send_modify(|files| {
        let Some(file) = files.get_mut(&path) else { return };
        let (method, offset) = (request.method().to_string(), range.map_or(0, |(start, _)| start));
        file.requests.push(Download { method, headers: headers.clone(), offset });
        let fault = file.once.pop_front().or_else(|| file.always.clone());
        found = Some((file.bytes.clone(), file.etag.clone(), fault));
    });
    let Some((bytes, etag, fault)) = found else { return Some(http::empty_response(404)) };

    let unchanged = headers.get(header::IF_RANGE).is_none_or(|tag| *tag == etag);
    let range = range.filter(|_| unchanged && fault != Some(Fault::IgnoreRange));
    let (start, end) = range.map_or((0, bytes.len()), |(start, end)| (start, end.min(bytes.len())));
    let mut response = Response::builder().header(header::ETAG, &etag);
    match &fault {
        Some(Fault::Status(code)) => return Some(http::empty_response(*code)),
        Some(Fault::RetryAfter(seconds)) => {
            return response
                .status(429)
                .header(header::RETRY_AFTER, *seconds)
                .body(Body::empty())
                .ok();
        }
        Some(Fault::Redirect(url)) => {
            return response.status(302).header(header::LOCATION, url).body(Body::empty()).ok();
        }
        _ if headers.get(header::IF_NONE_MATCH).is_some_and(|tag| *tag == etag) => {
            return response.status(304).body(Body::empty()).ok();
        }
        _ if range.is_some() && start >= end => return Some(http::empty_response(416)),
        _ if range.is_some() => {
            let sent = format!("bytes {start}-{}/{}", end - 1, bytes.len());
            response = response.status(206).header(header::CONTENT_RANGE, sent);
        }
        _ => {}
    }
    let body = match fault {
        Some(fault @ (Fault::CutAt(at) | Fault::StallAt(at) | Fault::PauseAt(at))) if at < end => {
            let (head, rest) = (bytes.slice(start..at.max(start)), bytes.slice(at.max(start)..end));
            let files = files.clone();
            let rest = async move { interrupt(&fault, &files, &path).await.map(|()| rest) };
            Body::from_stream(stream::iter([Ok(head)]).chain(stream::once(rest)))
        }
        _ => Body::from(bytes.slice(start..end)),
    };
    let response = response.header(header::ACCEPT_RANGES, "bytes");
    response.header(header::CONTENT_LENGTH, end - start).body(body).ok()
}

async fn interrupt(fault: &Fault, files: &Files, path: &str) -> io::Result<()> {
    match fault {
        Fault::PauseAt(_) => {
            let mut files = files.subscribe();
            let _ = files.wait_for(|files| files[path].always.as_ref() != Some(fault)).await;
            Ok(())
        }
        Fault::StallAt(_) => std::future::pending().await,
        _ => {
            // An error discards what the connection has yet to flush.
            tokio::time::sleep(Duration::from_millis(100)).await;
            Err(io::Error::other("cut"))
        }
    }
}

/// The start and the exclusive end of `Range: bytes=START-[LAST]`.
fn requested_range(headers: &HeaderMap) -> Option<(usize, usize)> {
    let range = headers.get(header::RANGE)?.to_str().ok()?;
    let (start, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    Some((start.parse().ok()?, last.parse().map_or(usize::MAX, |last: usize| last + 1)))
}
