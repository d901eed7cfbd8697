//! Publishing, which needs no cluster.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use osupgrade_testbed::process::{blocking, scratch};
use osupgrade_testbed::tools::Debian;
use serde_json::Value;
use tempfile::TempDir;

use super::*;

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(scratch())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    async fn command(&self) -> Command {
        let mut plugin =
            Command::new(blocking(|| tools::binary("kubectl-osupgrade")).await.unwrap());
        plugin.current_dir(self.0.path()).env("TMPDIR", self.0.path());
        plugin
    }

    async fn plugin(&self, args: &str) -> Output {
        run(self.command().await, self.0.path(), args).await
    }

    async fn catalog(&self, args: &str) -> Output {
        self.plugin(&format!("catalog {args}")).await
    }

    /// Makes an ext4 image of the directory `root`.
    async fn make_ext4(&self, name: &str) {
        let mke2fs = blocking(|| tools::E2FSPROGS.command("mke2fs")).await.unwrap();
        run(mke2fs, self.0.path(), &format!("-q -t ext4 -I 256 -d root {name} 4M")).await.success();
    }
}

/// A catalog of entries that each have a URL and a checksum of their own.
fn listing(entries: &[&str]) -> String {
    let line = |(i, entry): (usize, &&str)| {
        format!(
            "- {{{entry}, url: 'https://example.com/{i}', checksum: {}}}\n",
            format!("{i}").repeat(64)
        )
    };
    format!("images:\n{}", entries.iter().enumerate().map(line).collect::<String>())
}

/// The start of a 64-bit program for ARM.
const ARM64_PROGRAM: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\xb7\0\x01\0\0\0";

const URL: &str = "--url https://images.example.com/os/";

#[tokio::test]
async fn an_image_is_added_with_its_checksum_size_and_version_and_the_rest_is_kept() {
    let desk = Desk::new();
    let file = zstd::encode_all(&Image::new("1.10").bytes()[..], 1).unwrap();
    desk.write("node.img.zst", &file);
    let checksum = tools::sha256(&file);
    let old =
        format!("  # The first.\n  - {{version: 1.0, url: 'oci://r/os', checksum: {checksum}}}\n");
    desk.write("catalog.yaml", format!("# Ours.\nimages:\n{old}"));

    let add = format!("add catalog.yaml node.img.zst {URL} --arch x86_64 --min-version 1.0");
    assert_says(&desk.catalog(&add).await.success(), "now has 1.10 for amd64");
    assert_says(&desk.catalog(&add).await.success(), "already has");

    let new = format!(
        r#"  - version: "1.10"
    arch: amd64
    minVersion: "1.0"
    url: https://images.example.com/os/node.img.zst
    checksum: sha256:{checksum}
    size: 2097152
"#
    );
    assert_eq!(desk.read("catalog.yaml"), format!("# Ours.\nimages:\n{new}{old}"));
    assert_says(&desk.catalog("check catalog.yaml").await.success(), "2 images of 2 versions");
}

