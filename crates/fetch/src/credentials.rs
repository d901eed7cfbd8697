//! Credentials, and the file that says which server gets which.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use osupgrade_catalog::decode_text;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;
use wildmatch::WildMatch;

use crate::host::{api_host, is_loopback};
use crate::{Cause, SettingsError};

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Bearer(String),
    Basic { username: String, password: String },
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

impl Credentials {
    /// Moves `user:password@` out of a URL.
    pub(crate) fn take_from(url: &mut Url) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (username, password) = (decode(url.username()), decode(url.password().unwrap_or("")));
        url.set_username("").and(url.set_password(None)).ok()?;
        (!username.is_empty() || !password.is_empty()).then_some(Self::Basic { username, password })
    }

    pub(crate) fn apply(&self, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        // A Secret made from a file usually ends in a newline.
        match self {
            Self::Bearer(token) => request.bearer_auth(token.trim()),
            Self::Basic { username, password } => {
                request.basic_auth(username.trim(), Some(password.trim_end_matches(['\r', '\n'])))
            }
        }
    }
}

/// The content of `credentialsFile`. People share that file with other tools, so an entry that we
/// cannot use is an error only for the URLs that it covers.
#[derive(Default)]
pub(crate) struct Keyring(Vec<(Scope, Option<Credentials>)>);

/// The URLs that an entry is for.
struct Scope {
    base: Url,
    /// The key says `http://`, so the admin accepts that these travel in the clear.
    plain: bool,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Option<DockerAuth>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct DockerAuth {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    #[serde(alias = "registrytoken")]
    token: Option<String>,
    /// We cannot use this, but an entry that has it is not empty.
    identitytoken: Option<String>,
}

impl Keyring {
    pub(crate) fn load(path: Option<&Path>) -> Result<Self, SettingsError> {
        let Some(path) = path else { return Ok(Self::default()) };
        std::fs::read(path)
            .map_err(|error| error.to_string())
            .and_then(|bytes| Self::parse(&decode_text(&bytes)))
            .map_err(|problem| SettingsError::Path {
                key: "credentialsFile",
                path: path.to_owned(),
                problem,
            })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let config: DockerConfig = serde_saphyr::from_str(text).map_err(|error| {
            // The parser's own message would quote the file.
            let line = error.location().map_or(1, |location| location.line());
            format!("line {line}: expected Docker's config.json, with servers under `auths`")
        })?;
        // `docker login` leaves `{}` where a credential helper has the password. Such a server may
        // well serve us without one.
        let entry = |(key, auth): (String, Option<DockerAuth>)| {
            let auth = auth.filter(|auth| *auth != DockerAuth::default())?;
            Some((Scope::parse(&key)?, auth.credentials()))
        };
        Ok(Self(config.auths.into_iter().filter_map(entry).collect()))
    }

    /// The entry with the longest path that covers this URL, and of those the most exact host.
    pub(crate) fn find(&self, url: &Url) -> Result<Option<&Credentials>, Cause> {
        let covering = self.0.iter().filter(|(scope, _)| scope.covers(url));
        let Some((scope, credentials)) = covering.max_by_key(|(scope, _)| {
            (
                scope.base.path().len(),
                scope.host().replace('*', "").len(),
                !scope.host().contains('*'),
            )
        }) else {
            return Ok(None);
        };
        credentials.as_ref().map(Some).ok_or_else(|| {
            Cause::Refused(format!(
                "the entry for {} in credentialsFile needs `username` and `password`, `auth` (both \
                 in base64) or `token`",
                scope.host()
            ))
        })
    }
}

impl DockerAuth {
    fn credentials(self) -> Option<Credentials> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        if let Some(token) = given(self.token) {
            return Some(Credentials::Bearer(token));
        }
        if let (Some(username), Some(password)) = (given(self.username), self.password) {
            return Some(Credentials::Basic { username, password });
        }
        let pair = String::from_utf8(STANDARD.decode(self.auth?.trim()).ok()?).ok()?;
        let (username, password) = pair.split_once(':')?;
        Some(Credentials::Basic { username: username.to_owned(), password: password.to_owned() })
    }
}

