//! Where an image is, and how to say so without giving a secret away.

use url::Url;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("expected a URL that starts with https://, http://, oci:// or file://")]
    Scheme,
    #[error("not a valid URL: {0}")]
    Syntax(url::ParseError),
    #[error("expected oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@sha256:DIGEST")]
    Oci,
    #[error("expected file:// and an absolute path, such as file:///var/images/node.img")]
    File,
}

/// Reads a URL of one of the kinds that an agent can fetch.
pub fn parse_url(text: &str) -> Result<Url, InvalidUrl> {
    let url = Url::parse(text).map_err(|error| match error {
        url::ParseError::RelativeUrlWithoutBase => InvalidUrl::Scheme,
        error => InvalidUrl::Syntax(error),
    })?;
    match url.scheme() {
        "oci" if !url.has_host() || url.path().len() < 2 => Err(InvalidUrl::Oci),
        "file" if url.has_host() => Err(InvalidUrl::File),
        "http" | "https" | "oci" | "file" => Ok(url),
        _ => Err(InvalidUrl::Scheme),
    }
}

/// Where the file `name` is, if it was published beside the one at `url`. In a registry they are
/// layers of one artifact, which their checksums tell apart.
pub fn beside(url: &Url, name: &str) -> Url {
    let mut url = url.clone();
    if url.scheme() != "oci"
        && let Ok(mut path) = url.path_segments_mut()
    {
        path.pop().push(name);
    }
    url
}

/// The URL without its user, password, query and fragment: fit for a log, event or status.
pub fn redact_url(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if !url.cannot_be_a_base() => {
            // These fail only on URLs that cannot hold credentials.
            let _ = url.set_password(None);
            let _ = url.set_username("");
            url.set_query(None);
            url.set_fragment(None);
            url.into()
        }
        // There is no telling which part of it is the secret.
        _ => "(an invalid URL)".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_beside_another_keeps_its_server_and_its_query() {
        for (url, name, expected) in [
            ("https://me@example.com/os/a?sig=1", "b", "https://me@example.com/os/b?sig=1"),
            ("https://example.com/os/", "b", "https://example.com/os/b"),
            ("file:///images/a", "../b?c", "file:///images/..%2Fb%3Fc"),
            ("oci://example.com/os:v2", "b", "oci://example.com/os:v2"),
        ] {
            assert_eq!(beside(&parse_url(url).unwrap(), name).as_str(), expected);
        }
    }

    #[test]
    fn secrets_are_left_out() {
        for (url, shown) in [
            ("https://me:secret@example.com/a.img?sig=secret#secret", "https://example.com/a.img"),
            ("https://secret@example.com:8443/a", "https://example.com:8443/a"),
            ("oci://me:secret@example.com/os@sha256:ab", "oci://example.com/os@sha256:ab"),
            ("file:///images/a.img", "file:///images/a.img"),
            ("https://me:sec/ret@example.com/a", "(an invalid URL)"),
            ("me:secret@example.com/a", "(an invalid URL)"),
        ] {
            assert_eq!(redact_url(url), shown);
        }
    }
}
