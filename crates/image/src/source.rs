//! The image to stage.

use std::fmt;

use osupgrade_catalog::{Checksum, IndexLink, redact_url};

/// What the catalog says of an image.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    pub url: String,
    pub checksum: Checksum,
    pub size: Option<u64>,
    pub signature: Option<String>,
    pub index: Option<IndexLink>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
    }
}
