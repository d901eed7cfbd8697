//! Where an image is, and how to say so without giving a secret away.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Host, Url};

/// All but the characters that RFC 3986 calls unreserved. A path may hold more, but servers differ
/// on those: S3, for one, reads `+` as a space.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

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
    #[error(
        "the URL is ambiguous, since an @ follows what may be its host; in a password write / as \
         %2F, ? as %3F and # as %23, and in a path or query write @ as %40"
    )]
    Ambiguous,
}

/// Reads a URL of one of the kinds that an agent can fetch.
pub fn parse_url(text: &str) -> Result<Url, InvalidUrl> {
    if is_ambiguous(text) {
        return Err(InvalidUrl::Ambiguous);
    }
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

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whether a request to this URL would cross a network unencrypted.
pub fn is_plain_http(url: &Url) -> bool {
    url.scheme() == "http" && !is_loopback(url)
}

/// `https://me:123/abc@example.com/` parses as the host `me`, the port 123 and a path. If its
/// author meant the password `123/abc`, we would send that to the wrong host and show it in logs.
fn is_ambiguous(text: &str) -> bool {
    let Some((scheme, mut rest)) = text.trim().split_once(':') else { return false };
    if scheme.eq_ignore_ascii_case("oci")
        && let Some((name, digest)) = rest.rsplit_once("@sha256:")
        && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
    {
        rest = name;
    }
    let Some((authority, path)) =
        rest.trim_start_matches(['/', '\\']).split_once(['/', '\\', '?', '#'])
    else {
        return false;
    };
    // A token with a slash in it, given as the user, would be read as a host with no dot.
    let is_plain_host = authority.contains('.') && !authority.contains([':', '@']);
    let is_local_path = scheme.eq_ignore_ascii_case("file") && !authority.contains(':');
    path.contains('@') && !is_plain_host && !is_local_path
}

/// Where the file `name` is, if it was published beside the one at `url`. In a registry they are
/// layers of one artifact, which their checksums tell apart.
pub fn beside(url: &Url, name: &str) -> Url {
    let mut url = url.clone();
    if url.scheme() != "oci" {
        let (directory, _) = url.path().rsplit_once('/').unwrap_or_default();
        let directory = directory.replace('+', "%2B");
        url.set_path(&format!("{directory}/{}", utf8_percent_encode(name, RESERVED)));
    }
    url
}

/// The URL without its user, password, query and fragment: fit for a log, event or status.
pub fn redact_url(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if !url.cannot_be_a_base() && !is_ambiguous(text) => {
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
            ("https://example.com:8443/", "b@2", "https://example.com:8443/b%402"),
            ("https://example.com/", "node-2.0.6+rev2", "https://example.com/node-2.0.6%2Brev2"),
            ("https://example.com/2+2/", "a b&c;%", "https://example.com/2%2B2/a%20b%26c%3B%25"),
            ("file:///images/a", "../b?c", "file:///images/..%2Fb%3Fc"),
            ("oci://example.com/os:v2", "b", "oci://example.com/os:v2"),
        ] {
            assert_eq!(beside(&parse_url(url).unwrap(), name).as_str(), expected);
        }
    }

    #[test]
    fn a_url_whose_password_could_be_a_port_and_a_path_is_refused_and_never_shown() {
        for url in [
            "https://me:123/secret@example.com/a",
            "https://me:/secret@example.com/a",
            "https://me.too:123?secret@example.com/a",
            "https://me:123#secret@example.com/a",
            "https://me:123\\secret@example.com/a",
            "https://me:p@secret/x@example.com/a",
            "https://secret/token@example.com/a",
            "https:me:123/secret@example.com/a",
            "oci://me:123/secret@example.com/os@sha256:ab",
            "file://me:123/secret@example.com/a",
        ] {
            assert_eq!(parse_url(url), Err(InvalidUrl::Ambiguous), "{url}");
            assert_eq!(redact_url(url), "(an invalid URL)");
        }
        for url in [
            "https://example.com/os@1.2/a?by=me@example.com",
            "https://me:123%2Fsecret@example.com:8443/os%401.2",
            "oci://me:secret@localhost:5000/os@sha256:ab",
            "file:///images/os@1.2",
        ] {
            assert!(parse_url(url).is_ok(), "{url}");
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
