//! Publishing, which needs no cluster.

use std::fs;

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

    async fn catalog(&self, args: &str) -> Output {
        let mut plugin =
            Command::new(blocking(|| tools::binary("kubectl-osupgrade")).await.unwrap());
        plugin.arg("catalog");
        run(plugin, self.0.path(), args).await
    }
}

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
    url: https://images.example.com/os/node.img.zst
    checksum: sha256:{checksum}
    size: 2097152
    minVersion: "1.0"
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
async fn the_version_is_read_from_a_squashfs() {
    let desk = Desk::new();
    desk.write("root/usr/lib/os-release", "BUILD_ID=\"20261201.1\"\n");
    let squashfs =
        blocking(|| Debian::unpack_with_dependencies(&["squashfs-tools"])).await.unwrap();
    run(squashfs.command("usr/bin/mksquashfs"), desk.0.path(), "root node.img").await.success();

    let mut plugin = Command::new(tools::binary("kubectl-osupgrade").unwrap());
    plugin.env("PATH", squashfs.path("usr/bin"));
    plugin.envs(squashfs.command("").get_envs().map(|(name, value)| (name, value.unwrap())));
    let add = format!("catalog add catalog.yaml node.img {URL} --version-key BUILD_ID");
    assert_says(&run(plugin, desk.0.path(), &add).await.success(), "now has 20261201.1");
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
        ("v2.img --signature catalog.yaml", "holds no ECDSA P-256 signature"),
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
