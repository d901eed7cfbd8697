//! Bootloader variables that cannot be read or written in the middle of an upgrade.

use std::{fs, time::Duration};

use osupgrade_testbed::Image;

use super::{
    hosts::{bed_with_file_modes, chmod},
    reboots::armed,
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