#[tokio::test]
async fn jobs_that_add_at_once_lose_nothing_and_json_stays_json() {
    let desk = Desk::new();
    desk.write("node.img", Image::new("v2").bytes());
    let add = async |arch| {
        desk.catalog(&format!("add c.json node.img {URL} --arch {arch}")).await.success()
    };
    futures::future::join_all(["amd64", "arm64", "arm", "riscv64"].map(add)).await;

    let catalog: Value = serde_json::from_str(&desk.read("c.json")).unwrap();
    assert_eq!(catalog["images"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn the_version_is_read_from_a_squashfs_and_one_that_cannot_be_read_is_refused() {
    let desk = Desk::new();
    desk.write("root/usr/lib/os-release", "BUILD_ID=\"20261201.1\"\n");
    let squashfs =
        blocking(|| Debian::unpack_with_dependencies(&["squashfs-tools"])).await.unwrap();
    run(squashfs.command("usr/bin/mksquashfs"), desk.0.path(), "root node.img").await.success();

    let add = async |more| {
        let plugin = squashfs.command_for(&tools::binary("kubectl-osupgrade").unwrap());
        let add = format!("catalog add catalog.yaml node.img {URL} --version-key BUILD_ID{more}");
        run(plugin, desk.0.path(), &add).await
    };
    assert_says(&add("").await.success(), "now has 20261201.1");

    // The superblock now names a compressor that no `unsquashfs` has.
    let mut image = std::fs::read(desk.0.path().join("node.img")).unwrap();
    image[20] = 99;
    desk.write("node.img", image);
    assert_says(&add(" --version 20261202.1").await.failure(), "unsquashfs cannot read it");

    // Its messages may be more than a pipe holds.
    desk.write(
        "bin/unsquashfs",
        "#!/bin/sh\nprintf 'bad block %s\\n' $(/usr/bin/seq 20000) >&2; exit 1",
    );
    let bin = desk.0.path().join("bin");
    fs::set_permissions(bin.join("unsquashfs"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut plugin = desk.command().await;
    plugin.env("PATH", bin);
    let add = format!("catalog add catalog.yaml node.img {URL} --version 20261202.1");
    let refusal = run(plugin, desk.0.path(), &add).await.failure();
    assert_says(&refusal, "bad block 1; bad block 2");
    assert!(refusal.len() < 2000, "{refusal}");
}

#[tokio::test]
async fn what_a_node_would_refuse_is_not_added() {
    let desk = Desk::new();
    desk.write("v2.img", Image::new("v2").bytes());
    desk.write("rebuilt.img", Image::new("v2").with_guard().bytes());
    desk.write("opaque.img", [1; 4096]);
    desk.write("disk.img", [&[0; 512][..], b"EFI PART"].concat());
    desk.catalog(&format!("add catalog.yaml v2.img {URL}")).await.success();
    let before = desk.read("catalog.yaml");

    for (args, words) in [
        ("rebuilt.img", "another entry of v2"),
        ("v2.img --version v3", "IMAGE_VERSION is v2, not v3"),
        ("v2.img --arch arm --min-version v9", "must be older"),
        ("v2.img --signature catalog.yaml", "holds no ECDSA or RSA signature"),
        ("opaque.img", "give --version"),
        ("disk.img --version v3", "whole-disk image"),
        ("missing.img", "cannot read missing.img"),
    ] {
        assert_says(
            &desk.catalog(&format!("add catalog.yaml {args} {URL}")).await.failure(),
            words,
        );
        assert_eq!(desk.read("catalog.yaml"), before);
    }
}

#[tokio::test]
async fn check_fails_on_errors_and_on_warnings_if_strict() {
    let desk = Desk::new();
    let valid =
        format!("images:\n- {{version: v1, url: 'oci://r/os', checksum: {}}}\n", "a".repeat(64));
    desk.write("later.yaml", format!("{valid}mirrors: []"));
    desk.write("dangling.yaml", format!("{valid}channels: {{stable: v2}}"));
    desk.write("broken.yaml", valid.replace("aaaa}", "}"));

    let lenient = desk.catalog("check later.yaml").await;
    assert_says(&lenient.stderr, "warning: later.yaml: line 3: mirrors: unknown field");
    lenient.success();
    assert_eq!(desk.catalog("check later.yaml --strict").await.code, Some(1));
    assert_says(&desk.catalog("check dangling.yaml").await.failure(), "channel stable");

    let broken = desk.catalog("check broken.yaml -o json").await;
    let report: Value = serde_json::from_str(&broken.stdout).unwrap();
    assert_says(report["errors"][0].as_str().unwrap(), "line 2: images[0].checksum");
    assert_eq!(broken.code, Some(1));
}

#[tokio::test]
async fn an_image_of_any_known_file_system_is_refused_once_it_is_cut() {
    let desk = Desk::new();
    desk.write("root/etc/os-release", "IMAGE_VERSION=v2\n");
    desk.write("root/payload", Image::new("v2").bytes());
    desk.write("ext4", Image::new("v2").bytes());
    const PACKAGES: &[&str] =
        &["squashfs-tools", "erofs-utils", "xfsprogs", "btrfs-progs", "f2fs-tools", "dosfstools"];
    let debian = blocking(|| Debian::unpack_with_dependencies(PACKAGES)).await.unwrap();
    for (name, mib, make) in [
        ("ext4", 0, ""),
        ("SquashFS", 0, "usr/bin/mksquashfs root SquashFS -nopad"),
        ("EROFS", 0, "usr/bin/mkfs.erofs EROFS root"),
        ("XFS", 300, "sbin/mkfs.xfs XFS"),
        ("Btrfs", 16, "sbin/mkfs.btrfs --mixed Btrfs"),
        ("F2FS", 64, "sbin/mkfs.f2fs F2FS"),
        ("FAT", 2, "sbin/mkfs.fat FAT"),
    ] {
        let path = desk.0.path().join(name);
        if mib > 0 {
            fs::File::create(&path).unwrap().set_len(mib << 20).unwrap();
        }
        if let Some((program, args)) = make.split_once(' ') {
            run(debian.command(program), desk.0.path(), args).await.success();
        }
        let file = fs::File::options().write(true).open(&path).unwrap();
        let whole = file.metadata().unwrap().len();
        file.set_len(whole / 2).unwrap();
        let said = desk.catalog(&format!("add c.yaml {name} --version v2 {URL}")).await.failure();
        assert_says(&said, &format!("its {name} file system has {whole} bytes"));
    }

    desk.write("cut.zst", zstd::encode_all(&Image::new("v2").bytes()[..1 << 20], 1).unwrap());
    let pack = "image pack cut.zst --version v2 --out-dir out --base-url https://example.com";
    assert_says(&desk.plugin(pack).await.failure(), "the image is truncated");
}

#[tokio::test]
async fn an_image_is_published_for_the_cpu_of_its_programs_and_no_other() {
    let desk = Desk::new();
    desk.write("root/etc/os-release", "IMAGE_VERSION=v2\n");
    desk.write("root/sbin/init", "#!/bin/sh\n");
    desk.write("root/bin/busybox", ARM64_PROGRAM);
    desk.make_ext4("os.img").await;
    let add = format!("catalog add c.yaml os.img {URL}");
    let pack = "image pack os.img --out-dir out --base-url https://example.com";

    for command in [&add, pack] {
        let said = desk.plugin(&format!("{command} --arch amd64")).await.failure();
        assert_says(&said, "programs are for arm64, not amd64");
        let said = desk.plugin(&format!("{command} --arch arm46")).await.failure();
        assert_says(&said, "no node has this architecture");
    }
    let said = desk.plugin(&format!("{add} --variant gpu --variant nic")).await.success();
    assert_says(&said, "now has v2 for arm64 (variant gpu, nic)");
    let entry = desk.plugin(&format!("{pack} --arch aarch64 --variant gpu")).await.success();
    assert_says(&entry, "version: v2\narch: arm64\nvariant: gpu\n");
}

#[tokio::test]
async fn one_url_with_two_checksums_is_refused_but_in_a_registry() {
    let desk = Desk::new();
    desk.write("v1.img", Image::new("v1").bytes());
    desk.write("v2.img", Image::new("v2").bytes());
    let latest = "--url https://me:secret@example.com/latest.img";
    let added = desk.catalog(&format!("add c.yaml v1.img {latest} -o json")).await.success();
    let said = desk.catalog(&format!("add c.yaml v2.img {latest}")).await.failure();
    assert_says(&said, "https://example.com/latest.img is also the URL of v1");
    assert!(!(added + &said).contains("secret"));

    let shared = listing(&["version: 1", "version: 2"]).replace("com/1", "com/0");
    desk.write("c.yaml", &shared);
    assert_says(&desk.catalog("check c.yaml").await.failure(), "is also the URL of 2");
    desk.write("c.yaml", shared.replace("https://", "oci://"));
    desk.catalog("check c.yaml").await.success();
}

#[tokio::test]
async fn check_finds_an_unknown_architecture_a_lost_platform_and_a_missing_hop() {
    let desk = Desk::new();
    desk.write("c.yaml", listing(&["version: 1, arch: arm46"]));
    assert_says(&desk.catalog("check c.yaml").await.failure(), "1 for arm46: no node has this");

    let entries = listing(&[
        "version: 1, arch: amd64",
        "version: 2, arch: amd64, minVersion: 1",
        "version: 2, arch: arm64",
        "version: 3, arch: amd64, minVersion: 1",
    ]);
    desk.write("c.yaml", format!("channels: {{stable: 2}}\n{entries}"));
    desk.catalog("check c.yaml --strict").await.success();
    desk.write("c.yaml", format!("channels: {{stable: 3}}\nblocked: [1]\n{entries}"));
    let said = desk.catalog("check c.yaml --strict").await.failure();
    assert_says(&said, "channel stable: 3 has no image for arm64, which 2 had");
    assert_says(&said, "2 for amd64: it needs at least 1, and no image is left");
    assert_says(&said, "has 2 problems");

    let said = desk.catalog("check https://me:secret@127.0.0.1/c.yaml").await.failure();
    assert!(said.contains("is a URL") && !said.contains("secret"), "{said}");
}

#[tokio::test]
async fn a_release_is_promoted_blocked_and_removed() {
    let desk = Desk::new();
    desk.write("v1.img", Image::new("v1").bytes());
    desk.write("v2.img", Image::new("v2").bytes());
    let pack = "image pack v2.img --from v1.img --out-dir . --base-url https://example.com -o json";
    let entry: Value = serde_json::from_str(&desk.plugin(pack).await.success()).unwrap();
    let first = listing(&["version: v1"]);
    desk.write("c.yaml", format!("{first}# The second.\n- {entry}\n"));

    assert_says(&desk.catalog("promote c.yaml stable v2").await.success(), "new channel stable");
    assert_says(&desk.catalog("block c.yaml v2").await.success(), "now blocks v2");
    for (args, words) in [
        ("block c.yaml v22", "no version v22; it has v2, v1"),
        ("promote c.yaml beta v2", "blocks v2"),
        ("remove c.yaml v2", "channel stable is at v2"),
        ("block typo.yaml v2", "cannot read"),
    ] {
        assert_says(&desk.catalog(args).await.failure(), words);
    }
    desk.catalog("promote c.yaml stable v1").await.success();
    let removed = desk.catalog("remove c.yaml v2").await.success();

    assert_eq!(desk.read("c.yaml"), format!("blocked: [v2]\nchannels: {{stable: v1}}\n{first}"));
    let mut unused: Vec<_> = removed.lines().skip(1).collect();
    unused.sort_by_key(|url| url.rsplit('.').next());
    assert_eq!(unused, [&entry["index"]["url"], &entry["url"]]);
}

#[tokio::test]
async fn the_patch_files_of_format_1_are_listed_as_unused_too() {
    let desk = Desk::new();
    let index =
        include_bytes!("../../../crates/image/tests/staging/delta/format-1/v2-14a0c84a67b4.index");
    desk.write("v2.index", index);
    let (url, checksum) = ("https://example.com/v2.index", osupgrade_testbed::tools::sha256(index));
    let entry = format!("version: 2, index: {{url: '{url}', checksum: '{checksum}'}}");
    desk.write("c.yaml", listing(&["version: 1", &entry]));
    let removed = desk.catalog("remove c.yaml 2").await.success();
    assert_says(&removed, "https://example.com/v2-e1196033b35d.patch");
}

#[tokio::test]
async fn a_file_that_another_entry_shares_is_not_listed_as_unused() {
    let desk = Desk::new();
    desk.write("c.yaml", listing(&["version: 1", "version: 2"]).replace("com/1", "com/0?sig=2"));
    assert_eq!(desk.catalog("remove c.yaml 1").await.success().trim(), "c.yaml no longer has 1");
}

#[tokio::test]
#[ignore = "needs root"]
async fn needs_root_an_edit_keeps_the_owner_and_the_mode() {
    let desk = Desk::new();
    desk.write("v2.img", Image::new("v2").bytes());
    desk.write("c.yaml", listing(&["version: v1"]));
    let path = desk.0.path().join("c.yaml");
    std::os::unix::fs::chown(&path, Some(33), Some(34)).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();

    desk.catalog(&format!("add c.yaml v2.img {URL}")).await.success();

    let about = path.metadata().unwrap();
    assert_eq!((about.uid(), about.gid(), about.mode() & 0o777), (33, 34, 0o640));
}

#[tokio::test]
async fn a_command_that_is_killed_leaves_no_temporary_file() {
    let desk = Desk::new();
    // 16 GiB once decoded, so that neither command ends by itself.
    desk.write("in/os.zst", zstd::encode_all(&vec![0; 16 << 20][..], 1).unwrap().repeat(1024));
    desk.write("in/v2.img", Image::new("v2").bytes());
    for args in [
        "catalog add c.yaml in/os.zst --url https://example.com/",
        "image pack in/v2.img --from in/os.zst --out-dir . --base-url https://example.com/",
    ] {
        let mut plugin = desk.command().await.args(args.split(' ')).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", plugin.id());
        let has_a_temporary_file = async || {
            let open = fs::read_dir(&descriptors).unwrap().flatten();
            let mut paths = open.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
            paths.any(|path| path.parent() == Some(desk.0.path()))
        };
        wait_until("the plugin to open a temporary file", has_a_temporary_file).await;
        plugin.kill().unwrap();
        plugin.wait().unwrap();

        let left = fs::read_dir(desk.0.path()).unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(Vec::from_iter(left), ["in"], "{args}");
    }
}

#[tokio::test]
async fn pack_names_what_is_wrong_with_its_input_and_leaves_nothing_behind() {
    let desk = Desk::new();
    desk.write("v2.img", Image::new("v2").bytes());
    let pack = "image pack v2.img --out-dir out --base-url";
    for (rest, words) in [
        ("images.example.com/os", "--base-url: expected a URL"),
        ("https://example.com --version v3", "IMAGE_VERSION is v2, not v3"),
        ("https://example.com --from v0.img", "cannot read v0.img: No such file"),
    ] {
        assert_says(&desk.plugin(&format!("{pack} {rest}")).await.failure(), words);
        assert!(!desk.0.path().join("out").exists());
    }

    let entry = desk.plugin(&format!("{pack} https://example.com/out -o json")).await.success();
    let entry: Value = serde_json::from_str(&entry).unwrap();
    let index = entry["index"]["url"].as_str().unwrap().replace("https://example.com/", "");
    let said = desk.catalog(&format!("add c.yaml v2.img {URL} --index {index}")).await.failure();
    assert_says(&said, "it is not the index of v2.img");
}

#[tokio::test]
async fn the_version_and_the_cpu_are_read_from_an_erofs() {
    let desk = Desk::new();
    desk.write("root/usr/lib/image-release", "IMAGE_VERSION=2.0.6+rev2\n");
    desk.write("root/usr/bin/busybox", ARM64_PROGRAM);
    // Absolute links mean the image's files, not those of the machine that reads it.
    let link = |to, at| std::os::unix::fs::symlink(to, desk.0.path().join(at)).unwrap();
    link("/usr/lib/image-release", "root/usr/lib/os-release");
    link("/usr/bin", "root/bin");
    let erofs = blocking(|| Debian::unpack_with_dependencies(&["erofs-utils"])).await.unwrap();
    run(erofs.command("usr/bin/mkfs.erofs"), desk.0.path(), "-zlz4 os root").await.success();
    let image = fs::read(desk.0.path().join("os")).unwrap();
    desk.write("os+rev2.zst", zstd::encode_all(&image[..], 1).unwrap());
    let add = async |args: &str, path| {
        let mut plugin = desk.command().await;
        plugin.envs(erofs.libraries());
        plugin.env("PATH", erofs.path(path));
        run(plugin, desk.0.path(), &format!("catalog add c.yaml {args} {URL}")).await
    };

    assert_says(&add("os --version v3", "usr/bin").await.failure(), "is 2.0.6+rev2, not v3");
    assert_says(&add("os --version v3", "none").await.failure(), "install erofs-utils");
    assert_says(&add("os+rev2.zst", "usr/bin").await.success(), "now has 2.0.6+rev2 for arm64");
    assert_says(&desk.read("c.yaml"), "https://images.example.com/os/os%2Brev2.zst");
    assert_eq!(fs::read_dir(desk.0.path()).unwrap().count(), 4, "a temporary file is left");
}

#[tokio::test]
async fn signatures_by_rsa_and_p384_keys_are_checked() {
    let desk = Desk::new();
    let image = Image::new("v2").bytes();
    desk.write("os", &image);
    desk.write("checksum", format!("sha256:{}", tools::sha256(&image)));
    desk.write("other", "another file");
    let debian = blocking(|| Debian::unpack_with_dependencies(&["openssl"])).await.unwrap();
    let openssl = async |args: &str| {
        let mut openssl = debian.command("usr/bin/openssl");
        openssl.env("OPENSSL_CONF", "/dev/null");
        run(openssl, desk.0.path(), args).await.success()
    };
    for (key, kind) in [
        ("rsa", "RSA -pkeyopt rsa_keygen_bits:3072"),
        ("weak", "RSA -pkeyopt rsa_keygen_bits:1024"),
        ("p384", "EC -pkeyopt ec_paramgen_curve:P-384"),
    ] {
        openssl(&format!("genpkey -out {key} -algorithm {kind}")).await;
        openssl(&format!("pkey -in {key} -pubout -out {key}.pub")).await;
    }
    let add = async |key: &str| {
        desk.write("c.yaml", "");
        desk.catalog(&format!("add c.yaml os {URL} --signature sig --key {key}.pub")).await
    };

    for (key, how, file) in [
        ("rsa", "-sha256", "os"),
        ("rsa", "-sha256 -sigopt rsa_padding_mode:pss", "os"),
        ("rsa", "-sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest", "os"),
        ("p384", "-sha256", "os"),
        ("p384", "-sha384", "checksum"),
    ] {
        openssl(&format!("dgst -sign {key} {how} -out sig {file}")).await;
        add(key).await.success();
        openssl(&format!("dgst -sign {key} {how} -out sig other")).await;
        assert_says(&add(key).await.failure(), "not made by a trusted key");
    }
    assert_says(&add("weak").await.failure(), "RSA of at least 2048 bits");
}

#[tokio::test]
async fn a_signal_ends_the_command_only_once_its_temporary_directory_is_gone() {
    let desk = Desk::new();
    desk.write("in/os", [&[0; 1024][..], b"\xe2\xe1\xf5\xe0", &[0; 1024]].concat());
    // This stands in for an extraction during which the job is cancelled.
    desk.write("in/fsck.erofs", "#!/bin/sh\nkill -TERM $PPID\n");
    let directory = desk.0.path().join("in");
    fs::set_permissions(directory.join("fsck.erofs"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut plugin = desk.command().await;
    plugin.env("PATH", directory);

    let add = format!("catalog add c.yaml in/os --version v2 {URL}");
    assert_eq!(run(plugin, desk.0.path(), &add).await.code, None);
    assert_eq!(fs::read_dir(desk.0.path()).unwrap().count(), 1);
}
