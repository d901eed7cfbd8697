use rustix::fs::makedev;

use super::{Identity, Slot, SlotDevices};
use crate::Error;
use crate::tests::{Scratch, assert_says};

fn find(scratch: &Scratch, b: &str) -> Result<SlotDevices, Error> {
    let config = serde_json::json!({"a": {"root": "/dev/a"}, "b": {"root": b}});
    SlotDevices::find(&scratch.host, &serde_json::from_value(config).unwrap())
}

/// Slots that pass for the partitions 4000:2 and 4000:3, since making real ones takes root.
fn partitions(scratch: &Scratch) -> SlotDevices {
    let mut slots = find(scratch, "/dev/b").unwrap();
    slots.partitions.a[0].identity = Identity::Device(makedev(4000, 2));
    slots.partitions.b[0].identity = Identity::Device(makedev(4000, 3));
    slots
}

#[test]
fn the_kernel_command_line_names_the_running_slot() {
    let scratch = Scratch::new();
    scratch.link("dev/disk/by-partuuid/0a1b-03", "../../b");
    scratch.link(r"dev/disk/by-partlabel/root\x20b", "../../b");
    for line in [
        "quiet osupgrade.slot=b\n",
        "rauc.slot=B root=/dev/mapper/root",
        "root=/dev/a root=/dev/b",
        "root=PARTUUID=0A1B-03",
        "root=\"PARTLABEL=root b\" ro",
        "roothash=00 systemd.verity_root_data=PARTUUID=0a1b-03",
        "note=\"x osupgrade.slot=a\" rauc.slot=B -- osupgrade.slot=a",
    ] {
        scratch.write("proc/cmdline", line);
        assert_eq!(find(&scratch, "/dev/b").unwrap().running(), Ok(Slot::B), "{line}");
    }
}

#[test]
fn the_command_line_may_use_a_configured_boot_name() {
    let scratch = Scratch::new();
    let named = |a: &str, b: &str| {
        let config = serde_json::json!({
            "a": {"root": "/dev/a", "bootName": a},
            "b": {"root": "/dev/b", "bootName": b},
        });
        SlotDevices::find(&scratch.host, &serde_json::from_value(config).unwrap())
    };
    for line in ["rauc.slot=system1", "osupgrade.slot=system1", "osupgrade.slot=b"] {
        scratch.write("proc/cmdline", line);
        assert_eq!(named("system0", "system1").unwrap().running(), Ok(Slot::B), "{line}");
    }
    assert_says(named("os", "OS"), &["both slots have the bootName os"]);
}

#[test]
fn a_partition_is_found_without_udev() {
    let scratch = Scratch::new();
    scratch.write("sys/dev/block/4000:3/uevent", "PARTN=3\nPARTNAME=rootfs_b\n");
    for line in ["root=PARTLABEL=rootfs_b", "root=4000:3"] {
        scratch.write("proc/cmdline", line);
        assert_eq!(partitions(&scratch).running(), Ok(Slot::B), "{line}");
    }
}

#[test]
fn what_both_slots_may_share_or_dispute_names_neither() {
    let scratch = Scratch::new();
    scratch.link("dev/disk/by-uuid/1234", "../../b");
    scratch.link("dev/disk/by-label/root", "../../b");
    for line in [
        "",
        "root=UUID=1234",
        "root=/dev/disk/by-uuid/1234",
        "root=LABEL=root",
        "rauc.slot=A root=/dev/b",
    ] {
        scratch.write("proc/cmdline", line);
        assert_says(find(&scratch, "/dev/b").unwrap().running(), &["cannot tell"]);
    }
}

#[test]
fn the_device_under_the_root_names_the_slot_unless_the_command_line_disputes_it() {
    let scratch = Scratch::new();
    scratch.write("sys/dev/block/4001:1/slaves/dm-0/dev", "4001:0\n");
    scratch.write("sys/dev/block/4001:0/slaves/data/dev", "4000:3\n");
    scratch.write("sys/dev/block/4001:0/slaves/hashes/dev", "4000:9\n");
    for mounts in [
        "1 0 4000:3 / / ro - ext4 /dev/root ro\n2 1 4000:2 / /mnt ro - ext4 /dev/a ro",
        "1 0 4001:1 / / ro shared:1 - erofs /dev/mapper/root ro",
        "2 1 4000:3 / /media/root\\040ro ro - squashfs /dev/root ro\n\
         1 0 0:20 / / rw - overlay overlay rw,lowerdir=/media/root\\040ro,upperdir=/u,workdir=/w",
    ] {
        scratch.write("proc/1/mountinfo", mounts);
        scratch.write("proc/cmdline", "root=LABEL=root");
        assert_eq!(partitions(&scratch).running(), Ok(Slot::B), "{mounts}");
        scratch.write("proc/cmdline", "osupgrade.slot=a");
        assert_says(partitions(&scratch).running(), &["started slot a, but / is on slot b"]);
    }
}

