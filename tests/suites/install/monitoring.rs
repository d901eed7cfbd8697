//! The metrics, the alerts and the dashboard, judged by a real Prometheus and promtool.

use std::collections::BTreeSet;
use std::path::Path;

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::process::blocking;
use osupgrade_testbed::{
    Bed, Fault, Image, Output, Prometheus, json, parse_yaml, tools, wait_until,
};
use serde_json::Value;

use crate::chart;

async fn promtool(args: &[&str], input: &str) -> Output {
    // It is a part of this package in some releases, and a dependency of it in others.
    let package = blocking(|| tools::Debian::unpack_with_dependencies(&["prometheus"])).await;
    let mut promtool = package.expect("promtool installs").command("usr/bin/promtool");
    promtool.args(args);
    Output::of(promtool, input).await
}

fn read(path: &str) -> Value {
    let text = std::fs::read_to_string(path).expect("the file is readable");
    parse_yaml(&text).expect("the file is YAML").remove(0)
}

/// Every object in the tree that has this key.
fn having<'a>(tree: &'a Value, key: &str) -> Vec<&'a Value> {
    let progresses = tree.as_array().into_iter().flatten();
    let progresses = progresses.chain(tree.as_object().into_iter().flat_map(|map| map.values()));
    progresses
        .flat_map(|progress| having(progress, key))
        .chain(tree.get(key).map(|_| tree))
        .collect()
}

#[tokio::test]
async fn every_alert_passes_unit_tests_in_which_it_fires_and_in_which_it_does_not() {
    let rules = chart("files/alerts.yaml");
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/suites/install/alerts.test.yaml");
    promtool(&["check", "rules", &rules], "").await.success();
    promtool(&["test", "rules", tests], "").await.success();

    let (rules, tests) = (read(&rules), read(tests));
    let alerts: BTreeSet<_> = having(&rules, "alert").iter().map(|r| r["alert"].as_str()).collect();
    for fires in [true, false] {
        let mut cases = having(&tests, "alertname");
        cases.retain(|case| case["exp_alerts"].is_array() == fires);
        assert_eq!(
            BTreeSet::from_iter(cases.iter().map(|case| case["alertname"].as_str())),
            alerts
        );
    }
}

#[tokio::test]
async fn prometheus_follows_a_rollout() {
    let bed = Bed::new().await;
    let [first, second] = bed.machines().await;
    bed.machine("skipped").label("osupgrade.dev/skip", "true").bare_node().await;
    let replicas = [bed.controller().start().await, bed.controller().start().await];
    let daemons = [&replicas[0], &replicas[1], first.agent(), second.agent()];
    let targets = daemons.map(|daemon| (daemon.name(), daemon.address()));
    let prometheus =
        Prometheus::scraping(&targets, Some(Path::new(&chart("files/alerts.yaml")))).await;
    let nodes = |state| format!(r#"sum(osupgrade_nodes{{upgrade="fleet",state=~"{state}"}})"#);
    let scraped = async |query: &str, value| prometheus.wait_for_value(query, value).await;
    scraped("count(osupgrade_leader)", 2.0).await;
    scraped("sum(osupgrade_leader)", 1.0).await;

    let good = bed.publish("v2.0.0");
    bed.images().fault(&good, Fault::PauseAt(500_000));
    bed.upgrade("fleet", &good, json!({})).await;
    scraped(&nodes("progressing"), 2.0).await;
    scraped(&nodes("skipped"), 1.0).await;
    // Three and not six: only the leader reports.
    scraped(&nodes(".*"), 3.0).await;
    scraped("sum(osupgrade_agent_downloaded_bytes_total)", 1e6).await;

    bed.images().heal(&good);
    scraped(&nodes("done"), 2.0).await;
    scraped(r#"osupgrade_info{version="v2.0.0",phase="Completed"}"#, 1.0).await;
    scraped(r#"osupgrade_condition{type="Completed",status="True"}"#, 1.0).await;
    scraped(r#"sum(osupgrade_agent_info{version="v2.0.0",slot="b"})"#, 2.0).await;
    scraped("sum(osupgrade_node_disruption_seconds_count)", 2.0).await;

    bed.upgrade("fleet", &bed.images().publish(&Image::new("v3.0.0").unbootable()), json!({}))
        .await;
    scraped(&nodes("failed"), 1.0).await;
    scraped(r#"osupgrade_node_failures_total{upgrade="fleet",reason="RolledBack"}"#, 1.0).await;
    scraped(r#"ALERTS{alertname="OSUpgradeHalted",upgrade="fleet"}"#, 1.0).await;

    let nobody = json!({"nodeSelector": {"matchLabels": {"site": "nowhere"}}});
    bed.upgrade("idle", &good, nobody).await;
    scraped(r#"ALERTS{alertname="OSUpgradeBlocked",upgrade="idle",reason="NoNodes"}"#, 1.0).await;

    let recalled = json!({"blocked": ["v2.0.0"], "images": [good.entry()]}).to_string();
    bed.patch_upgrade("fleet", json!({"catalog": {"inline": recalled}})).await;
    scraped(r#"osupgrade_blocked_version_nodes{upgrade="fleet",version="v2.0.0"}"#, 2.0).await;

    for daemon in daemons {
        promtool(&["check", "metrics"], &daemon.metrics().await).await.success();
    }
    let dashboard = read(&chart("files/dashboard.json"));
    let queries = having(&dashboard, "expr");
    assert!(queries.len() >= dashboard["panels"].as_array().unwrap().len());
    for query in queries {
        let query = query["expr"].as_str().unwrap();
        let query = query.replace("$upgrade", "fleet|idle").replace("$__rate_interval", "5m");
        let has_data =
            async || prometheus.query(&query).await.iter().any(|value| value.is_finite());
        wait_until(&format!("data for {query}"), has_data).await;
    }

    bed.delete::<OSUpgrade>("fleet").await;
    scraped(r#"absent({__name__=~"osupgrade_.*",upgrade="fleet"})"#, 1.0).await;
}
