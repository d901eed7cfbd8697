//! The shipped agent against a real API server and real files, with no controller.
//!
//! These tests show that the parts fit. What the agent decides in each case is tested in
//! `crates/node-agent/src/decide`, in milliseconds.

mod daemon;
mod host_commands;
mod hosts;
mod images;
mod lost_variables;
mod os_node;
mod reboots;
mod requests;
mod restores;
mod staging;
mod switch;
mod trials;

use osupgrade_api::{OSUpgradeProgress, OSUpgradeProgressStatus};
use osupgrade_testbed::{Bed, Call, Machine, Published, Slot, json};
use serde_json::Value;

/// The one node of most tests, and the name of its OSUpgradeProgress.
const NODE: &str = "node-1";

/// Asks for `image` on the node, by an OSUpgradeProgress that names nothing but its parent and `spec`.
async fn ask_for(bed: &Bed, image: &Published, spec: Value) {
    bed.upgrade("fleet", image, json!({})).await;
    bed.progress_by_hand(NODE, "fleet", spec).await;
}

/// The part of the spec that the controller would write for `image`.
fn target(image: &Published) -> Value {
    json!({"targetVersion": image.version, "image": {"url": image.url, "checksum": image.checksum}})
}

/// A spec with which the agent's first write, once the hold is lifted, is that of `rebooting`.
fn ready_to_reboot() -> Value {
    json!({"holdAt": "Reboot", "verifyNonce": "read it back now"})
}

async fn edit_spec(bed: &Bed, spec: Value) {
    bed.patch::<OSUpgradeProgress>(NODE, json!({"spec": spec})).await;
}

/// Waits for a status of the named object's current generation.
async fn status_of(
    bed: &Bed,
    name: &str,
    holds: impl Fn(&OSUpgradeProgressStatus) -> bool,
) -> OSUpgradeProgressStatus {
    let is_wanted = |progress: &OSUpgradeProgress| {
        let status = progress.status.as_ref();
        status.is_some_and(|s| s.observed_generation == progress.metadata.generation && holds(s))
    };
    bed.wait_for(name, is_wanted).await.status.expect("it has a status")
}

/// Waits for the node's OSUpgradeProgress to give this reason.
async fn says(bed: &Bed, reason: &str) -> OSUpgradeProgressStatus {
    status_of(bed, NODE, |status| status.reason == reason).await
}

/// Waits until the node's OSUpgradeProgress is finished, checks how, and gives its message.
async fn ends(bed: &Bed, phase: &str, reason: &str) -> String {
    let status = status_of(bed, NODE, |status| status.phase.is_finished()).await;
    let outcome = (status.phase.to_string(), status.reason);
    assert_eq!(outcome, (phase.into(), reason.into()), "{}", status.message);
    status.message
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The machine never left slot A, and a power cut would not take it to slot B.
#[track_caller]
fn assert_undisturbed(machine: &Machine) {
    assert_eq!((machine.slot(), machine.reboot_requests()), (Slot::A, 0));
    assert_eq!(machine.grubenv()["B_OK"], "0");
}

#[track_caller]
fn assert_untouched(machine: &Machine) {
    assert_undisturbed(machine);
    assert!(machine.slot_bytes(Slot::B).iter().all(|&byte| byte == 0), "slot B was written");
}

/// Waits until the agent has decided on all that has happened so far, by having it judge an object
/// that is newer than any other, and that has no parent.
async fn settle(bed: &Bed, machine: &Machine) {
    let name = format!("probe-{}", fastrand::u64(..));
    bed.apply(json!({
        "apiVersion": "osupgrade.dev/v1alpha1",
        "kind": "OSUpgradeProgress",
        "metadata": {"name": name},
        "spec": {"nodeName": machine.name(), "sourceRef": {"name": "nobody"}},
    }))
    .await;
    status_of(bed, &name, |status| status.phase.is_finished()).await;
    bed.delete::<OSUpgradeProgress>(&name).await;
}

/// How many writes of the node's OSUpgradeProgress the API server has been asked for.
fn writes(bed: &Bed) -> usize {
    let is_report =
        |call: &&Call| call.name == NODE && call.resource == "osupgradeprogresses/status";
    bed.writes().iter().filter(is_report).count()
}
