//! Where catalogs come from, and what happens when they change or go away.

use super::*;

/// A catalog of these images whose channel `stable` is at the last.
fn channel(images: &[&Published]) -> String {
    let stable = &images[images.len() - 1].version;
    format!("channels: {{stable: {stable}}}\n{}", catalog(images.iter().map(|image| image.entry())))
}

async fn follow(bed: &Bed, source: Value) {
    bed.apply(json!({
        "apiVersion": "osupgrade.dev/v1alpha1", "kind": "OSUpgrade", "metadata": {"name": "fleet"},
        "spec": {"channel": "stable", "catalog": source},
    }))
    .await;
}

async fn apply_ours(bed: &Bed, kind: &str, field: &str, data: Value) {
    let metadata = json!({"name": "os", "namespace": NAMESPACE});
    bed.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data})).await;
}

async fn wait_for_version(bed: &Bed, version: &str) {
    let reached = |upgrade: &OSUpgrade| status(upgrade)["lastKnownGoodVersion"] == version;
    bed.wait_for("fleet", reached).await;
}

/// Two nodes follow a catalog at a URL. The first is about to reboot, and the second is staged.
async fn in_mid_rollout(bed: &Bed) -> (Published, Machine, Machine) {
    let nodes: [Machine; 2] = bed.machines().await;
    nodes.iter().for_each(|node| node.on_reboot(OnReboot::Defer));
    let file = bed.images().publish_bytes("", "catalog.yaml", channel(&[&bed.publish("v2")]));
    bed.controller().start().await;
    follow(bed, json!({"url": file.url, "refreshInterval": "1s"})).await;

    let asked = async || nodes.iter().position(|node| node.reboot_requests() > 0);
    let first = wait_for("a node to ask for its reboot", asked).await;
    let (first, second) = (nodes[first].clone(), nodes[1 - first].clone());
    bed.wait_for_child_phase(second.name(), "staged").await;
    second.on_reboot(OnReboot::Reboot);
    (file, first, second)
}

/// Lets the node reboot, and waits until the controller has counted it and looked again.
async fn finish(bed: &Bed, node: &Machine, file: &Published) {
    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_child_phase(node.name(), "completed").await;
    bed.wait_for_cordon(node.name(), false).await;
    bed.images().wait_for_requests(file, bed.images().requests(file).len() + 2).await;
}

#[tokio::test]
async fn nodes_follow_a_channel_in_a_config_map() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let (second, third) = (bed.publish("v2"), bed.publish("v3"));
    bed.controller().start().await;

    follow(&bed, json!({"configMapRef": {"name": "os"}, "refreshInterval": "1s"})).await;
    wait_for_objection(&bed, "ReleaseAccepted", "ConfigMap").await;
    for (images, version) in [(&[&third, &second], "v2"), (&[&second, &third], "v3")] {
        apply_ours(&bed, "ConfigMap", "data", json!({"catalog.yaml": channel(images)})).await;
        wait_for_version(&bed, version).await;
        assert_eq!(node.version(), version);
    }
}

#[tokio::test]
async fn a_url_is_read_with_its_secret_and_refreshed_by_etag() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let (second, third) = (bed.publish("v2"), bed.publish("v3"));
    let file = bed.images().publish_bytes("", "catalog.yaml", channel(&[&second]));
    apply_ours(&bed, "Secret", "stringData", json!({"token": "secret\n"})).await;
    let controller = bed.controller().start().await;

    let url = format!("{}?key=secret", file.url);
    follow(&bed, json!({"url": url, "secretRef": {"name": "os"}, "refreshInterval": "1s"})).await;
    wait_for_version(&bed, "v2").await;
    bed.images().wait_for_requests(&file, 2).await;
    let requests = bed.images().requests(&file);
    assert!(requests.iter().all(|request| request.headers["authorization"] == "Bearer secret"));
    assert!(requests[1].headers.contains_key("if-none-match"));

    bed.images().replace(&file, channel(&[&second, &third]));
    wait_for_version(&bed, "v3").await;
    bed.images().fault(&file, Fault::Status(403));
    wait_for_objection(&bed, "ReleaseAccepted", "refuses the credentials").await;
    assert_nothing_leaked(&bed, &[&controller, node.agent()]).await;
}

#[tokio::test]
async fn while_a_source_is_down_or_invalid_work_in_flight_ends_and_nothing_starts() {
    let bed = Bed::new().await;
    let (file, first, second) = in_mid_rollout(&bed).await;

    bed.images().fault(&file, Fault::Status(503));
    wait_for_objection(&bed, "ReleaseAccepted", "503").await;
    finish(&bed, &first, &file).await;
    for (text, words) in [
        ("<!DOCTYPE html><title>Sign in</title>", "HTML page"),
        ("images:\n- version: v2\n  url: nowhere", "line 3: images[0].url"),
    ] {
        bed.images().replace(&file, text);
        bed.images().heal(&file);
        wait_for_objection(&bed, "ReleaseAccepted", words).await;
    }
    assert_eq!((first.version(), second.reboot_requests()), ("v2".into(), 0));
    assert!(!bed.is_cordoned(second.name()).await);

    bed.images().replace(&file, file.bytes.clone());
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(second.version(), "v2");
}

#[tokio::test]
async fn blocking_a_version_in_mid_rollout_stops_it() {
    let bed = Bed::new().await;
    let (file, first, second) = in_mid_rollout(&bed).await;

    bed.images().replace(&file, [b"blocked: [2]\n", &file.bytes[..]].concat());
    wait_for_objection(&bed, "ReleaseAccepted", "blocks v2").await;
    finish(&bed, &first, &file).await;

    assert_eq!((second.reboot_requests(), second.next_slot()), (0, Some(Slot::A)));
    assert!(!bed.is_cordoned(second.name()).await);
}
