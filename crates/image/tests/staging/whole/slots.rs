use std::os::unix::fs::FileExt;

use osupgrade_image::verify;

use super::*;

#[tokio::test]
async fn an_image_of_any_length_is_written_exactly() {
    for length in [1, 128 * KIB - 1, 128 * KIB, 128 * KIB + 1, 2 * MIB, 4 * MIB + 512] {
        let image = noise(length);
        for file in [&image, &zstd(&image)] {
            let bench = Bench::serving(file, length).await;
            bench.assert_stages(&image).await;
            assert_eq!(bench.content().len(), length);
        }
    }
}

#[tokio::test]
async fn an_image_one_byte_too_large_is_refused_up_front_when_its_size_is_known() {
    let image = noise(MIB + 1);
    let both = "holds 1048576 bytes (1 MiB), but the image needs 1048577 bytes";
    let mut bench = Bench::serving(&zstd(&image), MIB).await;
    bench.source.size = Some(image.len() as u64);
    bench.assert_refused("ImageTooLarge", both).await;
    assert!(bench.server.offsets().is_empty());

    Bench::serving(&image, MIB).await.assert_refused("ImageTooLarge", both).await;
    let with_header = zstd::bulk::compress(&image, 1).unwrap();
    Bench::serving(&with_header, MIB).await.assert_refused("ImageTooLarge", "1048577").await;
}

#[tokio::test]
async fn an_image_of_unknown_size_stops_at_the_end_of_the_slot() {
    let bomb = zstd(&vec![0; 16 * MIB]).repeat(1000);
    for (file, words) in [(zstd(&noise(3 * MIB + 1)), "needs 3145729"), (bomb, "needs at least")] {
        let bench = Bench::serving(&file, 3 * MIB).await;
        assert_error(bench.stage().await, "ImageTooLarge", words);
        assert_eq!(bench.content().len(), 3 * MIB);
    }
}

#[tokio::test]
async fn a_slot_in_use_is_refused_untouched() {
    let bench = Bench::serving(&noise(KIB), MIB).await;
    bench.slot.as_file().lock().unwrap();
    bench.assert_refused("SlotBusy", "in use").await;
}

#[tokio::test]
async fn a_missing_slot_is_not_created() {
    let bench = Bench::serving(&noise(KIB), MIB).await;
    std::fs::remove_file(&bench.slot).unwrap();
    assert_error(bench.stage().await, "SlotUnknown", "No such file");
    assert!(!bench.slot.path().exists());
}

#[tokio::test]
async fn nothing_is_written_when_the_hook_fails() {
    let bench = Bench::serving(&noise(KIB), MIB).await;
    let (stager, hook) = (bench.stager(), async { Err("read-only") });
    let staged =
        stager.stage(&bench.release(), &bench.slots(), &bench.progress, &bench.cancel, hook).await;
    assert!(matches!(staged, Err(StageError::Hook("read-only"))));
    assert!(bench.untouched());
}

#[tokio::test]
async fn a_slot_that_changes_while_it_is_written_fails_the_read_back() {
    let image = noise(5 * MIB);
    let broken = Answer { until: Some(3 * MIB), ..Answer::of(&image) };
    let bench = Bench::new(&image, 5 * MIB, vec![broken, Answer::of(&image)]).await;
    let (staged, ()) = tokio::join!(bench.stage(), async {
        bench.until(|progress| progress.written > 2 * MIB as u64).await;
        bench.slot.as_file().write_all_at(b"bit rot", MIB as u64).unwrap();
    });
    assert_error(staged, "VerificationFailed", "does not hold what was written");
    assert!(bench.has_no_superblock());
}

#[tokio::test]
async fn every_section_of_a_large_image_is_read_back() {
    let image = [vec![0; 33 * MIB], noise(5 * MIB)].concat();
    let file = zstd(&image);
    Bench::serving(&file, image.len()).await.assert_stages(&image).await;

    // The first section is only zeros.
    for damaged in [16 * MIB, 32 * MIB] {
        let broken = Answer { until: Some(4 * MIB), ..Answer::of(&file) };
        let bench = Bench::new(&file, image.len(), vec![broken, Answer::of(&file)]).await;
        let (staged, ()) = tokio::join!(bench.stage(), async {
            bench.until(|progress| progress.written >= 35 * MIB as u64).await;
            bench.slot.as_file().write_all_at(b"bit rot", damaged as u64).unwrap();
        });
        assert_error(staged, "VerificationFailed", "does not hold what was written");
    }
}

#[tokio::test]
async fn a_staged_slot_can_be_verified_again() {
    let image = noise(MIB + 1);
    let bench = Bench::serving(&image, 2 * MIB).await;
    let staged =
        osupgrade_catalog::StagedRelease::of_root(sha256(&image), bench.stage().await.unwrap());
    let slots = bench.slots();
    let again = || verify(&staged, &slots, &bench.progress, &bench.cancel);
    again().await.unwrap();
    bench.slot.as_file().write_all_at(&[!image[MIB]], MIB as u64).unwrap();
    assert_error(again().await, "VerificationFailed", "does not hold");
}

#[tokio::test]
async fn only_a_signature_by_a_trusted_key_lets_the_download_start() {
    let image = noise(KIB);
    let mut bench = Bench::serving(&image, MIB).await;
    bench.keys = vec![public_key(1), (public_key(2) + &public_key(3)).replace("\r\n", "\n    ")];
    for (signature, words) in [
        (None, "not signed"),
        (Some("c2lnbmVk".to_owned()), "not an ECDSA"),
        (sign(4, sha256(&image)), "not made by a trusted key"),
        (sign(1, sha256(b"another image")), "not made by a trusted key"),
    ] {
        bench.signature = signature;
        bench.assert_refused("SignatureInvalid", words).await;
    }
    assert!(bench.server.offsets().is_empty());
    for seed in [1, 2, 3] {
        bench.signature = sign(seed, sha256(&image));
        bench.probe().await.unwrap();
    }

    let not_a_key =
        Stager::new(&bench.settings, Path::new("/"), &[public_key(1), "cosign.pub".into()]);
    assert!(not_a_key.unwrap_err().to_string().starts_with("trustedKeys[1] is not"));
}
