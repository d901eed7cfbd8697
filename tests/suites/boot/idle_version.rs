//! Reading the version in the idle slot, tried on what the real tools make.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use osupgrade_boot::{Host, Slot, SlotDevices, idle_version, inspect_idle_content};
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

    slots.check_idle(Slot::B).expect("the slot is not left mounted");
    assert!(fs::read(root.join("b")).unwrap() == before, "the slot was written");
    version
}

#[test]
fn the_version_is_read_from_an_ext4_or_the_reason_is_given() {
    // As a power cut leaves a root that was mounted read-write.
    let unclean = "debugfs -w -R 'feature needs_recovery' b";
    let only_usr = "mv system/usr/lib system; mv system/lib/version system/lib/os-release";
    for (before, kind, after, expected) in [
        ("", "ext4", "", Ok("v0.9.0")),
        ("", "ext4", unclean, Ok("v0.9.0")),
        ("", "ext4 -O ^64bit", unclean, Ok("v0.9.0")),
        ("", "ext3", unclean, Ok("v0.9.0")),
        (only_usr, "ext2", "", Ok("v0.9.0")),
        ("echo ID=debian >system/usr/lib/version", "ext4", "", Err("has no IMAGE_VERSION")),
        ("rm system/usr/lib/version", "ext4", "", Err("it has none")),
        (
            "",
            "ext4 -O metadata_csum",
            "echo x | dd of=b bs=1 seek=1144 conv=notrunc",
            Err("checksum"),
        ),
        ("", "ext4", "dd if=/dev/zero of=b bs=128k count=1 conv=notrunc", Err("holds no ext4")),
    ] {
        let make = format!("mke2fs -q -t {kind} -d system b 8M");
        let root = scratch();
        shell(root.path(), &[PREPARE, before, &make, after].join("\n"));
        match (version_in(root.path(), "/b"), expected) {
            (Err(message), Err(part)) => assert!(message.contains(part), "{message}"),
            (found, expected) => assert_eq!(found.as_deref().map_err(|e| &**e), expected),
        }
    }
}

#[test]
fn a_system_that_was_not_unmounted_cleanly_is_no_foreign_data() {
    for (files, is_foreign) in [("system", false), ("system/etc", true)] {
        let root = scratch();
        let make = format!("mke2fs -q -t ext3 -d {files} b 9M");
        shell(
            root.path(),
            &[PREPARE, &make, "debugfs -w -R 'feature needs_recovery' b"].join("\n"),
        );
        let config = serde_json::from_value(json!({"a": {"root": "/a"}, "b": {"root": "/b"}}));
        let slots = SlotDevices::find(&Host::new(root.path()), &config.unwrap()).unwrap();

        assert_eq!(inspect_idle_content(&slots).unwrap().is_some(), is_foreign, "{files}");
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
