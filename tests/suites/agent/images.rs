//! Good and bad images, and the servers that they come from.

use std::io::{Read, Write};

use base64::prelude::*;
use osupgrade_api::{IMAGE_URLS_SECRET, Phase};
use osupgrade_testbed::{Fault, Image, NAMESPACE, condition};
use rcgen::{KeyPair, SigningKey};

use super::*;

fn key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key")
}

fn signature(key: &KeyPair, image: &Published) -> String {
    BASE64_STANDARD.encode(key.sign(&image.bytes).expect("a signature"))
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).expect("compressing into memory")
}

fn all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).expect("compressing into memory");
    bytes
}

fn tar(first_file: &str, content: &[u8]) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, first_file, content).expect("archiving into memory");
    archive.into_inner().expect("archiving into memory")
}

/// A megabyte of zeros with these bytes at these offsets.
fn stamped(stamps: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 20];
    for (offset, stamp) in stamps {
        (&mut bytes[*offset..]).write_all(stamp).expect("the stamp fits");
    }
    bytes
}

#[tokio::test]
async fn each_compression_is_told_by_its_content_and_boots() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v1.0.0"), json!({})).await;
    type Encoder = fn(&[u8]) -> Vec<u8>;
    let encoders: [Encoder; 5] = [
        <[u8]>::to_vec,
        zstd,
        |raw| all(flate2::read::GzEncoder::new(raw, flate2::Compression::fast())),
        |raw| all(liblzma::read::XzEncoder::new(raw, 0)),
        |raw| all(bzip2::read::BzEncoder::new(raw, bzip2::Compression::fast())),
    ];

    for (index, encode) in encoders.into_iter().enumerate() {
        let version = format!("v2.{index}.0");
        let raw = Image::new(&version).bytes();
        let image = bed.images().publish_bytes(&version, "misnamed.img.gz", encode(&raw));
        edit_spec(&bed, target(&image)).await;
        ends(&bed, "completed", "Upgraded").await;
        assert!(machine.slot_bytes(machine.slot()).starts_with(&raw), "{version} differs");
    }
}

#[tokio::test]
async fn a_truncated_or_corrupt_image_fails_and_leaves_the_old_slot_booting() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    let (whole, middle) = (image.bytes.to_vec(), image.bytes.len() / 2);
    let mut flipped = whole.clone();
    flipped[middle] ^= 1;
    ask_for(&bed, &image, json!({"holdAt": "Download"})).await;

    for (nonce, served) in [("truncated", whole[..middle].to_vec()), ("flipped", flipped)] {
        bed.images().replace(&image, served);
        edit_spec(&bed, json!({"retryNonce": nonce, "holdAt": null})).await;
        assert_has(&ends(&bed, "failed", "ChecksumMismatch").await, &image.checksum);
        assert_undisturbed(&machine);
    }

    let published_short = bed.images().publish_bytes("v2.0.0", "short", whole[..middle].to_vec());
    edit_spec(&bed, target(&published_short)).await;
    assert_has(&ends(&bed, "failed", "ChecksumMismatch").await, "damaged");
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn what_is_not_a_partition_image_is_named_in_the_preflight() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Download"})).await;
    let (end, cms) = (1 << 20, b"\x30\x82\x01\x00\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02");
    let bundle = stamped(&[(0, b"hsqs"), (end - 268, cms), (end - 8, &260_u64.to_be_bytes())]);

    for (what, bytes) in [
        ("whole-disk image", zstd(&stamped(&[(510, b"\x55\xaaEFI PART")]))),
        ("tar archive", zstd(&tar("etc/os-release", b"ID=test"))),
        ("Mender artifact", tar("version", br#"{"format": "mender", "version": 3}"#)),
        ("RAUC bundle", bundle),
        ("HTML page", b"<!DOCTYPE html><title>Sign in</title>".to_vec()),
    ] {
        edit_spec(&bed, target(&bed.images().publish_bytes("v2.0.0", "node.img", bytes))).await;
        assert_has(&ends(&bed, "rejected", "ImageFormatUnsupported").await, what);
    }
    assert_untouched(&machine);
}

#[tokio::test]
async fn an_image_one_byte_too_large_is_refused_up_front_or_stopped_at_the_slots_end() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let size = Machine::SLOT_SIZE;
    let too_large = zstd(&vec![7; size as usize + 1]);
    let image = bed.images().publish_bytes("v2.0.0", "large", too_large);
    let names_both = |message: String| {
        [size, size + 1].iter().for_each(|bytes| assert_has(&message, &bytes.to_string()));
    };

    let mut spec = target(&image);
    spec["image"]["size"] = (size + 1).into();
    ask_for(&bed, &image, spec).await;
    names_both(ends(&bed, "rejected", "ImageTooLarge").await);
    assert_eq!(bed.images().requests(&image).len(), 0);

    edit_spec(&bed, json!({"image": {"size": null}, "retryNonce": "no size"})).await;
    names_both(ends(&bed, "failed", "ImageTooLarge").await);
    assert_eq!(machine.slot_bytes(Slot::B).len() as u64, size);
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_server_that_goes_silent_is_left_and_the_download_resumed() {
    let bed = Bed::new().await;
    let impatient = json!({"download": {"idleTimeout": "1s"}});
    let machine = bed.machine(NODE).config(impatient).start().await;
    let image = bed.publish("v2.0.0");
    ask_for(&bed, &image, json!({"holdAt": "Download"})).await;
    says(&bed, "Held").await;

    bed.images().fault_once(&image, Fault::StallAt(500_000));
    edit_spec(&bed, json!({"holdAt": null})).await;

    ends(&bed, "completed", "Upgraded").await;
    assert!(bed.images().requests(&image).iter().any(|request| request.offset == 500_000));
    assert_eq!(machine.version(), "v2.0.0");
}

#[tokio::test]
async fn a_server_that_is_down_is_waited_for_in_the_open_and_its_token_kept_secret() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let mut image = bed.publish("v2.0.0");
    image.url += "?token=hunter2";
    bed.images().fault(&image, Fault::Status(503));

    ask_for(&bed, &image, json!({})).await;
    let status = says(&bed, "DownloadFailed").await;
    assert_eq!(status.phase, Phase::Pending);
    assert_has(&status.message, "503");
    settle(&bed, &machine).await;
    let (before, requests) = (writes(&bed), bed.images().requests(&image).len());
    bed.images().wait_for_requests(&image, requests + 2).await;
    assert_eq!(writes(&bed), before);

    bed.images().heal(&image);
    ends(&bed, "completed", "Upgraded").await;
    assert!(!format!("{status:?}{}", machine.agent().logs()).contains("hunter2"));
}

