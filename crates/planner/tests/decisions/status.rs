//! What a status says when something is in the way, and how large it can get.

use osupgrade_api::UpgradePhase::Completed;
use osupgrade_planner::snapshot::Query;
use serde_json::{Value, json};

use crate::cluster::{Cluster, SKIP, catalog, having, parse_catalog};

#[test]
fn a_failing_call_shows_only_on_its_own_upgrade() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    cluster.add_upgrade("other", json!({"nodeSelector": having("none")}));
    cluster.snapshot.sync_errors.insert("other".into(), "too large".into());
    cluster.run();
    assert_eq!(cluster.condition("Failing"), "False/NoFailures");
    assert_eq!(cluster.status_of("other").message, "too large");
}

#[test]
fn every_text_and_list_is_bounded() {
    let names: Vec<_> = (0..300).map(|number| format!("{number:x<253}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut cluster = Cluster::new(&names, json!({}));
    cluster.label(&names[1..], SKIP);
    let long = "x".repeat(4000);
    let risk = |n| json!({"name": format!("Risk{n}"), "message": long, "url": format!("https://h/{long}")});
    let entry = |n| {
        let risks: Vec<_> = (0..22).map(risk).collect();
        json!({"version": format!("v{n}"), "url": "https://h/i", "checksum": "0".repeat(64), "risks": risks})
    };
    cluster.upgrade().catalog =
        parse_catalog(&json!({"images": Vec::from_iter((2..24).map(entry))}).to_string());
    cluster.run();

    fn longest(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(longest).max().unwrap_or(0),
            Value::Object(fields) => fields.values().map(longest).max().unwrap_or(0),
            _ => 0,
        }
    }
    let status = json!(cluster.status());
    assert!(longest(&status) <= 2048 && status.to_string().len() < 400_000);
    assert!(cluster.message().ends_with("add it to spec.acceptRisks to go on"));
}

#[test]
fn a_risks_message_stays_on_one_line() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    let risk = json!({"name": "Leak", "message": "one\nERROR two\u{1b}[2J"});
    cluster.upgrade().catalog = catalog(json!({"risks": [risk]}));
    cluster.run();
    assert!(cluster.message().contains("one ERROR two [2J"));
    assert_eq!(
        cluster.status().version.conditional_updates[0].risks[0].message,
        "one ERROR two [2J"
    );
}

#[test]
fn a_progress_that_cannot_be_made_again_is_named_with_what_holds_it() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    cluster.run();
    let progress = cluster.progress("a");
    progress.deleting = true;
    progress.finalizers.push("example.com/keep".into());
    let name = progress.name.clone();

    cluster.edit(json!({"paused": false}));
    cluster.run();

    let held = format!(
        "a: its OSUpgradeProgress {name} is being deleted, and waits for the finalizer example.com/keep"
    );
    assert_eq!(cluster.message(), held);
}

#[test]
fn an_object_that_has_the_name_of_a_progress_is_named() {
    let mut cluster = Cluster::new(&["a"], json!({"paused": true}));
    cluster.run();
    let progress = cluster.progress("a");
    (progress.owner, progress.finalizers) = (None, Vec::new());
    let name = progress.name.clone();

    cluster.edit(json!({"paused": false}));
    cluster.run();

    assert_eq!(
        cluster.message(),
        format!("a: the OSUpgradeProgress {name} is not this OSUpgrade's; delete it")
    );
}

#[test]
fn a_secret_for_urls_that_cannot_be_read_is_named() {
    let mut cluster = Cluster::new(&["a"], json!({}));
    cluster.upgrade().catalog = catalog(json!({"url": "https://h/i?signature=1"}));
    cluster.failing_queries = vec![Query::ImageUrls];
    cluster.run();
    assert_eq!(
        cluster.message(),
        "a: its image's URL has to go into the Secret osupgrade-image-urls: forbidden"
    );

    cluster.failing_queries.clear();
    cluster.roll();
    assert_eq!(cluster.phase(), Completed);
}

#[test]
fn a_node_that_another_upgrade_still_has_locked_is_named() {
    let mut cluster = Cluster::new(&["a"], json!({"rollout": {"maxUnavailable": 2}}));
    cluster.run();
    cluster.add_upgrade("new", json!({"priority": 1, "desiredVersion": "v3"}));
    cluster.run();
    assert_eq!(cluster.status_of("new").message, "a: the OSUpgrade fleet has not released it yet");
}
