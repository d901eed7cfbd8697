//! What a unified kernel image demands of the other parts of its release.
//!
//! It is signed, so a node cannot tell it which slot it is in. It finds its partitions by the UUIDs
//! that follow from its command line, and the catalog has to give them those.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use osupgrade_catalog::{KernelCommandLine, PartName, PartitionId, Uki, os_release_value};
use osupgrade_image::ImageFile;
use uuid::Uuid;

use super::gather::Files;
use super::verity::{self, HashTree};
use crate::image::decoded;
use crate::output::warn;

pub(super) struct Kernel {
    pub(super) partitions: Vec<Partition>,
    pub(super) os_release: String,
}

/// A partition that a kernel's command line leads to.
#[derive(Debug)]
pub(super) struct Partition {
    pub(super) kind: Kind,
    pub(super) uuid: Option<Uuid>,
    /// The root hash of dm-verity that its content can be checked against, in lower case.
    pub(super) root_hash: Option<String>,
    /// A plain root beside a `/usr` usually holds the node's state, and belongs to no release.
    pub(super) is_shared: bool,
}

/// Shown as the name of its part, such as `usr-verity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kind {
    /// `root` or `usr`.
    pub(super) system: &'static str,
    pub(super) content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Data,
    HashTree,
    /// A signature of the root hash. A release may do without it.
    Signature,
}

impl Content {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Data => "",
            Self::HashTree => "-verity",
            Self::Signature => "-verity-sig",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.system, self.content.suffix())
    }
}

impl Kernel {
    pub(super) fn read(image: &ImageFile) -> Result<Self> {
        let read = || {
            let file = match decoded::is_compressed(image)? {
                true => decoded::copy(image.reader()?)?.0,
                false => image.reader()?,
            };
            let Uki { command_line, os_release, .. } = Uki::read(file)?;
            Self::new(&command_line, os_release)
        };
        read().with_context(|| image.name.display().to_string())
    }

    pub(super) fn new(line: &KernelCommandLine, os_release: String) -> Result<Self> {
        let uuids = BTreeMap::from_iter(line.partition_uuids());
        ensure!(
            !uuids.is_empty(),
            "its command line names no partition, so it cannot be tied to a slot; build it with \
             dm-verity, for usrhash= or roothash=, or with root=PARTUUID= and a new UUID for each \
             release"
        );
        let is_named = |system: &str| uuids.keys().any(|part| part.starts_with(system));
        let mut partitions = Vec::new();
        for system in [PartName::ROOT, PartName::USR].into_iter().filter(|name| is_named(name)) {
            let uuid_of = |content| uuids.get(&Kind { system, content }.to_string()).copied();
            let hash = line.value(&format!("{system}hash")).map(str::to_ascii_lowercase);
            let is_shared = system == PartName::ROOT && hash.is_none() && is_named(PartName::USR);
            let mut add = |content, root_hash| {
                let (kind, uuid) = (Kind { system, content }, uuid_of(content));
                partitions.push(Partition { kind, uuid, root_hash, is_shared });
            };
            add(Content::Data, None);
            if hash.is_none() {
                continue;
            }
            // The tree may follow the data, in the same partition.
            if uuid_of(Content::HashTree) != uuid_of(Content::Data) {
                let options = line.value(&format!("systemd.verity_{system}_options"));
                let is_usual =
                    |text: &str| !text.contains("superblock") && !text.contains("offset");
                add(Content::HashTree, hash.clone().filter(|_| options.is_none_or(is_usual)));
            }
            add(Content::Signature, hash);
        }
        Ok(Self { partitions, os_release })
    }

    /// Refuses a release that lacks one of these partitions, or has it from another build.
    pub(super) fn check(&self, files: &Files) -> Result<()> {
        let file_of = |kind: Kind| files.get(kind.to_string().as_str());
        for Partition { kind, uuid, root_hash, is_shared } in &self.partitions {
            match (file_of(*kind), kind.content, root_hash) {
                (None, Content::Signature, _) => {}
                (None, ..) if *is_shared => warn(format!(
                    "the unified kernel image mounts the partition {} as its root, so every node \
                     must have that; if it belongs to the release, give --part root=FILE",
                    uuid.unwrap_or_default()
                )),
                (None, ..) => {
                    bail!("the unified kernel image needs the part {kind}; give --part {kind}=FILE")
                }
                (Some(tree), Content::HashTree, Some(hash)) => {
                    check_tree(tree, hash, file_of(Kind { content: Content::Data, ..*kind }))?;
                }
                (Some(file), Content::Signature, hash) => ensure!(
                    verity::signed_root_hash(&decoded::head(file)?) == *hash,
                    "{} does not sign the unified kernel image's root hash; {ONE_BUILD}",
                    file.name.display()
                ),
                (Some(_), ..) => {}
            }
        }
        Ok(())
    }

