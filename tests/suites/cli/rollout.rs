//! Steering a rollout.

use osupgrade_api::OSUpgrade;
use osupgrade_testbed::process::Process;
use serde_json::Value;

use super::*;

fn write_catalog(bed: &Bed, images: &[&Published]) {
    let text = catalog(images.iter().map(|image| image.entry()));
    std::fs::write(bed.directory().join("catalog.yaml"), text).unwrap();
}

#[tokio::test]
async fn a_version_is_rolled_out_watched_and_rolled_back() {
    let bed = Bed::new().await;
    let chosen = bed.machine("chosen").label("pool", "edge").start().await;
    let other = bed.machine("other").start().await;
    write_catalog(&bed, &[&bed.publish("v2"), &bed.publish("v3")]);
    bed.controller().start().await;

    let start = "start fleet --to v2 --catalog catalog.yaml -l pool=edge --watch";
    let watched = osupgrade(&bed, start).await.success();
    assert_says(&watched, "osupgrade/fleet created");
    assert_says(&watched, "fleet to v2, 1/1 done. Completed");
    assert!(!watched.contains('\x1b'), "a pipe gets no escape codes");
    osupgrade(&bed, "start fleet --to v3 --watch").await.success();
    assert_eq!((chosen.version(), other.reboots()), ("v3".into(), 0));

    assert_says(&osupgrade(&bed, "rollback --watch").await.success(), "goes back to v2");
    assert_eq!(chosen.version(), "v2");
    let history = osupgrade(&bed, "history osupgrade/fleet").await.success();
    let versions: Vec<_> = history.lines().flat_map(|line| line.split(' ').next()).collect();
    assert_eq!(versions, ["VERSION", "v2", "v3", "v2"]);
    assert_says(&osupgrade(&bed, "status -o yaml").await.success(), "lastKnownGoodVersion: v2\n");
    assert_says(&osupgrade(&bed, "completion bash").await.success(), "complete ");
}

#[tokio::test]
async fn a_canary_goes_first_and_the_rest_wait_for_approval_and_resume() {
    let bed = Bed::new().await;
    let canary = bed.machine("bird").label("canary", "yes").start().await;
    let rest = bed.machine("rest").start().await;
    bed.controller().start().await;
    let groups = json!([
        {"name": "canary", "nodeSelector": {"matchLabels": {"canary": "yes"}}},
        {"name": "others", "requireApproval": true},
    ]);
    bed.upgrade("fleet", &bed.publish("v2"), json!({"rollout": {"groups": groups}})).await;
    bed.wait_for("fleet", |upgrade: &OSUpgrade| {
        let status = status(upgrade);
        (&status["phase"], &status["summary"]) == (&json!("Waiting"), &json!("1/2"))
    })
    .await;

    let shown = osupgrade(&bed, "status").await.success();
    for words in ["approv", "canary   ██████████   1/1", "others   ░░░░░░░░░░   0/1", "Staged"]
    {
        assert_says(&shown, words);
    }
    assert_says(&osupgrade(&bed, "status -w --timeout 1s").await.failure(), "not done after 1s");

    assert_eq!(osupgrade(&bed, "pause").await.success(), "osupgrade/fleet paused\n");
    let approved = osupgrade(&bed, "approve").await;
    assert_says(&approved.stderr, "the rollout is paused");
    assert_says(&approved.success(), "approved v2 for group others");
    bed.wait_for_phase("fleet", "Paused").await;
    assert_eq!((canary.reboots(), rest.reboots()), (1, 0));

    osupgrade(&bed, "resume").await.success();
    osupgrade(&bed, "status --watch").await.success();
    assert_eq!(rest.version(), "v2");
}

