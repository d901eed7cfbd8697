//! The hardware that a node has, and the hardware that an image is for.

use std::collections::BTreeSet;
use std::fmt;

/// Go's names for the architectures of Linux, which the kubelet puts in `kubernetes.io/arch`.
const ARCHITECTURES: &[&str] = &[
    "amd64", "arm64", "arm", "386", "riscv64", "ppc64le", "ppc64", "s390x", "loong64", "mips",
    "mipsle", "mips64", "mips64le",
];

/// The hardware of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    /// As the label `kubernetes.io/arch`.
    pub arch: Option<String>,
    /// As the label `osupgrade.dev/variant`.
    pub variant: Option<String>,
}

/// The nodes that an image is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    /// With none, the image fits every architecture.
    pub arch: Option<String>,
    /// With none, the image fits only nodes that have no variant.
    pub variants: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("no node has this architecture; expected one of {}", ARCHITECTURES.join(", "))]
pub struct UnknownArch;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected a value of the label osupgrade.dev/variant, such as gpu")]
pub struct InvalidVariant;

impl Platform {
    /// Takes `uname`'s names for architectures too, and an empty text as absent.
    pub fn new(arch: Option<&str>, variant: Option<&str>) -> Self {
        let lower = |text: &str| Some(text.trim().to_ascii_lowercase()).filter(|t| !t.is_empty());
        let arch = arch.and_then(lower).map(|arch| match arch.as_str() {
            "x86_64" | "x86-64" => "amd64".to_owned(),
            "aarch64" => "arm64".to_owned(),
            "armv7l" | "armhf" => "arm".to_owned(),
            _ => arch,
        });
        Self { arch, variant: variant.and_then(lower) }
    }
}

impl Hardware {
    /// One for each variant.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        let variants = self.variants.iter().cloned().map(Some);
        let variants = variants.chain(self.variants.is_empty().then_some(None));
        variants.map(|variant| Platform { arch: self.arch.clone(), variant })
    }
}

/// The kubelet's name for an architecture, from that name or `uname`'s.
pub fn parse_arch(text: &str) -> Result<String, UnknownArch> {
    let arch = Platform::new(Some(text), None).arch;
    arch.filter(|arch| ARCHITECTURES.contains(&arch.as_str())).ok_or(UnknownArch)
}

/// A variant's name, in lower case.
pub fn parse_variant(text: &str) -> Result<String, InvalidVariant> {
    let variant = Platform::new(None, Some(text)).variant;
    variant.filter(|variant| crate::is_label_value(variant)).ok_or(InvalidVariant)
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variants = self.variant.iter().cloned().collect();
        Hardware { arch: self.arch.clone(), variants }.fmt(f)
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.arch.as_deref().unwrap_or("any architecture"))?;
        if self.variants.is_empty() {
            return Ok(());
        }
        write!(f, " (variant {})", Vec::from_iter(self.variants.iter().cloned()).join(", "))
    }
}
