//! A Debian system that mkosi built from `examples/mkosi`, published by the plugin as it was left.

use osupgrade_testbed::Slot;
use osupgrade_testbed::vm::{self, Firmware, MkosiNode, SystemdVersion};

use crate::assert_ended;

async fn upgraded(firmware: Firmware) -> MkosiNode {
    let mut node = MkosiNode::start(firmware).await;
    node.vm.run("osupgrade-agent doctor").await;
    vm::request(&node.vm.bed, &node.publish("2").await, "").await;
    node.vm.expect_boot(Slot::B, "2").await;
    assert_ended(&node.vm.outcome().await, "completed", "Upgraded", &["slot b"]);
    node
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new);
}

#[tokio::test]
#[ignore = "builds and boots Debian, as root; cargo xtask test --all runs it"]
async fn needs_root_and_time_to_upgrade_switch_back_and_fall_back_from_a_panic_and_a_damaged_usr() {
    let mut node = upgraded(Firmware::SystemdBoot(SystemdVersion::V257)).await;
    let mounts =
        node.vm.run("findmnt -no FSTYPE,SOURCE /usr; lsblk -no PARTLABEL /dev/nvme0n1p7").await;
    assert_eq!(Vec::from_iter(mounts.split_whitespace()), ["erofs", "/dev/mapper/usr", "node_2"]);
    let unconfigured = "rm /etc/osupgrade/agent.yaml; osupgrade-agent doctor; systemd-tmpfiles --create osupgrade.conf";
    let suggested = node.vm.run(unconfigured).await;
    assert!(
        ["usr-verity-sig:", "partition: 7", "esp: /boot"].iter().all(|w| suggested.contains(w)),
        "{suggested}"
    );

    vm::switch_to(&node.vm.bed, "1", "").await;
    node.vm.expect_boot(Slot::A, "1").await;
    assert_ended(&node.vm.outcome().await, "completed", "Upgraded", &["slot a"]);

    let release = node.publish("3").await;
    let panicking =
        node.spoil(&release, "uki", |uki| replace(uki, b"mitigations=off", b"rdinit=/missing"));
    let damaged = node.spoil(&release, "usr", |usr| {
        usr[1 << 20..].iter_mut().step_by(4096).for_each(|b| *b ^= 1)
    });
    for (release, shows) in [(panicking, "Kernel panic"), (damaged, "dm-verity device corrupted")] {
        vm::request(&node.vm.bed, &release, shows).await;
        node.vm.expect_boot(Slot::A, "1").await;
        assert_ended(&node.vm.outcome().await, "failed", "RolledBack", &["slot b did not boot"]);
        assert_eq!(node.vm.console().matches(shows).count(), 1);
    }
}

#[tokio::test]
#[ignore = "builds and boots Debian, as root; cargo xtask test --all runs it"]
async fn needs_root_and_time_to_upgrade_under_secure_boot() {
    let node = upgraded(Firmware::SecureBoot).await;
    assert!(node.vm.run("bootctl status || true").await.contains("Secure Boot: enabled"));
}
