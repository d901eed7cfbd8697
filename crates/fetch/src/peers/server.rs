//! Answering peers, within bounds on connections, time and rate.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::Body;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::token::Token;
use super::{Request, Settings};
use crate::SettingsError;
use crate::throttle::Throttle;

/// Each has one request, and holds one answer in memory. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 8;
/// How long a connection may last before it has shown the token, and in all.
const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(90);
/// The least that hyper allows for a request's headers.
const MAX_HEADERS: usize = 8192;

pub struct Server<A> {
    token_file: PathBuf,
    throttle: Option<Throttle>,
    answer: A,
}

impl<A, F> Server<A>
where
    A: Fn(Request) -> F + Send + Sync + 'static,
    F: Future<Output = Option<Bytes>> + Send + 'static,
{
    /// `answer` is called only for a holder of the token. It gives `None` for an image that this
    /// node does not offer.
    pub fn new(settings: &Settings, answer: A) -> Result<Self, SettingsError> {
        Token::load(&settings.token_file)?;
        let throttle = settings.max_bytes_per_second.map(Throttle::new);
        Ok(Self { token_file: settings.token_file.clone(), throttle, answer })
    }

    /// Serves until it is dropped.
    pub async fn run(self, listener: TcpListener) {
        let (server, mut connections) = (Arc::new(self), JoinSet::new());
        loop {
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => _ = connections.spawn(server.clone().converse(stream)),
                // Such as a lack of descriptors, which would come again at once.
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| {
            let server = self.clone();
            async move {
                let mut response = Response::new(Body::default());
                match server.respond(request).await {
                    Ok(bytes) => *response.body_mut() = bytes.into(),
                    Err(status) => *response.status_mut() = status,
                }
                Ok::<_, Infallible>(response)
            }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEADERS)
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        // The peer sees any error too, and is the one that can do something about it.
        let _ = timeout(CONNECTION_TIMEOUT, connection).await;
    }

    async fn respond(&self, request: hyper::Request<Incoming>) -> Result<Bytes, StatusCode> {
        let token = Token::load(&self.token_file).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        let (path, given) = (request.uri().path(), request.headers().get(AUTHORIZATION));
        if !given.is_some_and(|given| token.accepts(path, given.as_bytes())) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let request = Request::from_path(path).ok_or(StatusCode::BAD_REQUEST)?;
        let bytes = (self.answer)(request).await.ok_or(StatusCode::NOT_FOUND)?;
        if let Some(throttle) = &self.throttle {
            sleep_until(throttle.charge(bytes.len(), Instant::now())).await;
        }
        Ok(bytes)
    }
}
