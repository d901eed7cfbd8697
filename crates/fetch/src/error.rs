//! What can go wrong, and whether a retry can help.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use osupgrade_catalog::{Checksum, InvalidUrl, redact_url};
use reqwest::StatusCode;
use rustls::{AlertDescription, CertificateError};
use url::Url;

#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {}: {cause}{}", .asked.url, .asked.mirrors)]
pub struct Error {
    asked: Box<Asked>,
    pub cause: Cause,
}

#[derive(Debug)]
struct Asked {
    url: String,
    /// Why no mirror served the file either.
    mirrors: String,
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
    Status { status: StatusCode, authenticated: bool, retry_after: Option<Duration> },
    /// What the proxy passed on, or what it did itself: often there is no telling.
    #[error("{cause} (through the proxy {proxy})")]
    Proxied { cause: Box<Cause>, proxy: String },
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
        let asked = Box::new(Asked { url: redact_url(url), mirrors: String::new() });
        Self { asked, cause: cause.into() }
    }

    pub(crate) fn after_mirrors(mut self, mirrors: String) -> Self {
        self.asked.mirrors = mirrors;
        self
    }

    pub fn is_transient(&self) -> bool {
        self.cause.is_transient()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.cause.retry_after()
    }
}

impl Cause {
    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        match self.without_proxy() {
            Cause::Network(_) | Cause::Silent(_) => true,
            Cause::Certificate(error) => is_about_time(error),
            Cause::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429)
            }
            _ => false,
        }
    }

    /// How long the server asked us to wait before the next attempt.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.without_proxy() {
            Cause::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    pub(crate) fn through(self, proxy: Option<&Url>) -> Self {
        match proxy {
            Some(proxy) => Self::Proxied { cause: self.into(), proxy: redact_url(proxy.as_str()) },
            None => self,
        }
    }

    fn without_proxy(&self) -> &Self {
        match self {
            Self::Proxied { cause, .. } => cause,
            cause => cause,
        }
    }
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let chain: Vec<_> = std::iter::successors(Some(&error as _), |e| source(*e)).collect();
        let root = chain[chain.len() - 1];
        match (root.downcast_ref(), error.is_connect()) {
            (Some(error), _) => from_tls(error),
            (None, true) => Self::Network(format!("cannot connect: {root}")),
            (None, false) => Self::Network(format!("the connection broke: {root}")),
        }
    }
}

/// rustls shows most of its errors as the names of their variants, which tell an admin little.
fn from_tls(error: &rustls::Error) -> Cause {
    use AlertDescription as Alert;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};

    let why = match error {
        InvalidCertificate(error) => return Cause::Certificate(error.clone()),
        AlertReceived(Alert::CertificateRequired) => {
            let why =
                "the server wants a client certificate; for an agent, set download.clientCertFile";
            return Cause::Refused(why.to_owned());
        }
        AlertReceived(
            Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied,
        ) => {
            let why = "the server refuses our client certificate, or wants one; for an agent, \
                       check download.clientCertFile";
            return Cause::Refused(why.to_owned());
        }
        AlertReceived(Alert::CertificateExpired) => {
            "the server says that our client certificate has expired"
        }
        AlertReceived(Alert::UnrecognisedName) => "the server has no TLS certificate for this name",
        AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity)
        | PeerIncompatible(_) => {
            "the server offers no TLS version or cipher that we accept; it needs TLS 1.2 or later, \
             with ECDHE"
        }
        AlertReceived(_) => {
            "the server ended the TLS handshake; it may want a client certificate or another one, \
             or share no cipher with us"
        }
        InvalidMessage(_) => "the server does not speak TLS; check the scheme and the port",
        _ => "the server, or something on the way to it, broke the rules of TLS",
    };
    Cause::Network(why.to_owned())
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

/// The rest of a sentence that starts with "the server's TLS certificate".
fn distrust(error: &CertificateError) -> &'static str {
    use CertificateError::*;

    let detail = match error {
        Other(other) => other.0.downcast_ref(),
        _ => None,
    };
    match (error, detail) {
        (UnknownIssuer, _) => {
            "is from an unknown authority; for a private CA, give its certificate as the CA file"
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "is that of an authority; to trust it, give that very certificate as the CA file"
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is of X.509 version 1; issue it again with a subjectAltName, which makes it version 3"
        }
        _ if is_about_time(error) => "is not valid now; check its dates, and this machine's clock",
        (NotValidForName | NotValidForNameContext { .. }, _) => {
            "is for another host name; use a name from its subjectAltName, or add this one there"
        }
        (BadSignature, _) => {
            "was not signed by the trusted authority of that name; the CA file may be out of date"
        }
        (InvalidPurpose | InvalidPurposeContext { .. }, _) => {
            "is not for servers; issue it again with the extended key usage serverAuth"
        }
        (
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => "uses a key or a hash that is not accepted, such as SHA-1; issue it again",
        _ => "or its chain is malformed, or breaks a constraint; check it with `openssl verify`",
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
