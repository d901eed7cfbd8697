//! Each kind of URL, against servers on loopback.
#![cfg(test)]

mod http;
mod local;
mod mirrors;
mod oci;
mod peers;
mod tls;

use axum::Router;
use axum::http::HeaderMap;
use osupgrade_catalog::Checksum;
use osupgrade_fetch::{Client, Error, Settings};
use tempfile::NamedTempFile;

const LAYER: [u8; 32] = [0xab; 32];

/// Returns the server's host and port.
async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

async fn download(client: &Client, url: &str) -> Result<String, Error> {
    let mut download = client.download(url, Checksum::from(LAYER))?;
    let mut body = Vec::new();
    while let Some(chunk) = download.chunk().await? {
        body.extend(chunk);
    }
    Ok(String::from_utf8(body).unwrap())
}

async fn assert_refused(client: &Client, url: &str, words: &str) {
    let error = download(client, url).await.expect_err(url);
    assert!(error.to_string().contains(words) && !error.is_transient(), "{error}");
}

fn anonymous() -> Client {
    Client::new(&Settings::default()).unwrap()
}

fn with_credentials(text: &str) -> (Client, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let settings = Settings { credentials_file: Some(file.path().into()), ..Settings::default() };
    (Client::new(&settings).unwrap(), file)
}

fn authorization(headers: &HeaderMap) -> String {
    headers.get("authorization").map_or("none", |value| value.to_str().unwrap()).to_owned()
}
