//! A proxy between one program and the API server, which loses, delays and refuses on demand.

use std::io;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, header};
use futures::StreamExt;
use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::process::Task;
use crate::{http, within_timeout};

/// A request on its way to the API server.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: String,
}

impl ApiRequest {
    /// Whether this changes something, leader election and events aside.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("/leases") && !self.path.contains("/events")
    }
}

/// What the proxy does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Answers with this status. The API server sees nothing.
    Refuse(u16),
    /// Closes the connection. The API server sees nothing.
    Drop,
    /// The request takes effect, but the connection closes with no reply.
    LoseReply,
    /// As `LoseReply`, and then the proxy is [cut](ApiProxy::cut).
    CutAfter,
    /// Keeps the request until [`ApiProxy::release`], then sends it, even if its sender has died.
    Hold,
}

#[derive(Default)]
struct State {
    cut: bool,
    /// A write that ends in a cut is under way, so no other may pass.
    cutting: bool,
    /// The watches whose path contains this deliver nothing.
    frozen: Option<&'static str>,
    held: usize,
    requests: Vec<ApiRequest>,
}

type Rule = Box<dyn FnMut(&ApiRequest) -> Verdict + Send>;

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    state: watch::Sender<State>,
}

/// Give it to a controller or a machine with `via`.
pub struct ApiProxy {
    url: String,
    shared: Arc<Shared>,
    _task: Task,
}

impl ApiProxy {
    pub(crate) async fn start(cluster: &Cluster) -> Self {
        let shared = Arc::new(Shared {
            upstream: cluster.url(),
            client: cluster.http_client(),
            rule: Mutex::new(Box::new(|_| Verdict::Pass)),
            state: watch::Sender::default(),
        });
        let serving = Arc::clone(&shared);
        // In a task of its own, a request that was received goes through whatever its sender does.
        let (address, _task) = http::serve(move |request| {
            let handled = tokio::spawn(Arc::clone(&serving).handle(request));
            async { handled.await.ok()? }
        })
        .await;
        Self { url: format!("http://{address}"), shared, _task }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Breaks open watches, and drops every request until [`Self::restore`].
    pub fn cut(&self) {
        self.shared.state.send_modify(|state| state.cut = true);
    }

    /// Ends a cut, and forgets the rule.
    pub fn restore(&self) {
        self.intercept(|_| Verdict::Pass);
        self.shared.state.send_modify(|state| (state.cut, state.cutting) = (false, false));
    }

    /// Has `rule` judge each request from now on.
    pub fn intercept(&self, rule: impl FnMut(&ApiRequest) -> Verdict + Send + 'static) {
        *self.shared.rule.lock().expect("no panic in a rule") = Box::new(rule);
    }

    /// Gives `verdict` to the `n`th write from now, counted from 1, and passes all else.
    pub fn on_write(&self, n: usize, verdict: Verdict) {
        let mut seen = 0;
        self.intercept(move |request| {
            seen += usize::from(request.is_write());
            if request.is_write() && seen == n { verdict } else { Verdict::Pass }
        });
    }

    /// Waits for a [`Verdict::CutAfter`] to strike. It has no timeout, so that a test can
    /// `select!` between it and the end of a rollout.
    pub async fn until_cut(&self) {
        self.shared.until(|state| state.cut).await;
    }

    pub async fn wait_until_held(&self) {
        within_timeout("a request to hold", self.shared.until(|state| state.held > 0)).await;
    }

    /// Sends the held requests on.
    pub fn release(&self) {
        self.shared.state.send_modify(|state| state.held = 0);
    }

    /// While frozen, watches deliver nothing, so that the program's caches go stale.
    pub fn freeze_watches(&self, frozen: bool) {
        self.shared.state.send_modify(|state| state.frozen = frozen.then_some(""));
    }

    /// Freezes the watch of Nodes alone, until `freeze_watches(false)`.
    pub fn freeze_node_watch(&self) {
        self.shared.state.send_modify(|state| state.frozen = Some("/nodes?"));
    }

    /// The requests that were sent on to the API server.
    pub fn requests(&self) -> Vec<ApiRequest> {
        self.shared.state.borrow().requests.clone()
    }

    pub fn writes(&self) -> Vec<ApiRequest> {
        self.requests().into_iter().filter(ApiRequest::is_write).collect()
    }
}

impl Shared {
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    async fn handle(self: Arc<Self>, request: Request<Body>) -> Option<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.ok()?;
        let request = ApiRequest {
            method: head.method.to_string(),
            path: head.uri.path_and_query()?.to_string(),
            body: String::from_utf8_lossy(&body).into_owned(),
        };
        let verdict = self.judge(&request);
        match verdict {
            Verdict::Refuse(code) => return Some(http::empty_response(code)),
            Verdict::Drop => return None,
            Verdict::Hold => {
                self.state.send_modify(|state| state.held += 1);
                self.until(|state| state.held == 0).await;
            }
            Verdict::Pass | Verdict::LoseReply | Verdict::CutAfter => {}
        }

        let url = self.upstream.clone() + &request.path;
        let watch = is_watch(&request).then(|| request.path.clone());
        self.state.send_modify(|state| state.requests.push(request));
        head.headers.remove(header::HOST);
        let reply = self.client.request(head.method, url).headers(head.headers).body(body);
        let reply = reply.send().await;
        if verdict == Verdict::CutAfter {
            self.state.send_modify(|state| state.cut = true);
        }
        let reply = reply.ok().filter(|_| matches!(verdict, Verdict::Pass | Verdict::Hold))?;

        let mut response = http::empty_response(reply.status().as_u16());
        *response.headers_mut() = reply.headers().clone();
        response.headers_mut().remove(header::TRANSFER_ENCODING);
        let chunks = futures::stream::unfold(
            (self, reply, watch),
            |(shared, mut reply, watch)| async move {
                let chunk = shared.next_chunk(&mut reply, watch.as_deref()).await.transpose()?;
                Some((chunk, (shared, reply, watch)))
            },
        );
        *response.body_mut() = Body::from_stream(chunks.fuse());
        Some(response)
    }

    fn judge(&self, request: &ApiRequest) -> Verdict {
        // Held throughout, so that no request slips between a verdict and its `cutting`.
        let mut rule = self.rule.lock().expect("no panic in a rule");
        if matches!(*self.state.borrow(), State { cut: true, .. } | State { cutting: true, .. }) {
            return Verdict::Drop;
        }
        let verdict = rule(request);
        if verdict == Verdict::CutAfter {
            self.state.send_modify(|state| state.cutting = true);
        }
        verdict
    }

    async fn next_chunk(
        &self,
        reply: &mut reqwest::Response,
        watch: Option<&str>,
    ) -> io::Result<Option<Bytes>> {
        let deliver = async {
            let chunk = reply.chunk().await.map_err(io::Error::other);
            self.until(|state| {
                watch.zip(state.frozen).is_none_or(|(path, part)| !path.contains(part))
            })
            .await;
            chunk
        };
        tokio::select! {
            biased;
            () = self.until(|state| state.cut) => Err(io::Error::other("cut")),
            chunk = deliver => chunk,
        }
    }
}

fn is_watch(request: &ApiRequest) -> bool {
    request.path.contains("watch=true")
}
