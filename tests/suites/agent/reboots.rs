//! The rows of the reboot table in which the old slot is running, and ordinary boots.

use std::time::Duration;

use osupgrade_testbed::{ApiProxy, Image, OnReboot, Verdict, wait_until};

use super::*;

/// A machine whose agent was killed when `rebooting` was written, before it armed anything.
pub(super) async fn killed_before_arming(bed: &Bed, proxy: &ApiProxy) -> Machine {
    let machine = bed.machine(NODE).via(proxy).start().await;
    ask_for(bed, &bed.publish("v2.0.0"), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_child_phase(NODE, "staged").await;
    proxy.on_write(1, Verdict::CutAfter);
    edit_child(bed, json!({"holdAt": null})).await;
    bed.wait_for_child_phase(NODE, "rebooting").await;
    proxy.until_cut().await;
    machine.agent().kill();
    proxy.restore();
    assert_undisturbed(&machine);
    machine
}

/// A machine that has armed slot B and asked for a reboot, of which nothing came.
pub(super) async fn armed(bed: &Bed) -> Machine {
    let [machine] = bed.machines().await;
    machine.on_reboot(OnReboot::Ignore);
    ask_for(bed, &bed.publish("v2.0.0"), json!({})).await;
    machine.wait_for_reboot_requests(1).await;
    assert_eq!(machine.next_slot(), Some(Slot::B));
    machine
}

#[tokio::test]
async fn an_agent_killed_before_arming_verifies_arms_and_reboots() {
    let (bed, record) = (Bed::new().await, "/run/osupgrade/staged.json");
    let proxy = bed.proxy().await;
    let machine = killed_before_arming(&bed, &proxy).await;

    std::fs::remove_file(machine.host_path(record)).unwrap();
    machine.agent().start();

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B]);
}

#[tokio::test]
async fn a_slot_that_was_overwritten_before_arming_is_not_armed() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = killed_before_arming(&bed, &proxy).await;

    let other = bed.publish("v9.0.0");
    machine
        .host_command(&["write", "--url", &other.url, "--checksum", &other.checksum])
        .await
        .success();
    machine.agent().start();

    ends(&bed, "failed", "VerificationFailed").await;
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_power_cut_before_arming_fails_the_child_with_no_second_reboot() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = killed_before_arming(&bed, &proxy).await;

    machine.power_cycle();

    assert_has(&ends(&bed, "failed", "RebootFailed").await, "slot b not armed");
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn an_agent_killed_after_arming_reboots() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;

    machine.on_reboot(OnReboot::Reboot);
    machine.agent().restart();

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B]);
}

#[tokio::test]
async fn a_reboot_that_does_not_come_is_called_off() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;

    machine.advance_uptime(Duration::from_secs(660));

    assert_has(&ends(&bed, "failed", "RebootFailed").await, "still up 10m after");
    assert_eq!((machine.next_slot(), machine.reboot_requests()), (Some(Slot::A), 1));
}

#[tokio::test]
async fn a_reboot_command_that_fails_is_quoted_and_the_trial_disarmed() {
    let bed = Bed::new().await;
    let refuse =
        json!({"trialRebootCommand": ["/bin/sh", "-c", "echo no tryboot here >&2; exit 3"]});
    let machine = bed.machine(NODE).config(refuse).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;

    assert_has(&ends(&bed, "failed", "RebootFailed").await, "no tryboot here");
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_trial_is_disarmed_when_its_child_is_removed() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;

    bed.delete::<OSUpgradeProgress>(NODE).await;

    wait_until("slot B to be disarmed", async || machine.next_slot() == Some(Slot::A)).await;
}

#[tokio::test]
async fn an_image_that_always_falls_back_is_tried_once_over_ten_restarts() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;

    ask_for(&bed, &bed.images().publish(&Image::new("v2.0.0").unbootable()), json!({})).await;

    assert_has(&ends(&bed, "failed", "RolledBack").await, "slot b did not boot");
    for _ in 0..10 {
        machine.agent().restart();
        settle(&bed, &machine).await;
    }
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B, Slot::A]);
    assert_eq!((machine.reboot_requests(), machine.grubenv()["B_OK"].as_str()), (1, "0"));
}

#[tokio::test]
async fn a_bootloader_that_ignores_the_variables_fails_the_child_once() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;
    let as_armed = machine.grubenv();

    machine.set_starts_agent(false);
    machine.edit_grubenv(|variables| drop(variables.insert("ORDER".into(), "A".into())));
    machine.power_cycle();
    machine.edit_grubenv(|variables| *variables = as_armed);
    machine.agent().start();

    assert_has(&ends(&bed, "failed", "RolledBack").await, "it ignores its variables");
    settle(&bed, &machine).await;
    assert_eq!((machine.next_slot(), machine.reboot_requests()), (Some(Slot::A), 1));
}

#[tokio::test]
async fn a_confirmed_slot_that_was_left_before_it_was_reported_counts_as_reverted() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;
    machine.set_starts_agent(false);
    machine.power_cycle();
    machine.host_command(&["confirm"]).await.success();

    machine.set_starts_agent(true);
    machine.edit_grubenv(|variables| drop(variables.insert("ORDER".into(), "A B".into())));
    machine.power_cycle();

    ends(&bed, "failed", "Reverted").await;
    assert_eq!(machine.slot(), Slot::A);
}

#[tokio::test]
async fn five_ordinary_reboots_with_the_api_server_away_stay_on_the_same_slot() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = bed.machine(NODE).via(&proxy).start().await;
    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    ends(&bed, "completed", "Upgraded").await;

    proxy.cut();
    for _ in 0..5 {
        machine.power_cycle();
        assert_eq!(machine.slot(), Slot::B);
        wait_until("the boot to be marked good", async || machine.grubenv()["B_TRY"] == "0").await;
    }

    proxy.restore();
    status_of(&bed, NODE, |status| status.boot_id == machine.boot_id()).await;
    ends(&bed, "completed", "Upgraded").await;
}
