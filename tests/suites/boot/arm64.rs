//! The release for arm64, on an emulated board with U-Boot.

use osupgrade_testbed::Slot;
use osupgrade_testbed::dist::{PROGRAMS, VERSION};
use osupgrade_testbed::vm::{Firmware, System, Vm};

use crate::{assert_ended, reboots};

#[tokio::test]
#[ignore = "builds for arm64, and boots a VM; cargo xtask test --all runs it"]
async fn upgrades_go_from_a_to_b_to_a_and_a_switch_goes_back() {
    reboots::upgrades_go_from_a_to_b_to_a_and_a_switch_goes_back(Firmware::UbootOnArm64).await;
}

#[tokio::test]
#[ignore = "builds for arm64, and boots a VM; cargo xtask test --all runs it"]
async fn a_kernel_that_panics_falls_back() {
    reboots::a_kernel_that_panics_falls_back(Firmware::UbootOnArm64).await;
}

#[tokio::test]
#[ignore = "builds for arm64, and boots a VM; cargo xtask test --all runs it"]
async fn every_program_starts_and_the_agent_stages_what_was_packed_on_x86() {
    let mut vm = Vm::start(Firmware::UbootOnArm64).await;
    assert_eq!(vm.run("uname -m").await.trim(), "aarch64");
    for (_, program) in PROGRAMS {
        assert!(vm.run(&format!("{program} --version")).await.trim().ends_with(VERSION));
    }
    vm.upgrade_to(System::new("v2.0.0").packed()).await;
    vm.expect_boot(Slot::B, "v2.0.0").await;
    assert_ended(&vm.outcome().await, "completed", "Upgraded", &["slot b"]);
    assert!(vm.console().contains("downloading a patch"));
}
