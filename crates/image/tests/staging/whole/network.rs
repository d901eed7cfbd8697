use std::time::Duration;

use super::*;

const CUT: usize = 300 * KIB;

fn cut(file: &[u8]) -> Answer {
    Answer { until: Some(CUT), ..Answer::of(file) }
}

#[tokio::test]
async fn a_broken_download_resumes_where_it_stopped() {
    let image = noise(MIB);
    let file = zstd(&image);
    let bench = Bench::new(&file, MIB, vec![cut(&file), Answer::of(&file)]).await;
    bench.assert_stages(&image).await;
    assert_eq!(bench.server.offsets(), [0, CUT]);
    let (progress, length) = (bench.progress.borrow(), file.len() as u64);
    assert_eq!((progress.downloaded, progress.download_total), (length, Some(length)));
    assert_eq!((progress.read, &progress.retrying), (MIB as u64, &None));
}

#[tokio::test]
async fn a_server_that_goes_silent_is_given_up_and_the_download_resumes() {
    let image = noise(MIB);
    let answers = vec![Answer { hangs: true, ..cut(&image) }, Answer::of(&image)];
    let mut bench = Bench::new(&image, MIB, answers).await;
    bench.settings.idle_timeout = Duration::from_secs(1);
    bench.assert_stages(&image).await;
    assert!(bench.server.offsets().last() > Some(&0));
}

#[tokio::test]
async fn a_resume_survives_a_server_without_ranges_another_mirror_and_a_login_portal() {
    let image = noise(MIB);
    for next in [
        Answer { ignores_range: true, ..Answer::of(&image) },
        Answer { etag: 2, ..Answer::of(&image) },
        Answer { html: true, ignores_range: true, ..Answer::of(b"<html>") },
    ] {
        let bench = Bench::new(&image, MIB, vec![cut(&image), next, Answer::of(&image)]).await;
        bench.assert_stages(&image).await;
        assert!(bench.server.offsets()[1..].iter().all(|offset| *offset == CUT));
    }
}

#[tokio::test]
async fn a_file_that_was_replaced_meanwhile_is_fetched_from_its_start() {
    let old = vec![1; 500 * KIB];
    for image in [noise(old.len()), noise(600 * KIB), noise(200 * KIB)] {
        let new = Answer { etag: 2, ..Answer::of(&image) };
        let bench = Bench::new(&image, MIB, vec![cut(&old), new]).await;
        bench.assert_stages(&image).await;
        assert_eq!(bench.server.offsets(), [0, CUT, 0]);
    }
}

#[tokio::test]
async fn a_server_error_is_retried_and_shown_meanwhile() {
    let image = noise(KIB);
    let bench = Bench::new(&image, MIB, vec![Answer::status(503), Answer::of(&image)]).await;
    let shown = bench.until(|progress| {
        progress
            .retrying
            .as_ref()
            .is_some_and(|why| why.contains("/os.img: the server answered 503"))
    });
    tokio::join!(shown, bench.assert_stages(&image));
}

#[tokio::test]
async fn the_probe_reports_a_server_that_is_down_as_passing_trouble() {
    let bench = Bench::new(&[], MIB, vec![Answer::status(503)]).await;
    assert!(bench.probe().await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_missing_file_fails_and_keeps_the_way_back() {
    let bench = Bench::new(&[], MIB, vec![Answer::status(404)]).await;
    bench.assert_refused("DownloadFailed", "404 Not Found").await;
}

#[tokio::test]
async fn a_cancel_ends_a_stalled_download_and_frees_the_slot() {
    let image = noise(5 * MIB);
    let stall = Answer { until: Some(3 * MIB), hangs: true, ..Answer::of(&image) };
    let mut bench = Bench::new(&image, 5 * MIB, vec![stall, Answer::of(&image)]).await;
    bench.settings.idle_timeout = Duration::from_secs(3600);
    let (staged, ()) = tokio::join!(bench.stage(), async {
        bench.until(|progress| progress.written >= MIB as u64).await;
        bench.cancel.cancel();
    });
    assert!(matches!(staged, Err(Error::Cancelled)));
    assert!(bench.has_no_superblock());
    bench.probe().await.unwrap();
}

#[tokio::test]
async fn a_reply_with_no_length_that_is_cut_is_resumed() {
    let image = noise(MIB);
    for ignores_range in [false, true] {
        let whole = Answer { no_length: true, ignores_range, ..Answer::of(&image) };
        let cut = Answer { until: Some(CUT), ..whole.clone() };
        let bench = Bench::new(&image, MIB, vec![cut, whole.clone()]).await;
        bench.assert_stages(&image).await;
        assert_eq!(bench.server.offsets(), [0, CUT]);

        // A file that really is another one is asked for once more, and no more.
        let bench = Bench::new(&noise(KIB), MIB, vec![whole]).await;
        assert_error(bench.stage().await, "ChecksumMismatch", "the catalog says");
        assert_eq!(bench.server.offsets(), [0, MIB]);
    }
}

#[tokio::test]
async fn a_login_page_with_no_length_does_not_become_a_part_of_the_image() {
    let image = noise(MIB);
    let page = [b"<!doctype html>", &[b' '; MIB][..]].concat();
    let page = Answer { no_length: true, ignores_range: true, ..Answer::of(&page) };
    let bench = Bench::new(&image, MIB, vec![cut(&image), page, Answer::of(&image)]).await;
    bench.assert_stages(&image).await;
}

#[tokio::test]
async fn a_server_that_asks_for_a_pause_gets_it() {
    let image = noise(KIB);
    let busy = Answer { retry_after: Some(2), ..Answer::status(429) };
    let bench = Bench::new(&image, MIB, vec![busy.clone(), busy, Answer::of(&image)]).await;
    // The preflight does not wait, and leaves that to the agent.
    assert_eq!(bench.probe().await.unwrap_err().retry_after(), Some(Duration::from_secs(2)));
    let start = std::time::Instant::now();
    bench.assert_stages(&image).await;
    // Only a lower bound, which no load on the machine can break.
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_mirror_with_wrong_bytes_costs_only_time() {
    let image = noise(MIB);
    let file = zstd(&image);
    let mut flipped = file.clone();
    flipped[CUT] ^= 1;
    for wrong in [flipped, file[..CUT].to_vec(), noise(3 * MIB), Vec::new()] {
        let mut bench = Bench::serving(&file, MIB).await;
        let stick = tempfile::tempdir().unwrap();
        std::fs::write(stick.path().join("os.img"), wrong).unwrap();
        bench.settings.mirrors =
            vec![format!("file://{}", stick.path().display()).try_into().unwrap()];
        bench.probe().await.unwrap();
        bench.assert_stages(&image).await;
    }
}
