//! What a Secret adds to the requests to Prometheus.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use osupgrade_catalog::decode_text;
use osupgrade_fetch::{Credentials, HeaderMap, HeaderName, HeaderValue};

/// A value shorter than this, such as the tenant `1`, is in many a message by chance.
const SHORTEST_REDACTED: usize = 6;

#[derive(Default)]
pub(super) struct PrometheusCredentials {
    pub(super) login: Option<Credentials>,
    /// Marked as sensitive, so that they follow no redirect to another server.
    pub(super) headers: HeaderMap,
}

impl PrometheusCredentials {
    /// `Err` is what is wrong with the Secret, and quotes none of it.
    pub(super) fn from_secret(secret: Secret) -> Result<Self, String> {
        let data = secret.data.unwrap_or_default();
        let text = |key| Some(decode_text(&data.get(key)?.0).trim_end_matches(['\r', '\n']).into());
        let login = match (text("token"), text("username"), text("password")) {
            (None, None, None) => None,
            (Some(token), None, None) => Some(Credentials::Bearer(token)),
            (None, Some(username), Some(password)) => {
                Some(Credentials::Basic { username, password })
            }
            _ => return Err("it may have the key token, or both username and password".into()),
        };
        let mut headers = HeaderMap::new();
        let lines: String = text("headers").unwrap_or_default();
        for (index, line) in lines.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let invalid = || format!("line {} of its key headers is not `Name: value`", index + 1);
            let (name, value) = header(line).ok_or_else(invalid)?;
            headers.append(name, value);
        }
        if login.is_none() && headers.is_empty() {
            return Err("it needs the key token, the keys username and password, or headers".into());
        }
        Ok(Self { login, headers })
    }

    /// A gateway may quote what it was sent, and its complaint goes into the status.
    pub(super) fn redact(&self, text: &str) -> String {
        let (secret, encoded) = match &self.login {
            Some(Credentials::Bearer(token)) => (token.trim(), String::new()),
            Some(Credentials::Basic { username, password }) => {
                (password.trim(), BASE64_STANDARD.encode(format!("{}:{password}", username.trim())))
            }
            None => ("", String::new()),
        };
        let login = [encoded.as_str(), secret].into_iter();
        let headers = self.headers.values().filter_map(|value| value.to_str().ok());
        let secrets = login.chain(headers.flat_map(str::split_whitespace));
        let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_REDACTED);
        secrets.fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value: HeaderValue = value.trim().parse().ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn read(keys: &[(&str, &str)]) -> Result<PrometheusCredentials, String> {
        let data = keys.iter().map(|(key, text)| ((*key).into(), ByteString((*text).into())));
        PrometheusCredentials::from_secret(Secret {
            data: Some(data.collect()),
            ..Secret::default()
        })
    }

    #[test]
    fn basic_credentials_are_redacted_as_they_were_sent_too() {
        let login = read(&[("username", "ops"), ("password", "hunter22\n")]).unwrap();
        assert_eq!(login.redact("Basic b3BzOmh1bnRlcjIy, hunter22"), "Basic ***, ***");
    }

    #[test]
    fn a_secret_reads_the_same_however_its_files_were_saved() {
        let headers = "\u{feff}X-Scope-OrgID: edge|core\r\n\r\nX-Key:a:b \r\n";
        let found = read(&[("token", "\u{feff}t0ken\r\n"), ("headers", headers)]).unwrap();
        assert_eq!(found.login, Some(Credentials::Bearer("t0ken".into())));
        assert_eq!(
            [&found.headers["x-scope-orgid"], &found.headers["x-key"]],
            ["edge|core", "a:b"]
        );
        assert!(found.headers.values().all(HeaderValue::is_sensitive));

        let basic = read(&[("username", "me\n"), ("password", "pass word\n")]).unwrap().login;
        assert_eq!(
            basic,
            Some(Credentials::Basic { username: "me".into(), password: "pass word".into() })
        );
    }

    #[test]
    fn a_secret_that_cannot_be_used_is_explained_and_not_quoted() {
        for (keys, expected) in [
            (&[("Token", "hunter2")][..], "it needs the key token"),
            (&[("password", "hunter2")], "both username and password"),
            (&[("token", "hunter2"), ("username", "a"), ("password", "b")], "token, or both"),
            (&[("headers", "A: b\nhunter2")], "line 2 of its key headers"),
        ] {
            let error = read(keys).map(drop).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn what_a_server_quotes_back_is_redacted() {
        let found =
            read(&[("token", "hunter2"), ("headers", "X-Key: Key s3cr3t\nX-Org: 1")]).unwrap();
        assert_eq!(found.redact("1:9: bad hunter2 or s3cr3t"), "1:9: bad *** or ***");
    }
}
