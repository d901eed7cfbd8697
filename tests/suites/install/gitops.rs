//! How GitOps tools read an OSUpgrade.

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, Fault, Image, condition, json, status, tools};

/// The rules of kstatus, which Flux and Helm follow, in their order.
fn kstatus(upgrade: &OSUpgrade) -> &'static str {
    let observed = status(upgrade)["observedGeneration"].as_i64();
    let holds = |kind| condition(upgrade, kind).is_some_and(|found| found.status == "True");
    assert!(!(holds("Reconciling") && holds("Stalled")), "their order would decide");
    if observed.is_some() && observed != upgrade.metadata.generation || holds("Reconciling") {
        "InProgress"
    } else if holds("Stalled") {
        "Failed"
    } else {
        "Current"
    }
}

/// Runs the Argo CD health check that the manual prints.
fn argo_health(upgrade: &OSUpgrade) -> String {
    let manual =
        std::fs::read_to_string(tools::repository().join("docs/guides/gitops.md")).expect("docs");
    let check = manual.split("osupgrade.dev_OSUpgrade: |\n").nth(1).expect("a health check");
    let check = check.split("```").next().unwrap_or_default();
    let object = lua_table(&serde_json::to_value(upgrade).expect("JSON"));
    let program = format!("obj = {object}\nio.write((function() {check} end)().status)");
    let lua = tools::Debian::unpack_with_dependencies(&["lua5.1"]).expect("Lua installs");
    tools::run(lua.command("usr/bin/lua5.1").args(["-e", &program])).expect("the check runs")
}

fn lua_table(value: &serde_json::Value) -> String {
    use serde_json::Value::{Array, Null, Object, String};
    let table = |fields: Vec<_>| format!("{{{}}}", fields.join(","));
    match value {
        Null => "nil".into(),
        String(text) => format!("[==[{text}]==]"),
        Array(items) => table(items.iter().map(lua_table).collect()),
        Object(map) => {
            table(map.iter().map(|(k, v)| format!("[{k:?}]={}", lua_table(v))).collect())
        }
        other => other.to_string(),
    }
}

#[tokio::test]
async fn an_upgrade_reads_right_when_new_running_halted_done_and_edited() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    let bad = bed.images().publish(&Image::new("v2.0.0").unbootable());
    bed.images().fault(&bad, Fault::PauseAt(bad.bytes.len() / 2));

    bed.upgrade("fleet", &bad, json!({})).await;
    let new = bed.get("fleet").await;
    let controller = bed.controller().start().await;
    let running = bed.wait_for_phase("fleet", "Progressing").await;
    bed.images().heal(&bad);
    let halted = bed.wait_for_phase("fleet", "Halted").await;
    bed.upgrade("fleet", &bed.publish("v2.0.1"), json!({})).await;
    let done = bed.wait_for_phase("fleet", "Completed").await;
    controller.kill();
    let edited = bed.patch_upgrade("fleet", json!({"desiredVersion": "v3.0.0"})).await;

    let states = [new, running, halted, done, edited];
    let by_kstatus = ["InProgress", "InProgress", "Failed", "Current", "InProgress"];
    assert_eq!(states.each_ref().map(kstatus), by_kstatus);
    let by_argo = ["Progressing", "Progressing", "Degraded", "Healthy", "Progressing"];
    assert_eq!(states.each_ref().map(argo_health), by_argo);
}

/// Helm's `--wait` is the real kstatus library.
#[tokio::test]
async fn helm_waits_for_an_upgrade_to_complete() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let image = bed.publish("v2.0.0");
    let upgrade = json!({
        "apiVersion": "osupgrade.dev/v1alpha1",
        "kind": "OSUpgrade",
        "metadata": {"name": "fleet"},
        "spec": {
            "desiredVersion": image.version,
            "catalog": {"inline": osupgrade_testbed::catalog([image.entry()])},
        },
    });
    let chart = bed.directory().join("fleet");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: fleet, version: 1.0.0}")
        .unwrap();
    std::fs::write(chart.join("templates/fleet.yaml"), upgrade.to_string()).unwrap();
    let install = ["upgrade", "--install", "fleet", chart.to_str().unwrap(), "--wait"];

    let unattended = bed.helm(&[&install[..], &["--timeout=2s"]].concat()).await.failure();
    assert!(unattended.contains("InProgress"), "{unattended}");

    bed.controller().start().await;
    bed.helm(&install).await.success();
    assert_eq!(node.version(), "v2.0.0");
}