#[tokio::test]
async fn a_watch_fails_with_the_cause_of_a_halt_and_retry_goes_on() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let image = bed.publish("v2");
    bed.images().fault(&image, Fault::Status(404));
    bed.controller().start().await;
    bed.upgrade("fleet", &image, json!({"rollout": {"stagingRetryInterval": "0s"}})).await;

    let halted = osupgrade(&bed, "status --watch").await;
    assert_eq!(halted.code, Some(1));
    assert_says(&halted.stdout, "DownloadFailed");
    assert_says(&halted.stderr, "the rollout has halted");

    bed.images().heal(&image);
    assert_says(&osupgrade(&bed, "retry").await.success(), "tries 1 node again");
    let stream = osupgrade(&bed, "status --watch -o json").await.success();
    let last = serde_json::Deserializer::from_str(&stream).into_iter::<Value>().last();
    assert_eq!(last.unwrap().unwrap()["status"]["phase"], "Completed");
    assert_eq!(node.version(), "v2");
}

#[tokio::test]
async fn a_watch_outlasts_an_api_server_that_restarts() {
    let bed = Bed::private(Setup::Simulated).await;
    bed.upgrade("fleet", &bed.publish("v2"), json!({})).await;
    let mut plugin = bed.command(&bed.binary("kubectl-osupgrade").await);
    plugin.args(["status", "--watch"]);
    let mut watch = Process::spawn(plugin, &bed.directory().join("watch.log")).unwrap();
    let shows = async |words| wait_until(words, async || watch.logs().contains(words)).await;

    shows("waiting for the controller").await;
    bed.cluster().kill_api_server();
    shows("cannot watch, trying again").await;
    bed.cluster().start_api_server().await.unwrap();
    let completed = json!({"observedGeneration": 1, "phase": "Completed"});
    bed.patch_status::<OSUpgrade>("fleet", completed).await;

    assert!(wait_for("the watch to end", async || watch.exit_status()).await.success());
}

#[tokio::test]
async fn a_field_that_another_tool_manages_is_changed_with_a_warning() {
    let bed = Bed::new().await;
    bed.upgrade("fleet", &bed.publish("v2"), json!({"paused": false})).await;

    assert_says(&osupgrade(&bed, "pause --dry-run").await.success(), "paused (dry run)");
    assert!(!bed.get::<OSUpgrade>("fleet").await.spec.paused);
    assert_says(&osupgrade(&bed, "pause").await.stderr, "testbed manages spec.paused");
    assert!(bed.get::<OSUpgrade>("fleet").await.spec.paused);
    assert_eq!(osupgrade(&bed, "resume").await.stderr, "");
}

#[tokio::test]
async fn mistakes_are_named_and_change_nothing() {
    let bed = Bed::new().await;
    assert_says(&osupgrade(&bed, "status").await.failure(), "has no OSUpgrade");
    let image = bed.publish("v2");
    bed.upgrade("edge", &image, json!({})).await;
    bed.upgrade("fleet", &image, json!({})).await;

    for (args, code, words) in [
        ("pause", 1, "name one of the OSUpgrades: edge, fleet"),
        ("pause flet", 1, "no OSUpgrade flet, only edge, fleet"),
        ("pause fleet --as nobody", 1, "forbidden"),
        ("pause fleet --context elsewhere", 1, "elsewhere"),
        ("pause fleet --kubeconfig missing", 1, "missing"),
        ("start fleet --to v9", 1, "no version v9; it has v2"),
        ("start fleet --to v2 --max-unavailable 0", 1, "at least 1"),
        ("start new --to v2", 1, "give --catalog"),
        ("start fleet", 2, "--to"),
        ("rollback fleet", 1, "name one with --to"),
        ("rollback fleet --to v1", 1, "no version v1; it has v2"),
        ("approve fleet", 1, "no group of fleet has requireApproval"),
    ] {
        let output = osupgrade(&bed, args).await;
        assert_eq!(output.code, Some(code), "{output:?}");
        assert_says(&output.stderr, words);
    }
    assert_eq!(bed.get::<OSUpgrade>("fleet").await.metadata.generation, Some(1));
}
