//! What may be overwritten in the idle slot, tried on what the real tools make.

use std::fs;

use osupgrade_boot::{Host, SlotDevices, inspect_idle_content};
use osupgrade_testbed::process::scratch;
use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::tool;
use serde_json::json;

/// The message about slot b, once `script` has filled it. Slot a runs, and both have 64 MiB.
fn objection(script: &str) -> Option<String> {
    let root = scratch();
    let prepare = "mkdir -p proc/sys/kernel/random system/usr/lib data/postgres
        echo boot >proc/sys/kernel/random/boot_id; echo osupgrade.slot=a >proc/cmdline
        echo ID=debian >system/usr/lib/os-release; echo rows >data/postgres/table
        truncate -s 64M a b";
    run(tool("sh").args(["-ec", &format!("{prepare}\n{script}")]).current_dir(&root)).unwrap();
    let before = fs::metadata(root.path().join("b")).unwrap().modified().unwrap();
    let config = serde_json::from_value(json!({"a": {"root": "/a"}, "b": {"root": "/b"}})).unwrap();
    let slots = SlotDevices::find(&Host::new(root.path()), &config).unwrap();

    let finding = inspect_idle_content(&slots).unwrap();

    assert_eq!(fs::metadata(root.path().join("b")).unwrap().modified().unwrap(), before);
    finding.map(|finding| finding.message)
}

#[test]
fn a_slot_that_is_blank_empty_half_written_or_a_system_needs_no_consent() {
    for script in [
        "",
        "yes | head -c 1M | dd of=b conv=notrunc",
        "mke2fs -q -t ext4 b",
        "mkfs.vfat -F 16 b",
        "mkfs.vfat -F 32 b",
        "mke2fs -q -t ext4 -d system b",
        "mke2fs -q -t ext2 -d system b",
        "mke2fs -q -t ext4 -d data b; dd if=/dev/zero of=b bs=128k count=1 conv=notrunc",
        "printf hsqs | dd of=b conv=notrunc",
        // We cannot read the files of this one, but it is like the running slot.
        "for slot in a b; do mke2fs -q -t ext4 -O inline_data -d system $slot; done",
    ] {
        assert_eq!(objection(script), None, "{script}");
    }
}

#[test]
fn anything_that_is_plainly_not_a_system_is_named() {
    for (script, named) in [
        ("mke2fs -q -t ext4 -d system a; mke2fs -q -t ext4 -d data b", "with /postgres"),
        ("mke2fs -q -t ext4 -O inline_data -d data b", "an ext4 file system"),
        ("mkfs.vfat -F 16 b; mcopy -i b data/postgres/table ::", "a FAT file system"),
        ("mkfs.vfat -F 32 b; mcopy -i b data/postgres/table ::", "a FAT file system"),
        ("echo , | sfdisk --quiet --no-tell-kernel --label gpt b", "a partition table"),
        ("echo , | sfdisk --quiet --no-tell-kernel --label dos b", "a partition table"),
        ("tar -c data | dd of=b conv=notrunc", "a tar archive"),
        ("printf 'LUKS\\272\\276' | dd of=b conv=notrunc", "LUKS"),
        ("echo bluestore block device | dd of=b conv=notrunc", "Ceph"),
    ] {
        let message = objection(script).unwrap_or_default();
        assert!(message.contains(named) && message.contains("slots.b.root"), "{script}: {message}");
    }
}
