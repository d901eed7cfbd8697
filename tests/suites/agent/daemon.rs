//! Starting, stopping, probes and metrics.

use osupgrade_testbed::{Image, Output, Setup, Verdict, process::blocking, tools, wait_until};

use super::*;

#[tokio::test]
async fn missing_crds_are_named_with_the_fix() {
    let bed = Bed::private(Setup::Empty).await;
    let config = bed.directory().join("agent.yaml");
    std::fs::write(&config, json!({"hostRoot": bed.directory()}).to_string()).unwrap();
    let mut agent = bed.command(&bed.binary("osupgrade-agent").await);
    agent.args(["run", "--node-name", NODE, "--listen", "127.0.0.1:0", "--config"]).arg(config);

    let printed = Output::of(agent, "").await.failure();

    assert_has(&printed, "no CustomResourceDefinition osupgradeprogresses.osupgrade.dev");
    assert_has(&printed, "kubectl apply");
}

#[tokio::test]
async fn an_api_server_that_is_away_at_the_start_is_waited_for() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    proxy.cut();
    let machine = bed.machine(NODE).via(&proxy).start().await;
    let agent = machine.agent();

    agent.wait_for_log("waiting for the API server").await;
    assert!(agent.get("/healthz").await.is_ok() && agent.get("/readyz").await.is_err());
    assert!(agent.stop().await.success());

    agent.start();
    proxy.restore();
    agent.wait_until_ready().await;
}

#[tokio::test]
async fn a_parent_that_cannot_be_read_just_now_does_not_fail_the_upgrade() {
    let bed = Bed::new().await;
    let proxy = bed.proxy().await;
    let machine = bed.machine(NODE).via(&proxy).start().await;
    proxy.intercept(|r| {
        if r.path.contains("/osupgrades/") { Verdict::Refuse(503) } else { Verdict::Pass }
    });

    ask_for(&bed, &bed.publish("v2.0.0"), json!({})).await;
    machine.agent().wait_for_log("cannot read OSUpgrade fleet").await;
    proxy.restore();

    ends(&bed, "completed", "Upgraded").await;
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_holds_up_no_other() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).assemble().await;
    let image = json!({"url": "http://127.0.0.1/", "checksum": "0".repeat(64)});
    bed.progress_by_hand(NODE, "fleet", json!({"targetVersion": "v2", "image": image})).await;
    // The schema takes a time that RFC 3339 does not.
    let status = r#"{"status": {"startedTime": "2026-01-01T00:00:00+99:00"}}"#;
    let patch = ["patch", "osup", NODE, "--subresource=status", "--type=merge", "-p", status];
    bed.kubectl(&patch).await.success();

    machine.power_on();

    settle(&bed, &machine).await;
    assert_has(&machine.agent().logs(), "ignoring OSUpgradeProgress node-1");
    bed.kubectl(&["delete", "osup", NODE]).await.success();
}

#[tokio::test]
async fn the_metrics_count_what_was_staged_and_pass_promtool() {
    let bed = Bed::new().await;
    let [machine] = bed.machines().await;
    let (agent, image) = (machine.agent(), bed.publish("v2.0.0"));
    let metric =
        async |name, labels| agent.metric(&format!("osupgrade_agent_{name}"), labels).await;

    ask_for(&bed, &image, json!({"holdAt": "Reboot"})).await;
    wait_until("staged", async || metric("phase", &[("phase", "staged")]).await == Some(1.0)).await;

    assert_eq!(metric("phase", &[]).await, Some(1.0));
    assert_eq!(metric("info", &[("version", "v1.0.0"), ("slot", "a")]).await, Some(1.0));
    assert_eq!(metric("downloaded_bytes_total", &[]).await, Some(image.bytes.len() as f64));
    assert_eq!(metric("written_bytes_total", &[]).await, Some(Image::SIZE as f64));
    let package = blocking(|| tools::Debian::unpack_with_dependencies(&["prometheus"])).await;
    let mut promtool = package.unwrap().command("usr/bin/promtool");
    promtool.args(["check", "metrics"]);
    Output::of(promtool, &agent.metrics().await).await.success();
}
