//! `catalog.maxStale`: a copy of the catalog serves while its URL is down.

use jiff::SignedDuration;
use osupgrade_api::UpgradePhase::{Completed, Halted};
use osupgrade_planner::snapshot::CatalogState;
use serde_json::json;

use crate::cluster::{Cluster, parse_catalog};

/// Two nodes are staged for a window at 22:00. The catalog's URL goes down at noon.
fn offline(max_stale: &str) -> Cluster {
    let catalog = json!({"url": "https://h/catalog", "maxStale": max_stale});
    let rollout = json!({"windows": [{"start": "22:00", "end": "23:00"}]});
    let mut cluster = Cluster::new(&["a", "b"], json!({"catalog": catalog, "rollout": rollout}));
    cluster.serve_catalog();
    cluster.run();
    let CatalogState::Ready(copy) = cluster.upgrade().catalog.clone() else { unreachable!() };
    cluster.catalog_copy = Some((copy, cluster.now));
    cluster.served_catalog = Some(CatalogState::Unavailable("cannot connect".into()));
    cluster.run();
    cluster
}

#[test]
fn staged_nodes_reboot_in_their_window_on_a_copy_whose_age_the_status_gives() {
    let mut cluster = offline("24h");
    let times = json!({"readTime": "2027-01-01T12:00:00Z", "expiryTime": "2027-01-02T12:00:00Z"});
    assert_eq!(json!(cluster.status().stale_catalog), times);
    assert_eq!(cluster.condition("ReleaseAccepted"), "True/StaleCatalog");
    let notice = "the catalog's copy from 2027-01-01T12:00:00Z serves until 2027-01-02T12:00:00Z: cannot connect";
    assert!(cluster.message().ends_with(notice), "{}", cluster.message());
    assert_eq!(cluster.preview().stale_catalog.unwrap(), notice);

    cluster.wait(300);
    assert!(!cluster.pass(), "nothing is written while the copy only gets older");
    cluster.wait(301);
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn nothing_starts_on_a_copy_that_is_too_old_or_was_not_asked_for() {
    for (max_stale, message) in [
        ("0s", "cannot connect"),
        ("2h", "cannot connect; its copy from 2027-01-01T12:00:00Z is older than maxStale, 2h"),
    ] {
        let mut cluster = offline(max_stale);
        cluster.wait(121);
        assert_eq!((cluster.message(), &cluster.status().stale_catalog), (message, &None));
        cluster.wait(500);
        assert!(cluster.cordons.is_empty());
    }
}

#[test]
fn a_copy_does_not_serve_by_a_clock_that_is_behind() {
    let mut cluster = offline("24h");
    cluster.now -= SignedDuration::from_hours(14);
    cluster.run();
    assert!(cluster.message().ends_with("clock is behind") && cluster.cordons.is_empty());
}

#[test]
fn a_version_that_was_blocked_meanwhile_stops_once_the_source_answers() {
    let mut cluster = offline("24h");
    cluster.wait(601);
    cluster.served_catalog = Some(parse_catalog("blocked: [v2]\nimages: []"));
    cluster.roll();
    assert_eq!((cluster.phase(), &cluster.status().stale_catalog), (Halted, &None));
    assert_eq!(cluster.reboots, ["a"]);
}

#[test]
fn a_copy_that_cannot_be_stored_is_reported_and_holds_nothing_up() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.upgrade().catalog_copy_error = Some("forbidden".into());
    cluster.roll();
    assert_eq!(
        cluster.message(),
        "1 node runs v2; the copy for maxStale would not outlast a restart: forbidden"
    );
}
