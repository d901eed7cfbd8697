//! The holds, and the idle slot up to the moment that it is armed.

use std::{fs::OpenOptions, os::unix::fs::FileExt};

use osupgrade_api::Phase;
use osupgrade_testbed::{Fault, Image, Verdict, wait_until};

use super::*;

const BIG: u64 = 16 << 20;

/// A machine with a good old system in slot B, half way through overwriting it.
async fn half_written(bed: &Bed) -> (Machine, Published) {
    let machine = bed.machine(NODE).slot_size(BIG).assemble().await;
    let spare = OpenOptions::new().write(true).open(machine.slot_path(Slot::B)).expect("a slot");
    spare.write_all_at(&Image::new("v0.9.0").bytes(), 0).expect("a writable slot");
    machine.edit_grubenv(|variables| drop(variables.insert("B_OK".into(), "1".into())));
    machine.power_on();

    let image = bed.images().publish_bytes("v2.0.0", "raw", Image::new("v2.0.0").size(BIG).bytes());
    bed.images().fault(&image, Fault::PauseAt(image.bytes.len() / 2));
    let mut spec = target(&image);
    spec["holdAt"] = "Reboot".into();
    ask_for(bed, &image, spec).await;
    bed.wait_for_progress_phase(NODE, "writing").await;
    let written = async || machine.agent().metric("osupgrade_agent_written_bytes_total", &[]).await;
    wait_until("the first bytes", async || written().await > Some(0.0)).await;
    (machine, image)
}

#[tokio::test]
async fn a_power_cut_at_half_the_write_boots_the_old_slot_and_needs_no_clean_up() {
    let bed = Bed::new().await;
    let (machine, image) = half_written(&bed).await;
    assert_undisturbed(&machine);

    machine.power_cycle();
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::A]);
    bed.images().heal(&image);

    edit_spec(&bed, json!({"holdAt": null})).await;
    ends(&bed, "completed", "Upgraded").await;
    assert!(machine.slot_bytes(Slot::B) == image.bytes, "slot B is not the image");
}

#[tokio::test]
async fn sigterm_in_mid_write_is_a_clean_exit_and_no_failure() {
    let bed = Bed::new().await;
    let (machine, _) = half_written(&bed).await;

    assert!(machine.agent().stop().await.success());

    assert_eq!(bed.progress(NODE).await.status.unwrap().phase, Phase::Writing);
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn a_download_shows_its_progress_and_ends_when_the_hold_returns() {
    let bed = Bed::new().await;
    let (machine, _) = half_written(&bed).await;
    let status = status_of(&bed, NODE, |status| status.progress == "50%").await;
    assert_eq!((status.bytes_done, status.bytes_total), (Some(BIG / 2), Some(BIG)));

    edit_spec(&bed, json!({"holdAt": "Download"})).await;

    assert_eq!(says(&bed, "Held").await.phase, Phase::Pending);
    // The doctor needs the lock that a writer holds.
    machine.host_command(&["doctor"]).await.success();
}

#[tokio::test]
async fn a_slot_that_was_damaged_while_the_power_was_off_is_staged_again() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let system = Image::new("v2.0.0");
    ask_for(&bed, &bed.images().publish(&system), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_progress_phase(NODE, "staged").await;

    machine.power_off();
    let slot = OpenOptions::new().write(true).open(machine.slot_path(Slot::B)).unwrap();
    slot.write_all_at(b"bit rot", Image::SIZE - 7).unwrap();
    machine.power_on();
    edit_spec(&bed, json!({"holdAt": null})).await;

    ends(&bed, "completed", "Upgraded").await;
    assert!(machine.slot_bytes(Slot::B).starts_with(&system.bytes()), "the damage was booted");
}

#[tokio::test]
async fn a_slot_that_was_damaged_while_it_waited_is_staged_again_before_the_drain() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let system = Image::new("v2.0.0");
    ask_for(&bed, &bed.images().publish(&system), json!({"holdAt": "Reboot"})).await;
    bed.wait_for_progress_phase(NODE, "staged").await;

    let slot = OpenOptions::new().write(true).open(machine.slot_path(Slot::B)).unwrap();
    slot.write_all_at(&[0xaa; 4096], Image::SIZE - 4096).unwrap();
    edit_spec(&bed, json!({"verifyNonce": "its turn"})).await;

    let status = status_of(&bed, NODE, |status| status.phase == Phase::Staged).await;
    assert_eq!(status.observed_verify_nonce, "its turn");
    assert!(machine.slot_bytes(Slot::B).starts_with(&system.bytes()), "the damage is still there");
}

#[tokio::test]
async fn a_hold_that_crosses_the_write_of_rebooting_wins() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = bed.machine(NODE).via(&proxy).start().await;
    ask_for(&bed, &bed.publish("v2.0.0"), ready_to_reboot()).await;
    bed.wait_for_progress_phase(NODE, "staged").await;

    proxy.on_write(1, Verdict::Hold);
    edit_spec(&bed, json!({"holdAt": null})).await;
    proxy.wait_until_held().await;
    edit_spec(&bed, json!({"holdAt": "Reboot"})).await;
    proxy.release();

    bed.wait_for_progress_phase(NODE, "staged").await;
    assert_undisturbed(&machine);
}

#[tokio::test]
async fn an_upgrade_completes_once_though_the_reply_to_every_write_is_lost() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    proxy.intercept(|request| if request.is_write() { Verdict::LoseReply } else { Verdict::Pass });
    let machine = bed.machine(NODE).via(&proxy).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(machine.tried_slots(), [Slot::A, Slot::B]);
}
