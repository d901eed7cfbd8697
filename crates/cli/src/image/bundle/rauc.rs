//! A RAUC bundle. Plain and verity bundles both begin with a SquashFS that holds the manifest and
//! the images.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use osupgrade_catalog::decode_text;
use osupgrade_image::{FileSystem, ImageFile};

use super::rauc_manifest::{Listed, Manifest};
use super::{DAMAGED, Payload, Unpacked, copy_payload, read_metadata};
use crate::image::{decoded, squashfs};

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
    let Manifest { compatible, images } = Manifest::parse(&decode_text(&manifest), variants)?;
    let payloads = images.into_iter().map(|image| extract(bundle, image));
    Ok(Unpacked {
        payloads: payloads.collect::<Result<_>>()?,
        boards: format!("compatible={compatible}"),
    })
}

fn extract(bundle: &File, listed: Listed) -> Result<Payload> {
    let Listed { part, section, file_name, size, checksum } = listed;
    let file = squashfs::read(bundle, &format!("/{file_name}"), |file| {
        copy_payload(file, &file_name, size, checksum)
    })??;
    let image = ImageFile { name: format!("[{section}]").into(), file };
    // A bootloader may expect a kernel or an initrd to be compressed in its partition.
    ensure!(
        part.is_system() || !decoded::is_compressed(&image)?,
        "its {file_name} is compressed. RAUC would write it as it is, but a node would decompress \
         it; put it into a FIT image or a file system"
    );
    Ok(Payload { part, image })
}
