//! Asking a peer.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::AUTHORIZATION;

use super::token::Token;
use super::{MAX_BLOCKS, Request, Settings};
use crate::client::small_body;
use crate::{Cause, SettingsError, tls};

/// The time for a whole answer, so that a peer which trickles is given up like a silent one. A peer
/// that has restarted has to download the index before it can answer.
const BLOCKS_TIMEOUT: Duration = Duration::from_secs(20);
const INDEX_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Above the index of the largest image.
const MAX_INDEX: usize = 16 << 20;

/// It uses no proxy and follows no redirect. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    token_file: PathBuf,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_backend_preconfigured(tls::trusting_nobody()?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(|error| SettingsError::Client(error.to_string()))?;
        Ok(Self { http, token_file: settings.token_file.clone() })
    }

    pub async fn get(&self, peer: SocketAddr, request: Request) -> Result<Vec<u8>, Cause> {
        let (timeout, limit) = match request {
            Request::Index(_) => (INDEX_TIMEOUT, MAX_INDEX),
            Request::Blocks { .. } => (BLOCKS_TIMEOUT, MAX_BLOCKS as usize * 4096),
        };
        let answer = tokio::time::timeout(timeout, self.ask(peer, &request.path(), limit)).await;
        answer.map_err(|_| Cause::Refused(format!("it took over {timeout:?} to answer")))?
    }

    async fn ask(&self, peer: SocketAddr, path: &str, limit: usize) -> Result<Vec<u8>, Cause> {
        let authorization = Token::load(&self.token_file)?.authorize(path);
        let request = self.http.get(format!("http://{peer}{path}"));
        let response = request.header(AUTHORIZATION, authorization).send().await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(Cause::Refused("it has another token".into())),
            // An agent that has just started has yet to learn which images are its own.
            StatusCode::NOT_FOUND => return Err(Cause::Network("it lacks this image".into())),
            status => return Err(Cause::Refused(format!("it answered {status}"))),
        }
        // `get` limits the time for the whole answer, so a silence needs no limit of its own.
        small_body(response, limit, Duration::MAX).await
    }
}
