//! Releases of several parts on machines that really boot: a kernel partition under U-Boot, and a
//! unified kernel image under systemd-boot.

use std::fs::File;
use std::os::unix::fs::FileExt;

use osupgrade_testbed::Slot;
use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::SystemdVersion::{V252, V257};
use osupgrade_testbed::vm::{self, Firmware, System, Vm};

use crate::assert_ended;
use crate::reboots::{comes_back, upgraded};

async fn entries(vm: &Vm) -> String {
    vm.run("cd /boot/loader; ls EFI/Linux loader/entries | grep ^osupgrade- | xargs")
        .await
        .trim()
        .to_owned()
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_root_and_its_kernel_partition_change_and_fall_back_together() {
    let mut vm = upgraded(Firmware::UbootWithKernelPartitions).await;
    assert!(vm.run("cat /proc/cmdline").await.contains("kernel_of=v2.0.0"));

    vm.upgrade_to(System::new("v3.0.0").panicking()).await;

    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RolledBack", &["slot a did not boot"]);
    assert_eq!(vm.console().matches("Kernel panic").count(), 1);
    assert!(vm.run("cat /proc/cmdline").await.contains("kernel_of=v2.0.0"));
    vm.run("grep -q kernel_of=v3.0.0 /dev/nvme0n1p6").await;
}

#[tokio::test]
async fn systemd_boot_252_upgrades_and_stays_on_a_lower_version_after_a_switch() {
    up_and_down(Firmware::SystemdBoot(V252)).await;
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn systemd_boot_257_upgrades_and_stays_on_a_lower_version_after_a_switch() {
    up_and_down(Firmware::SystemdBoot(V257)).await;
}

async fn up_and_down(firmware: Firmware) {
    let mut vm = upgraded(firmware).await;
    assert_eq!(entries(&vm).await, "osupgrade-a+0.efi osupgrade-b.efi");
    assert!(!vm.run("osupgrade-agent doctor").await.contains("NoFallback"));

    vm::switch_to(&vm.bed, "v1.0.0", "").await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &["slot a"]);
    assert_eq!(entries(&vm).await, "osupgrade-a.efi osupgrade-b+0.efi");
    vm.run("reboot").await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn systemd_boot_tries_a_kernel_that_panics_once_whether_its_version_is_higher_or_lower() {
    for loader in [V252, V257] {
        let mut vm = Vm::start(Firmware::SystemdBoot(loader)).await;
        for (panics, version) in [(1, "v2.0.0"), (2, "v0.9.0")] {
            vm.upgrade_to(System::new(version).panicking()).await;
            vm.expect_boot(Slot::A, "v1.0.0").await;
            assert_ended(&vm.outcome().await, "failed", "RolledBack", &["slot b did not boot"]);
            assert_eq!(vm.console().matches("Kernel panic").count(), panics);
            assert_eq!(entries(&vm).await, "osupgrade-b.uki");
        }
    }
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn under_systemd_boot_the_guard_brings_back_a_system_that_never_starts_the_agent() {
    let system = System::new("v2.0.0").without_agent();
    comes_back(Firmware::SystemdBoot(V257), system, "v2.0.0", "no agent").await;
}

/// This is how a power cut leaves the table in the middle of a change, which is too short a moment
/// for random cuts to hit.
#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn a_primary_gpt_that_points_to_the_backups_entries_boots_and_is_mended() {
    let mut vm = Vm::start(Firmware::SystemdBoot(V257)).await;
    vm.run("sync").await;
    vm.cut_power();
    let disk = File::options().read(true).write(true).open(vm.disk()).unwrap();
    let header = || {
        let mut header = [0; 92];
        disk.read_exact_at(&mut header, 512).map(|()| header).unwrap()
    };
    let (usual, mut changed) = (header(), header());
    let backup_entries = u64::from_le_bytes(usual[32..40].try_into().unwrap()) - 32;
    changed[72..80].copy_from_slice(&backup_entries.to_le_bytes());
    changed[16..20].fill(0);
    let mut crc = flate2::Crc::new();
    crc.update(&changed);
    changed[16..20].copy_from_slice(&crc.sum().to_le_bytes());
    disk.write_all_at(&changed, 512).unwrap();
    disk.write_all_at(&[0xee; 512], 1024).unwrap();

    vm.power_on();
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert!(header() == changed, "the firmware rejected the table, and restored it");
    vm.upgrade_to(System::new("v2.0.0")).await;
    vm.expect_boot(Slot::B, "v2.0.0").await;

    assert_eq!(header()[72..80], usual[72..80]);
    let verdict = run(vm::tool("sfdisk").arg("--verify").arg(vm.disk())).unwrap();
    assert!(verdict.contains("No errors detected"), "{verdict}");
}
