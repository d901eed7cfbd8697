//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, read as the kubelet and other Go programs read them.
//!
//! A site copies these from the kubelet's settings, and reqwest's own rules differ: they know no
//! ports, no `*.example.com`, and no exception for loopback.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use crate::host::is_loopback;

#[derive(Clone, Default)]
pub(crate) struct Proxies {
    https: Option<Url>,
    http: Option<Url>,
    exceptions: Vec<Exception>,
}

/// An item of `NO_PROXY`.
#[derive(Clone)]
struct Exception {
    hosts: Hosts,
    /// With none, every port.
    port: Option<u16>,
}

#[derive(Clone)]
enum Hosts {
    All,
    Network(IpNet),
    /// `example.com`: that name, and those under it.
    Domain(String),
    /// `.example.com` or `*.example.com`: only the names under it.
    Subdomains(String),
}

impl Proxies {
    /// `variable` looks a name up in the environment.
    pub(crate) fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name: &str| {
            let values = [variable(name), variable(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.trim().is_empty())
        };
        let proxy = |name| {
            let text = get(name).or_else(|| get("ALL_PROXY"))?;
            let scheme = if text.contains("://") { "" } else { "http://" };
            Url::parse(&format!("{scheme}{}", text.trim())).ok()
        };
        let exceptions = get("NO_PROXY").unwrap_or_default().to_lowercase();
        let exceptions = exceptions.split(',').filter_map(Exception::parse).collect();
        Self { https: proxy("HTTPS_PROXY"), http: proxy("HTTP_PROXY"), exceptions }
    }

    /// The proxy for this URL. It may hold a password.
    pub(crate) fn choose(&self, url: &Url) -> Option<&Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let is_direct = is_loopback(url) || self.exceptions.iter().any(|item| item.covers(url));
        proxy.as_ref().filter(|_| !is_direct)
    }
}

impl fmt::Debug for Proxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Proxies(..)")
    }
}

impl Exception {
    fn parse(item: &str) -> Option<Self> {
        let item = item.trim();
        let network = |text: &str| {
            let text = text.trim_matches(['[', ']']);
            text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        };
        // The colons of a bare IPv6 address mark no port.
        let (host, port) = match item.rsplit_once(':').filter(|_| network(item).is_none()) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (item, None),
        };
        let hosts = match (network(host), host.strip_prefix("*.").or(host.strip_prefix('.'))) {
            _ if host.is_empty() => return None,
            _ if item == "*" => Hosts::All,
            (Some(network), _) => Hosts::Network(network),
            (None, Some(domain)) => Hosts::Subdomains(domain.to_owned()),
            (None, None) => Hosts::Domain(host.to_owned()),
        };
        Some(Self { hosts, port })
    }

    fn covers(&self, url: &Url) -> bool {
        let is_under = |name: &str, domain: &str| {
            name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
        };
        let covers_host = match (&self.hosts, url.host()) {
            (Hosts::All, _) => true,
            (Hosts::Network(net), Some(Host::Ipv4(ip))) => net.contains(&IpAddr::from(ip)),
            (Hosts::Network(net), Some(Host::Ipv6(ip))) => net.contains(&IpAddr::from(ip)),
            (Hosts::Domain(own), Some(Host::Domain(name))) => name == own || is_under(name, own),
            (Hosts::Subdomains(own), Some(Host::Domain(name))) => is_under(name, own),
            _ => false,
        };
        covers_host && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(variables: &[(&str, &str)], url: &str) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        Proxies::new(variable).choose(&url.parse().unwrap()).map(Url::to_string)
    }

    #[test]
    fn no_proxy_means_what_it_means_to_the_kubelet() {
        for (no_proxy, url, is_direct) in [
            ("", "https://example.com", false),
            ("", "https://localhost:5000", true),
            ("", "https://127.0.0.2", true),
            ("", "https://[::1]", true),
            ("a, *", "https://192.0.2.1", true),
            ("Example.com", "https://example.com:8443", true),
            ("example.com", "https://os.example.com", true),
            ("example.com", "https://myexample.com", false),
            ("example.com:8443", "https://example.com:8443", true),
            ("example.com:8443", "https://example.com", false),
            ("example.com:443", "https://example.com", true),
            ("*.example.com", "https://a.os.example.com", true),
            ("*.example.com", "https://example.com", false),
            (".example.com", "https://example.com", false),
            ("192.0.2.0/24", "https://192.0.2.7", true),
            ("192.0.2.7:5000", "https://192.0.2.7:5000", true),
            ("192.0.2.7:5000", "https://192.0.2.7", false),
            ("2001:db8::1", "https://[2001:db8::1]:5000", true),
            ("[2001:db8::1]:5000", "https://[2001:db8::1]:5000", true),
            (",:443,example.com:x", "https://example.com", false),
        ] {
            let proxy = proxy_for(&[("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)], url);
            let expected = (!is_direct).then_some("http://proxy:3128/");
            assert_eq!(proxy.as_deref(), expected, "{no_proxy} for {url}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_proxy() {
        let variables = [("HTTP_PROXY", ""), ("http_proxy", "http://plain")];
        assert_eq!(proxy_for(&variables, "http://example.com").unwrap(), "http://plain/");
        assert_eq!(proxy_for(&variables, "https://example.com"), None);
    }
}
