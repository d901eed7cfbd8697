//! The rows of the reboot table in which the new slot is running.

use std::time::Duration;

use osupgrade_api::{OSUpgrade, Phase};
use osupgrade_testbed::{ApiProxy, Image, OnReboot, wait_until};

use super::{reboots::armed, *};

/// Of the default `confirmTimeout`, which is ten of them.
const MINUTE: Duration = Duration::from_secs(60);

/// Takes a machine into a trial that waits for its Node to be Ready.
pub(super) async fn hold_on_trial(bed: &Bed, machine: &Machine, image: &Image) {
    machine.set_node_ready(false);
    ask_for(bed, &bed.images().publish(image), json!({})).await;
    says(bed, "NodeNotReady").await;
    assert_eq!(machine.slot(), Slot::B);
}

/// Cuts the agent off, and waits until it has noticed.
async fn cut_off(machine: &Machine, proxy: &ApiProxy) {
    proxy.cut();
    machine.agent().wait_for_log("cannot read Node").await;
}

#[tokio::test]
async fn a_trial_is_confirmed_once_the_node_is_ready_on_this_boot_even_with_no_parent() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;
    bed.delete::<OSUpgrade>("fleet").await;

    let stale =
        json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "old"}});
    bed.patch_status::<k8s_openapi::api::core::v1::Node>(NODE, stale).await;
    settle(&bed, &machine).await;
    assert_eq!(machine.next_slot(), Some(Slot::A));

    machine.set_node_ready(true);
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.next_slot(), Some(Slot::B));
}

#[tokio::test]
async fn a_trial_whose_marker_was_lost_is_still_judged() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;

    machine.power_off();
    machine.edit_grubenv(|variables| variables.retain(|name, _| !name.starts_with("OSUPGRADE_")));
    machine.power_on();

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.grubenv()["OSUPGRADE_STATE"], "confirmed");
}

#[tokio::test]
async fn an_image_of_another_or_no_version_is_abandoned_at_once() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let (wrong, none) =
        (Image::new("v2.0.0").really("v2.0.1"), Image::new("v2.0.0").os_release("ID=x\n"));

    ask_for(&bed, &bed.images().publish(&wrong), json!({})).await;
    assert_has(&ends(&bed, "failed", "RolledBack").await, "reports version v2.0.1, not v2.0.0");
    edit_child(&bed, target(&bed.images().publish(&none))).await;
    assert_has(&ends(&bed, "failed", "RolledBack").await, "IMAGE_VERSION");

    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B, Slot::A, Slot::B, Slot::A]);
}

#[tokio::test]
async fn a_node_that_is_not_ready_in_time_goes_back() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    machine.advance_uptime(11 * MINUTE);

    assert_has(&ends(&bed, "failed", "RolledBack").await, "within 10m: Node node-1 is not Ready");
    assert_eq!((machine.slot(), machine.grubenv()["B_OK"].as_str()), (Slot::A, "0"));
}

#[tokio::test]
async fn the_health_command_is_repeated_until_it_passes_or_time_runs_out() {
    let bed = Bed::new().await;
    let check = ["/bin/sh", "-c", "test -e $HOST_ROOT/run/well || { echo no disks >&2; false; }"];
    let machine = bed.machine(NODE).config(json!({"healthCommand": check})).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    assert_has(&says(&bed, "HealthCheckFailed").await.message, "no disks");
    machine.advance_uptime(11 * MINUTE);
    assert_has(&ends(&bed, "failed", "RolledBack").await, "no disks");

    edit_child(&bed, json!({"retryNonce": "again"})).await;
    says(&bed, "HealthCheckFailed").await;
    machine.write_host_file("/run/well", "");
    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn an_outage_shorter_than_the_timeout_rolls_nothing_back() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = bed.machine(NODE).via(&proxy).start().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0").with_guard()).await;
    machine.advance_uptime(6 * MINUTE);
    settle(&bed, &machine).await;

    cut_off(&machine, &proxy).await;
    machine.advance_uptime(6 * MINUTE);
    proxy.restore();
    settle(&bed, &machine).await;
    machine.set_node_ready(true);

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B]);
}

#[tokio::test]
async fn a_trial_that_cannot_reach_the_api_server_goes_back_without_it() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = bed.machine(NODE).via(&proxy).start().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    cut_off(&machine, &proxy).await;
    machine.advance_uptime(11 * MINUTE);
    machine.wait_for_reboots(2).await;
    assert_eq!(machine.slot(), Slot::A);

    proxy.restore();
    assert_has(&ends(&bed, "failed", "RolledBack").await, "API server could not be reached");
}

#[tokio::test]
async fn a_confirmed_slot_is_completed_with_no_further_check_or_timeout() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;
    machine.agent().kill();

    assert_has(&machine.host_command(&["confirm"]).await.success(), "Slot b is confirmed");
    machine.advance_uptime(60 * MINUTE);
    machine.agent().start();

    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn an_agent_killed_after_abandoning_reboots() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;
    machine.on_reboot(OnReboot::Ignore);
    machine.advance_uptime(11 * MINUTE);
    machine.wait_for_reboot_requests(2).await;
    assert_eq!(says(&bed, "RollingBack").await.phase, Phase::Rebooting);

    machine.on_reboot(OnReboot::Reboot);
    machine.agent().restart();

    ends(&bed, "failed", "RolledBack").await;
    assert_eq!(machine.slot(), Slot::A);
}

#[tokio::test]
async fn a_bootloader_that_keeps_booting_the_abandoned_slot_causes_no_loop() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;
    machine.on_reboot(OnReboot::StayOff);
    machine.advance_uptime(11 * MINUTE);
    machine.wait_until_down().await;

    let as_abandoned = machine.grubenv();
    machine.edit_grubenv(|v| v.extend([("ORDER".into(), "B".into()), ("B_OK".into(), "1".into())]));
    machine.set_starts_agent(false);
    machine.power_on();
    machine.edit_grubenv(|variables| *variables = as_abandoned);
    machine.agent().start();

    assert_has(&ends(&bed, "failed", "RollbackFailed").await, "booted although it is disabled");
    settle(&bed, &machine).await;
    assert_eq!(machine.reboot_requests(), 2);
}

#[tokio::test]
async fn a_trial_with_no_way_back_keeps_the_only_bootable_slot() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    machine.edit_grubenv(|variables| drop(variables.insert("A_OK".into(), "0".into())));
    machine.advance_uptime(11 * MINUTE);

    ends(&bed, "failed", "RollbackFailed").await;
    assert_eq!((machine.next_slot(), machine.reboot_requests()), (Some(Slot::B), 1));
}

#[tokio::test]
async fn a_trial_outlives_its_child_and_nothing_is_staged_or_completed_meanwhile() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    bed.delete::<OSUpgradeProgress>(NODE).await;
    bed.child_by_hand(NODE, "fleet", json!({})).await;
    says(&bed, "TrialInProgress").await;
    edit_child(&bed, target(&bed.publish("v3.0.0"))).await;
    says(&bed, "TrialInProgress").await;
    assert_eq!(machine.version_in(Slot::A).as_deref(), Some("v1.0.0"));

    edit_child(&bed, json!({"holdAt": "Download"})).await;
    machine.set_node_ready(true);
    wait_until("slot B to be confirmed", async || machine.next_slot() == Some(Slot::B)).await;
    says(&bed, "Held").await;
}
