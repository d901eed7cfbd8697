//! RAUC bundles and Mender artifacts, made by the real tools, from the publisher's desk to a node.

use std::fs;

use super::formats::{debian, run, write};
use super::*;

const ROOTFS: &str = "[image.rootfs]\nfilename=os.ext4\n";
const MENDER: &str = "mender-artifact write rootfs-image -t board -n release -f in/os.ext4";

pub(crate) fn put(bed: &Bed, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(bed.directory().join("in")).unwrap();
    fs::write(bed.directory().join(name), content).unwrap();
}

pub(crate) fn get(bed: &Bed, name: &str) -> Vec<u8> {
    fs::read(bed.directory().join(name)).unwrap()
}

/// Bundles the directory `in`. `rest` is the manifest after its `format`.
pub(crate) async fn rauc_bundle(bed: &Bed, name: &str, format: &str, rest: &str) {
    let signer = rcgen::generate_simple_self_signed(["release".to_owned()]).unwrap();
    put(bed, "cert", signer.cert.pem());
    put(bed, "key", signer.signing_key.serialize_pem());
    let manifest = format!("[update]\ncompatible=board\n[bundle]\nformat={format}\n{rest}");
    put(bed, "in/manifest.raucm", manifest);
    run(bed, &format!("rauc bundle --cert cert --key key in {name}")).await;
}

pub(crate) async fn plugin(bed: &Bed, args: &str) -> Output {
    let mut plugin = debian().await.command_for(&bed.binary("kubectl-osupgrade").await);
    plugin.current_dir(bed.directory()).args(args.split(' '));
    Output::of(plugin, "").await
}

/// In the order of their names.
pub(crate) fn serve_directory(bed: &Bed, name: &str) -> Vec<Published> {
    let serve = |file: fs::DirEntry| {
        let name = file.file_name().into_string().unwrap();
        bed.images().publish_bytes("", &name, fs::read(file.path()).unwrap())
    };
    let files = fs::read_dir(bed.directory().join(name)).unwrap();
    let mut served = Vec::from_iter(files.map(Result::unwrap).map(serve));
    served.sort_by(|a, b| a.url.cmp(&b.url));
    served
}

async fn add(bed: &Bed, file: &str) -> Output {
    let url = format!("http://{}", bed.images().address());
    plugin(bed, &format!("catalog add catalog.yaml {file} --url {url} --out-dir www")).await
}

#[tokio::test]
async fn a_node_refuses_a_bundle_with_the_command_that_makes_it_fit_to_install() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    for (version, file, kind) in [
        ("v2.0.0", "plain", "a RAUC bundle"),
        ("v3.0.0", "verity", "a RAUC bundle"),
        ("v4.0.0", "mender", "a Mender artifact"),
    ] {
        let image = Image::new(version).bytes();
        put(&bed, "in/os.ext4", &image);
        match file {
            "mender" => run(&bed, &format!("{MENDER} -o mender")).await,
            format => rauc_bundle(&bed, file, format, ROOTFS).await,
        }
        let refusal = write(&bed, &node, file).await.failure();
        assert!(refusal.contains(kind) && refusal.contains("--out-dir DIR"), "{refusal}");

        let added = add(&bed, file).await;
        assert!(added.stderr.contains("own signature is not checked"), "{}", added.stderr);
        added.success();
        serve_directory(&bed, "www");
        let catalog = json!({"inline": String::from_utf8(get(&bed, "catalog.yaml")).unwrap()});
        let spec = json!({"desiredVersion": version, "catalog": catalog});
        bed.upgrade("fleet", &bed.publish(version), spec).await;
        bed.wait_for_message("fleet", &format!("1 node runs {version}")).await;
        assert!(node.slot_bytes(node.slot()).starts_with(&image), "{file}");
    }

    let pack = "image pack mender --from verity --base-url https://example.com --out-dir patched";
    let packed = plugin(&bed, pack).await;
    assert!(packed.stderr.contains("the patch from verity"), "{}", packed.stderr);
}

