//! Delta downloads, from the plugin's `image pack` to the node's boot.

use std::collections::BTreeMap;
use std::fs;

use super::signatures::{make_openssl_key, read, run};
use super::tunnel::Tunnel;
use super::*;

/// Writes `v1.img`, which a new machine runs, and `v2.img`, which has its payload.
fn write_images(bed: &Bed) {
    let old = Image::new(Machine::FACTORY_VERSION);
    fs::write(bed.directory().join("v1.img"), old.bytes()).unwrap();
    fs::write(bed.directory().join("v2.img"), old.really("v2.0.0").bytes()).unwrap();
}

/// Packs `NAME.img` into the directory `NAME`, and returns its entry.
async fn pack(bed: &Bed, name: &str, base_url: &str, more: &str) -> Value {
    let line =
        format!("plugin image pack {name}.img --base-url {base_url} --out-dir {name} {more}");
    serde_saphyr::from_str(&run(bed, line.trim()).await.success()).unwrap()
}

/// Packs an image and serves its files. Returns its entry, and the files by their extensions.
pub(crate) async fn publish(
    bed: &Bed,
    name: &str,
    more: &str,
) -> (Value, BTreeMap<String, Published>) {
    let entry = pack(bed, name, &format!("http://{}", bed.images().address()), more).await;
    let serve = |file: std::io::Result<fs::DirEntry>| {
        let path = file.unwrap().path();
        let (version, name) = (entry["version"].as_str().unwrap(), path.file_name().unwrap());
        let file =
            bed.images().publish_bytes(version, name.to_str().unwrap(), fs::read(&path).unwrap());
        (path.extension().unwrap().to_str().unwrap().to_owned(), file)
    };
    let files = fs::read_dir(bed.directory().join(name)).unwrap().map(serve).collect();
    (entry, files)
}

fn path_of(directory: &str, file: &Published) -> String {
    format!("{directory}/{}", file.url.rsplit('/').next().unwrap())
}

/// With the key `ours`, into the file `sig`. Returns it in base64 too.
async fn sign(bed: &Bed, path: &str) -> Value {
    run(bed, &format!("openssl dgst -sha256 -sign ours.key -out sig {path}")).await.success();
    json!(run(bed, "openssl base64 -in sig").await.success())
}

fn whole_downloads(bed: &Bed, file: &Published) -> usize {
    bed.images().requests(file).iter().filter(|got| !got.headers.contains_key("range")).count()
}

async fn downloaded(node: &Machine) -> f64 {
    node.agent().metric("osupgrade_agent_downloaded_bytes_total", &[]).await.unwrap()
}

