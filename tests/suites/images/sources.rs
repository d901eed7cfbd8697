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

pub(crate) async fn apply_ours(bed: &Bed, kind: &str, field: &str, data: Value) {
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
    bed.wait_for_progress_phase(second.name(), "staged").await;
    second.on_reboot(OnReboot::Reboot);
    (file, first, second)
}

/// Lets the node reboot, and waits until the controller has counted it and looked again.
async fn finish(bed: &Bed, node: &Machine, file: &Published) {
    node.on_reboot(OnReboot::Reboot);
    bed.wait_for_progress_phase(node.name(), "completed").await;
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
    wait_for_objection(&bed, "ReleaseAccepted", "osupgrade.dev/hosts does not list").await;
    assert!(bed.images().requests(&file).is_empty());

    let annotate = ["annotate", "-n", NAMESPACE, "secret/os", "osupgrade.dev/hosts=127.0.0.1"];
    bed.kubectl(&annotate).await.success();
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

#[tokio::test]
async fn a_block_is_seen_before_the_next_node_and_outlasts_one_read_that_lacks_it() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let open = channel(&[&bed.publish("v2")]);
    let file = bed.images().publish_bytes("", "catalog.yaml", open.clone());
    let group = json!({"name": "all", "requireApproval": true});
    follow(&bed, json!({"url": file.url})).await;
    bed.patch_upgrade("fleet", json!({"rollout": {"groups": [group]}})).await;
    bed.controller().start().await;
    bed.wait_for_message("fleet", "needs approval").await;

    // The load balancers' delay outlasts the ten seconds for which the last read counts.
    bed.images().replace(&file, format!("{open}\nblocked: [v2]"));
    let go = json!({"approvals": {"all": "v2"}, "drain": {"loadBalancerDelay": "1h"}});
    bed.patch_upgrade("fleet", go).await;
    wait_for_objection(&bed, "ReleaseAccepted", "blocks v2").await;

    bed.images().replace(&file, open);
    let reads = bed.images().requests(&file).len();
    bed.patch_upgrade("fleet", json!({"retryNonce": "1"})).await;
    bed.wait_for_message("fleet", "giving load balancers").await;
    assert!(bed.images().requests(&file).len() >= reads + 2 && node.reboot_requests() == 0);
}

#[tokio::test]
async fn a_server_that_stays_silent_is_named() {
    let bed = Bed::new().await;
    let file = bed.images().publish_bytes("", "catalog.yaml", channel(&[&bed.publish("v2")]));
    bed.images().fault(&file, Fault::PauseAt(0));
    bed.controller().start().await;

    follow(&bed, json!({"url": file.url})).await;

    wait_for_objection(&bed, "ReleaseAccepted", "catalog.yaml has not answered within 5s").await;
}

#[tokio::test]
async fn a_server_that_asks_for_a_pause_gets_it_and_the_status_goes_on() {
    let bed = Bed::new().await;
    let file = bed.images().publish_bytes("", "catalog.yaml", channel(&[&bed.publish("v2")]));
    bed.images().fault(&file, Fault::RetryAfter(900));
    bed.controller().start().await;
    follow(&bed, json!({"url": file.url})).await;
    wait_for_objection(&bed, "ReleaseAccepted", "429").await;
    let requests = bed.images().requests(&file).len();

    let edited = bed.patch_upgrade("fleet", json!({"retryNonce": "1"})).await.metadata.generation;

    bed.wait_for("fleet", |u: &OSUpgrade| status(u)["observedGeneration"].as_i64() == edited).await;
    assert_eq!(bed.images().requests(&file).len(), requests);
}

#[tokio::test]
async fn credentials_in_an_images_url_reach_the_server_and_no_progress() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let image = bed.publish("v2");
    let mut entry = image.entry();
    entry["url"] = json!(image.url.replace("://", "://me:secret@") + "?signature=secret");
    let text = format!("channels: {{stable: v2}}\n{}", catalog([entry]));
    apply_ours(&bed, "ConfigMap", "data", json!({"catalog.yaml": text})).await;
    let progresses = bed.record::<osupgrade_api::OSUpgradeProgress>().await;
    bed.controller().start().await;

    follow(&bed, json!({"configMapRef": {"name": "os"}})).await;
    wait_for_version(&bed, "v2").await;

    assert!(bed.images().requests(&image).iter().all(|r| r.headers.contains_key("authorization")));
    assert!(!json!(progresses.states()).to_string().contains("secret"));
}
