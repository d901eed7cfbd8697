//! A catalog that changes in mid-rollout, or whose URLs hold secrets.

use osupgrade_api::Hold;
use osupgrade_api::UpgradePhase::Completed;
use serde_json::json;

use crate::cluster::{Cluster, catalog, parse_catalog};

const SIGNED: &str = "https://me:secret@h/i?signature=secret";

fn checksum(cluster: &mut Cluster, node: &str) -> String {
    cluster.progress(node).spec.image.as_ref().unwrap().checksum.replace("sha256:", "")
}

#[test]
fn no_node_is_locked_on_a_catalog_that_was_read_over_ten_seconds_ago() {
    let mut cluster = Cluster::new(&["a", "b"], json!({}));
    cluster.serve_catalog();
    cluster.run();

    cluster.served_catalog = Some(parse_catalog("blocked: [v2]\nimages: []"));
    cluster.wait_seconds(11);
    cluster.roll();

    assert_eq!((&*cluster.condition("Stalled"), cluster.cordons.len()), ("True/VersionBlocked", 1));
}

#[test]
fn a_block_also_stops_a_long_drain_and_further_downloads() {
    let spec = json!({"drain": {"loadBalancerDelay": "5m"}, "rollout": {"maxStaging": 1}});
    let mut cluster = Cluster::new(&["a", "b", "c"], spec);
    cluster.machine("b").download_hangs = true;
    cluster.serve_catalog();
    cluster.run();

    cluster.served_catalog = Some(parse_catalog("blocked: [v2]\nimages: []"));
    cluster.wait(6);
    cluster.machine("b").download_hangs = false;
    cluster.run();

    assert!(cluster.reboots.is_empty() && cluster.is_clean());
    assert_eq!(cluster.progress("c").spec.hold_at, Some(Hold::Download));
}

#[test]
fn a_retry_by_deleting_the_progress_reads_the_catalog_anew() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.machine("a").download_hangs = true;
    cluster.serve_catalog();
    cluster.run();
    cluster.fail("a", "ChecksumMismatch");

    cluster.served_catalog = Some(catalog(json!({"checksum": "1".repeat(64)})));
    cluster.progress("a").deleting = true;
    cluster.run();

    assert_eq!(checksum(&mut cluster, "a"), "1".repeat(64));
}

#[test]
fn an_entry_that_is_corrected_before_the_download_is_the_one_installed() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    cluster.run();

    cluster.upgrade().catalog = catalog(json!({"checksum": "1".repeat(64)}));
    cluster.edit(json!({"paused": false}));
    cluster.roll();

    assert_eq!(
        (checksum(&mut cluster, "a"), cluster.message()),
        ("1".repeat(64), "1 node runs v2")
    );
}

#[test]
fn an_entry_that_changes_after_the_download_began_is_reported() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.machine("a").download_hangs = true;
    cluster.run();

    cluster.upgrade().catalog = catalog(json!({"checksum": "1".repeat(64)}));
    cluster.run();
    assert_eq!(checksum(&mut cluster, "a"), "0".repeat(64));
    assert_eq!(cluster.condition("ReleaseAccepted"), "True/EntryChanged");
    assert!(
        cluster.message().contains("the catalog's entry has changed since a began to download it")
    );

    cluster.edit(json!({"retryNonce": "1"}));
    cluster.run();
    assert_eq!(checksum(&mut cluster, "a"), "1".repeat(64));
    assert_eq!(cluster.condition("ReleaseAccepted"), "True/Accepted");
}

#[test]
fn a_url_with_credentials_is_only_in_the_secret_and_only_while_it_is_needed() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    let index = json!({"url": "https://h/x?signature=secret", "checksum": "2".repeat(64)});
    cluster.upgrade().catalog = catalog(json!({"url": SIGNED, "index": index}));
    cluster.run();

    let image = cluster.progress("a").spec.image.clone().unwrap();
    assert!(!json!([json!(image), json!(cluster.status())]).to_string().contains("secret"));
    assert_eq!(cluster.image_urls.by_key[&image.url_key], SIGNED);
    assert_eq!(cluster.image_urls.by_key[&image.index.unwrap().url_key], index["url"]);

    cluster.edit(json!({"paused": false}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.image_urls.by_key.len()), (Completed, 0));
}

#[test]
fn a_url_that_is_signed_anew_disturbs_no_download() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.machine("a").download_hangs = true;
    cluster.upgrade().catalog = catalog(json!({"url": SIGNED}));
    cluster.run();
    let before = cluster.progress("a").clone();

    cluster.upgrade().catalog = catalog(json!({"url": "https://h/i?signature=new"}));
    cluster.run();

    assert_eq!(*cluster.progress("a"), before);
    assert_eq!(Vec::from_iter(cluster.image_urls.by_key.values()), ["https://h/i?signature=new"]);
}

#[test]
fn credentials_that_the_last_release_stored_in_a_progress_are_moved_out() {
    for is_finished in [false, true] {
        let mut cluster = Cluster::new(&["a"], json!({}));
        cluster.machine("a").download_hangs = !is_finished;
        cluster.roll();

        cluster.progress("a").spec.image.as_mut().unwrap().url = SIGNED.into();
        cluster.run();

        assert_eq!(cluster.progress("a").spec.image.as_ref().unwrap().url, "https://h/i");
        assert_eq!(cluster.image_urls.by_key.len(), usize::from(!is_finished));
    }
}

/// Its old agents cannot read the Secret.
#[test]
fn a_paused_rollout_of_the_last_release_keeps_its_urls_until_it_is_resumed() {
    let mut cluster = Cluster::new(&["a", "b"], json!({"rollout": {"maxStaging": 1}}));
    cluster.machine("a").download_hangs = true;
    cluster.run();
    cluster.edit(json!({"paused": true}));
    cluster.upgrade().catalog = catalog(json!({"url": SIGNED}));
    let mut set = |node| cluster.progress(node).spec.image.as_mut().unwrap().url = SIGNED.into();
    ["a", "b"].into_iter().for_each(&mut set);
    let signed = |cluster: &Cluster| {
        let images = cluster.snapshot.progresses.values().flat_map(|p| &p.spec.image);
        images.filter(|image| image.url == SIGNED).count()
    };

    cluster.run();
    assert_eq!(signed(&cluster), 2);

    cluster.edit(json!({"paused": false}));
    cluster.run();
    assert_eq!(signed(&cluster), 0);
}

#[test]
fn stored_credentials_are_removed_from_the_failure_of_a_node_that_is_skipped() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.machine("a").download_hangs = true;
    cluster.run();
    cluster.fail("a", "ChecksumMismatch");
    cluster.label(&["a"], crate::cluster::SKIP);

    cluster.progress("a").spec.image.as_mut().unwrap().url = SIGNED.into();
    cluster.run();

    assert!(!json!(cluster.progress("a").spec).to_string().contains("secret"));
}
