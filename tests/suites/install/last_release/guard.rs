//! The last release's guard is inside users' images, and so goes on running beside a new agent.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use osupgrade_testbed::process::{Process, blocking};
use osupgrade_testbed::tools::LastRelease;
use osupgrade_testbed::{Bed, Image, Machine, OnReboot, Slot, json, status, wait_until};

const PAST_THE_TIMEOUT: Duration = Duration::from_secs(11 * 60);

/// Upgrades a node to `image`, and returns once the old guard has found it on trial. The Node is
/// not Ready there, so that no agent confirms it yet.
async fn on_trial(bed: &Bed, image: Image) -> Machine {
    let guard = blocking(LastRelease::get).await.unwrap().binary("osupgrade-agent");
    let factory = Image::new(Machine::FACTORY_VERSION).with_guard();
    let node = bed.machine("node-1").image(factory).guard(guard).start().await;
    node.on_reboot(OnReboot::StayOff);
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.images().publish(&image.with_guard()), json!({})).await;
    node.wait_until_down().await;
    node.on_reboot(OnReboot::Reboot);
    node.set_node_ready(false);
    node.power_on();
    wait_until("the guard to wait", async || node.guard_logs().contains("is on trial")).await;
    node
}

fn good_boots(node: &Machine) -> usize {
    node.guard_logs().matches("this boot is good").count()
}

#[tokio::test]
#[ignore = "builds the last release; cargo xtask test --all runs it"]
async fn the_old_guard_ends_its_wait_when_the_new_agent_confirms() {
    let bed = Bed::new().await;
    let node = on_trial(&bed, Image::new("v2.0.0")).await;
    let before = good_boots(&node);

    node.set_node_ready(true);
    bed.wait_for_phase("fleet", "Completed").await;
    wait_until("the guard to end", async || good_boots(&node) > before).await;

    assert_eq!(node.tried_slots(), [Slot::A, Slot::B]);
    assert_eq!(node.next_slot(), Some(Slot::B));
}

#[tokio::test]
#[ignore = "builds the last release; cargo xtask test --all runs it"]
async fn the_old_guard_abandons_an_image_with_no_agent_and_the_new_agent_says_why() {
    let bed = Bed::new().await;
    let node = on_trial(&bed, Image::new("v2.0.0").without_agent()).await;
    let attempt = node.grubenv()["OSUPGRADE_ATTEMPT"].clone();

    node.set_node_ready(true);
    node.advance_uptime(PAST_THE_TIMEOUT);
    let failed = status(&bed.wait_for_progress_phase("node-1", "failed").await);

    assert_eq!(failed["reason"], "RolledBack");
    assert!(failed["message"].as_str().unwrap().contains("no agent confirmed"), "{failed}");
    assert_eq!(node.grubenv()["OSUPGRADE_ATTEMPT"], attempt, "the id should keep its hashes");
    bed.wait_for_cordon("node-1", false).await;
    assert_eq!(node.tried_slots(), [Slot::A, Slot::B, Slot::A]);
}

#[tokio::test]
#[ignore = "builds the last release; cargo xtask test --all runs it"]
async fn the_old_guard_waits_for_the_deadline_that_the_new_agent_gave_and_no_longer() {
    let bed = Bed::new().await;
    let node = on_trial(&bed, Image::new("v2.0.0")).await;
    let judging = node.host_path("/run/osupgrade/judging");
    let is_held = async || File::open(&judging).is_ok_and(|file| file.try_lock().is_err());
    wait_until("the agent to give its deadline", is_held).await;
    node.agent().freeze();
    node.advance_uptime(PAST_THE_TIMEOUT);

    // A guard says only once that it waits, so it takes a second one to show that it still would.
    let mut command = Command::new(LastRelease::get().unwrap().binary("osupgrade-agent"));
    command.args(["guard", "--config"]).arg(node.config_path());
    let second = Process::spawn(command, &bed.directory().join("guard.log")).unwrap();
    wait_until("it to wait too", async || second.logs().contains("is on trial")).await;
    drop(second);

    node.advance_uptime(2 * PAST_THE_TIMEOUT);
    let failed = status(&bed.wait_for_progress_phase("node-1", "failed").await);
    assert_eq!(failed["reason"], "RolledBack");
    assert_eq!(node.tried_slots(), [Slot::A, Slot::B, Slot::A]);
}
