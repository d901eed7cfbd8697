//! The commands that run on the host, with no cluster.

use std::time::Duration;

use osupgrade_testbed::{Image, wait_until};

use super::{reboots::armed, trials::hold_on_trial, *};

async fn write(machine: &Machine, image: &Published) -> osupgrade_testbed::Output {
    machine.host_command(&["write", "--url", &image.url, "--checksum", &image.checksum]).await
}

#[tokio::test]
async fn the_guard_brings_back_a_system_that_never_starts_the_agent() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = Image::new("v2.0.0").without_kubelet().with_guard();
    ask_for(&bed, &bed.images().publish(&image), json!({})).await;
    wait_until("the guard", async || machine.guard_logs().contains("slot b is on trial")).await;

    machine.advance_uptime(Duration::from_secs(601));

    assert_has(&ends(&bed, "failed", "RolledBack").await, "no agent confirmed the boot within 10m");
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B, Slot::A]);
}

#[tokio::test]
async fn the_guard_marks_an_ordinary_boot_good_and_exits() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).image(Image::new("v1.0.0").without_agent()).start().await;
    machine.advance_uptime(Duration::from_secs(3600));
    assert_eq!(machine.grubenv()["A_TRY"], "1");

    machine.host_command(&["guard"]).await.success();

    assert_eq!(machine.grubenv()["A_TRY"], "0");
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn write_stages_an_image_that_an_upgrade_then_need_not_download() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");

    assert_has(&write(&machine, &image).await.success(), "Wrote 2097152 bytes to slot b");
    assert_has(&machine.host_command(&["status"]).await.success(), &image.checksum);
    assert_undisturbed(&machine);

    ask_for(&bed, &image, json!({"holdAt": "Download"})).await;
    says(&bed, "Held").await;
    let requests = bed.images().requests(&image).len();
    edit_spec(&bed, json!({"holdAt": null})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(bed.images().requests(&image).len(), requests);
}

#[tokio::test]
async fn try_boots_what_write_staged_from_a_catalog_even_after_a_power_cycle() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    machine.edit_config(json!({"stateDir": "/data/osupgrade"}));
    assert_has(
        &machine.host_command(&["try"]).await.failure(),
        "run `osupgrade-agent write` first",
    );
    let file = bed.directory().join("catalog.yaml");
    std::fs::write(&file, osupgrade_testbed::catalog([bed.publish("v2.0.0").entry()])).unwrap();
    let write = |version| ["write", "--catalog", file.to_str().unwrap(), "--version", version];
    assert_has(&machine.host_command(&write("v3")).await.failure(), "it has v2.0.0");
    machine.host_command(&write("v2.0.0")).await.success();
    machine.power_cycle().await;

    machine.host_command(&["try"]).await.success();

    let status = async || machine.host_command(&["status"]).await.stdout;
    wait_until("the agent's verdict", async || status().await.contains("slot b, confirmed")).await;
    assert_eq!(machine.version(), "v2.0.0");
}

#[tokio::test]
async fn write_refuses_a_trials_way_back_and_rollback_takes_it() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    assert_has(&write(&machine, &bed.publish("v3.0.0")).await.failure(), "its way back");
    assert_eq!(
        machine.host_command(&["status"]).await.success(),
        "\
Version:     v2.0.0
Running:     slot b (/dev/slot-b), no tries left
Idle:        slot a (/dev/slot-a), bootable
Bootloader:  GRUB (/boot/grub/grubenv)
Next boot:   slot a
Last trial:  slot b, running, not yet confirmed
Staged:      nothing on this boot
"
    );

    machine.agent().kill();
    machine.host_command(&["rollback"]).await.success();
    assert_has(&ends(&bed, "failed", "RolledBack").await, "someone ran osupgrade-agent rollback");
    assert_eq!(machine.version(), "v1.0.0");
}

#[tokio::test]
async fn rollback_boots_the_idle_slot_only_if_it_is_known_to_be_good() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    write(&machine, &image).await.success();
    assert_has(&machine.host_command(&["rollback"]).await.failure(), "not known to hold a good");
    assert_undisturbed(&machine);
    ask_for(&bed, &image, json!({})).await;
    ends(&bed, "completed", "Upgraded").await;

    machine.host_command(&["rollback"]).await.success();
    says(&bed, "Reverted").await;
    assert_eq!(machine.version(), "v1.0.0");

    machine.host_command(&["rollback"]).await.success();
    says(&bed, "AlreadyAtVersion").await;
    assert_eq!(machine.version(), "v2.0.0");
}

#[tokio::test]
async fn confirm_keeps_a_slot_whose_checks_have_not_passed() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    hold_on_trial(&bed, &machine, &Image::new("v2.0.0")).await;

    assert_has(&machine.host_command(&["confirm"]).await.success(), "Slot b is confirmed");

    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn rollback_calls_off_a_trial_that_is_only_armed() {
    let bed = Bed::new().await;
    let machine = armed(&bed).await;
    assert_has(&machine.host_command(&["confirm"]).await.failure(), "slot b is not running");

    assert_has(&machine.host_command(&["rollback"]).await.success(), "called off");

    ends(&bed, "failed", "RebootFailed").await;
    assert_eq!((machine.next_slot(), machine.reboot_requests()), (Some(Slot::A), 1));
}

#[tokio::test]
async fn the_doctor_lists_every_fault_with_its_fix() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).image(Image::new("v1.0.0").without_agent()).start().await;
    assert_has(&machine.host_command(&["doctor"]).await.success(), "ok       slot a (/dev/slot-a)");

    machine.edit_config(json!({"versionKey": "BUILD_ID", "trustedKeys": ["junk"]}));
    machine.edit_grubenv(|variables| variables.clear());
    let printed = machine.host_command(&["doctor"]).await.failure();

    for part in ["BUILD_ID", "trustedKeys[0]", "no A/B boot script", "those 3 faults"] {
        assert_has(&printed, part);
    }
}
