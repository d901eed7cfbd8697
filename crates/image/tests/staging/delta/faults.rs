//! Servers, slots and signatures that are not as they should be.

use super::costs::versions;
use super::*;

#[tokio::test]
async fn a_server_that_ignores_ranges_sends_each_file_once() {
    let (old, new) = (file(1, 1200), [rebuilt(&file(1, 1100)), file(2, 100)].concat());
    let site = Site::new(&new, &[&old]).await;
    site.server.set(Mood::IgnoresRanges);
    site.assert_stages().await;
    assert_eq!(site.server.answers(".img.zst").len(), 1);

    site.set_running(&new[300 * BLOCK..600 * BLOCK]);
    site.set_idle(&[]);
    site.assert_stages().await;
    assert_eq!(site.server.answers(".img.zst").len(), 1);
}

#[tokio::test]
async fn a_range_that_breaks_off_is_resumed() {
    let site = Site::new(&file(1, 40), &[]).await;
    for mood in [Mood::CutsAfter(30 * BLOCK), Mood::CapsRanges(30 * BLOCK)] {
        site.server.set(mood);
        site.set_idle(&[]);
        site.assert_stages().await;
        assert_eq!((site.downloaded().0, site.server.answers(".img.zst").len()), (40, 4));
    }
}

#[tokio::test]
async fn a_login_page_in_place_of_the_index_a_patch_or_a_frame_is_retried() {
    let (old, new) = (file(1, 64), [rebuilt(&file(1, 64)), vec![7; 700]].concat());
    let site = Site::new(&new, &[&old]).await;
    site.server.set(Mood::LoginPages);
    site.assert_stages().await;
    assert_eq!(site.cost().frames, 0);
}

#[tokio::test]
async fn a_damaged_patch_leaves_its_blocks_to_the_running_slot_and_the_frames() {
    let (old, new) = versions();
    // Its table, and its segment.
    for frame in [0, 1] {
        let site = Site::new(&new, &[&old]).await;
        let at = site.skippable()[frame].start + 20;
        site.edit(&site.packed.image.name, |bytes| bytes[at] ^= 1);
        site.assert_stages().await;
        assert_eq!(site.downloaded().0, 64);
    }
}

#[tokio::test]
async fn a_patch_of_format_1_that_cannot_be_had_leaves_its_blocks_to_the_frames() {
    let old = Vec::from_iter((0..20_000).flat_map(|n| format!("line {n}\n").into_bytes()));
    let mut site = Site::new(&rebuilt(&old), &[&old]).await;
    site.serve_stored("format-1");
    site.server.set(Mood::SignsEachUrl);
    site.assert_stages().await;
    assert_eq!(site.server.answers(".patch"), [0]);
}

#[tokio::test]
async fn a_damaged_list_of_fingerprints_is_refused() {
    let site = Site::new(&file(1, 40), &[]).await;
    let list = site.skippable().remove(0);
    for at in [list.end - 1, list.start] {
        site.edit(&site.packed.image.name, |bytes| bytes[at] ^= 1);
        site.assert_refused("ChecksumMismatch", "fingerprints in the image's file").await;
    }
}

#[tokio::test]
async fn a_running_slot_that_cannot_be_read_costs_only_bytes() {
    let site = Site::new(&file(1, 40), &[&file(1, 40)]).await;
    fs::remove_file(site.path("running")).unwrap();
    site.assert_stages().await;
    assert_eq!(site.downloaded().0, 40);
}

#[tokio::test]
async fn the_way_back_is_kept_when_the_files_do_not_belong_together() {
    let mut site = Site::new(&file(1, 40), &[]).await;
    let (image, index) = (site.packed.image.name.clone(), site.packed.index.name.clone());
    site.edit(&image, |bytes| bytes.truncate(1000));
    site.assert_refused("ChecksumMismatch", "has 1000 bytes, but its index says").await;
    fs::rename(site.path("www").join(&image), site.path("www/other")).unwrap();
    site.assert_refused("DownloadFailed", "404").await;

    fs::write(site.path("idle"), [0; 39 * BLOCK]).unwrap();
    assert_error(site.probe().await, "ImageTooLarge", "needs 163840 bytes");
    site.assert_refused("ImageTooLarge", "needs 163840 bytes").await;
    site.source.checksum = sha256(b"another image");
    assert_error(site.probe().await, "IndexInvalid", "that of another image");
    site.assert_refused("IndexInvalid", "that of another image").await;

    site.edit(&index, |bytes| bytes[100] ^= 1);
    site.assert_refused("ChecksumMismatch", "the index has the checksum").await;
    site.source.checksum = site.packed.image.checksum;
    site.set_idle(&[]);
    site.edit(&index, |bytes| bytes.truncate(200));
    site.assert_refused("ChecksumMismatch", "the index has the checksum").await;
    for (name, reason, words) in
        [("other", "IndexInvalid", "another kind of file"), ("none", "DownloadFailed", "404")]
    {
        site.link().url = site.server.url(name);
        assert_error(site.probe().await, reason, words);
        site.assert_refused(reason, words).await;
    }
}

