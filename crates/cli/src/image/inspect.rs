//! What an image file says of itself.

use std::fs::File;

use anyhow::{Context, Result, anyhow, ensure};
use osupgrade_catalog::{PartName, decode_text};
use osupgrade_image::{FileSystem, ImageFile, check_length};

use super::decoded::{self, raw_head};
use super::root::Root;
use super::squashfs::RAUC_MANIFEST;
use crate::interrupts::uninterrupted;

const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];

/// The kubelet comes first, since it sets `kubernetes.io/arch`, and some boards run a 64-bit one on
/// a 32-bit system.
const PROGRAMS: [&str; 10] = [
    "/usr/bin/kubelet",
    "/usr/local/bin/kubelet",
    "/usr/bin/k3s",
    "/usr/local/bin/k3s",
    "/sbin/init",
    "/usr/lib/systemd/systemd",
    "/bin/sh",
    "/bin/busybox",
    "/usr/bin/env",
    "/usr/bin/bash",
];

pub(super) struct Inspected {
    /// Bytes once decoded. It is known only if the image had to be decoded to be read.
    pub(super) size: Option<u64>,
    /// Or why it cannot be read.
    pub(super) os_release: Result<String>,
    /// The architecture of its programs.
    pub(super) arch: Option<&'static str>,
}

pub(super) fn inspect(image: &ImageFile, part: &PartName) -> Result<Inspected> {
    let mount_point = if part.as_str() == PartName::USR { "/usr" } else { "" };
    inspect_file(image.reader()?, mount_point).with_context(|| image.name.display().to_string())
}

fn inspect_file(file: File, mount_point: &str) -> Result<Inspected> {
    let head = raw_head(&file)?;
    let (file, size) = if FileSystem::of(&head).is_some() {
        check_length(&head, file.metadata()?.len())?;
        (file, None)
    } else {
        let (copy, size) = decoded::copy(file)?;
        (copy, Some(size))
    };
    let unreadable = |why| Ok(Inspected { size, os_release: Err(why), arch: None });
    let read = |root| read(&root, mount_point, size);
    match FileSystem::of(&raw_head(&file)?) {
        Some(FileSystem::Ext4) => Root::ext4(file).map_or_else(unreadable, read),
        Some(FileSystem::SquashFs) => read(Root::SquashFs(file)),
        Some(FileSystem::Erofs) => uninterrupted(|| read(Root::erofs(file)?)),
        _ => unreadable(anyhow!("it is not ext4, SquashFS or EROFS")),
    }
}

fn read(root: &Root, mount_point: &str, size: Option<u64>) -> Result<Inspected> {
    let inside = |paths: &'static [&'static str]| {
        paths.iter().filter_map(move |path| path.strip_prefix(mount_point))
    };
    let os_release = first_of(root, inside(&OS_RELEASE), |bytes| Some(decode_text(bytes)))?;
    ensure!(
        os_release.is_some() || root.head_of(RAUC_MANIFEST)?.is_empty(),
        "it is a RAUC bundle that has lost its end, with the signature; copy or build it again"
    );
    let arch = first_of(root, inside(&PROGRAMS), elf_arch)?;
    Ok(Inspected { size, os_release: os_release.context("it has no os-release"), arch })
}

/// What `read` makes of the first of these files that it can make anything of.
fn first_of<'a, T>(
    root: &Root,
    paths: impl Iterator<Item = &'a str>,
    read: fn(&[u8]) -> Option<T>,
) -> Result<Option<T>> {
    for path in paths {
        let bytes = root.head_of(path)?;
        if let Some(found) = read(&bytes).filter(|_| !bytes.is_empty()) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// The kubelet's name for the CPU of an ELF program.
fn elf_arch(program: &[u8]) -> Option<&'static str> {
    let header = program.first_chunk::<20>().filter(|header| header.starts_with(b"\x7fELF"))?;
    let (is_64_bit, is_little_endian) = (header[4] == 2, header[5] == 1);
    let read = if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
    Some(match (read([header[18], header[19]]), is_64_bit, is_little_endian) {
        (3, ..) => "386",
        (8, false, false) => "mips",
        (8, false, true) => "mipsle",
        (8, true, false) => "mips64",
        (8, true, true) => "mips64le",
        (21, _, false) => "ppc64",
        (21, _, true) => "ppc64le",
        (22, true, _) => "s390x",
        (40, ..) => "arm",
        (62, ..) => "amd64",
        (183, ..) => "arm64",
        (243, true, _) => "riscv64",
        (258, true, _) => "loong64",
        _ => return None,
    })
}
