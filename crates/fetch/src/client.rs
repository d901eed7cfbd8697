//! One request: redirects, credentials and timeouts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_TYPE, DATE, HeaderMap, HeaderName, LOCATION, RETRY_AFTER,
};
use reqwest::{Response, StatusCode};
use url::Url;

use crate::credentials::Keyring;
use crate::host::{is_loopback, same_server};
use crate::proxy::Proxies;
use crate::route::MirrorRecord;
use crate::throttle::Throttle;
use crate::{Cause, Credentials, Settings, SettingsError, local, tls};

const MAX_REDIRECTS: usize = 10;
/// A server with a wrong clock or setting must not hold a download for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

/// Proxies come from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    proxies: Proxies,
    pub(crate) settings: Arc<Settings>,
    pub(crate) host_root: PathBuf,
    /// The bandwidth cap, which all downloads of this client share.
    pub(crate) throttle: Option<Arc<Throttle>>,
    pub(crate) mirror_record: Arc<Mutex<MirrorRecord>>,
}

pub(crate) struct Get<'a> {
    pub url: &'a Url,
    /// Those that are marked as sensitive go only where `credentials` go.
    pub headers: HeaderMap,
    /// They are sent to the server of `url`, and to no other that it redirects to.
    pub credentials: Option<&'a Credentials>,
    /// A checksum protects the content, so a redirect may lead from HTTPS to HTTP.
    pub checksummed: bool,
}

/// The answer at the end of any redirects.
pub(crate) struct Reply {
    pub response: Response,
    authenticated: bool,
    proxy: Option<Url>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        Self::with_proxies(settings, Proxies::new(|name| std::env::var(name).ok()))
    }

    fn with_proxies(settings: &Settings, proxies: Proxies) -> Result<Self, SettingsError> {
        Keyring::load(settings.credentials_file.as_deref())?;
        local::check_directories(&settings.local_directories)?;
        let choice = proxies.clone();
        let http = reqwest::Client::builder()
            .proxy(reqwest::Proxy::custom(move |url| choice.choose(url).cloned()))
            .tls_backend_preconfigured(tls::config(settings)?)
            .user_agent(concat!("osupgrade/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| SettingsError::Client(error.to_string()))?;
        let throttle = settings.max_bytes_per_second.map(|rate| Arc::new(Throttle::new(rate)));
        Ok(Self {
            http,
            proxies,
            settings: Arc::new(settings.clone()),
            host_root: "/".into(),
            throttle,
            mirror_record: Arc::default(),
        })
    }

    /// Where `file://` URLs and `localDirectories` are found.
    pub fn with_host_root(self, root: &Path) -> Self {
        Self { host_root: root.to_owned(), ..self }
    }

    pub(crate) fn keyring(&self) -> Result<Keyring, SettingsError> {
        Keyring::load(self.settings.credentials_file.as_deref())
    }

    /// Follows redirects, choosing the credentials anew for each server on the way.
    pub(crate) async fn get(&self, get: Get<'_>, keyring: &Keyring) -> Result<Reply, Cause> {
        let mut url = get.url.clone();
        let in_url = Credentials::take_from(&mut url);
        let given = get.credentials.or(in_url.as_ref());
        for _ in 0..=MAX_REDIRECTS {
            let is_same_server = same_server(get.url, &url);
            let headers = get.headers.iter().filter(|(_, v)| is_same_server || !v.is_sensitive());
            let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
            let credentials = match given.filter(|_| is_same_server) {
                None => keyring.find(&url)?,
                given => given,
            };
            let proxy = self.proxies.choose(&url);
            let response = self.send(&url, headers, credentials).await;
            let response = response.map_err(|cause| cause.through(proxy))?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(Reply {
                    response,
                    authenticated: credentials.is_some(),
                    proxy: proxy.cloned(),
                });
            }
            let next = header(&response, LOCATION).and_then(|to| url.join(to).ok());
            let next = next.ok_or_else(|| bad_redirect("to no valid location"))?;
            check_redirect(&url, &next, get.checksummed).map_err(bad_redirect)?;
            url = next;
        }
        Err(bad_redirect("in a loop"))
    }

    /// Follows no redirect. The error has no part of the URL, since a webhook's secret is its path.
    pub async fn post_json(&self, url: &Url, json: String) -> Result<(), Cause> {
        let request = self.http.post(url.clone()).header(CONTENT_TYPE, "application/json");
        let proxy = self.proxies.choose(url);
        let response = unless_silent(self.settings.idle_timeout, request.body(json).send()).await;
        let response = response.map_err(|cause| cause.through(proxy))?;
        if response.status().is_success() {
            return Ok(());
        }
        // Whether or not the URL has a password, it is itself the credential.
        Reply { response, authenticated: true, proxy: proxy.cloned() }.success().map(drop)
    }

    async fn send(
        &self,
        url: &Url,
        headers: HeaderMap,
        credentials: Option<&Credentials>,
    ) -> Result<Response, Cause> {
        let mut request =
            self.http.get(url.clone()).headers(headers).header(ACCEPT_ENCODING, "identity");
        if let Some(credentials) = credentials {
            request = credentials.apply(request);
        }
        let request = request.build().map_err(|_| {
            Cause::Refused("the token holds a character that HTTP does not allow".to_owned())
        })?;
        unless_silent(self.settings.idle_timeout, self.http.execute(request)).await
    }

    pub(crate) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Cause> {
        unless_silent(self.settings.idle_timeout, response.chunk()).await
    }

    /// The whole of a small body.
    pub(crate) async fn body(&self, response: Response, limit: usize) -> Result<Vec<u8>, Cause> {
        small_body(response, limit, self.settings.idle_timeout).await
    }
}

