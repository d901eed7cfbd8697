//! Arming a trial, the reboot command, and ordinary boots.

use osupgrade_testbed::{ApiProxy, OnReboot, Verdict, wait_until};

use super::*;

/// A machine whose agent was killed when `rebooting` was written, before it armed anything.
async fn killed_before_arming(bed: &Bed, proxy: &ApiProxy) -> Machine {
    let machine = bed.machine(NODE).via(proxy).start().await;
    ask_for(bed, &bed.publish("v2.0.0"), ready_to_reboot()).await;
    bed.wait_for_progress_phase(NODE, "staged").await;
    proxy.on_write(1, Verdict::CutAfter);
    edit_spec(bed, json!({"holdAt": null})).await;
    bed.wait_for_progress_phase(NODE, "rebooting").await;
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
