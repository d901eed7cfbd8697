//! A release's files on disk. Whichever form its build left it in, the commands see only parts.

mod gather;
mod mkosi;
mod uki;
mod verity;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use osupgrade_catalog::{Hardware, Image, PARTS_FEATURE, Part, PartName, PartitionId};
use osupgrade_catalog::{Release, Version};
use osupgrade_image::{Bundle, ImageFile, checksum_of, decoded_size};

use self::gather::{Files, NamedFile};
use self::uki::Kernel;
use super::bundle;
use super::identity::IdentityArgs;
use super::inspect::inspect;
use crate::output::warn;

#[derive(clap::Args)]
pub(crate) struct ReleaseArgs {
    /// A root image, raw or compressed; a RAUC bundle; a Mender artifact; or a unified kernel image
    /// that has its partitions beside it, as mkosi leaves them
    #[arg(required_unless_present = "parts")]
    image: Option<PathBuf>,
    /// A part of the release, by its name in the agent's slots; can be repeated
    #[arg(long = "part", value_name = "NAME=FILE")]
    parts: Vec<NamedFile>,
    #[command(flatten)]
    identity: IdentityArgs,
}

/// Files that were found to make one release.
pub(crate) struct ReleaseFiles {
    pub version: Version,
    hardware: Hardware,
    pub parts: BTreeMap<PartName, PartFile>,
}

pub(crate) struct PartFile {
    pub image: ImageFile,
    /// Bytes once decoded, if it has been decoded already.
    size: Option<u64>,
    partition: PartitionId,
}

impl ReleaseArgs {
    /// Which kind of bundle the release is in, if any.
    pub(crate) fn bundle(&self) -> Result<Option<(&PathBuf, Bundle)>> {
        let Some(path) = &self.image else { return Ok(None) };
        Ok(bundle::kind_of(&gather::open(path)?)?.map(|kind| (path, kind)))
    }

    pub(crate) fn open(&self) -> Result<ReleaseFiles> {
        let (files, notice) =
            gather::release(self.image.as_deref(), &self.parts, &self.identity.variant)?;
        notice.into_iter().for_each(warn);
        let kernel = files.get(PartName::UKI).map(Kernel::read).transpose()?;
        kernel.iter().try_for_each(|kernel| kernel.check(&files))?;

        let (system, image) = system_of(&files)?;
        let found = inspect(image, &system)?;
        let size = found.size;
        let (version, hardware) = self.identity.resolve(found)?;
        if let Some(kernel) = &kernel {
            self.identity.check_kernel(&version, &kernel.os_release)?;
        }
        let describe = |(name, image): (PartName, _)| {
            let partition = kernel.as_ref().map(|kernel| kernel.partition_id(&name));
            let size = size.filter(|_| name == system);
            (name, PartFile { image, size, partition: partition.unwrap_or_default() })
        };
        Ok(ReleaseFiles { version, hardware, parts: files.into_iter().map(describe).collect() })
    }
}

/// The part with the os-release and the programs. A root beside a `usr` only has links to them.
fn system_of(files: &Files) -> Result<(PartName, &ImageFile)> {
    let found = [PartName::USR, PartName::ROOT].iter().find_map(|name| files.get_key_value(*name));
    found.map(|(name, image)| (name.clone(), image)).with_context(|| {
        let names = PartName::list(files.keys());
        format!("the release has only the parts [{names}]; give its system as the part root or usr")
    })
}

impl ReleaseFiles {
    /// Whether it is a root image and nothing more.
    pub(crate) fn is_single(&self) -> bool {
        self.parts.len() == 1 && self.parts.contains_key(PartName::ROOT)
    }

    /// For each part, the same part of those older releases that have it.
    pub(crate) fn older(&self, from: &[PathBuf]) -> Result<BTreeMap<PartName, Vec<ImageFile>>> {
        let variants = Vec::from_iter(self.hardware.variants.iter().cloned());
        let mut older = BTreeMap::<_, Vec<_>>::new();
        for path in from {
            let mut files = gather::old_release(path, &variants)?;
            let its_parts = PartName::list(files.keys());
            files.retain(|name, _| self.parts.contains_key(name));
            ensure!(
                !files.is_empty(),
                "--from {} has the parts [{its_parts}], and the new release [{}]; give the old \
                 file of a part as --from NAME=FILE",
                path.display(),
                PartName::list(self.parts.keys())
            );
            files.into_iter().for_each(|(name, file)| older.entry(name).or_default().push(file));
        }
        Ok(older)
    }

    /// The unsigned image of this release, once each part has a URL.
    pub(crate) fn published_as(&self, mut parts: BTreeMap<PartName, Part>) -> Image {
        for (name, part) in &mut parts {
            part.partition = self.parts[name].partition.clone();
        }
        Image {
            release: Release { version: self.version.clone(), parts, signature: None },
            hardware: self.hardware.clone(),
            requires: Vec::from_iter((!self.is_single()).then(|| PARTS_FEATURE.to_owned())),
            min_version: None,
            kubernetes_version: None,
            risks: Vec::new(),
        }
    }
}

impl PartFile {
    /// The part, for nodes that download this very file from `url`.
    pub(crate) fn measure(&self, url: impl Into<String>) -> Result<Part> {
        let measure = || {
            let mut file = self.image.reader()?;
            let checksum = checksum_of(&mut file)?;
            let size = self.size.map_or_else(|| decoded_size(file, |_| {}), Ok)?;
            anyhow::Ok(Part { size: Some(size), ..Part::new(url, checksum) })
        };
        measure().with_context(|| self.image.name.display().to_string())
    }
}
