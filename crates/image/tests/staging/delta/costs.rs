//! The cheapest way is taken. Costs are in blocks; a frame has 8, and the head 32.

use super::*;

/// A system, and its successor with one file rebuilt and all after it moved.
pub(crate) fn versions() -> (Vec<u8>, Vec<u8>) {
    let (head, program, data) = (file(1, 32), file(2, 64), file(3, 160));
    let old = [&head[..], &program, &data, &[0; 64 * BLOCK]].concat();
    let new = [&head[..], &rebuilt(&program), &[0; 24 * BLOCK], &data, &[0; 40 * BLOCK]].concat();
    (old, new)
}

#[tokio::test]
async fn any_zstd_decoder_reads_the_packed_file_and_packing_again_gives_the_same() {
    let (old, new) = versions();
    let (site, again) = (Site::new(&new, &[&old]).await, Site::new(&new, &[&old]).await);
    let packed = fs::read(site.path("www").join(&site.packed.image.name)).unwrap();
    assert!(zstd::decode_all(&packed[..]).unwrap() == new);
    assert_eq!(site.packed.index, again.packed.index);
    assert!(site.packed.index.name.starts_with("v2-site-"), "{:?}", site.packed);
    assert_eq!(fs::read_dir(site.path("www")).unwrap().count(), 2);
}

#[tokio::test]
async fn the_patch_that_fits_the_running_slot_is_all_that_is_downloaded() {
    let (old, new) = versions();
    let older = [file(4, 7), rebuilt(&old)].concat();
    let site = Site::new(&new, &[&older, &old]).await;
    for (running, patch) in [&older, &old].into_iter().zip(&site.packed.patches) {
        site.set_running(running);
        site.set_idle(&[]);
        assert_eq!(
            site.assert_stages().await.source,
            DigestSource::Index(site.packed.index.checksum)
        );
        // Neither the table nor the one segment comes with the header of its frame.
        let Cost { patches, list, frames } = site.cost();
        assert_eq!((Some(patches as u64 + 16), list, frames), (*patch, 0, 0));
        assert!(patches < BLOCK);
        assert_eq!(site.written(), 32 + 64 + 160, "zeros that are there already stay");
    }
}

#[tokio::test]
async fn a_smaller_patch_that_fits_too_does_not_win_over_the_one_with_all_that_is_new() {
    let [first, second, third] = [1, 2, 3].map(|seed| file(seed, 64));
    let old = [&first[..], &second, &third].concat();
    let between = [&rebuilt(&first)[..], &second, &third].concat();
    let new = [&rebuilt(&first)[..], &rebuilt(&second), &third].concat();
    let site = Site::new(&new, &[&old, &between]).await;
    site.assert_stages().await;
    assert_eq!(site.downloaded(), (0, 0));
}

#[tokio::test]
async fn from_any_other_version_only_the_frames_with_new_blocks_are_downloaded() {
    let (old, new) = versions();
    let site = Site::new(&new, &[&old]).await;
    site.set_running(&[file(3, 160), file(5, 100), file(1, 32)].concat());
    site.assert_stages().await;
    assert_eq!((site.downloaded().0, site.cost().patches), (64, 0));
}

#[tokio::test]
async fn a_few_changed_blocks_of_the_running_slot_cost_a_few_blocks() {
    let (mut old, new) = versions();
    let site = Site::new(&new, &[&old]).await;
    // One that the patch draws on, and one that would be copied.
    old[42 * BLOCK + 500] ^= 1;
    old[200 * BLOCK] ^= 1;
    site.set_running(&old);
    site.assert_stages().await;
    assert_eq!(site.downloaded(), (2 * 8, 0));
}

#[tokio::test]
async fn going_back_to_what_the_idle_slot_holds_takes_the_index_alone_and_no_write() {
    let (old, new) = versions();
    for length in [old.len(), 200 * BLOCK + 7, 5] {
        let site = Site::new(&old[..length], &[&new]).await;
        site.set_idle(&old);
        site.assert_stages().await;
        assert_eq!(site.server.answers(""), [site.packed.index.length as usize]);
        assert_eq!(site.progress.borrow().written, 0);
    }
}

#[tokio::test]
async fn blocks_of_the_idle_slot_are_reused_whichever_way_they_have_moved() {
    let (head, first, second) = (file(1, 32), file(2, 700), file(3, 700));
    let site = Site::new(&[&head[..], &file(4, 8), &first, &second].concat(), &[]).await;
    site.set_idle(&[&head[..], &first, &file(5, 30), &second].concat());
    site.assert_stages().await;
    // The frame that is new, and no other.
    assert_eq!(site.downloaded(), (8, 0));
}

#[tokio::test]
async fn an_interrupted_write_goes_on_where_it_stopped() {
    let mut site = Site::new(&file(1, 1024), &[]).await;
    site.server.set(Mood::HangsFrom(3 << 20));
    let (outcome, ()) = tokio::join!(site.stage(), async {
        site.progress.subscribe().wait_for(|now| now.written > 0).await.unwrap();
        site.cancel.cancel();
    });
    assert_error(outcome, "Cancelled", "");
    assert!(site.idle().starts_with(&[0; HEAD]));
    let done = site.written();

    site.cancel = CancellationToken::new();
    site.server.set(Mood::Fine);
    site.assert_stages().await;
    assert_eq!((site.downloaded().0, site.written()), (1024 - done, 1024 - done));
}

#[tokio::test]
async fn the_preflight_reads_only_the_head_of_the_index() {
    let site = Site::new(&file(1, 64), &[]).await;
    site.probe().await.unwrap();
    assert_eq!(site.server.answers(""), [84]);
}

/// The files were written by the first release that packs.
#[tokio::test]
async fn format_1_stays_readable() {
    let old = Vec::from_iter((0..20_000).flat_map(|n| format!("line {n}\n").into_bytes()));
    let new = rebuilt(&old);
    let mut site = Site::new(&new, &[&old]).await;
    site.serve_stored("format-1");
    site.assert_stages().await;
    assert_eq!(site.server.answers(".patch").len(), 1);
    // The first byte, and the frame of the short last block.
    assert_eq!(site.server.answers(".img.zst").len(), 2);
}
