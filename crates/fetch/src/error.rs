//! What can go wrong, and whether a retry can help.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use osupgrade_catalog::{Checksum, InvalidUrl, redact_url};
use reqwest::StatusCode;
use rustls::CertificateError;

#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {url}: {cause}")]
pub struct Error {
    url: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Url(#[from] InvalidUrl),
    #[error("{0}")]
    Settings(#[from] SettingsError),
    #[error("{0}")]
    Network(String),
    #[error("the server was silent for {0:?}")]
    Silent(Duration),
    #[error("the server's TLS certificate {}", distrust(.0))]
    Certificate(CertificateError),
    #[error("the server answered {status}{}", advice(*.status, *.authenticated))]
    Status { status: StatusCode, authenticated: bool },
    #[error("the file changed on the server during the download")]
    Changed,
    #[error("the artifact has no layer with the checksum {expected}; it has [{layers}]")]
    NotInArtifact { expected: Checksum, layers: String },
    #[error("it is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Io(#[from] io::Error),
    /// A permanent error: the next attempt would fail in the same way.
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{key} {}: {problem}", .path.display())]
    Path { key: &'static str, path: PathBuf, problem: String },
    #[error("cannot set up the HTTP client: {0}")]
    Client(String),
}

impl Error {
    pub fn new(url: &str, cause: impl Into<Cause>) -> Self {
        Self { url: redact_url(url), cause: cause.into() }
    }

    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        match &self.cause {
            Cause::Network(_) | Cause::Silent(_) => true,
            Cause::Certificate(error) => is_about_time(error),
            Cause::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429)
            }
            _ => false,
        }
    }
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let chain: Vec<_> = std::iter::successors(Some(&error as _), |e| source(*e)).collect();
        let root = chain[chain.len() - 1];
        if let Some(rustls::Error::InvalidCertificate(error)) = root.downcast_ref() {
            return Self::Certificate(error.clone());
        }
        let through_proxy = chain.iter().any(|error| error.to_string().starts_with("tunnel error"));
        Self::Network(match (error.is_connect(), through_proxy) {
            (_, true) => format!("cannot connect through the proxy: {root}"),
            (true, _) => format!("cannot connect: {root}"),
            (false, _) => format!("the connection broke: {root}"),
        })
    }
}

type Dynamic = dyn std::error::Error + 'static;

/// `io::Error::source` skips the error that it wraps, which is where TLS errors are.
fn source(error: &Dynamic) -> Option<&Dynamic> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

/// Boards with no battery boot with a wrong clock, and set it later.
fn is_about_time(error: &CertificateError) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(error, Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
}

fn distrust(error: &CertificateError) -> String {
    match error {
        CertificateError::UnknownIssuer => {
            "is from an unknown authority; for a private CA, give its certificate as the CA file"
                .to_owned()
        }
        error if is_about_time(error) => format!("is not valid now; check the clock ({error})"),
        error => format!("is not trusted: {error}"),
    }
}

fn advice(status: StatusCode, authenticated: bool) -> &'static str {
    match (status.as_u16(), authenticated) {
        (401 | 403, true) => "; it refuses the credentials",
        (401 | 403, false) => "; no credentials are set for it",
        (404 | 410, _) => "; check the URL",
        (407, _) => "; put the proxy's credentials in its URL",
        _ => "",
    }
}