/// The archive with one of its files changed.
fn edit_tar(archive: &[u8], name: &str, edit: impl Fn(Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let mut edited = tar::Builder::new(Vec::new());
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let mut entry = entry.unwrap();
        let (mut header, mut bytes) = (entry.header().clone(), Vec::new());
        std::io::copy(&mut entry, &mut bytes).unwrap();
        if *entry.path_bytes() == *name.as_bytes() {
            bytes = edit(bytes);
        }
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        edited.append(&header, &bytes[..]).unwrap();
    }
    edited.into_inner().unwrap()
}

/// A payload whose one file claims this name and size, and has no bytes.
fn payload_claiming(name: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[tokio::test]
async fn what_is_damaged_or_would_not_be_honoured_is_refused_and_nothing_is_written() {
    let bed = Bed::new().await;
    put(&bed, "in/os.ext4", Image::new("v2.0.0").bytes());
    put(&bed, "ArtifactInstall_Enter_00", "#!/bin/sh\n");
    for (name, more) in [
        ("good", "--compression none"),
        ("script", "-s ArtifactInstall_Enter_00"),
        ("depends", "--artifact-name-depends earlier"),
    ] {
        run(&bed, &format!("{MENDER} -o {name}.mender {more}")).await;
    }
    run(&bed, "mender-artifact write module-image -T app -t board -n v2 -o module.mender").await;
    let good = get(&bed, "good.mender");
    let with_payload = |payload: Vec<u8>| edit_tar(&good, "data/0000.tar", |_| payload.clone());
    let flip = |mut bytes: Vec<u8>| {
        bytes[100_000] ^= 1;
        bytes
    };
    put(&bed, "cut.mender", &good[..good.len() / 2]);
    put(&bed, "flipped.mender", edit_tar(&good, "data/0000.tar", flip));
    put(&bed, "huge.mender", with_payload(payload_claiming("os.ext4", 33 << 30)));
    put(&bed, "outside.mender", with_payload(payload_claiming("../os.ext4", 1)));
    put(&bed, "wordy.mender", edit_tar(&good, "manifest", |_| vec![b'\n'; 2 << 20]));

    rauc_bundle(&bed, "good.raucb", "verity", ROOTFS).await;
    rauc_bundle(&bed, "crypt.raucb", "crypt", ROOTFS).await;
    put(&bed, "in/hook", "#!/bin/sh\n");
    rauc_bundle(&bed, "hook.raucb", "verity", &format!("[hooks]\nfilename=hook\n{ROOTFS}")).await;
    let mut good = get(&bed, "good.raucb");
    put(&bed, "cut.raucb", &good[..good.len() / 8]);
    put(&bed, "unsigned.raucb", &good[..good.len() - 100]);
    good[200] ^= 1;
    put(&bed, "flipped.raucb", good);

    for (file, says) in [
        ("script.mender", "the state script ArtifactInstall_Enter_00"),
        ("depends.mender", "it depends on artifact_name"),
        ("module.mender", "of the type \"app\""),
        ("cut.mender", "it ends within its data/0000.tar"),
        ("flipped.mender", "os.ext4 does not match its manifest"),
        ("huge.mender", "over the limit of 32 GiB"),
        ("outside.mender", "leads outside"),
        ("wordy.mender", "over the limit of 1 MiB"),
        ("crypt.raucb", "an encrypted RAUC bundle"),
        ("hook.raucb", "it has [hooks]"),
        ("cut.raucb", "is truncated"),
        ("unsigned.raucb", "has lost its end"),
        ("flipped.raucb", "the file is damaged"),
    ] {
        let refusal = add(&bed, file).await.failure();
        assert!(refusal.replace(file, "").contains(says), "{file}: {refusal}");
    }
    let bare = plugin(&bed, "catalog add catalog.yaml good.raucb --url https://example.com/").await;
    assert!(bare.failure().contains("give --out-dir DIR"));
    assert!(["catalog.yaml", "www"].iter().all(|name| !bed.directory().join(name).exists()));
}
