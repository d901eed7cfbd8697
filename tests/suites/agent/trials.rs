//! What a trial depends on: the Node, `healthCommand` and the API server.

use std::time::Duration;

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{ApiProxy, Image};

use super::*;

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
async fn the_health_command_is_repeated_until_it_passes_or_time_runs_out() {
    let bed = Bed::new().await;
    let check = ["/bin/sh", "-c", "test -e $HOST_ROOT/run/well || { echo no disks >&2; false; }"];
    let machine = bed.machine(NODE).config(json!({"healthCommand": check})).start().await;

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    assert_has(&says(&bed, "HealthCheckFailed").await.message, "no disks");
    machine.advance_uptime(11 * MINUTE);
    assert_has(&ends(&bed, "failed", "RolledBack").await, "no disks");

    edit_spec(&bed, json!({"retryNonce": "again"})).await;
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