#[test]
fn an_overlay_whose_lower_directory_is_gone_leaves_it_to_the_command_line() {
    let scratch = Scratch::new();
    let mounts = "1 0 0:20 / / rw - overlay overlay rw,lowerdir=/mnt/lower\n\
                  2 1 4000:3 / /mnt ro - ext4 /dev/b ro";
    scratch.write("proc/1/mountinfo", mounts);
    assert_eq!(partitions(&scratch).running(), Ok(Slot::A));
}

#[test]
fn slots_must_exist_and_differ() {
    let scratch = Scratch::new();
    scratch.link("dev/alias", "/dev/a");
    assert_says(find(&scratch, "/dev/alias"), &["(/dev/a)", "(/dev/alias)", "the same"]);
    assert_says(find(&scratch, "/dev/typo"), &["slot b (/dev/typo)", "slots.b.root"]);
    assert_says(find(&scratch, "/dev"), &["not a block device"]);
}

#[test]
fn only_an_idle_slot_that_nothing_uses_can_be_written() {
    let scratch = Scratch::new();
    let slots = find(&scratch, "/dev/b").unwrap();
    slots.check_idle(Slot::B).unwrap();
    assert_says(slots.check_idle(Slot::A), &["slot a is running"]);
    scratch.write("sys/block/loop3/loop/backing_file", "/dev/b\n");
    assert_says(slots.check_idle(Slot::B), &["slot b (/dev/b)", "/dev/loop3"]);
}

#[test]
fn a_verity_device_under_usr_names_the_slot_whatever_the_root_is_on() {
    let scratch = Scratch::new();
    scratch.write("sys/dev/block/4001:0/slaves/data/dev", "4000:3\n");
    let mounts = "1 0 4000:8 / / rw - ext4 /dev/state rw\n\
                  2 1 4001:0 / /usr ro - erofs /dev/mapper/usr ro\n\
                  3 2 0:40 / /usr ro - overlay sysext ro,lowerdir=/run/extensions:/usr";
    scratch.write("proc/1/mountinfo", mounts);
    scratch.write("proc/cmdline", "root=PARTLABEL=state");
    assert_eq!(partitions(&scratch).running(), Ok(Slot::B));
}

#[test]
fn both_slots_have_the_same_parts_and_share_none() {
    let scratch = Scratch::new();
    for name in ["dev/sda5", "dev/nvme0n1p5"] {
        scratch.write(name, [0; 512]);
    }
    let find = |a: &str, b: &str| {
        let yaml = format!("a: {{root: /dev/a, {a}}}\nb: {{root: /dev/b, {b}}}");
        SlotDevices::find(&scratch.host, &serde_saphyr::from_str(&yaml).unwrap())
    };
    let slots = find("Boot: /dev/sda5", "boot: {disk: /dev/nvme0n1, partition: 5}").unwrap();
    let (part, path) = slots.partition_paths(Slot::B).last().unwrap();
    assert!(part.as_str() == "boot" && path.ends_with("dev/nvme0n1p5"));

    let same = find("boot: /dev/sda5", "boot: {disk: /dev/sda, partition: 5}");
    assert_says(same, &["part boot of slot a (/dev/sda5)", "the same device"]);
    assert_says(find("boot: /dev/sda5", ""), &["[boot, root] and slot b [root]"]);
    assert_says(find("boot: /dev/sda5", "boot: {file: /k}"), &["same partitions and files"]);
    assert_says(find("boot: {file: /k}", "boot: {file: /K}"), &["the same file"]);
    assert_says(find("boot: {partition: 5}", ""), &["give `disk`", "slots.a.boot"]);
}
