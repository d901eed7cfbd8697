//! Bootloader variables that cannot be read or written in the middle of an upgrade.

use std::{fs, time::Duration};

use osupgrade_api::Phase;
use osupgrade_testbed::{Image, Verdict, wait_until};

use super::{
    hosts::{bed_with_file_modes, chmod},
    reboots::{armed, killed_before_arming},
    trials::hold_on_trial,
    *,
};

const PAST_THE_TIMEOUT: Duration = Duration::from_secs(660);

/// Hides the variables from the agent and the guard, though not from the firmware.
fn unmount(machine: &Machine) {
    machine.edit_config(json!({"bootloader": {"grub": {"env": "/unmounted/grubenv"}}}));
}

fn mount(machine: &Machine) {
    machine.edit_config(json!({"bootloader": {"grub": {"env": "/boot/grub/grubenv"}}}));
}

/// As the shipped boot scripts start a trial.
fn flag_the_trial(machine: &Machine) {
    machine.write_host_file("/proc/cmdline", "osupgrade.slot=b osupgrade.trial=1\n");
}

#[tokio::test]
async fn a_staged_child_waits_out_a_host_that_cannot_be_read() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    machine.advance_uptime(PAST_THE_TIMEOUT);
    ask_for(&bed, &bed.publish("v2.0.0"), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_child_phase(NODE, "staged").await;

    unmount(&machine);
    edit_child(&bed, json!({"holdAt": null})).await;
    assert_eq!(says(&bed, "BootloaderFailed").await.phase, Phase::Staged);
    mount(&machine);

    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn an_attempt_that_was_reported_failed_is_never_armed_though_the_report_is_lost() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = killed_before_arming(&bed, &proxy).await;
    machine.advance_uptime(PAST_THE_TIMEOUT);
    unmount(&machine);
    machine.agent().start();
    assert_eq!(says(&bed, "BootloaderFailed").await.phase, Phase::Rebooting);

    let failed_reports = || machine.agent().logs().matches("cannot report").count();
    let earlier = failed_reports();
    proxy.intercept(|request| if request.is_write() { Verdict::Drop } else { Verdict::Pass });
    machine.advance_uptime(PAST_THE_TIMEOUT);
    wait_until("the report to fail", async || failed_reports() > earlier).await;
    mount(&machine);
    machine.agent().wait_for_log("can be upgraded again").await;
    proxy.restore();

    assert_has(&ends(&bed, "failed", "RebootFailed").await, "/unmounted/grubenv");
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn the_agent_leaves_a_trial_whose_variables_it_cannot_read() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;
    flag_the_trial(&machine);

    unmount(&machine);
    says(&bed, "BootloaderFailed").await;
    machine.set_starts_agent(false);
    machine.advance_uptime(PAST_THE_TIMEOUT);
    machine.wait_for_reboots(2).await;
    mount(&machine);
    machine.agent().start();

    assert_has(&ends(&bed, "failed", "RolledBack").await, "cannot read /unmounted/grubenv");
}

#[tokio::test]
async fn the_guard_leaves_a_trial_whose_configuration_is_broken() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;
    machine.set_starts_agent(false);
    machine.power_cycle();
    flag_the_trial(&machine);
    machine.write_host_file("/etc/osupgrade/agent.yaml", "slotz: {}\n");
    machine.advance_uptime(PAST_THE_TIMEOUT);

    machine.host_command(&["guard"]).await.success();

    machine.wait_for_reboot_requests(2).await;
    assert_eq!(machine.next_slot(), Some(Slot::A));
}

#[tokio::test]
async fn a_confirmed_boot_is_kept_when_its_variables_go_missing() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    ends(&bed, "completed", "Upgraded").await;
    flag_the_trial(&machine);

    unmount(&machine);
    settle(&bed, &machine).await;
    machine.advance_uptime(PAST_THE_TIMEOUT);
    machine.host_command(&["guard"]).await.success();
    settle(&bed, &machine).await;

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.reboot_requests(), 1);
}

#[tokio::test]
async fn a_trial_that_cannot_be_confirmed_says_why_and_goes_back_with_no_write() {
    let bed = bed_with_file_modes().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    chmod(&machine.grubenv_path(), 0o444);
    machine.set_node_ready(true);
    assert_has(&says(&bed, "BootloaderFailed").await.message, "cannot write /boot/grub/grubenv");
    machine.on_reboot(osupgrade_testbed::OnReboot::StayOff);
    machine.advance_uptime(PAST_THE_TIMEOUT);
    machine.wait_until_down().await;

    // The firmware can still write, and the old system cannot.
    chmod(&machine.grubenv_path(), 0o644);
    machine.set_starts_agent(false);
    machine.power_on();
    chmod(&machine.grubenv_path(), 0o444);
    machine.agent().start();
    assert_has(&ends(&bed, "failed", "RolledBack").await, "cannot write /boot/grub/grubenv");
    assert_eq!(machine.slot(), Slot::A);

    chmod(&machine.grubenv_path(), 0o644);
    wait_until("slot B to be disabled", async || machine.grubenv()["B_OK"] == "0").await;
}

#[tokio::test]
async fn the_guard_goes_back_with_no_write_if_it_cannot_write() {
    let bed = bed_with_file_modes().await;
    let machine = armed(&bed).await;
    machine.set_starts_agent(false);
    machine.power_cycle();
    let before = fs::read(machine.grubenv_path()).unwrap();
    chmod(&machine.grubenv_path(), 0o444);
    machine.advance_uptime(PAST_THE_TIMEOUT);

    machine.host_command(&["guard"]).await.success();

    machine.wait_for_reboot_requests(2).await;
    assert_eq!(fs::read(machine.grubenv_path()).unwrap(), before);
}
