//! Where a catalog may be read from, and where its Secret may be sent.

use k8s_openapi::api::core::v1::Secret;
use osupgrade_api::{CatalogSource, label};
use osupgrade_catalog::{is_plain_http, parse_url};
use osupgrade_fetch::Credentials;
use url::Url;

/// The API server refuses plain http in a new OSUpgrade, but one that was stored earlier may have it.
pub(super) fn url(source: &CatalogSource) -> Result<Url, String> {
    let url = parse_url(&source.url).map_err(|error| format!("spec.catalog.url: {error}"))?;
    if is_plain_http(&url) && !source.insecure {
        return Err("spec.catalog.url is plain http, so anyone on the network path could choose \
                    the nodes' OS; use https, or set spec.catalog.insecure"
            .into());
    }
    Ok(url)
}

/// Whoever writes an OSUpgrade chooses both the URL and the Secret, and need not have the right to
/// read Secrets. So the Secret itself has to say where it may go. `origin` names it in errors.
pub(super) fn credentials(secret: Secret, origin: &str, url: &Url) -> Result<Credentials, String> {
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let annotations = secret.metadata.annotations.unwrap_or_default();
    let mut allowed = annotations.get(label::HOSTS).into_iter().flat_map(|hosts| hosts.split(','));
    if !allowed.any(|entry| [host, &with_port].contains(&entry.trim().to_lowercase().as_str())) {
        return Err(format!(
            "{origin} is not sent to {host}, because its annotation {} does not list that host; \
             add it there if the Secret is meant for it",
            label::HOSTS
        ));
    }
    let data = secret.data.unwrap_or_default();
    // `echo` leaves a newline, which is no part of the secret.
    let text = |key: &str| {
        Some(String::from_utf8_lossy(&data.get(key)?.0).trim_end_matches(['\r', '\n']).to_owned())
    };
    match (text("token"), text("username"), text("password")) {
        (Some(token), _, _) => Ok(Credentials::Bearer(token)),
        (None, Some(username), Some(password)) => Ok(Credentials::Basic { username, password }),
        _ => Err(format!("{origin} needs the key token, or the keys username and password")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_http_needs_consent_except_on_loopback() {
        for (text, insecure, is_allowed) in [
            ("https://example.com/c", false, true),
            ("http://127.0.0.1:8080/c", false, true),
            ("HTTP://example.com/c", false, false),
            ("http://localhost.example.com/c", false, false),
            ("http://example.com/c", true, true),
        ] {
            let source = CatalogSource { url: text.into(), insecure, ..CatalogSource::default() };
            assert_eq!(url(&source).is_ok(), is_allowed, "{text}");
        }
    }

    #[test]
    fn a_secret_goes_only_to_the_hosts_that_it_names() {
        for (hosts, is_sent) in [
            (None, false),
            (Some(""), false),
            (Some("example.com"), false),
            (Some("images.example.com.evil.test"), false),
            (Some("images.example.com:8443"), false),
            (Some("images.example.com:443"), true),
            (Some("other.test, Images.Example.com"), true),
        ] {
            let annotations = hosts.map(|hosts| json!({label::HOSTS: hosts}));
            let secret =
                json!({"metadata": {"annotations": annotations}, "data": {"token": "dA=="}});
            let url = "https://images.example.com/catalog.yaml".parse().unwrap();
            let sent = credentials(serde_json::from_value(secret).unwrap(), "the Secret s", &url);
            assert_eq!(sent.is_ok(), is_sent, "{hosts:?}");
        }
    }
}
