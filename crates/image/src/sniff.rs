//! Recognises the files that people publish by mistake in place of the image of one partition.
//!
//! Whatever is not recognised passes: a slot may hold any file system, or an encrypted one.

use osupgrade_catalog::{PartName, looks_like_html};

use crate::{Bundle, Error};

/// The start of an image that holds the superblock of any common file system.
pub(crate) const HEAD: usize = 128 << 10;

macro_rules! not_a_partition {
    ($what:literal) => {
        concat!($what, "; publish the image of each partition by itself")
    };
}

const DISK: &str = not_a_partition!("a whole-disk image, with a partition table");

/// Offset, magic, and what it means.
const MISTAKES: &[(usize, &[u8], &str)] = &[
    (512, b"EFI PART", DISK),
    (4096, b"EFI PART", DISK),
    (0x8001, b"CD001", not_a_partition!("an ISO 9660 disc image")),
    (0, b"QFI\xfb", not_a_partition!("a qcow2 virtual disk")),
    (0, b"KDMV", not_a_partition!("a VMDK virtual disk")),
    (0, b"vhdxfile", not_a_partition!("a VHDX virtual disk")),
    (0, b"conectix", not_a_partition!("a VHD virtual disk")),
    (64, b"\x7f\x10\xda\xbe", not_a_partition!("a VDI virtual disk")),
    (257, b"ustar", not_a_partition!("a tar archive")),
    (0, b"PK\x03\x04", not_a_partition!("a zip archive")),
    (0, b"7z\xbc\xaf\x27\x1c", not_a_partition!("a 7-Zip archive")),
    (0, b"Rar!\x1a\x07", not_a_partition!("a RAR archive")),
    (110, b"sw-description\0", not_a_partition!("an SWUpdate archive")),
    (0, b"07070", not_a_partition!("a cpio archive")),
    (0, b"\x31\x18\x10\x06", "a UBIFS image, for raw flash; a slot must be a block device"),
    (0, b"UBI#", "a UBI image, for raw flash; a slot must be a block device"),
    (0, b"\x3a\xff\x26\xed", "an Android sparse image; convert it with simg2img"),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4; use zstd, gzip, xz or bzip2"),
    (0, b"\x02\x21\x4c\x18", "compressed with LZ4, as `lz4 -l` does; use zstd, gzip, xz or bzip2"),
    (0, b"\x1f\x9d\x90", "compressed with compress(1); use zstd, gzip, xz or bzip2"),
    (0, b"\xff\x06\0\0sNaPpY", "compressed with Snappy; use zstd, gzip, xz or bzip2"),
    (0, b"LZIP", "compressed with lzip; use zstd, gzip, xz or bzip2"),
    (0, b"\x89LZO\0", "compressed with LZO; use zstd, gzip, xz or bzip2"),
    (0, b"\x5d\0\0", "compressed with LZMA; use zstd, gzip, xz or bzip2"),
    (0, b"OSUPINDX", "an index; give the .img.zst as `url`, and this file under `index`"),
    (0, b"osupgrade manifest", "the manifest of a release, which is only there to be signed"),
    (0, b"version https://git-lfs", "a Git LFS pointer; use the URL of the file's content"),
];

/// Looks at the first [`HEAD`] decoded bytes, or all if there are fewer.
pub(crate) fn check_head(head: &[u8]) -> Result<(), Error> {
    if let Some(bundle) = Bundle::by_head(head) {
        return Err(Error::Bundle(bundle));
    }
    let known = MISTAKES.iter().find(|(offset, magic, _)| has(head, *offset, magic));
    Err(Error::Unsupported(match known {
        Some((.., what)) => what,
        None if has_partition_table(head) => DISK,
        None if looks_like_html(head) => {
            "an HTML page; it may be a login page, so check the URL and the credentials"
        }
        None => return Ok(()),
    }))
}

/// Refuses a part whose first decoded bytes show that it was given the name of another.
pub fn check_kind(name: &PartName, head: &[u8]) -> Result<(), Error> {
    Err(Error::Unsupported(match (name.is_system(), is_efi_program(head)) {
        (true, true) => "an EFI program; publish a unified kernel image as the part uki",
        (true, _) if head.starts_with(b"verity\0\0") => {
            "a dm-verity hash tree; publish it as a part of its own, such as usr-verity"
        }
        (_, false) if name.as_str() == PartName::UKI => "not a unified kernel image",
        _ => return Ok(()),
    }))
}

/// Looks at the last [`TAIL`](crate::bundle::TAIL) decoded bytes.
pub(crate) fn check_tail(tail: &[u8]) -> Result<(), Error> {
    Bundle::by_tail(tail).map_or(Ok(()), |bundle| Err(Error::Bundle(bundle)))
}

fn has(bytes: &[u8], offset: usize, magic: &[u8]) -> bool {
    bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

fn is_efi_program(head: &[u8]) -> bool {
    let header = head.get(0x3c..).and_then(<[u8]>::first_chunk).map(|at| u32::from_le_bytes(*at));
    head.starts_with(b"MZ") && header.is_some_and(|offset| has(head, offset as usize, b"PE\0\0"))
}

/// An MBR. The boot sector of a FAT partition has the same mark, but no sane entries.
fn has_partition_table(head: &[u8]) -> bool {
    if !has(head, 510, b"\x55\xaa") {
        return false;
    }
    let entries: &[[u8; 16]] = head[446..510].as_chunks().0;
    let used = |entry: &[u8; 16]| entry[4] != 0 && entry[8..12] != [0; 4] && entry[12..] != [0; 4];
    entries.iter().all(|entry| matches!(entry[0], 0 | 0x80)) && entries.iter().any(used)
}
