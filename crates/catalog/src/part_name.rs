//! The names of a release's parts, and of the partitions that they go to.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Pairs a part of a release with its place in a slot. Letter case makes no difference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PartName(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a part's name is 1 to 32 letters, digits, '-' or '_', such as root or usr-verity")]
pub struct InvalidPartName;

impl PartName {
    pub const ROOT: &str = "root";
    pub const USR: &str = "usr";
    /// A unified kernel image, which systemd-boot starts from the EFI system partition.
    pub const UKI: &str = "uki";

    pub fn root() -> Self {
        Self(Self::ROOT.to_owned())
    }

    pub fn uki() -> Self {
        Self(Self::UKI.to_owned())
    }

    /// The part that a class of RAUC's slots stands for. Its root is usually called `rootfs`.
    pub fn of_rauc_class(class: &str) -> Result<Self, InvalidPartName> {
        let name: Self = class.parse()?;
        let is_root =
            name.0.contains("root") && !name.0.contains("verity") && !name.0.contains("hash");
        Ok(if is_root || ["system", "os"].contains(&name.as_str()) { Self::root() } else { name })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a part of this name is a file system with the programs and the os-release.
    pub fn is_system(&self) -> bool {
        [Self::ROOT, Self::USR].contains(&self.as_str())
    }

    /// Whether a part of this name is what a bootloader loads.
    pub fn is_kernel(&self) -> bool {
        [Self::UKI, "boot", "kernel"].contains(&self.as_str())
    }

    /// For messages: `boot, root`.
    pub fn list<'a>(names: impl IntoIterator<Item = &'a Self>) -> String {
        Vec::from_iter(names.into_iter().map(Self::as_str)).join(", ")
    }
}

impl FromStr for PartName {
    type Err = InvalidPartName;

    fn from_str(text: &str) -> Result<Self, InvalidPartName> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        (is_plain && (1..=32).contains(&name.len())).then_some(Self(name)).ok_or(InvalidPartName)
    }
}

impl TryFrom<String> for PartName {
    type Error = InvalidPartName;

    fn try_from(text: String) -> Result<Self, InvalidPartName> {
        text.parse()
    }
}

impl From<PartName> for String {
    fn from(name: PartName) -> Self {
        name.0
    }
}

impl Borrow<str> for PartName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for PartName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a GPT calls a partition. A field that is `None` is left as it is on the disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartitionId {
    pub uuid: Option<Uuid>,
    pub label: Option<PartitionLabel>,
}

impl PartitionId {
    pub fn is_empty(&self) -> bool {
        self.uuid.is_none() && self.label.is_none()
    }
}

/// Text that fits the name field of a GPT entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionLabel(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a partition's label is one line of 1 to 36 characters")]
pub struct InvalidPartitionLabel;

impl PartitionLabel {
    /// The label by which systemd's tools know that a partition is free.
    pub fn empty() -> Self {
        Self("_empty".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PartitionLabel {
    type Err = InvalidPartitionLabel;

    fn from_str(text: &str) -> Result<Self, InvalidPartitionLabel> {
        let fits = (1..=36).contains(&text.encode_utf16().count());
        let label = (fits && !text.contains(char::is_control)).then(|| Self(text.to_owned()));
        label.ok_or(InvalidPartitionLabel)
    }
}

impl fmt::Display for PartitionLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
