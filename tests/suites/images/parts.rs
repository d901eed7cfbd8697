//! Releases of several parts, from the publisher's desk to a node with a boot partition in each slot.

use std::fs;
use std::net::SocketAddr;

use axum::body::Body;
use axum::http::{Request, Response};
use osupgrade_testbed::process::Task;

use super::bundles::{get, plugin, put, rauc_bundle, serve_directory};
use super::signatures::{SIGN_BLOB, make_openssl_key, read, run};
use super::sources::apply_ours;
use super::*;

const TWO_CLASSES: &str = "[image.rootfs]\nfilename=os.ext4\n[image.boot]\nfilename=boot.vfat\n";
const QUERY: &str = "token=secret";

/// Writes `in/os.ext4` and `in/boot.vfat`, and returns them. They differ little between versions.
fn build(bed: &Bed, version: &str) -> [Vec<u8>; 2] {
    let root = Image::new("v2").really(version).bytes().to_vec();
    let mut boot = vec![0; 512 << 10];
    fastrand::Rng::with_seed(1).fill(&mut boot);
    boot[300_000..][..version.len()].copy_from_slice(version.as_bytes());
    put(bed, "in/os.ext4", &root);
    put(bed, "in/boot.vfat", &boot);
    [root, boot]
}

async fn machine_with_boot_partitions(bed: &Bed, keys: &[&str]) -> Machine {
    let config = json!({
        "slots": {"a": {"boot": "/dev/boot-a"}, "b": {"boot": "/dev/boot-b"}},
        "trustedKeys": Vec::from_iter(keys.iter().map(|name| read(bed, name))),
    });
    let node = bed.machine("node").config(config).assemble().await;
    for slot in ["a", "b"] {
        node.write_host_file(&format!("/dev/boot-{slot}"), vec![0; 1 << 20]);
    }
    node.power_on();
    node.wait_until_node_ready().await;
    node
}

/// Leads a request on to the image server, but only if it has [`QUERY`].
async fn guard_by_query(bed: &Bed) -> (SocketAddr, Task) {
    let images = bed.images().address();
    http::serve(move |request: Request<Body>| async move {
        let status = if request.uri().query() == Some(QUERY) { 302 } else { 403 };
        let target = format!("http://{images}{}", request.uri().path());
        Response::builder().status(status).header("location", target).body(Body::empty()).ok()
    })
    .await
}

async fn catalog(bed: &Bed, args: &str) -> Output {
    plugin(bed, &format!("catalog {args}")).await
}

async fn save_manifest(bed: &Bed, version: &str) {
    put(bed, "manifest", catalog(bed, &format!("manifest c.yaml {version}")).await.success());
}

async fn sign_manifest(bed: &Bed, key: &str) {
    run(bed, &format!("openssl dgst -sha256 -sign {key}.key -out sig manifest")).await.success();
}

