//! One download for a site, between network namespaces.

use std::fs;

use osupgrade_api::OSNode;

use super::*;

const SIZE: u64 = 8 << 20;
/// So slow that a transfer between peers takes seconds.
const SLOW: Option<u64> = Some(1_000_000);

/// Publishes v2 with an index, and starts a rollout that reboots nothing until [`approve`].
/// Returns the size of the packed image.
async fn start_rollout(bed: &Bed) -> u64 {
    fs::write(bed.directory().join("v2.img"), Image::new("v2.0.0").size(SIZE).bytes()).unwrap();
    let (entry, files) = delta::publish(bed, "v2", "").await;
    let mut spec = inline([entry]);
    spec["rollout"] = Lan::rollout();
    bed.upgrade("fleet", &files["zst"], spec).await;
    files["zst"].bytes.len() as u64
}

async fn approve(bed: &Bed) {
    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2.0.0"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

async fn start(bed: &Bed, lan: &mut Lan<'_>, name: &str, rate: Option<u64>) -> Machine {
    lan.start(bed.machine(name).slot_size(SIZE), rate).await
}

async fn bytes(node: &Machine, kind: &str) -> u64 {
    node.agent().metric(&format!("osupgrade_agent_{kind}_bytes_total"), &[]).await.unwrap() as u64
}

#[tokio::test]
#[ignore = "makes network namespaces, as root"]
async fn needs_root_for_a_site_to_download_once_and_serve_a_node_that_joins_later() {
    let bed = Bed::new().await;
    let mut lan = Lan::new(&bed, bed.images().address()).await;
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        nodes.push(start(&bed, &mut lan, name, None).await);
    }
    bed.controller().start().await;
    let size = start_rollout(&bed).await;
    for node in &nodes {
        bed.wait_for_progress_phase(node.name(), "staged").await;
    }
    assert_eq!(status(&bed.get::<OSNode>("b").await)["peerAddress"], "10.0.0.2:9848");
    let (mut from_origin, mut sent, mut received) = (0, 0, 0);
    for node in &nodes {
        from_origin += bytes(node, "downloaded").await;
        sent += bytes(node, "peer_sent").await;
        received += bytes(node, "peer_received").await;
    }
    assert!(from_origin <= size * 11 / 10 && received > size && sent == received);
    approve(&bed).await;
    let uplink = lan.take_uplink_bytes();
    assert!((size / 2..size * 11 / 10).contains(&uplink), "{uplink} for an image of {size}");

    let late = start(&bed, &mut lan, "d", None).await;
    bed.wait_for_progress_phase("d", "completed").await;
    assert_eq!(late.version(), "v2.0.0");
    assert!(lan.take_uplink_bytes() < size / 50, "its peer needs only the index again");
}

#[tokio::test]
#[ignore = "makes network namespaces, as root"]
async fn needs_root_for_the_origin_to_send_the_rest_when_a_peer_dies_in_mid_transfer() {
    let bed = Bed::new().await;
    let mut lan = Lan::new(&bed, bed.images().address()).await;
    let first = start(&bed, &mut lan, "a", SLOW).await;
    bed.controller().start().await;
    let size = start_rollout(&bed).await;
    bed.wait_for_progress_phase("a", "staged").await;
    lan.take_uplink_bytes();

    let second = start(&bed, &mut lan, "b", None).await;
    wait_until("a to serve b", async || bytes(&first, "peer_sent").await > 1_500_000).await;
    first.power_off();
    bed.wait_for_progress_phase("b", "staged").await;
    assert!(second.agent().logs().contains("cannot get blocks from a peer"));
    let uplink = lan.take_uplink_bytes();
    assert!((size / 10..size * 9 / 10).contains(&uplink), "{uplink} for an image of {size}");

    first.power_on();
    approve(&bed).await;
}

#[tokio::test]
#[ignore = "makes network namespaces, as root"]
async fn needs_root_for_another_peer_to_serve_in_place_of_one_that_sends_wrong_bytes() {
    let bed = Bed::new().await;
    let mut lan = Lan::new(&bed, bed.images().address()).await;
    let wrong = start(&bed, &mut lan, "a", None).await;
    start(&bed, &mut lan, "b", None).await;
    bed.controller().start().await;
    let size = start_rollout(&bed).await;
    bed.wait_for_progress_phase("a", "staged").await;
    bed.wait_for_progress_phase("b", "staged").await;
    wrong.agent().kill();
    let nonsense = axum::Router::new().fallback(async || vec![0x55; 1 << 16]);
    tokio::spawn(axum::serve(lan.listen_as(1, 9848), nonsense).into_future());
    lan.take_uplink_bytes();

    let late = start(&bed, &mut lan, "c", None).await;
    let progress = bed.wait_for_progress_phase("c", "staged").await;
    assert_eq!(progress.spec.peers, ["10.0.0.1:9848", "10.0.0.2:9848"]);
    let logs = late.agent().logs();
    assert!(logs.contains("sent a wrong index") && logs.contains("do not match the index"));
    assert!(late.slot_bytes(Slot::B) == wrong.slot_bytes(Slot::B));
    assert!(lan.take_uplink_bytes() < size / 50);
}
