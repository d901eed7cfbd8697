//! A RAUC bundle. Plain and verity bundles both begin with a SquashFS that holds the manifest and
//! the images.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use osupgrade_catalog::decode_text;
use osupgrade_image::FileSystem;

use super::rauc_manifest::Manifest;
use super::{DAMAGED, Unpacked, copy_payload, read_metadata};
use crate::image::squashfs;

pub(super) fn unpack(bundle: &File, variants: &[String]) -> Result<Unpacked> {
    let mut head = [0; 96];
    bundle.read_exact_at(&mut head, 0)?;
    ensure!(
        FileSystem::of(&head) == Some(FileSystem::SquashFs),
        "it is an encrypted RAUC bundle; build it with format=verity, and protect the download \
         with TLS and credentials"
    );
    let manifest = squashfs::read(bundle, squashfs::RAUC_MANIFEST, |file| {
        read_metadata(file, "manifest.raucm")
    })??;
    ensure!(!manifest.is_empty(), "its manifest.raucm cannot be read: {DAMAGED}");
    let Manifest { compatible, section, file_name, size, checksum } =
        Manifest::parse(&decode_text(&manifest), variants)?;
    let image = squashfs::read(bundle, &format!("/{file_name}"), |file| {
        copy_payload(file, &file_name, size, checksum)
    })??;
    Ok(Unpacked {
        image,
        source: format!("[{section}]"),
        boards: format!("compatible={compatible}"),
    })
}
