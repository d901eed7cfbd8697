//! `spec.urgent`.

use osupgrade_api::UpgradePhase::Completed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, catalog, having, parse_catalog};

/// A rollout that is frozen and outside its window, with these further fields. Its target is urgent.
fn urgent(mut rollout: Value) -> Cluster {
    rollout["windows"] =
        json!([{"days": ["Tue"], "weeksOfMonth": [2], "start": "22:00", "end": "04:00"}]);
    rollout["freezes"] = json!([{"name": "holidays", "start": "2026-12-20T00:00:00Z", "end": "2027-01-04T00:00:00Z"}]);
    let urgent = json!({"version": "v2", "reason": "CVE-2026-1234\n\u{1b}[2J"});
    Cluster::new(&["a", "b"], json!({"rollout": rollout, "urgent": urgent}))
}

#[test]
fn it_passes_windows_and_freezes_until_the_target_changes_and_stays_in_the_history() {
    let mut cluster = urgent(json!({}));
    assert_eq!(cluster.preview().waits, [""; 0]);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
    assert_eq!(cluster.cordons, ["a", "b"]);

    cluster.edit(json!({"desiredVersion": "v3"}));
    cluster.run();
    assert_eq!(
        cluster.message(),
        "freeze holidays lasts until 2027-01-04T00:00:00Z; spec.urgent is for v2, not for v3"
    );
    cluster.edit(json!({"urgent": null}));
    cluster.wait(3 * 24 * 60);
    assert_eq!(cluster.message(), "the next window opens on Tue 2027-01-12 at 22:00 UTC");
    let history = &cluster.status().version.history;
    let reasons = Vec::from_iter(history.iter().map(|entry| &entry.urgent_reason));
    assert_eq!(reasons, ["", "CVE-2026-1234  [2J"]);

    cluster.wait(9 * 24 * 60 - 100);
    assert_eq!(cluster.reboots, ["a", "b", "a"]);
}

#[test]
fn it_covers_the_hops_on_the_way_to_the_version_that_a_channel_names() {
    let mut cluster = urgent(json!({}));
    let entry =
        |version| json!({"version": version, "url": "https://h/i", "checksum": "0".repeat(64)});
    let mut v3 = entry("v3");
    v3["minVersion"] = json!("v2");
    let text = json!({"images": [entry("v2"), v3], "channels": {"stable": "v3"}}).to_string();
    cluster.upgrade().catalog = parse_catalog(&text);
    cluster.edit(json!({"desiredVersion": "", "channel": "stable"}));
    cluster.roll();
    assert!(cluster.reboots.is_empty(), "the urgent version is only a hop");

    cluster.edit(json!({"urgent": {"version": "3", "reason": "CVE-2026-1234"}}));
    cluster.roll();
    assert_eq!((cluster.phase(), cluster.reboots.len()), (Completed, 4));
}

#[test]
fn it_passes_nothing_else() {
    let canary = json!({"name": "canary", "nodeSelector": having("canary"), "soak": "1h"});
    for (rollout, reason) in [
        (json!({"groups": [canary]}), "Soaking"),
        (json!({"groups": [{"name": "default", "requireApproval": true}]}), "ApprovalRequired"),
        (json!({"gates": [{"name": "ceph", "promQL": "healthy"}]}), "GateClosed"),
        (json!({"delayBetweenNodes": "1h"}), "DelayBetweenNodes"),
    ] {
        let mut cluster = urgent(rollout);
        cluster.label(&["a"], "canary");
        cluster.prometheus.insert("healthy", Ok(false));
        cluster.roll();
        assert_eq!(cluster.condition("Reconciling"), format!("True/{reason}"));
    }
    let mut cluster = urgent(json!({}));
    cluster.upgrade().catalog = catalog(json!({"risks": [{"name": "Wifi", "message": "no wifi"}]}));
    cluster.roll();
    assert_eq!(cluster.condition("Reconciling"), "True/RiskNotAccepted");
}

#[test]
fn taking_it_away_puts_a_draining_node_back_in_service() {
    let mut cluster = urgent(json!({}));
    cluster.add_pod("slow", "a");
    cluster.slow_pods = vec!["slow"];
    cluster.run();
    assert_eq!(cluster.cordons, ["a"]);
    cluster.edit(json!({"urgent": null}));
    cluster.run();
    assert!(cluster.is_clean() && cluster.reboots.is_empty());
}
