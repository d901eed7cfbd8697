//! Asking for a part of a file, and reading what the server made of it.

use osupgrade_catalog::looks_like_html;
use reqwest::header::{
    ACCEPT_RANGES, CONTENT_RANGE, CONTENT_TYPE, ETAG, HeaderMap, LAST_MODIFIED, RANGE,
    TRANSFER_ENCODING,
};
use reqwest::{Response, StatusCode};

use crate::Cause;
use crate::client::header;

/// There is no `If-Range`: mirrors give one file different ETags, and the checksum catches a file
/// that really changed.
pub(crate) fn headers(start: u64, end: Option<u64>) -> HeaderMap {
    let range = match end {
        Some(end) => Some(format!("bytes={start}-{}", end.saturating_sub(1))),
        None => (start > 0).then(|| format!("bytes={start}-")),
    };
    HeaderMap::from_iter(range.and_then(|range| Some((RANGE, range.parse().ok()?))))
}

/// The part of a file that a response holds.
#[derive(Clone)]
pub(crate) struct Part {
    pub start: u64,
    /// Of the whole file.
    pub length: Option<u64>,
    pub validator: Option<String>,
    pub seekable: bool,
}

impl Part {
    pub(crate) fn of(response: &Response, wanted: u64, end: Option<u64>) -> Result<Self, Cause> {
        let validator = header(response, ETAG).or(header(response, LAST_MODIFIED)).map(Into::into);
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let (start, length) = header(response, CONTENT_RANGE)
                .and_then(content_range)
                .filter(|(start, _)| *start <= wanted)
                .ok_or_else(|| Cause::Refused("the server sent the wrong range".to_owned()))?;
            return Ok(Self { start, length, validator, seekable: true });
        }
        let ignores_ranges = wanted > 0 || end.is_some();
        let seekable = !ignores_ranges && header(response, ACCEPT_RANGES) == Some("bytes");
        Ok(Self { start: 0, length: response.content_length(), validator, seekable })
    }
}

/// Whether a body that is cut short gives an error. Otherwise it ends where the connection does.
pub(crate) fn marks_its_end(response: &Response) -> bool {
    response.content_length().is_some() || response.headers().contains_key(TRANSFER_ENCODING)
}

/// Some servers call every file `text/html`, so that counts only with a body that could be text.
pub(crate) fn is_web_page(response: &Response, start: &[u8]) -> bool {
    let says_so = header(response, CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"));
    let is_binary = start.iter().take(1024).any(|byte| *byte < b'\t');
    looks_like_html(start) || (says_so && !is_binary)
}

/// The first byte and the whole length, from `bytes 5-9/10` or `bytes 5-9/*`.
fn content_range(text: &str) -> Option<(u64, Option<u64>)> {
    let (range, length) = text.strip_prefix("bytes")?.trim_start().split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, length.parse().ok()))
}
