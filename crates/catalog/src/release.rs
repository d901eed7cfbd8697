//! What a node installs: one version, in one or several parts.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::{Checksum, PartName, PartitionId, Version, redact_url};

/// The name in `requires` for a release that is not a single root image. A reader that does not
/// know parts then passes over the entry.
pub const PARTS_FEATURE: &str = "parts";
pub const MAX_PARTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Release {
    pub version: Version,
    pub parts: BTreeMap<PartName, Part>,
    /// In base64, over the [manifest](Self::manifest). That of a [single](Self::single) root image
    /// may be over its file instead.
    pub signature: Option<String>,
}

/// The content of one partition, or of one file on a boot partition.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    /// The SHA-256 of the file as downloaded, before it is decompressed.
    pub checksum: Checksum,
    /// Bytes once decoded.
    pub size: Option<u64>,
    pub index: Option<IndexLink>,
    /// What its partition is to be called in the partition table.
    pub partition: PartitionId,
}

/// Where a part's index is, for delta downloads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IndexLink {
    /// It may hold secrets: show it through [`redact_url`].
    pub url: String,
    pub checksum: Checksum,
    /// A signature over `checksum`, in base64. It counts only for a single root image.
    pub signature: Option<String>,
}

impl Release {
    pub fn of_root(version: Version, root: Part, signature: Option<String>) -> Self {
        Self { version, parts: [(PartName::root(), root)].into(), signature }
    }

    /// The one part, if the release is a root image and nothing more.
    pub fn single(&self) -> Option<&Part> {
        let root = self.parts.get(PartName::ROOT)?;
        (self.parts.len() == 1 && root.partition.is_empty()).then_some(root)
    }

    /// Tells this release from any other build: the checksum of a single root image's file, or else
    /// that of the manifest.
    pub fn checksum(&self) -> Checksum {
        self.single().map_or_else(|| self.manifest_checksum(), |root| root.checksum)
    }

    /// The text that a signature covers, as docs/reference/catalog.md specifies it. It has all
    /// that decides what a node ends up with, and no URL, so that files can move.
    pub fn manifest(&self) -> String {
        let mut text = format!("osupgrade manifest 1\nversion {}\n", self.version.bare());
        for (name, Part { checksum, index, partition, .. }) in &self.parts {
            let lines = [
                ("checksum", Some(checksum.to_string())),
                ("index", index.as_ref().map(|index| index.checksum.to_string())),
                ("partUUID", partition.uuid.map(|uuid| uuid.to_string())),
                ("partLabel", partition.label.as_ref().map(ToString::to_string)),
            ];
            for (key, value) in lines.into_iter().filter_map(|(key, value)| Some((key, value?))) {
                let _ = writeln!(text, "part {name} {key} {value}");
            }
        }
        text
    }

    pub fn manifest_checksum(&self) -> Checksum {
        Checksum::of(self.manifest().as_bytes())
    }

    /// The URL and the checksum of each part's file, and of each index.
    pub fn files(&self) -> impl Iterator<Item = (&str, Checksum)> {
        self.parts.values().flat_map(|part| {
            let index = part.index.iter().map(|index| (index.url.as_str(), index.checksum));
            [(part.url.as_str(), part.checksum)].into_iter().chain(index)
        })
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = (&mut String, Checksum)> {
        self.parts.values_mut().flat_map(|part| {
            let index = part.index.iter_mut().map(|index| (&mut index.url, index.checksum));
            [(&mut part.url, part.checksum)].into_iter().chain(index)
        })
    }
}

impl Part {
    /// A file of which nothing more is known.
    pub fn new(url: impl Into<String>, checksum: Checksum) -> Self {
        let partition = PartitionId::default();
        Self { url: url.into(), checksum, size: None, index: None, partition }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
    }
}

impl fmt::Debug for IndexLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact_url(&self.url), self.checksum)
    }
}
