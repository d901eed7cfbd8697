//! HTTP on loopback, with the freedom to misbehave.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::process::Task;

pub(crate) fn install_tls() {
    #[allow(deprecated, reason = "the alternative needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client for loopback: it trusts no public CA and uses no proxy.
pub fn client() -> reqwest::Client {
    client_trusting([])
}

pub(crate) fn client_trusting(
    roots: impl IntoIterator<Item = reqwest::Certificate>,
) -> reqwest::Client {
    install_tls();
    reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().expect("an HTTP client")
}

/// The body of a successful GET.
pub async fn get(url: &str) -> reqwest::Result<String> {
    client().get(url).timeout(crate::TIMEOUT).send().await?.error_for_status()?.text().await
}

/// Serves until the task is dropped. When `handle` gives `None`, the connection closes unanswered.
pub async fn serve<H, F>(handle: H) -> (SocketAddr, Task)
where
    H: Fn(Request<Body>) -> F + Clone + Send + 'static,
    F: Future<Output = Option<Response<Body>>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a loopback port");
    let address = listener.local_addr().expect("a bound socket has an address");
    let task = Task::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let handle = handle.clone();
            let service = hyper::service::service_fn(move |request: Request<_>| {
                let response = handle(request.map(Body::new));
                async { response.await.ok_or(io::Error::other("hung up")) }
            });
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            while connections.try_join_next().is_some() {}
        }
    });
    (address, task)
}

pub(crate) fn empty_response(code: u16) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::from_u16(code).expect("an HTTP status code");
    response
}
