//! A directory that may hold a copy of any file, under that file's name.

use std::fmt;
use std::path::PathBuf;

use osupgrade_catalog::{Checksum, InvalidUrl, beside, parse_url, redact_url};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

/// An item of `download.mirrors`. It is shown without its password and query.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Mirror(Url);

impl TryFrom<String> for Mirror {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut url = match parse_url(&text) {
            Ok(url) if url.scheme() != "oci" => url,
            Ok(_) | Err(InvalidUrl::Scheme | InvalidUrl::Oci) => {
                let expected = "expected the URL of a directory, such as file:///media/usb or \
                                https://depot.example.com/os";
                return Err(expected.to_owned());
            }
            Err(error) => return Err(error.to_string()),
        };
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self(url))
    }
}

impl Mirror {
    pub(crate) fn file(&self, name: &str) -> Url {
        beside(&self.0, name)
    }

    /// Its path on the host, if it is a `file://` URL.
    pub(crate) fn directory(&self) -> Option<PathBuf> {
        self.0.to_file_path().ok().filter(|_| self.0.scheme() == "file")
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_url(self.0.as_str()))
    }
}

impl fmt::Debug for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The name of a file on a mirror, which is all that a mirror learns of the origin's URL.
///
/// Only its registry knows a layer's name, so a layer goes by the digits of its checksum, as it does
/// in `blobs/sha256` of an OCI image layout. So does a file whose URL ends in no usable name.
pub(crate) fn file_name(origin: &Url, checksum: Checksum) -> String {
    let last = origin.path().rsplit('/').next().filter(|_| origin.scheme() != "oci");
    let name = last.and_then(|last| percent_decode_str(last).decode_utf8().ok());
    match name {
        Some(name) if !name.is_empty() && !name.contains(['/', '\\', '\0']) => name.into_owned(),
        _ => checksum.to_string().replace("sha256:", ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_asked_for_the_files_name_and_nothing_else_of_its_url() {
        let digits = "ab".repeat(32);
        for (origin, name) in [
            ("https://me:secret@example.com/secret/os.img?sig=secret#secret", "os.img"),
            ("https://example.com/os%202+1.img", "os%202%2B1.img"),
            ("file:///images/os.img", "os.img"),
            ("oci://example.com/team/os:v2", &digits),
            ("https://example.com/?id=7", &digits),
            ("https://example.com/..%2Fprivate", &digits),
        ] {
            let found = file_name(&origin.parse().unwrap(), [0xab; 32].into());
            for mirror in ["https://depot.test/os?own=1", "https://depot.test/os/?own=1"] {
                let url = Mirror::try_from(mirror.to_owned()).unwrap().file(&found);
                assert_eq!(url.as_str(), format!("https://depot.test/os/{name}?own=1"));
            }
        }
    }

    #[test]
    fn a_mirror_is_the_url_of_a_directory_and_hides_its_password() {
        for (text, advice) in [
            ("/media/usb", "such as file:///media/usb"),
            ("oci://example.com/os", "the URL of a directory"),
            ("file://media/usb", "an absolute path"),
        ] {
            let error = Mirror::try_from(text.to_owned()).unwrap_err();
            assert!(error.contains(advice), "{text}: {error}");
        }
        let mirror = Mirror::try_from("https://me:secret@depot.test/os?secret".to_owned()).unwrap();
        assert_eq!(format!("{mirror:?}"), "https://depot.test/os/");
    }
}