#[tokio::test]
async fn a_fleet_goes_forward_by_a_patch_and_back_by_the_index_with_only_the_indexes_signed() {
    let bed = Bed::new().await;
    write_images(&bed);
    make_openssl_key(&bed, "ours").await;
    let keys = json!({"trustedKeys": [read(&bed, "ours.pub")]});
    let node = bed.machine("node").config(keys).start().await;
    bed.controller().start().await;
    let ((_, old), (_, new)) =
        (publish(&bed, "v1", "").await, publish(&bed, "v2", "--from v1.img").await);
    for (name, files) in [("v1", &old), ("v2", &new)] {
        let (image, index) = (path_of(name, &files["zst"]), path_of(name, &files["index"]));
        sign(&bed, &index).await;
        let url = &files["zst"].url;
        let add = format!("plugin catalog add catalog.yaml {image} --url {url} --key ours.pub");
        assert!(
            run(&bed, &format!("{add} --index {index}")).await.failure().contains("not signed")
        );
        run(&bed, &format!("{add} --index {index} --index-signature sig")).await.success();
    }
    run(&bed, "plugin catalog check catalog.yaml --strict --key ours.pub").await.success();

    let catalog = json!({"inline": read(&bed, "catalog.yaml")});
    bed.upgrade("fleet", &new["zst"], json!({"catalog": catalog})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((node.version().as_str(), node.slot()), ("v2.0.0", Slot::B));
    assert_eq!(bed.images().requests(&new["zst"]).len(), 3, "a byte, a table and a segment");

    let back = json!({"desiredVersion": "v1.0.0", "allowDowngradeTo": "v1.0.0"});
    bed.patch_upgrade("fleet", back).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!((node.version().as_str(), node.slot()), ("v1.0.0", Slot::A));
    assert!(bed.images().requests(&old["zst"]).is_empty());
}

#[tokio::test]
async fn a_registry_behind_a_proxy_with_a_private_ca_serves_the_index_the_patch_and_ranges() {
    let (bed, registry) = tokio::join!(Bed::new(), Registry::start());
    let tunnel = Tunnel::to(registry.port.address()).await;
    write_images(&bed);
    let reference = format!("{}/os/node:v2.0.0", registry.host());
    let url = format!("oci://me:secret@{}/os/node:v2.0.0", registry.host_behind_proxy());
    let entry = pack(&bed, "v2", &url, "--from v1.img").await;
    registry.push_all(&bed.directory().join("v2"), &reference).await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), inline([entry])).await;

    for (name, version, by_patch) in [("near", "v1.0.0", true), ("far", "v0.9.0", false)] {
        let machine =
            bed.machine(name).env("HTTPS_PROXY", &tunnel.url).env("NO_PROXY", "127.0.0.1");
        let trusting = json!({"download": {"caFile": registry.ca_file()}});
        let node = machine.version(version).config(trusting).start().await;
        let before = tunnel.requests().len();
        bed.progress_by_hand(name, "fleet", json!({"holdAt": "Reboot"})).await;
        bed.wait_for_progress_phase(name, "staged").await;
        assert_eq!(node.version_in(Slot::B).unwrap(), "v2.0.0");
        assert_eq!(node.agent().logs().contains("downloading a patch"), by_patch);
        assert_eq!(downloaded(&node).await < 20_000.0, by_patch);
        assert!(tunnel.requests().len() > before);
        assert_nothing_leaked(&bed, &[node.agent()]).await;
    }
}

#[tokio::test]
async fn the_signature_of_an_image_does_not_arm_what_an_unsigned_index_put_in_the_slot() {
    let bed = Bed::new().await;
    write_images(&bed);
    make_openssl_key(&bed, "ours").await;
    let (mut entry, files) = publish(&bed, "v2", "").await;
    let node = bed.machine("node").start().await;
    let write = ["write", "--url", &files["zst"].url, "--checksum", &files["zst"].checksum];
    let index = ["--index-url", &files["index"].url, "--index-checksum", &files["index"].checksum];
    let said = node.host_command(&[&write[..], &index].concat()).await.success();
    assert!(said.contains("Verified 2097152 bytes in slot b"), "{said}");

    node.edit_config(json!({"trustedKeys": [read(&bed, "ours.pub")]}));
    entry["signature"] = sign(&bed, &path_of("v2", &files["zst"])).await;
    bed.upgrade("fleet", &files["zst"], inline([entry])).await;
    bed.progress_by_hand("node", "fleet", json!({})).await;
    bed.wait_for_progress_phase("node", "completed").await;
    assert_eq!(whole_downloads(&bed, &files["zst"]), 2, "the preflight, and staging");
}

#[tokio::test]
async fn nor_does_it_arm_what_was_verified_again_on_the_word_of_a_status() {
    let bed = Bed::new().await;
    write_images(&bed);
    make_openssl_key(&bed, "ours").await;
    let (mut entry, files) = publish(&bed, "v2", "").await;
    entry["signature"] = sign(&bed, &path_of("v2", &files["zst"])).await;
    let node = bed.machine("node").start().await;
    bed.upgrade("fleet", &files["zst"], inline([entry])).await;
    bed.progress_by_hand("node", "fleet", json!({"holdAt": "Reboot"})).await;
    bed.wait_for_progress_phase("node", "staged").await;
    node.power_cycle();
    let record = node.host_path("/run/osupgrade/staged.json");
    let is_verified =
        async || fs::read_to_string(&record).is_ok_and(|text| text.contains("status"));
    wait_until("the slot to be verified again", is_verified).await;
    assert_eq!(whole_downloads(&bed, &files["zst"]), 0);

    node.edit_config(json!({"trustedKeys": [read(&bed, "ours.pub")]}));
    bed.patch::<OSUpgradeProgress>("node", json!({"spec": {"holdAt": null}})).await;
    bed.wait_for_progress_phase("node", "completed").await;
    assert_eq!(whole_downloads(&bed, &files["zst"]), 1);
}
