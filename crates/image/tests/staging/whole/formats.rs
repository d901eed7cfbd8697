use std::io::{Read, Write};

use super::*;

fn all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

type Compressor = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [Compressor; 4] = [
    zstd,
    |bytes| all(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())),
    |bytes| all(liblzma::read::XzEncoder::new(bytes, 0)),
    |bytes| all(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast())),
];

fn with(parts: &[(usize, &[u8])]) -> Vec<u8> {
    let mut file = vec![0; 200 * KIB];
    for (offset, bytes) in parts {
        file[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

#[tokio::test]
async fn every_compression_is_read_to_its_last_member() {
    let image = [noise(150 * KIB), vec![0; 2 * MIB], noise(1001)].concat();
    let (first, second) = image.split_at(MIB);
    for compress in COMPRESSORS {
        let bench = Bench::serving(&[compress(first), compress(second)].concat(), 3 * MIB).await;
        bench.probe().await.unwrap();
        bench.assert_stages(&image).await;
    }
}

#[tokio::test]
async fn zstd_may_start_with_a_skippable_frame() {
    let image = noise(KIB);
    let file = [b"\x50\x2a\x4d\x18\x04\0\0\0skip", &zstd(&image)[..]].concat();
    Bench::serving(&file, MIB).await.assert_stages(&image).await;
}

#[tokio::test]
async fn a_truncated_or_corrupt_image_leaves_no_file_system() {
    let image = noise(500 * KIB);
    for file in COMPRESSORS.map(|compress| compress(&image)).into_iter().chain([image.clone()]) {
        let mut corrupt = file.clone();
        corrupt[450 * KIB] ^= 1;
        for (served, words) in [(&file[..450 * KIB], "truncated"), (&corrupt, "damaged")] {
            let bench = Bench::new(&file, MIB, vec![Answer::of(served)]).await;
            assert_error(bench.stage().await, "ChecksumMismatch", words);
            assert!(bench.has_no_superblock());
        }
    }
}

#[tokio::test]
async fn an_image_that_was_truncated_before_its_checksum_was_taken_fails() {
    for compress in COMPRESSORS {
        let bench = Bench::serving(&compress(&noise(500 * KIB))[..450 * KIB], MIB).await;
        assert_error(bench.stage().await, "ChecksumMismatch", "damaged");
    }
}

#[tokio::test]
async fn a_window_that_would_take_too_much_memory_is_refused() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(&noise(KIB)).unwrap();
    let mut file = encoder.finish().unwrap();
    // The window descriptor: 2 GiB, as `zstd --long=31` writes from a pipe.
    file[5] = (31 - 10) << 3;
    Bench::serving(&file, MIB).await.assert_refused("ImageFormatUnsupported", "--long=27").await;
}

#[tokio::test]
async fn what_is_not_a_partition_is_named_even_when_compressed() {
    let mbr_entry = b"\x80\0\0\0\x83\0\0\0\0\x08\0\0\0\x10\0\0";
    for (file, words) in [
        (with(&[(512, b"EFI PART")]), "whole-disk"),
        (with(&[(446, mbr_entry), (510, b"\x55\xaa")]), "whole-disk"),
        (with(&[(0, b"MZ"), (0x3c, b"\x80\0\0\0"), (0x80, b"PE\0\0")]), "unified kernel"),
        (with(&[(0, b"verity\0\0")]), "hash tree"),
        (with(&[(0, b"\x31\x18\x10\x06")]), "UBIFS"),
        (with(&[(0, b"QFI\xfb")]), "qcow2"),
        (with(&[(0, b"PK\x03\x04")]), "zip archive"),
        (with(&[(0, b"rootfs.img"), (257, b"ustar")]), "tar archive"),
        (with(&[(0, b"version"), (257, b"ustar"), (512, br#"{"format":"mender"}"#)]), "Mender"),
        (Vec::new(), "empty"),
    ] {
        for file in [zstd(&file), file] {
            Bench::serving(&file, MIB).await.assert_refused("ImageFormatUnsupported", words).await;
        }
    }
    let twice = zstd(&zstd(&noise(KIB)));
    Bench::serving(&twice, MIB).await.assert_refused("ImageFormatUnsupported", "twice").await;
}

#[tokio::test]
async fn a_fat_partition_and_a_squashfs_are_images() {
    for image in [with(&[(0, b"\xeb\x3c\x90mkfs.fat"), (510, b"\x55\xaa")]), with(&[(0, b"hsqs")])]
    {
        let bench = Bench::serving(&image, MIB).await;
        bench.probe().await.unwrap();
        bench.assert_stages(&image).await;
    }
}

#[tokio::test]
async fn a_login_page_is_named_rather_than_its_checksum() {
    let page = Answer::of(b"\r\n<!doctype html>\n<title>Sign in</title>");
    let bench = Bench::new(&noise(KIB), MIB, vec![page]).await;
    bench.assert_refused("ImageFormatUnsupported", "an HTML page").await;
}

#[tokio::test]
async fn a_rauc_bundle_is_told_by_its_end() {
    let cms = b"\x30\x82\x05\x00\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
    let bundle = [&with(&[(0, b"hsqs")])[..], cms, &(cms.len() as u64).to_be_bytes()].concat();
    let bench = Bench::serving(&bundle, MIB).await;
    assert_error(bench.probe().await, "ImageFormatUnsupported", "RAUC bundle");

    let bench = Bench::serving(&zstd(&bundle), MIB).await;
    assert_error(bench.stage().await, "ImageFormatUnsupported", "RAUC bundle");
    assert!(bench.has_no_superblock());
}

/// 200 KiB that start with the superblock of an ext4 file system of so many 1 KiB blocks.
fn ext4(blocks: u32) -> Vec<u8> {
    with(&[(1028, &blocks.to_le_bytes()), (1080, b"\x53\xef")])
}

#[tokio::test]
async fn an_image_shorter_than_its_superblock_says_is_refused() {
    let words = "it has 204800 bytes, but its ext4 file system has 409600 bytes";
    Bench::serving(&ext4(400), MIB).await.assert_refused("ChecksumMismatch", words).await;

    let bench = Bench::serving(&zstd(&ext4(400)), MIB).await;
    assert_error(bench.stage().await, "ChecksumMismatch", words);
    assert!(bench.has_no_superblock());

    // A verity hash tree may follow the file system.
    for whole in [ext4(200), ext4(150)] {
        Bench::serving(&zstd(&whole), MIB).await.assert_stages(&whole).await;
    }
}

#[tokio::test]
async fn zeros_after_the_last_member_are_padding_and_other_bytes_are_damage() {
    let image = noise(200 * KIB);
    for compress in [COMPRESSORS[1], COMPRESSORS[3]] {
        let padded = [compress(&image[..KIB]), compress(&image[KIB..]), vec![0; MIB + 1]].concat();
        Bench::serving(&padded, MIB).await.assert_stages(&image).await;
        let bench = Bench::serving(&[&padded[..], b"more"].concat(), MIB).await;
        assert_error(bench.stage().await, "ChecksumMismatch", "damaged");
    }
}

#[tokio::test]
async fn a_compression_that_we_do_not_read_is_named_and_never_written_as_if_raw() {
    for (magic, words) in [
        (&b"\x02\x21\x4c\x18"[..], "compressed with LZ4"),
        (b"\x04\x22\x4d\x18", "compressed with LZ4"),
        (b"\x1f\x9d\x90", "compressed with compress"),
        (b"\xff\x06\0\0sNaPpY", "compressed with Snappy"),
    ] {
        let bench = Bench::serving(&with(&[(0, magic)]), MIB).await;
        bench.assert_refused("ImageFormatUnsupported", words).await;
    }
}
