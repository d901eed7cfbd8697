//! Upgrades that work and upgrades that do not, on machines that really boot.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use osupgrade_testbed::tools::run;
use osupgrade_testbed::vm::{self, Firmware, System, Vm, wait_until};
use osupgrade_testbed::{Fault, Slot, condition};

use crate::{assert_ended, with_each_bootloader};

with_each_bootloader! {
    upgrades_go_from_a_to_b_to_a_and_a_switch_goes_back,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    a_kernel_that_panics_falls_back,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    a_boot_script_that_spends_no_try_is_found_out,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    the_guard_brings_back_a_system_that_never_starts_the_agent,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    an_image_of_the_wrong_version_is_left,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    an_image_that_fails_its_health_command_is_left,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    ordinary_reboots_stay_on_the_slot_while_the_api_server_is_down,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    lost_variables_never_boot_a_half_written_slot,
    #[ignore = "boots a VM; cargo xtask test --all runs it"]
    lost_variables_do_not_make_an_abandoned_system_good,
}

pub(crate) async fn upgraded(firmware: Firmware) -> Vm {
    let mut vm = Vm::start(firmware).await;
    vm.upgrade_to(System::new("v2.0.0")).await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &["slot b"]);
    vm
}

/// The system boots from slot b as `version`, and is then left for the reason in `cause`.
pub(crate) async fn comes_back(firmware: Firmware, system: System, version: &str, cause: &str) {
    let mut vm = Vm::start(firmware).await;
    vm.upgrade_to(system).await;
    vm.expect_boot(Slot::B, version).await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RolledBack", &[cause]);
}

pub(crate) async fn upgrades_go_from_a_to_b_to_a_and_a_switch_goes_back(firmware: Firmware) {
    let mut vm = upgraded(firmware).await;
    let command_line = vm.run("cat /proc/cmdline").await;
    assert!(["osupgrade.trial", "panic=", "nomodeset"].iter().all(|w| command_line.contains(w)));
    assert!(!vm.run("osupgrade-agent doctor").await.contains("NoFallback"));
    vm.upgrade_to(System::new("v3.0.0")).await;
    vm.expect_boot(Slot::A, "v3.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &["slot a"]);

    vm::switch_to(&vm.bed, "v2.0.0", "").await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert!(vm.run("cat /proc/cmdline").await.contains("osupgrade.trial"));
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &["slot b"]);
}

#[tokio::test]
#[ignore = "boots a VM; cargo xtask test --all runs it"]
async fn the_same_disk_upgrades_under_efi() {
    upgrades_go_from_a_to_b_to_a_and_a_switch_goes_back(Firmware::GrubOnEfi).await;
}

async fn a_boot_script_that_spends_no_try_is_found_out(firmware: Firmware) {
    let mut vm = Vm::start(firmware).await;
    if firmware == Firmware::Uboot {
        // The script has a checksum, so the command that saves is replaced in the environment.
        vm.run("sync").await;
        vm.cut_power();
        let variables = "BOOT_ORDER=A\nBOOT_A_LEFT=3\nBOOT_B_LEFT=0\nslot_save=true\n";
        let disk = File::options().write(true).open(vm.disk()).unwrap();
        disk.write_all_at(&crate::interop::mkenvimage(&[], variables), 1 << 20).unwrap();
        vm.power_on();
        vm.expect_boot(Slot::A, "v1.0.0").await;
    } else {
        vm.run("sed -i 's/save_env.*/true/' /boot/loader/grub/grub.cfg").await;
    }

    vm.upgrade_to(System::new("v2.0.0")).await;

    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &[]);
    let upgradeable = condition(&vm.bed.progress(vm::NODE).await, "Upgradeable").unwrap();
    assert_eq!((&*upgradeable.status, &*upgradeable.reason), ("False", "NoFallback"));
    assert!(vm.try_run("osupgrade-agent doctor").await.unwrap_err().contains("NoFallback"));
    vm.run("osupgrade-agent confirm --fallback-fixed && osupgrade-agent doctor").await;
}

pub(crate) async fn a_kernel_that_panics_falls_back(firmware: Firmware) {
    let mut vm = Vm::start(firmware).await;
    vm.upgrade_to(System::new("v2.0.0").panicking()).await;
    wait_until("the panic", async || vm.console().contains("Kernel panic")).await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RolledBack", &["slot b did not boot"]);
    assert_eq!(vm.console().matches("Kernel panic").count(), 1);
    assert!(!vm.run("cat /proc/cmdline").await.contains("osupgrade.trial"));
}

async fn the_guard_brings_back_a_system_that_never_starts_the_agent(firmware: Firmware) {
    comes_back(firmware, System::new("v2.0.0").without_agent(), "v2.0.0", "no agent").await;
}

async fn an_image_of_the_wrong_version_is_left(firmware: Firmware) {
    comes_back(firmware, System::new("v2.0.0").really("v1.9.0"), "v1.9.0", "v1.9.0").await;
}

async fn an_image_that_fails_its_health_command_is_left(firmware: Firmware) {
    comes_back(firmware, System::new("v2.0.0").unhealthy(), "v2.0.0", "healthCommand").await;
}

async fn ordinary_reboots_stay_on_the_slot_while_the_api_server_is_down(firmware: Firmware) {
    let mut vm = upgraded(firmware).await;
    vm.bed.cluster().kill_api_server();
    for _ in 0..5 {
        vm.run("reboot").await;
        vm.expect_boot(Slot::B, "v2.0.0").await;
    }

    // The old slot was bootable all along.
    vm.run("osupgrade-agent rollback >/dev/console 2>&1 &").await;
    vm.expect_boot(Slot::A, "v1.0.0").await;
}

async fn lost_variables_never_boot_a_half_written_slot(firmware: Firmware) {
    let mut vm = upgraded(firmware).await;
    let image = vm.publish(System::new("v3.0.0")).await;
    vm.bed.images().fault(&image, Fault::PauseAt(image.bytes.len() * 9 / 10));
    vm::request(&vm.bed, &image, "").await;
    wait_until("slot a to be written", async || !vm.is_whole(Slot::A)).await;
    vm.cut_power();

    lose_variables(&vm, firmware);
    vm.power_on();
    vm.expect_boot(Slot::B, "v2.0.0").await;

    vm.bed.images().heal(&image);
    vm.expect_boot(Slot::A, "v3.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &[]);
}

async fn lost_variables_do_not_make_an_abandoned_system_good(firmware: Firmware) {
    let mut vm = upgraded(firmware).await;
    vm.upgrade_to(System::new("v3.0.0").without_agent()).await;
    vm.expect_boot(Slot::A, "v3.0.0").await;
    vm.cut_power();

    lose_variables(&vm, firmware);
    vm.power_on();
    vm.expect_boot(Slot::A, "v3.0.0").await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "failed", "RebootFailed", &["variables were lost"]);
    assert!(vm.run("osupgrade-agent status").await.contains("Next boot:   slot b"));
}

fn lose_variables(vm: &Vm, firmware: Firmware) {
    if firmware == Firmware::Uboot {
        let disk = File::options().write(true).open(vm.disk()).unwrap();
        return disk.write_all_at(b"not the CRC", 1 << 20).unwrap();
    }
    let empty = vm.bed.directory().join("grubenv");
    fs::write(&empty, format!("{:#<1024}", "# GRUB Environment Block\n")).unwrap();
    let partition = format!("{}@@2M", vm.disk().display());
    run(vm::tool("mcopy").args(["-o", "-i", &partition]).arg(empty).arg("::grub/")).unwrap();
}