impl Scope {
    fn parse(key: &str) -> Option<Self> {
        let (scheme, rest) = key.trim().split_once("://").unwrap_or(("https", key.trim()));
        let plain = scheme.eq_ignore_ascii_case("http");
        let mut base =
            Url::parse(&format!("http{}://{rest}", if plain { "" } else { "s" })).ok()?;
        // `docker login` writes the path of the registry's API into the key.
        if matches!(base.path(), "/v1/" | "/v2/") {
            base.set_path("");
        }
        base.set_host(Some(api_host(base.host_str()?).to_owned().as_str())).ok()?;
        Some(Self { base, plain })
    }

    fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    /// As for the kubelet, a `*` matches within one part of the name, and never a dot.
    fn covers_host(&self, host: &str) -> bool {
        let (patterns, parts) = (self.host().split('.'), host.split('.'));
        patterns.clone().count() == parts.clone().count()
            && patterns.zip(parts).all(|(pattern, part)| WildMatch::new(pattern).matches(part))
    }

    fn covers(&self, url: &Url) -> bool {
        let below = url.path().strip_prefix(self.base.path().trim_end_matches('/'));
        (url.scheme() == "https" || self.plain || is_loopback(url))
            && url.port() == self.base.port()
            && url.host_str().is_some_and(|host| self.covers_host(host))
            && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{"auths": {
        "https://index.docker.io/v1/": {"auth": "bWU6aHVi"},
        "Images.example.com": {"token": "host"},
        "images.example.com/team": {"registrytoken": "team"},
        "http://mirror.example.com:8080": {"username": "me", "password": 0123}
    }}"#;

    fn found(file: &str, url: &str) -> Option<String> {
        Keyring::parse(file).unwrap().find(&url.parse().unwrap()).unwrap().map(
            |found| match found {
                Credentials::Bearer(token) => token.clone(),
                Credentials::Basic { username, password } => format!("{username}:{password}"),
            },
        )
    }

    #[test]
    fn each_server_gets_its_own_credentials_and_no_others() {
        for file in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
            for (url, expected) in [
                ("https://registry-1.docker.io/library/os", Some("me:hub")),
                ("https://images.example.com/a.img", Some("host")),
                ("https://images.example.com/team/a.img", Some("team")),
                ("https://images.example.com/teammate/a.img", Some("host")),
                ("http://mirror.example.com:8080/a.img", Some("me:0123")),
                ("http://images.example.com/a.img", None),
                ("https://images.example.com:8443/a.img", None),
                ("https://images.example.com.example.org/a.img", None),
            ] {
                assert_eq!(found(&file, url).as_deref(), expected, "{url}");
            }
        }
    }

    #[test]
    fn an_entry_that_is_not_needed_does_not_matter() {
        let file = r#"{"credsStore": "desktop", "auths": {
            "ghcr.io": {}, "quay.io": null, "not a host": {"auth": "?"}, "a.io": {"auth": "?"},
            "images.example.com": {"token": "host"}
        }}"#;
        assert_eq!(found(file, "https://images.example.com/a.img").as_deref(), Some("host"));
        assert_eq!(found(file, "https://ghcr.io/os"), None);
    }

    #[test]
    fn a_star_matches_within_one_part_of_a_host_name_as_for_the_kubelet() {
        let file = r#"{"auths": {
            "*.example.com": {"token": "any"}, "os.example.com": {"token": "own"},
            "eu-*.cdn.example.org:8443": {"token": "eu"}
        }}"#;
        for (url, expected) in [
            ("https://a.example.com/os", Some("any")),
            ("https://os.example.com/os", Some("own")),
            ("https://eu-1.cdn.example.org:8443/os", Some("eu")),
            ("https://example.com/os", None),
            ("https://a.b.example.com/os", None),
            ("https://a.example.com:8443/os", None),
            ("https://eu-1.other.cdn.example.org:8443/os", None),
        ] {
            assert_eq!(found(file, url).as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn errors_do_not_quote_the_file() {
        for file in ["", "secret", "auths: {a: secret}", "{\"secret"] {
            let error = Keyring::parse(file).err().unwrap();
            assert!(!error.contains("secret"), "{error}");
        }
        let keyring = Keyring::parse("auths: {a.io: {auth: secret}}").unwrap();
        let error = keyring.find(&"https://a.io/os".parse().unwrap()).unwrap_err().to_string();
        assert!(error.contains("the entry for a.io") && !error.contains("secret"), "{error}");
    }
}
