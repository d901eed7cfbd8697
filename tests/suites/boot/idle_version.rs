//! Reading the version in the idle slot, tried on what the real tools make.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use osupgrade_boot::{Host, Slot, SlotDevices, idle_version};
use osupgrade_testbed::process::{Cleanup, scratch};
use osupgrade_testbed::tools::{Debian, run};
use osupgrade_testbed::vm::tool;
use serde_json::json;

/// A host that runs slot a, and the files of a system whose os-release is an absolute link.
const PREPARE: &str = "mkdir -p proc/sys/kernel/random system/usr/lib system/etc
    echo boot >proc/sys/kernel/random/boot_id; echo osupgrade.slot=a >proc/cmdline
    yes '# This makes the file worth compressing.' | head -300 >system/usr/lib/version
    printf 'IMAGE_VERSION=\"v0.9.0\"\\r\\n' >>system/usr/lib/version
    ln -s /usr/lib/version system/etc/os-release
    truncate -s 8M a";

fn shell(root: &Path, script: &str) {
    run(tool("sh").args(["-ec", script]).current_dir(root)).unwrap();
}

/// The version in `slot`, whose bytes are in the file `b`, which must not change.
fn version_in(root: &Path, slot: &str) -> Result<String, String> {
    let config = serde_json::from_value(json!({"a": {"root": "/a"}, "b": {"root": slot}})).unwrap();
    let slots = SlotDevices::find(&Host::new(root), &config).unwrap();
    let before = fs::read(root.join("b")).unwrap();

    let version = idle_version(&slots, "IMAGE_VERSION").map_err(|error| error.to_string());

    slots.open_idle(Slot::B).expect("the slot is not left mounted");
    assert!(fs::read(root.join("b")).unwrap() == before, "the slot was written");
    version
}

#[test]
fn the_version_is_read_from_an_ext4_or_the_reason_is_given() {
    let make = "mke2fs -q -t ext4 -d system b 8M";
    for (before, after, expected) in [
        ("", "", Ok("v0.9.0")),
        // As a power cut leaves a root that was mounted read-write.
        ("", "debugfs -w -R 'feature needs_recovery' b", Ok("v0.9.0")),
        ("mv system/usr/lib system; mv system/lib/version system/lib/os-release", "", Ok("v0.9.0")),
        ("echo ID=debian >system/usr/lib/version", "", Err("has no IMAGE_VERSION")),
        ("rm system/usr/lib/version", "", Err("it has none")),
        ("", "dd if=/dev/zero of=b bs=128k count=1 conv=notrunc", Err("holds no ext4")),
    ] {
        let root = scratch();
        shell(root.path(), &[PREPARE, before, make, after].join("\n"));
        match (version_in(root.path(), "/b"), expected) {
            (Err(message), Err(part)) => assert!(message.contains(part), "{message}"),
            (found, expected) => assert_eq!(found.as_deref().map_err(|e| &**e), expected),
        }
    }
}

#[test]
#[ignore = "needs root; cargo xtask test runs it as root"]
fn needs_root_to_read_the_version_from_a_squashfs_and_an_erofs() {
    let debian = Debian::unpack_with_dependencies(&["squashfs-tools", "erofs-utils"]).unwrap();
    for (program, args) in [("mksquashfs", "system b"), ("mkfs.erofs", "b system")] {
        let root = scratch();
        shell(root.path(), PREPARE);
        let mut make = debian.command(&format!("usr/bin/{program}"));
        run(make.args(args.split(' ')).current_dir(&root)).unwrap();
        let device =
            run(Command::new("losetup").args(["--find", "--show", "b"]).current_dir(&root));
        let device = device.unwrap().trim().to_owned();
        let _detach = Cleanup::new(r#"losetup --detach "$1""#, [&device]);
        shell(root.path(), &format!("cp -a {device} device"));
        symlink("/device", root.path().join("slot")).unwrap();

        assert_eq!(version_in(root.path(), "/slot").as_deref(), Ok("v0.9.0"), "{program}");
    }
}