#[tokio::test]
async fn a_damaged_frame_fails_and_leaves_no_file_system() {
    let site = Site::new(&file(1, 64), &[]).await;
    site.set_idle(&file(2, 64));
    site.edit(&site.packed.image.name, |bytes| bytes[50 * BLOCK + 2000] ^= 1);
    assert_error(site.stage().await, "ChecksumMismatch", "differs from its index at byte 204800");
    assert!(site.idle().starts_with(&[0; HEAD]));
}

#[tokio::test]
async fn an_image_that_was_cut_before_it_was_packed_is_refused() {
    let mut site = Site::new(&file(1, 64), &[]).await;
    site.serve_stored("cut-short");
    let words = "it has 204800 bytes, but its ext4 file system has 409600 bytes";
    assert_error(site.stage().await, "ChecksumMismatch", words);
    assert!(site.idle().starts_with(&[0; HEAD]));

    // Nor is it taken from an idle slot that holds it already.
    let packed = fs::read(site.path("www/v2-58604f74903d.img.zst")).unwrap();
    site.set_idle(&zstd::decode_all(&packed[..]).unwrap());
    assert_error(site.stage().await, "ChecksumMismatch", words);
}

/// XXH3 adds up the words of a block. Where the lower half of one equals that of its key, nothing
/// else of it counts, so two such words can trade their upper halves.
#[tokio::test]
async fn a_forged_fingerprint_is_caught_by_the_digest() {
    // The forgery is in the second section.
    let mut image = [vec![0; 32 << 20], file(1, 64)].concat();
    let at = (32 << 20) + 50 * BLOCK;
    image[at..at + 4].copy_from_slice(b"\xb8\xfe\x6c\x39");
    image[at + 64..at + 68].copy_from_slice(b"\x7c\x01\x81\x2c");
    let mut forged = image.clone();
    (4..8).for_each(|byte| forged.swap(at + byte, at + 64 + byte));

    let site = Site::new(&image, &[]).await;
    for (running, idle) in [(&forged[..], &[][..]), (&[], &forged)] {
        site.set_running(running);
        site.set_idle(idle);
        site.assert_stages().await;
        assert_eq!(site.downloaded().0, 64, "the forgery did not pass for the block");
    }
}

async fn wary_site() -> Site {
    let mut site = Site::new(&file(1, 40), &[&file(1, 40)]).await;
    site.keys = vec![public_key(1)];
    site
}

#[tokio::test]
async fn a_signature_on_the_index_is_enough_and_an_index_without_one_is_not_used() {
    let mut site = wary_site().await;
    site.assert_refused("SignatureInvalid", "not signed").await;
    site.link().signature = sign(2, site.packed.index.checksum);
    site.assert_refused("SignatureInvalid", "not made by a trusted key").await;
    assert!(site.server.answers("").is_empty());

    site.signature = sign(1, site.packed.image.checksum);
    assert_eq!(site.assert_stages().await.source, DigestSource::File);
    assert_eq!((site.downloaded().0, site.server.sent(".index")), (40, 0));

    site.signature = None;
    site.link().signature = sign(1, site.packed.index.checksum);
    site.set_idle(&[]);
    site.assert_stages().await;
    assert_eq!(site.downloaded().0, 0);
}

#[tokio::test]
async fn a_signed_index_does_not_pass_for_an_image() {
    let mut site = wary_site().await;
    let IndexLink { url, checksum, .. } = site.source.index.take().unwrap();
    (site.source, site.signature) = (Part::new(url, checksum), sign(1, checksum));
    site.assert_refused("ImageFormatUnsupported", "is an index").await;
}

#[tokio::test]
async fn an_index_of_a_later_format_is_passed_over_unless_it_alone_is_signed() {
    let mut site = wary_site().await;
    site.republish_index(|bytes| bytes[8] = 3);
    site.link().signature = sign(1, site.link().checksum);
    assert_error(site.probe().await, "FeatureUnsupported", "format 3");
    site.assert_refused("FeatureUnsupported", "format 3").await;

    site.signature = sign(1, site.packed.image.checksum);
    site.probe().await.unwrap();
    assert_eq!(site.assert_stages().await.source, DigestSource::File);
}