#[tokio::test]
async fn a_bundle_and_loose_parts_are_signed_and_installed_from_urls_with_a_query() {
    let bed = Bed::new().await;
    make_openssl_key(&bed, "ours").await;
    run(&bed, "cosign generate-key-pair").await.success();
    let (guard, _serving) = guard_by_query(&bed).await;
    let add = format!("add c.yaml --url http://{guard}/?{QUERY} --out-dir www -o json");

    let second = build(&bed, "v2");
    rauc_bundle(&bed, "v2.raucb", "verity", TWO_CLASSES).await;
    let added = catalog(&bed, &format!("{add} v2.raucb")).await;
    assert!(!format!("{}{}", added.stdout, added.stderr).contains("secret"), "{added:?}");
    let entry: Value = serde_json::from_str(&added.success()).unwrap();
    assert_eq!(entry["requires"], json!(["parts"]));
    assert_eq!(entry["parts"]["boot"]["size"], 512 << 10);
    save_manifest(&bed, "v2").await;
    sign_manifest(&bed, "ours").await;
    catalog(&bed, "sign c.yaml v2 --signature sig --key ours.pub").await.success();

    let third = build(&bed, "v3");
    let loose = format!("{add} in/os.ext4 --part boot=in/boot.vfat --from v2.raucb");
    catalog(&bed, &loose).await.success();
    save_manifest(&bed, "v3").await;
    run(&bed, &format!("cosign {SIGN_BLOB} --bundle sig manifest")).await.success();
    assert!(catalog(&bed, "sign c.yaml v2 --signature sig").await.failure().contains("another"));
    catalog(&bed, "sign c.yaml v3 --signature sig --key cosign.pub").await.success();
    catalog(&bed, "check c.yaml --strict --key ours.pub --key cosign.pub").await.success();

    let files = serve_directory(&bed, "www");
    apply_ours(&bed, "ConfigMap", "data", json!({"catalog.yaml": read(&bed, "c.yaml")})).await;
    let node = machine_with_boot_partitions(&bed, &["ours.pub", "cosign.pub"]).await;
    let progresses = bed.record::<OSUpgradeProgress>().await;
    bed.controller().start().await;
    for (version, slot, [root, boot]) in [("v2", Slot::B, second), ("v3", Slot::A, third)] {
        let source = json!({"inline": null, "configMapRef": {"name": "os"}});
        bed.upgrade("fleet", &files[0], json!({"desiredVersion": version, "catalog": source}))
            .await;
        bed.wait_for_message("fleet", &format!("1 node runs {version}")).await;
        let boot_partition = fs::read(node.host_path(&format!("/dev/boot-{}", slot.name())));
        assert_eq!(node.slot(), slot);
        assert!(
            node.slot_bytes(slot).starts_with(&root) && boot_partition.unwrap().starts_with(&boot)
        );
    }

    assert_eq!(node.agent().logs().matches("downloading a patch").count(), 2);
    assert!(!json!(progresses.states()).to_string().contains("secret"));
    assert_nothing_leaked(&bed, &[node.agent()]).await;

    let removed = catalog(&bed, "remove c.yaml v3 --dir www").await.success();
    let name = |url: &str| url.rsplit('/').next().unwrap().to_owned();
    let of_v3 = files.iter().map(|file| name(&file.url)).filter(|name| name.starts_with("v3-"));
    assert_eq!(Vec::from_iter(removed.lines().skip(1).map(name)), Vec::from_iter(of_v3));
}

#[tokio::test]
async fn a_release_that_is_packed_and_signed_first_is_added_with_that_signature() {
    let bed = Bed::new().await;
    make_openssl_key(&bed, "ours").await;
    make_openssl_key(&bed, "theirs").await;
    build(&bed, "v2");
    let (parts, url) =
        ("--part root=in/os.ext4 --part boot=in/boot.vfat", "https://example.com/www");
    let pack =
        format!("image pack {parts} --from boot=in/boot.vfat --out-dir www --base-url {url}");
    let entry = plugin(&bed, &format!("{pack} --manifest manifest -o json")).await.success();
    let entry: Value = serde_json::from_str(&entry).unwrap();
    let path = |url: &Value| url.as_str().unwrap().replace("https://example.com/", "");
    let packed = ["boot", "root"].map(|name| {
        let part = &entry["parts"][name];
        assert!(path(&part["url"]).starts_with(&format!("www/v2-{name}-")), "{part}");
        format!("--part {name}={} --index {}", path(&part["url"]), path(&part["index"]["url"]))
    });
    let add = format!("add c.yaml {} --url {url}", packed.join(" "));
    let signed = format!("{add} --signature sig --key ours.pub");

    sign_manifest(&bed, "theirs").await;
    assert!(catalog(&bed, &signed).await.failure().contains("not made by a trusted key"));
    sign_manifest(&bed, "ours").await;
    catalog(&bed, &signed).await.success();
    let before = read(&bed, "c.yaml");
    assert_eq!(
        catalog(&bed, "manifest c.yaml v2").await.success().as_bytes(),
        get(&bed, "manifest")
    );
    assert!(catalog(&bed, &add).await.success().contains("already has"));

    sign_manifest(&bed, "theirs").await;
    for (args, says) in [
        ("sign c.yaml v2 --signature sig --key ours.pub".to_owned(), "not made by a trusted key"),
        (format!("{add} --signature sig"), "put it there with `catalog sign`"),
        (format!("{add} --index-signature sig"), "one signature, of its manifest"),
    ] {
        let refusal = catalog(&bed, &args).await.failure();
        assert!(refusal.contains(says), "{refusal}");
        assert_eq!(read(&bed, "c.yaml"), before);
    }
    catalog(&bed, "sign c.yaml v2 --signature sig").await.success();
    catalog(&bed, "check c.yaml --key theirs.pub").await.success();
    assert!(catalog(&bed, "check c.yaml --key ours.pub").await.failure().contains("trusted key"));
}

