//! mkosi's split output, as small files of the same shape. The hash trees are veritysetup's.

use std::fs;
use std::process::Command;

use osupgrade_testbed::process::blocking;
use osupgrade_testbed::tools::Debian;

use super::bundles::{get, plugin, put};
use super::*;

/// The start of a 64-bit program for ARM.
const PROGRAM: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\xb7\0\x01\0\0\0";

/// The paths of one build's files, in the bed's directory.
struct Build {
    root_hash: String,
    uki: String,
    data: String,
    tree: String,
    signature: String,
}

fn os_release(version: &str) -> String {
    format!("IMAGE_ID=\"node\"\nIMAGE_VERSION=\"{version}\"\n")
}

/// A PE file with the sections of a unified kernel image, and no code.
fn uki(command_line: &str, version: &str) -> Vec<u8> {
    let os_release = os_release(version);
    let sections = [(".osrel", &*os_release), (".cmdline", command_line), (".linux", "kernel")];
    let mut file = vec![0; 512 * (1 + sections.len())];
    let mut set = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    set(0, b"MZ");
    set(60, &[64]);
    // For arm64, with three sections, and the shortest optional header of PE32+.
    set(64, b"PE\0\0\x64\xaa\x03");
    set(84, &[112, 0, 0, 0, 0x0b, 0x02]);
    for (number, (name, content)) in sections.into_iter().enumerate() {
        let (header, offset) = (200 + 40 * number, 512 * (1 + number));
        set(header, name.as_bytes());
        let fields = [content.len(), offset, 512, offset].map(|field| (field as u32).to_le_bytes());
        set(header + 8, fields.as_flattened());
        set(offset, content.as_bytes());
    }
    file
}

async fn tool(bed: &Bed, mut command: Command, args: &str) -> String {
    command.current_dir(bed.directory()).args(args.split(' '));
    Output::of(command, "").await.success()
}

