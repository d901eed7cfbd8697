//! What an image file says of itself.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use osupgrade_catalog::decode_text;
use osupgrade_image::{FileSystem, ImageFile, check_length, decoded_size};

use super::root::Root;
use super::sparse::SparseCopy;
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

pub(crate) struct Inspected {
    /// Bytes once decoded. It is known only if the image had to be decoded to be read.
    pub size: Option<u64>,
    /// Or why it cannot be read.
    pub(super) os_release: Result<String>,
    /// The architecture of its programs.
    pub(super) arch: Option<&'static str>,
}

pub(crate) fn inspect(image: &ImageFile) -> Result<Inspected> {
    inspect_file(image.reader()?).with_context(|| image.name.display().to_string())
}

fn inspect_file(file: File) -> Result<Inspected> {
    let head = head_of(&file)?;
    let (file, size) = if FileSystem::of(&head).is_some() {
        check_length(&head, file.metadata()?.len())?;
        (file, None)
    } else {
        let (copy, size) = decoded_copy(file)?;
        (copy, Some(size))
    };
    let unreadable = |why| Ok(Inspected { size, os_release: Err(why), arch: None });
    match FileSystem::of(&head_of(&file)?) {
        Some(FileSystem::Ext4) => {
            Root::ext4(file).map_or_else(unreadable, |root| read(&root, size))
        }
        Some(FileSystem::SquashFs) => read(&Root::SquashFs(file), size),
        Some(FileSystem::Erofs) => uninterrupted(|| read(&Root::erofs(file)?, size)),
        _ => unreadable(anyhow!("it is not ext4, SquashFS or EROFS")),
    }
}

fn read(root: &Root, size: Option<u64>) -> Result<Inspected> {
    let os_release = first_of(root, &OS_RELEASE, |bytes| Some(decode_text(bytes)))?;
    ensure!(
        os_release.is_some() || root.head_of(RAUC_MANIFEST)?.is_empty(),
        "it is a RAUC bundle that has lost its end, with the signature; copy or build it again"
    );
    let arch = first_of(root, &PROGRAMS, elf_arch)?;
    Ok(Inspected { size, os_release: os_release.context("it has no os-release"), arch })
}

/// Enough for any superblock. It leaves the file at its start.
fn head_of(mut file: &File) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(128 << 10).read_to_end(&mut head)?;
    io::Seek::rewind(&mut file).map(|()| head)
}

/// A file system is read at random, so a compressed one needs a decoded copy.
fn decoded_copy(file: File) -> Result<(File, u64)> {
    let (mut copy, mut written) = (SparseCopy::new()?, Ok(()));
    let size = decoded_size(file, |block| {
        if written.is_ok() {
            written = copy.write_all(block);
        }
    })?;
    Ok((written.and_then(|()| copy.finish())?, size))
}

/// What `read` makes of the first of these files that it can make anything of.
fn first_of<T>(root: &Root, paths: &[&str], read: fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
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