#[tokio::test]
async fn parts_that_make_no_release_are_refused_and_nothing_is_written() {
    let bed = Bed::new().await;
    let [_, boot] = build(&bed, "v2");
    rauc_bundle(&bed, "good.raucb", "verity", TWO_CLASSES).await;
    let bootloader = TWO_CLASSES.replace("image.boot", "image.bootloader");
    rauc_bundle(&bed, "bootloader.raucb", "verity", &bootloader).await;
    put(&bed, "in/boot.vfat", zstd::encode_all(&boot[..], 1).unwrap());
    rauc_bundle(&bed, "compressed.raucb", "verity", TWO_CLASSES).await;
    // Random bytes are stored as they are, so only the manifest's checksum shows this.
    let mut bundle = get(&bed, "good.raucb");
    let at = bundle.windows(16).position(|bytes| bytes == &boot[1000..1016]).unwrap();
    bundle[at] ^= 1;
    put(&bed, "flipped.raucb", bundle);

    for (args, says) in [
        ("bootloader.raucb", "its slot class bootloader seems to be a bootloader"),
        ("compressed.raucb", "its boot.vfat is compressed"),
        ("flipped.raucb", "its boot.vfat does not match its manifest"),
        ("good.raucb --part boot=in/boot.vfat", "and good.raucb [image.boot] are the part boot"),
        ("--part root=good.raucb", "is a RAUC bundle, and not one part"),
        ("--part boot=in/boot.vfat", "give its system as the part root or usr"),
        ("in/os.ext4 --part in/boot.vfat", "expected NAME=FILE"),
        ("in/os.ext4 --from boot=in/boot.vfat", "has the parts [boot], and the new release [root]"),
    ] {
        let add = format!("add c.yaml {args} --url https://example.com --out-dir www");
        let refusal = catalog(&bed, &add).await.failure();
        assert!(refusal.contains(says), "{args}: {refusal}");
    }
    assert!(["c.yaml", "www"].iter().all(|name| !bed.directory().join(name).exists()));
}

#[tokio::test]
async fn check_finds_what_nodes_would_refuse_in_parts_written_by_hand() {
    let bed = Bed::new().await;
    let file = json!({"url": "oci://example.com/os:1", "checksum": "a".repeat(64)});
    let mut named = file.clone();
    named["partUUID"] = json!("1".repeat(32));
    let entries = [
        json!({"version": "v1", "parts": {"usr": file, "uki": file}}),
        json!({"version": "v2", "requires": ["parts"], "parts": {"usr": named}}),
        json!({"version": "v3", "requires": ["parts"], "parts": {"usr": named}}),
    ];
    put(&bed, "c.json", json!({"images": entries}).to_string());
    let said = catalog(&bed, "check c.json --strict").await.failure();
    for words in ["needs its `size`", "add `requires", "no part has a partUUID", "same partUUID"] {
        assert!(said.contains(words) && said.contains("has 4 problems"), "{said}");
    }
}