/// The whole of a body of at most `limit` bytes.
pub(crate) async fn small_body(
    mut response: Response,
    limit: usize,
    idle_timeout: Duration,
) -> Result<Vec<u8>, Cause> {
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(Cause::TooLarge(limit));
    }
    let mut body = Vec::new();
    while let Some(chunk) = unless_silent(idle_timeout, response.chunk()).await? {
        if body.len() + chunk.len() > limit {
            return Err(Cause::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn unless_silent<T>(
    limit: Duration,
    work: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, Cause> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| Cause::Silent(limit))??)
}

impl Reply {
    pub(crate) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(crate) fn success(self) -> Result<Response, Cause> {
        match self.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(self.response),
            status => {
                let Self { response, authenticated, proxy } = self;
                let retry_after = header(&response, RETRY_AFTER)
                    .and_then(|value| retry_after(value, header(&response, DATE)));
                Err(Cause::Status { status, authenticated, retry_after }.through(proxy.as_ref()))
            }
        }
    }
}

pub(crate) fn header(response: &Response, name: HeaderName) -> Option<&str> {
    str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}

/// `Retry-After` is a number of seconds or a date. A date counts from the server's own `Date`,
/// since a node's clock may be wrong.
fn retry_after(value: &str, date: Option<&str>) -> Option<Duration> {
    let time = |text| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let wait = value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let now = date.and_then(time).unwrap_or_else(jiff::Timestamp::now);
        time(value)?.duration_since(now).try_into().ok()
    })?;
    Some(wait.min(MAX_RETRY_AFTER))
}

/// Unless a checksum protects the content, a redirect may not take a request that nobody on the
/// network could alter to one that anyone could.
fn check_redirect(from: &Url, to: &Url, checksummed: bool) -> Result<(), &'static str> {
    match (from.scheme(), to.scheme()) {
        (_, "https") => Ok(()),
        (_, "http") if checksummed => Ok(()),
        ("https", "http") => Err("from HTTPS to plain HTTP"),
        (_, "http") if is_loopback(from) && !is_loopback(to) => {
            Err("from loopback to plain HTTP on another host")
        }
        (_, "http") => Ok(()),
        _ => Err("out of HTTP"),
    }
}

fn bad_redirect(how: &str) -> Cause {
    Cause::Refused(format!("the server redirects {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = Some("Tue, 01 Dec 2026 10:00:00 GMT");
        for (value, seconds) in [
            ("120", Some(120)),
            ("Tue, 01 Dec 2026 10:01:30 GMT", Some(90)),
            ("Tue, 01 Dec 2026 09:00:00 GMT", None),
            ("86400", Some(900)),
            ("soon", None),
        ] {
            assert_eq!(retry_after(value, now), seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[tokio::test]
    async fn an_error_names_the_proxy_but_not_its_password() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = axum::Router::new().fallback(async |headers: HeaderMap| {
            assert_eq!(headers["proxy-authorization"], "Basic bWU6c2VjcmV0");
            StatusCode::BAD_GATEWAY
        });
        tokio::spawn(axum::serve(listener, proxy).into_future());
        let variable =
            |name: &str| name.starts_with("HTTP").then(|| format!("me:secret@{address}"));
        let client = Client::with_proxies(&Settings::default(), Proxies::new(variable)).unwrap();

        for url in ["http://images.test/os", "https://images.test/os"] {
            let mut download = client.download(url, [0; 32].into()).unwrap();
            let error = download.chunk().await.unwrap_err();
            let named = format!("(through the proxy http://{address}/)");
            assert!(error.to_string().ends_with(&named) && error.is_transient(), "{error}");
            assert!(!format!("{error:?} {client:?}").contains("secret"), "{client:?}");
        }
    }

    #[test]
    fn no_redirect_exposes_a_document_to_the_network() {
        for (from, to, allowed) in [
            ("http://127.0.0.1/", "http://localhost:8080/", true),
            ("http://127.0.0.1/", "https://example.com/", true),
            ("http://example.com/", "http://mirror.example.com/", true),
            ("http://127.0.0.1/", "http://example.com/", false),
            ("http://[::1]/", "http://localhost.example.com/", false),
            ("https://example.com/", "http://example.com/", false),
        ] {
            let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
            assert_eq!(check_redirect(&from, &to, false).is_ok(), allowed, "{from} to {to}");
            assert_eq!(check_redirect(&from, &to, true), Ok(()));
        }
    }
}
