//! Which server a URL leads to.

pub(crate) use osupgrade_catalog::is_loopback;
use url::Url;

/// The same host and port, by the same scheme or a safer one.
pub(crate) fn same_server(first: &Url, next: &Url) -> bool {
    (first.host(), first.port()) == (next.host(), next.port())
        && (first.scheme() == next.scheme() || next.scheme() == "https")
}

/// Docker Hub serves its API under another name than the one in references.
pub(crate) fn api_host(host: &str) -> &str {
    match host {
        "docker.io" | "index.docker.io" => "registry-1.docker.io",
        host => host,
    }
}