    /// The label is the one that mkosi's examples and systemd-sysupdate use.
    pub(super) fn partition_id(&self, part: &PartName) -> PartitionId {
        let found = self.partitions.iter().find(|each| each.kind.to_string() == part.as_str());
        let Some(Partition { kind, uuid, .. }) = found else { return PartitionId::default() };
        let value = |key| os_release_value(&self.os_release, key).ok();
        let suffix = kind.content.suffix().replace('-', "_");
        let label = (value("IMAGE_ID").zip(value("IMAGE_VERSION")))
            .and_then(|(id, version)| format!("{id}_{version}{suffix}").parse().ok());
        PartitionId { uuid: *uuid, label }
    }
}

const ONE_BUILD: &str = "give the files of one build";

fn check_tree(file: &ImageFile, root_hash: &str, data: Option<&ImageFile>) -> Result<()> {
    let name = file.name.display();
    let tree = HashTree::read(decoded::stream(file)?).with_context(|| name.to_string())?;
    let Some(tree) = tree else { return Ok(()) };
    ensure!(
        root_hash.parse() == Ok(tree.root_hash),
        "{name} is not the hash tree of the unified kernel image's root hash; {ONE_BUILD}"
    );
    let Some(data) = data else { return Ok(()) };
    ensure!(
        tree.covers_start_of(decoded::stream(data)?),
        "{} is not the data of the hash tree {name}; {ONE_BUILD}",
        data.name.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "33333333-3333-3333-3333-333333333333";

    fn kernel(line: &str, os_release: &str) -> Result<Kernel> {
        let line = line
            .replace("HASH", &("11".repeat(16) + &"22".repeat(16)))
            .replace("=ID", &format!("={ID}"));
        Kernel::new(&KernelCommandLine::parse(&line), os_release.to_owned())
    }

    #[test]
    fn the_command_line_says_which_partitions_belong_to_the_release() {
        for (line, expected) in [
            ("usrhash=HASH root=PARTLABEL=state", "usr usr-verity usr-verity-sig"),
            ("usrhash=HASH root=PARTUUID=ID", "usr usr-verity usr-verity-sig"),
            ("roothash=HASH mount.usr=PARTUUID=ID", "root root-verity root-verity-sig usr"),
            ("root=PARTUUID=ID", "root"),
            (
                "roothash=HASH systemd.verity_root_data=PARTUUID=ID \
                 systemd.verity_root_hash=PARTUUID=ID",
                "root root-verity-sig",
            ),
        ] {
            let own = kernel(line, "").unwrap().partitions.into_iter().filter(|p| !p.is_shared);
            assert_eq!(Vec::from_iter(own.map(|p| p.kind.to_string())).join(" "), expected);
        }
        let error = kernel("root=/dev/sda2", "").err().unwrap();
        assert!(error.to_string().contains("cannot be tied to a slot"));
    }

    #[test]
    fn a_partition_gets_the_uuid_that_is_named_and_the_label_that_fits() {
        let long = format!("IMAGE_ID={}\nIMAGE_VERSION=2", "x".repeat(30));
        for (os_release, part, uuid, label) in [
            ("IMAGE_ID=os\nIMAGE_VERSION=2", "usr", Some(0x11), Some("os_2")),
            ("IMAGE_ID=os\nIMAGE_VERSION=2", "usr-verity", Some(0x22), Some("os_2_verity")),
            ("IMAGE_ID=os\nIMAGE_VERSION=2", "usr-verity-sig", None, Some("os_2_verity_sig")),
            ("IMAGE_ID=os\nIMAGE_VERSION=2", "root", None, None),
            ("IMAGE_VERSION=2", "usr", Some(0x11), None),
            (&long, "usr-verity", Some(0x22), None),
        ] {
            let id =
                kernel("usrhash=HASH", os_release).unwrap().partition_id(&part.parse().unwrap());
            assert_eq!(id.uuid, uuid.map(|byte| Uuid::from_bytes([byte; 16])), "{part}");
            assert_eq!(id.label.as_ref().map(|label| label.as_str()), label, "{part}");
        }
    }
}
