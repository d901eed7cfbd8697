//! Where images come from.

use super::tunnel::{ALLOWANCE, Tunnel};
use super::*;

/// Has a node's agent install the image from this URL, and returns the OSUpgradeProgress's final status.
async fn install(bed: &Bed, node: &Machine, image: &Published, url: &str) -> Value {
    bed.upgrade("fleet", image, json!({})).await;
    let spec =
        json!({"targetVersion": image.version, "image": {"url": url, "checksum": image.checksum}});
    bed.progress_by_hand(node.name(), "fleet", spec).await;
    let finished = |progress: &OSUpgradeProgress| {
        progress.current_status().is_some_and(|status| status.phase.is_finished())
    };
    status(&bed.wait_for_progress(node.name(), finished).await)
}

#[track_caller]
fn assert_failed(status: &Value, reason: &str, words: &str) {
    assert_eq!(status["reason"], reason, "{status}");
    assert!(status["message"].as_str().unwrap().contains(words), "{status}");
}

#[tokio::test]
async fn an_artifact_is_pulled_by_tag_or_digest_with_the_credentials_of_a_login() {
    let (bed, registry) = tokio::join!(Bed::new(), Registry::start());
    let (image, other) = (bed.publish("v2.0.0"), bed.publish("v3.0.0"));
    let digest = registry.push(&image).await;
    let machine = |name, credentials| {
        let download = json!({"caFile": registry.ca_file(), "credentialsFile": credentials});
        bed.machine(name).config(json!({"download": download})).start()
    };
    let repository = format!("oci://{}/os/node", registry.host());
    let tag = format!("{repository}:v2.0.0");

    for (name, url) in [("by-tag", &tag), ("by-digest", &format!("{repository}@{digest}"))] {
        let node = machine(name, Some(registry.credentials_file())).await;
        assert_eq!(install(&bed, &node, &image, url).await["phase"], "completed");
        assert_eq!(node.version(), "v2.0.0");
    }
    let anonymous = machine("anonymous", None).await;
    assert_failed(&install(&bed, &anonymous, &image, &tag).await, "DownloadFailed", "401");
    let misled = machine("misled", Some(registry.credentials_file())).await;
    assert_failed(&install(&bed, &misled, &other, &tag).await, "ChecksumMismatch", "no layer");
}

#[tokio::test]
async fn every_request_uses_the_proxy_and_the_private_ca_but_for_the_api_server() {
    let (bed, registry) = tokio::join!(Bed::new(), Registry::start());
    let tunnel = Tunnel::to(registry.port.address()).await;
    let image = bed.publish("v2.0.0");
    registry.push(&image).await;
    let url = format!("oci://me:secret@{}/os/node:v2.0.0", registry.host_behind_proxy());
    let machine =
        |name| bed.machine(name).env("HTTPS_PROXY", &tunnel.url).env("NO_PROXY", "127.0.0.1");

    let trusting = json!({"download": {"caFile": registry.ca_file()}});
    let node = machine("trusting").config(trusting).start().await;
    assert_eq!(install(&bed, &node, &image, &url).await["phase"], "completed");
    let requests = tunnel.requests();
    assert!(requests.len() as u64 > image.bytes.len() as u64 / ALLOWANCE, "{requests:?}");
    let expected = format!("CONNECT {} HTTP/1.1", registry.host_behind_proxy());
    assert!(requests.iter().all(|request| *request == expected), "{requests:?}");

    let wary = machine("wary").start().await;
    assert_failed(&install(&bed, &wary, &image, &url).await, "DownloadFailed", "certificate");
    assert_nothing_leaked(&bed, &[node.agent(), wary.agent()]).await;
}

#[tokio::test]
async fn a_site_with_no_network_installs_from_an_allowed_directory() {
    let bed = Bed::new().await;
    let image = bed.publish("v2.0.0");
    for (name, allowed) in [("allowed", "/media/usb"), ("elsewhere", "/var/images")] {
        let config = json!({"download": {"localDirectories": [allowed]}});
        let node = bed.machine(name).config(config).start().await;
        node.write_host_file("/media/usb/os.img.zst", &image.bytes);
        let status = install(&bed, &node, &image, "file:///media/usb/os.img.zst").await;
        match name {
            "allowed" => assert_eq!(node.version(), "v2.0.0", "{status}"),
            _ => assert_failed(&status, "DownloadFailed", "localDirectories"),
        }
    }
    assert!(bed.images().requests(&image).is_empty());
}

#[tokio::test]
async fn the_controller_reads_a_catalog_through_the_proxy_and_only_with_the_private_ca() {
    let (bed, registry) = tokio::join!(Bed::new(), Registry::start());
    let tunnel = Tunnel::to(registry.port.address()).await;
    let image = bed.publish("v2.0.0");
    let file = bed.images().publish_bytes("catalog", "catalog.yaml", catalog([image.entry()]));
    registry.push(&file).await;
    let url = format!(
        "https://me:secret@{}/v2/os/node/blobs/{}",
        registry.host_behind_proxy(),
        file.checksum
    );
    bed.upgrade("fleet", &image, json!({"catalog": {"inline": "", "url": url}})).await;
    let controller =
        || bed.controller().env("HTTPS_PROXY", &tunnel.url).env("NO_PROXY", "127.0.0.1");
    let accepted = |holds: &'static str| {
        move |u: &OSUpgrade| condition(u, "ReleaseAccepted").is_some_and(|c| c.status == holds)
    };

    let wary = controller().start().await;
    let refused =
        condition(&bed.wait_for("fleet", accepted("False")).await, "ReleaseAccepted").unwrap();
    assert!(refused.message.contains("certificate"), "{refused:?}");
    assert_nothing_leaked(&bed, &[&wary]).await;
    wary.stop().await;

    let before = tunnel.requests().len();
    controller().env("SSL_CERT_FILE", registry.ca_file()).start().await;
    bed.wait_for("fleet", accepted("True")).await;
    assert!(tunnel.requests().len() > before);
}