/// Builds a version into the directory `in`, with `SplitName=%t.%U`. Each build has new UUIDs.
async fn build(bed: &Bed, version: &str) -> Build {
    for (path, content) in
        [("lib/os-release", os_release(version).as_bytes()), ("bin/env", PROGRAM)]
    {
        let path = bed.directory().join("usr").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    put(bed, "data", "");
    put(bed, "tree", "");
    let mke2fs = blocking(|| tools::E2FSPROGS.command("mke2fs")).await.unwrap();
    tool(bed, mke2fs, "-q -t ext4 -I 256 -O ^has_journal -d usr data 1M").await;
    let debian = blocking(|| Debian::unpack_with_dependencies(&["cryptsetup-bin"])).await.unwrap();
    tool(bed, debian.command("sbin/veritysetup"), "format data tree --root-hash-file hash").await;
    let root_hash = String::from_utf8(get(bed, "hash")).unwrap();

    let name = |kind, uuid: &str| format!("in/node_{version}.usr-arm64{kind}.{uuid}.raw");
    let files = Build {
        uki: format!("in/node_{version}.efi"),
        data: name("", &root_hash[..32]),
        tree: name("-verity", &root_hash[32..]),
        signature: name("-verity-sig", &format!("{:032x}", fastrand::u128(..))),
        root_hash: root_hash.clone(),
    };
    let mut signature =
        json!({"rootHash": root_hash, "signature": "MIIB"}).to_string().into_bytes();
    signature.resize(16 << 10, 0);
    put(bed, &files.uki, uki(&format!("usrhash={root_hash} root=PARTLABEL=state"), version));
    put(bed, &files.data, get(bed, "data"));
    put(bed, &files.tree, get(bed, "tree"));
    put(bed, &files.signature, signature);
    files
}

async fn add(bed: &Bed, args: &str) -> Output {
    let _ = fs::remove_file(bed.directory().join("c.json"));
    plugin(bed, &format!("catalog add c.json {args} --url https://example.com/os")).await
}

/// The entry that is in the catalog afterwards.
async fn added(bed: &Bed, args: &str) -> Value {
    add(bed, args).await.success();
    plugin(bed, "catalog check c.json --strict").await.success();
    serde_json::from_slice::<Value>(&get(bed, "c.json")).unwrap()["images"][0].take()
}

#[tokio::test]
async fn a_uki_brings_the_partitions_of_its_own_build_with_their_uuids_and_labels() {
    let bed = Bed::new().await;
    let (old, _stale, new) =
        (build(&bed, "1").await, build(&bed, "1.1").await, build(&bed, "1.1").await);
    let as_built = added(&bed, &new.uki).await;
    let packed = added(&bed, &format!("{} --from {} --out-dir www", new.uki, old.uki)).await;

    for (name, file, uuid, label) in [
        ("uki", &new.uki, None, None),
        ("usr", &new.data, Some(&new.root_hash[..32]), Some("node_1.1")),
        ("usr-verity", &new.tree, Some(&new.root_hash[32..]), Some("node_1.1_verity")),
        ("usr-verity-sig", &new.signature, None, Some("node_1.1_verity_sig")),
    ] {
        for part in [&as_built["parts"][name], &packed["parts"][name]] {
            let its_uuid = part["partUUID"].as_str().map(|uuid| uuid.replace('-', ""));
            assert_eq!((its_uuid.as_deref(), part["partLabel"].as_str()), (uuid, label), "{name}");
            assert_eq!(part["size"], get(&bed, file).len(), "{name}");
        }
        assert_eq!(as_built["parts"][name]["url"], file.replace("in/", "https://example.com/os/"));
        let url = packed["parts"][name]["url"].as_str().unwrap();
        let file_of_url = get(&bed, &url.replace("https://example.com/os", "www"));
        assert!(zstd::decode_all(&file_of_url[..]).unwrap() == get(&bed, file), "{name}");
    }
    assert_eq!((&packed["version"], &packed["arch"]), (&json!("1.1"), &json!("arm64")));
    let written = fs::read_dir(bed.directory().join("www")).unwrap();
    assert_eq!(written.count(), 4 * 2, "an image and an index for each part");

    let Build { uki, data, tree, signature, .. } = &new;
    let by_hand = format!("--part uki={uki} --part usr={data} --part usr-verity={tree}");
    assert_eq!(
        added(&bed, &format!("{by_hand} --part usr-verity-sig={signature}")).await,
        as_built
    );
}

#[tokio::test]
async fn a_root_is_found_in_compressed_files_that_have_no_uuid_in_their_names() {
    let bed = Bed::new().await;
    let Build { root_hash, data, tree, .. } = build(&bed, "1").await;
    for (name, content) in [
        ("efi.zst", uki(&format!("roothash={root_hash}"), "1")),
        ("root-arm64.raw.zst", get(&bed, &data)),
        ("root-arm64-verity.raw.zst", get(&bed, &tree)),
    ] {
        put(&bed, &format!("os.{name}"), zstd::encode_all(&content[..], 1).unwrap());
    }
    let parts = added(&bed, "os.efi.zst --version 1").await["parts"].take();
    assert_eq!(Vec::from_iter(parts.as_object().unwrap().keys()), ["root", "root-verity", "uki"]);
    assert_eq!((&parts["root"]["size"], &parts["uki"]["size"]), (&json!(1 << 20), &json!(2048)));
    assert_eq!(parts["root"]["partUUID"].as_str().unwrap().replace('-', ""), root_hash[..32]);
}

#[tokio::test]
async fn files_that_would_not_boot_together_are_refused() {
    let bed = Bed::new().await;
    let (stale, new) = (build(&bed, "1").await, build(&bed, "1").await);
    let line = format!("usrhash={}", new.root_hash);
    put(&bed, "alone.efi", uki(&line, "1"));
    put(&bed, "later.efi", uki(&line, "2"));
    put(&bed, "untied.efi", uki("root=/dev/sda2", "1"));
    put(&bed, "cut.tree", &get(&bed, &new.tree)[..12 << 10]);
    let (ours, data, tree) = (&new.uki, &new.data, &new.tree);
    let partitions = format!("--part usr={data} --part usr-verity={tree}");

    for (args, says) in [
        ("alone.efi".to_owned(), "its part usr is missing"),
        ("untied.efi".to_owned(), "cannot be tied to a slot; build it with"),
        (format!("--part uki=untied.efi {partitions}"), "cannot be tied to a slot"),
        (format!("later.efi {partitions}"), "IMAGE_VERSION is 2, but the system's is 1"),
        (format!("--part uki={ours} --part usr={data}"), "give --part usr-verity=FILE"),
        (format!("{ours} --part usr={}", stale.data), "is not the data of the hash tree"),
        (format!("{ours} --part usr-verity={}", stale.tree), "is not the hash tree of"),
        (format!("{ours} --part usr-verity-sig={}", stale.signature), "does not sign"),
        (format!("{ours} --part usr-verity=cut.tree"), "was cut short"),
        (format!("--part root={ours} --version 1"), "an EFI program"),
        (format!("{tree} --version 1"), "a dm-verity hash tree"),
        (format!("--part uki={data} {partitions}"), "not a unified kernel image"),
    ] {
        let refusal = add(&bed, &format!("{args} --out-dir www")).await.failure();
        assert!(refusal.contains(says), "{args}: {refusal}");
    }
    assert!(["c.json", "www"].iter().all(|name| !bed.directory().join(name).exists()));
}
