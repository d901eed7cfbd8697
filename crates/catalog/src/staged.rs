//! A release as it lies in a slot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Checksum, PartName};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StagedRelease {
    /// See [`Release::checksum`](crate::Release::checksum).
    pub checksum: Checksum,
    pub parts: BTreeMap<PartName, StagedPart>,
}

/// Its fields are spelled as in the agent's record, which is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StagedPart {
    /// Of the first `size` bytes of the partition or file.
    pub digest: Checksum,
    pub size: u64,
    #[serde(rename = "witness", default, skip_serializing_if = "DigestSource::is_file")]
    pub source: DigestSource,
}

/// Where a digest came from. This decides which signature must cover it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DigestSource {
    /// It was computed while the whole file was downloaded.
    #[default]
    File,
    /// The status of an OSUpgradeProgress, which nobody signs.
    Status,
    /// The index with this checksum.
    #[serde(untagged)]
    Index(Checksum),
}

impl DigestSource {
    fn is_file(&self) -> bool {
        *self == Self::File
    }
}

impl StagedRelease {
    pub fn of_root(checksum: Checksum, root: StagedPart) -> Self {
        Self { checksum, parts: [(PartName::root(), root)].into() }
    }

    /// The bytes of all its parts.
    pub fn size(&self) -> u64 {
        self.parts.values().map(|part| part.size).sum()
    }

    /// Whether both describe the same bytes, wherever their digests came from.
    pub fn has_the_content_of(&self, other: &Self) -> bool {
        let content = |staged: &Self| {
            Vec::from_iter(staged.parts.iter().map(|(n, part)| (n.clone(), part.digest, part.size)))
        };
        self.checksum == other.checksum && content(self) == content(other)
    }
}
