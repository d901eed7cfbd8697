//! What a patch saves, and what it needs.

use std::io::{Seek, Write};
use std::process::Command;

use super::costs::versions;
use super::*;

/// Code with a call in every 32 bytes, each to an address that has moved by `shift`.
fn program(shift: u32) -> Vec<u8> {
    let mut code = file(1, 256);
    for call in code.as_chunks_mut::<32>().0 {
        let address = call.first_chunk_mut().unwrap();
        *address = u32::from_le_bytes(*address).wrapping_add(shift).to_le_bytes();
    }
    code
}

/// A changelog with a new entry on top, as the machine's gzip compresses it.
fn changelog(entry: &str) -> Vec<u8> {
    let (mut text, mut random) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(1));
    let entries = String::from_iter((0..20_000).map(|_| format!("Fix bug {}\n", random.u16(..))));
    write!(text, "{entry}\n{entries}").and_then(|()| text.rewind()).unwrap();
    Command::new("gzip").arg("-9n").stdin(text).output().unwrap().stdout
}

/// The changelog lies in the third frame and the next few, at no boundary.
fn with_changelog(entry: &str) -> Vec<u8> {
    let mut image = [file(1, 16), vec![7; 100], changelog(entry)].concat();
    image.resize(48 * BLOCK, 0);
    [image, file(2, 400)].concat()
}

#[tokio::test]
async fn addresses_that_have_moved_cost_next_to_nothing() {
    let site = Site::new(&program(0x1234), &[&program(0)]).await;
    site.assert_stages().await;
    let Cost { patches, list, frames } = site.cost();
    assert!(patches < 500 && list + frames == 0, "{:?}", site.cost());
}

#[tokio::test]
async fn a_gzip_file_costs_what_has_changed_in_its_text() {
    let site = Site::new(&with_changelog("Version 2 is out"), &[&with_changelog("1")]).await;
    site.assert_stages().await;
    let Cost { patches, list, frames } = site.cost();
    assert!(patches < changelog("").len() / 50 && list + frames == 0, "{:?}", site.cost());
}

#[tokio::test]
async fn a_gzip_file_that_has_changed_in_the_running_slot_costs_only_itself() {
    let mut old = with_changelog("1");
    let site = Site::new(&with_changelog("Version 2 is out"), &[&old]).await;
    old[17 * BLOCK] ^= 1;
    site.set_running(&old);
    site.assert_stages().await;
    assert!((1..=changelog("").len() + BLOCK).contains(&site.cost().frames), "{:?}", site.cost());
}

#[tokio::test]
async fn a_frame_that_the_patch_leaves_is_fetched_without_the_list_of_fingerprints() {
    let mut old = file(1, 2048);
    let site = Site::new(&[&file(2, 1)[..], &old].concat(), &[&old]).await;
    old[1000 * BLOCK] ^= 1;
    site.set_running(&old);
    site.assert_stages().await;
    assert_eq!((site.cost().list, site.downloaded().0), (0, 8));
}

#[tokio::test]
async fn after_a_power_cut_only_the_segments_that_are_still_needed_are_downloaded() {
    // The gzip file makes the segments end inside of groups.
    let old = [file(2, 1), changelog("1"), file(1, 3000)].concat();
    let new = [file(2, 1), changelog("2"), rebuilt(&file(1, 3000))].concat();
    let site = Site::new(&new, &[&old]).await;
    site.assert_stages().await;
    // The first byte, the table, and the segments.
    assert_eq!((site.server.answers(".img.zst").len(), site.cost().frames), (2 + 3, 0));

    site.set_idle(&[&[0; HEAD], &new[HEAD..2400 * BLOCK]].concat());
    site.assert_stages().await;
    assert_eq!((site.server.answers(".img.zst").len(), site.cost().frames), (2 + 2, 0));
    assert_eq!(site.written(), 32 + new.len() / BLOCK - 2400);
}

#[tokio::test]
async fn of_two_old_images_that_differ_in_one_block_the_running_one_is_told() {
    let first = file(1, 400);
    let mut second = first.clone();
    second[101 * BLOCK] ^= 1;
    let site = Site::new(&[&file(2, 8)[..], &first].concat(), &[&first, &second]).await;
    for running in [&first, &second] {
        site.set_running(running);
        site.set_idle(&[]);
        site.assert_stages().await;
        assert_eq!(site.cost().frames, 0);
    }
}

#[tokio::test]
async fn a_patch_works_where_each_url_is_signed_by_itself() {
    let (old, new) = versions();
    let site = Site::new(&new, &[&old]).await;
    site.server.set(Mood::SignsEachUrl);
    site.assert_stages().await;
    assert_eq!(site.cost().frames, 0);
}

#[tokio::test]
async fn an_old_image_that_is_of_no_use_gets_no_patch() {
    for (new, old) in [(file(1, 40), file(2, 40)), (br#"{"a": 2}"#.into(), br#"{"a": 1}"#.into())] {
        let site = Site::new(&new, &[&old]).await;
        assert_eq!(site.packed.patches, [None]);
        site.assert_stages().await;
    }
}

/// The files were written by the first release with format 2. They have a piece of each kind, and
/// deflate streams of gzip and zlib at each level that is predicted.
#[tokio::test]
async fn format_2_stays_readable() {
    let read =
        |end: &str| zstd::decode_all(&fs::read(stored("format-2", end)).unwrap()[..]).unwrap();
    let mut site = Site::new(&read(".img.zst"), &[]).await;
    site.serve_stored("format-2");
    site.set_running(&read("old.zst"));
    site.assert_stages().await;
    assert_eq!((site.cost().list, site.cost().frames), (0, 0));

    site.set_running(&[]);
    site.set_idle(&[]);
    site.assert_stages().await;
    assert_eq!(site.cost().patches, 0);
}
