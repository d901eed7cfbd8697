//! The release that an OSUpgradeProgress asks for, and what the agent has staged of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The Secret, in the operator's namespace, in which the controller keeps the URLs that have a
/// password or a query. Each `url_key` names one of its keys.
pub const IMAGE_URLS_SECRET: &str = "osupgrade-image-urls";

/// What the agent needs of a catalog's entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.url) && self.url != '') != (has(self.parts) && size(self.parts) > 0)",
    "message": "give either url or parts",
}]))]
pub struct ImageRef {
    /// Where the image is: an http, https, oci or file URL. It is empty if there are parts.
    #[serde(default)]
    pub url: String,
    /// If set, url is shown without its password and query. The whole URL is under this key of
    /// the Secret osupgrade-image-urls, in the operator's namespace.
    #[serde(default, rename = "urlKey", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub url_key: String,
    /// The SHA-256 of the file as downloaded: "sha256:" and 64 hex digits. With parts, it is that of
    /// the release's manifest.
    #[schemars(length(max = 71), pattern("^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$"))]
    pub checksum: String,
    /// The image's size in bytes, once decompressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// An ECDSA or RSA signature over that checksum, in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub signature: String,
    /// Features that the agent must know to install this image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// With an index, the agent downloads only what neither slot holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<IndexRef>,
    /// The parts of a release that is more than a root image, in place of url, size and index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub parts: Vec<PartRef>,
}

/// The content of one partition of a slot, or of one file on a boot partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartRef {
    /// Its name in the agent's slots, such as root, boot or uki.
    #[schemars(length(min = 1, max = 32))]
    pub name: String,
    /// Where its file is: an http, https, oci or file URL.
    #[schemars(length(min = 1))]
    pub url: String,
    /// If set, url is shown without its password and query. The whole URL is under this key of
    /// the Secret osupgrade-image-urls, in the operator's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub url_key: String,
    /// The SHA-256 of the file as downloaded: "sha256:" and 64 hex digits.
    #[schemars(length(max = 71), pattern("^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$"))]
    pub checksum: String,
    /// Its size in bytes, once decompressed. A part that goes to a file needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// With an index, the agent downloads only what neither slot holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<IndexRef>,
    /// The UUID that its partition gets in the partition table.
    #[serde(default, rename = "partUUID", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 36))]
    pub part_uuid: String,
    /// The label that its partition gets in the partition table.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 36))]
    pub part_label: String,
}

/// The index of an image, as `kubectl osupgrade image pack` writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct IndexRef {
    /// Where the index is: an http, https, oci or file URL.
    #[schemars(length(min = 1))]
    pub url: String,
    /// If set, url is shown without its password and query. The whole URL is under this key of
    /// the Secret osupgrade-image-urls, in the operator's namespace.
    #[serde(default, rename = "urlKey", skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub url_key: String,
    /// The SHA-256 of the index: "sha256:" and 64 hex digits.
    #[schemars(length(max = 71), pattern("^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$"))]
    pub checksum: String,
    /// An ECDSA or RSA signature over the index's SHA-256, in base64. It vouches for the image too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub signature: String,
}

/// A file that an [`ImageRef`] names: an image, a part or an index.
#[derive(Debug)]
#[non_exhaustive]
pub struct FileRef<T> {
    pub url: T,
    pub url_key: T,
    pub checksum: T,
}

impl ImageRef {
    /// Every file that it names.
    pub fn files(&self) -> impl Iterator<Item = FileRef<&String>> {
        let own = (&self.url, &self.url_key, &self.checksum, &self.index);
        let parts = self.parts.iter().map(|p| (&p.url, &p.url_key, &p.checksum, &p.index));
        let all = [own].into_iter().chain(parts).flat_map(|(url, key, checksum, index)| {
            let index = index.iter().map(|index| (&index.url, &index.url_key, &index.checksum));
            [(url, key, checksum)].into_iter().chain(index)
        });
        all.filter(|(url, ..)| !url.is_empty()).map(FileRef::from)
    }

    /// The same files, for changing their URLs.
    pub fn files_mut(&mut self) -> impl Iterator<Item = FileRef<&mut String>> {
        let own = (&mut self.url, &mut self.url_key, &mut self.checksum, &mut self.index);
        let parts = (self.parts.iter_mut())
            .map(|p| (&mut p.url, &mut p.url_key, &mut p.checksum, &mut p.index));
        let all = [own].into_iter().chain(parts).flat_map(|(url, key, checksum, index)| {
            let index = index.iter_mut().map(|i| (&mut i.url, &mut i.url_key, &mut i.checksum));
            [(url, key, checksum)].into_iter().chain(index)
        });
        all.filter(|(url, ..)| !url.is_empty()).map(FileRef::from)
    }
}

impl<T> From<(T, T, T)> for FileRef<T> {
    fn from((url, url_key, checksum): (T, T, T)) -> Self {
        Self { url, url_key, checksum }
    }
}

/// A release in the idle slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Staged {
    /// The slot: a or b.
    pub slot: String,
    /// The SHA-256 of the root image as it is in the slot, decompressed. It is empty if the release
    /// has no part named root.
    pub digest: String,
    /// How many bytes of the slot the root image fills.
    pub size: u64,
    /// The same for each part other than root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub parts: Vec<StagedPartRef>,
}

/// A part of a release in the idle slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StagedPartRef {
    /// The part's name.
    pub name: String,
    /// The SHA-256 of the part as it is in the slot, decompressed.
    pub digest: String,
    /// How many bytes it has.
    pub size: u64,
}
