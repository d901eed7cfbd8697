//! Where notifications go, as the webhook's Secret says.

use k8s_openapi::api::core::v1::Secret;
use osupgrade_catalog::{decode_text, parse_url};
use url::Url;

/// It has no `Debug`, so that the URL cannot get into a log.
pub(super) struct Receiver {
    pub(super) url: Url,
    /// What to call this cluster, for a receiver that several clusters share.
    pub(super) cluster: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum InvalidSecret {
    #[error("the Secret needs the key url, with the webhook's URL")]
    NoUrl,
    #[error("the Secret's key url must hold one https:// or http:// URL, and nothing else")]
    BadUrl,
}

impl Receiver {
    pub(super) fn from_secret(secret: &Secret) -> Result<Self, InvalidSecret> {
        // Editors and `echo` leave a byte order mark or a newline, and an env file leaves its quotes.
        let value = |key: &str| {
            let text = decode_text(&secret.data.as_ref()?.get(key)?.0);
            Some(text.trim().trim_matches(['"', '\'']).to_owned()).filter(|text| !text.is_empty())
        };
        let text = value("url").ok_or(InvalidSecret::NoUrl)?;
        // The URL parser would drop a line break, and so join two lines into one wrong URL.
        let url = parse_url(&text).ok().filter(|_| !text.contains(char::is_whitespace));
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.ok_or(InvalidSecret::BadUrl)?, cluster: value("cluster") })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn url(key: &str, value: &str) -> Result<String, InvalidSecret> {
        let data = Some([(key.into(), ByteString(value.into()))].into());
        Receiver::from_secret(&Secret { data, ..Secret::default() }).map(|found| found.url.into())
    }

    #[test]
    fn a_url_as_people_save_it_reads_as_a_clean_one() {
        let clean = "https://chat.example.com/hooks/abc";
        for saved in
            [format!("{clean}\n"), format!("\u{feff}{clean}\r\n"), format!(" \"{clean}\"\n")]
        {
            assert_eq!(url("url", &saved).unwrap(), clean);
        }
    }

    #[test]
    fn anything_but_one_web_url_is_refused() {
        assert_eq!(url("address", "https://chat.example.com/"), Err(InvalidSecret::NoUrl));
        assert_eq!(url("url", "\n"), Err(InvalidSecret::NoUrl));
        for bad in
            ["chat.example.com/hooks/abc", "file:///hooks", "https://a.test/\nhttps://b.test/"]
        {
            assert_eq!(url("url", bad), Err(InvalidSecret::BadUrl), "{bad}");
        }
    }
}
