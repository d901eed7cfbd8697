//! The image catalog of osupgrade, and the values in it. It does no I/O.
//!
//! Internal to osupgrade: the catalog's format is stable, this interface is not.

mod catalog;
mod checksum;
mod image;
mod image_ref;
mod kubernetes;
mod label;
mod location;
mod os_release;
mod parse;
mod part_name;
mod path;
mod platform;
mod problem;
mod rank;
mod release;
mod risk;
mod staged;
mod text;
mod uki;
mod version;

pub use catalog::{Catalog, LookupError};
pub use checksum::{Checksum, InvalidChecksum};
pub use image::{Image, UnknownFeature, check_requires};
pub use kubernetes::{InvalidKubernetesVersion, KubernetesVersion};
pub use label::{is_label_key, is_label_value};
pub use location::{InvalidUrl, beside, is_loopback, is_plain_http, parse_url, redact_url};
pub use os_release::{OsReleaseError, os_release_value};
pub use parse::MAX_CATALOG_BYTES;
pub use part_name::{
    InvalidPartName, InvalidPartitionLabel, PartName, PartitionId, PartitionLabel,
};
pub use path::{MAX_KUBELET_LAG, NoPath, Obstacle, Route, Skew, Standing};
pub use platform::{Hardware, InvalidVariant, Platform, UnknownArch, parse_arch, parse_variant};
pub use problem::Problem;
pub use release::{IndexLink, MAX_PARTS, PARTS_FEATURE, Part, Release};
pub use risk::Risk;
pub use staged::{DigestSource, StagedPart, StagedRelease};
pub use text::{IniSections, decode_ini, decode_pem, decode_text, looks_like_html};
pub use uki::{KernelCommandLine, NotAUki, Uki};
pub use version::{InvalidVersion, Version};
