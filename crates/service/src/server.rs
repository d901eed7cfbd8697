use std::{
    io::{self, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

use crate::Error;

/// What `/readyz` answers. It starts as not ready.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }

    fn response(&self) -> (StatusCode, &'static str) {
        if self.0.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server\n")
        }
    }
}

/// Serves `/metrics`, `/healthz` and `/readyz` in the background, until the process ends.
/// Returns the bound address, which tells the port when 0 was asked for.
pub async fn serve(
    address: SocketAddr,
    registry: Registry,
    readiness: Readiness,
) -> Result<SocketAddr, Error> {
    let refused = |cause| Error::Listen { address, cause };
    let listener = listen(address).await.map_err(refused)?;
    let bound = listener.local_addr().map_err(refused)?;
    let registry = Arc::new(registry);
    let routes = Router::new()
        .route("/metrics", get(move || std::future::ready(metrics(&registry))))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(move || std::future::ready(readiness.response())));
    tokio::spawn(axum::serve(listener, routes).into_future());
    tracing::info!(address = %bound, "serving metrics and probes");
    Ok(bound)
}

/// `[::]` serves both address families, whatever the sysctl `net.ipv6.bindv6only` says. On a kernel
/// that has no IPv6, it serves IPv4 alone.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(128)
}

/// Asks the server at `address` for `path`, and fails unless the answer is 200.
///
/// It is the command of an exec probe, for a server on a pod's loopback, which the kubelet cannot
/// reach. The kubelet enforces the timeout.
pub fn probe(address: SocketAddr, path: &str) -> io::Result<()> {
    let mut connection = std::net::TcpStream::connect(address)?;
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let reply = io::read_to_string(connection)?;
    match reply.split(' ').nth(1) {
        Some("200") => Ok(()),
        _ => Err(io::Error::other(format!(
            "{path}: {}",
            reply.lines().last().unwrap_or("no answer")
        ))),
    }
}

/// Uses the classic text format, since `promtool check metrics` misreads OpenMetrics counters.
fn metrics(registry: &Registry) -> Response {
    let mut body = String::new();
    match prometheus_text::encode(&mut body, registry) {
        Ok(()) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Parses `--listen`, where `:8080` means every interface and both address families, as it
/// does to Go's servers.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "[::]" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "write it as :8080, 127.0.0.1:8080 or [::]:8080")
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn fetch(server: SocketAddr, path: &str) -> String {
        let mut socket = tokio::net::TcpStream::connect(server).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.unwrap();
        reply
    }

    #[tokio::test]
    async fn a_daemon_is_healthy_at_once_and_ready_when_it_says_so() {
        let readiness = Readiness::default();
        let any_port = address("127.0.0.1:0").unwrap();
        let server = serve(any_port, Registry::default(), readiness.clone()).await.unwrap();
        assert!(fetch(server, "/healthz").await.starts_with("HTTP/1.0 200"));
        assert!(fetch(server, "/readyz").await.starts_with("HTTP/1.0 503"));
        let probe = || tokio::task::spawn_blocking(move || probe(server, "/readyz"));
        let refusal = probe().await.unwrap().unwrap_err();
        assert_eq!(refusal.to_string(), "/readyz: waiting for the API server");
        readiness.set(true);
        assert!(fetch(server, "/readyz").await.starts_with("HTTP/1.0 200"));
        probe().await.unwrap().unwrap();

        let taken = serve(server, Registry::default(), readiness).await.unwrap_err();
        assert!(taken.to_string().contains("--listen"), "{taken}");
    }

    #[tokio::test]
    async fn a_counter_is_described_under_the_name_of_its_sample() {
        let mut registry = Registry::default();
        registry.register("errors", "Errors", Counter::<u64>::default());
        let any_port = address("127.0.0.1:0").unwrap();
        let server = serve(any_port, registry, Readiness::default()).await.unwrap();
        let reply = fetch(server, "/metrics").await;
        assert!(reply.ends_with("# TYPE errors_total counter\nerrors_total 0\n"), "{reply}");
    }

    #[tokio::test]
    async fn a_bare_port_serves_both_address_families() {
        let bound = serve(address(":0").unwrap(), Registry::default(), Readiness::default()).await;
        let port = bound.unwrap().port();
        for loopback in ["127.0.0.1", "[::1]"] {
            let server = address(&format!("{loopback}:{port}")).unwrap();
            assert!(fetch(server, "/healthz").await.starts_with("HTTP/1.0 200"));
        }
        assert!(address("9000").is_err());
    }
}