#[tokio::test]
async fn a_url_in_the_secret_is_waited_for_and_read_again_when_it_has_expired() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    let expiring = bed.images().publish_bytes("v2.0.0", "expiring", image.bytes.clone());
    let store = async |url: &str| {
        let value = BASE64_STANDARD.encode(format!("{url}?token=hunter2"));
        bed.apply(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": IMAGE_URLS_SECRET, "namespace": NAMESPACE},
            "data": {"waited-for": value},
        }))
        .await;
    };
    let mut spec = target(&image);
    spec["image"]["url"] = format!("http://{}/redacted", bed.images().address()).into();
    spec["image"]["urlKey"] = "waited-for".into();

    ask_for(&bed, &image, spec).await;
    assert_has(&says(&bed, "URLUnavailable").await.message, IMAGE_URLS_SECRET);

    bed.images().fault(&expiring, Fault::CutAt(image.bytes.len() * 3 / 4));
    store(&expiring.url).await;
    bed.wait_for_progress_phase(NODE, "writing").await;
    store(&image.url).await;
    bed.images().fault(&expiring, Fault::Status(403));

    ends(&bed, "completed", "Upgraded").await;
    assert!(!machine.agent().logs().contains("hunter2"));
}

#[tokio::test]
async fn with_trusted_keys_only_a_signed_image_is_ever_requested() {
    let bed = Bed::new().await;
    let (trusted, stranger) = (key(), key());
    let keys = json!({"trustedKeys": [trusted.public_key_pem()]});
    let machine = bed.machine(NODE).config(keys).start().await;
    let image = bed.publish("v2.0.0");
    let sign = |key| signature(key, &image);
    let write = ["write", "--url", &image.url, "--checksum", &image.checksum];

    ask_for(&bed, &image, target(&image)).await;
    ends(&bed, "rejected", "SignatureInvalid").await;
    edit_spec(&bed, json!({"image": {"signature": sign(&stranger)}, "retryNonce": "1"})).await;
    ends(&bed, "rejected", "SignatureInvalid").await;
    assert_eq!(condition(&bed.progress(NODE).await, "ReleaseAccepted").unwrap().status, "False");
    assert_has(&machine.host_command(&write).await.failure(), "sign");
    assert_eq!(bed.images().requests(&image).len(), 0);

    let signature = sign(&trusted);
    machine.host_command(&[&write[..], &["--signature", &signature]].concat()).await.success();
    edit_spec(&bed, json!({"image": {"signature": signature}, "retryNonce": "2"})).await;
    ends(&bed, "completed", "Upgraded").await;
}
