//! Hooks, as real Jobs under Kubernetes' own Job controller and scheduler.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, END_ANNOTATION, json, status, wait_for, wait_until};
use serde_json::Value;

use crate::witness::message;

fn ending(phase: &str) -> Value {
    json!({"ttlSecondsAfterFinished": 0, "template": {"metadata": {"annotations": {END_ANNOTATION: phase}}}})
}

fn time_to_live(job: &Job) -> Option<i32> {
    job.spec.as_ref()?.ttl_seconds_after_finished
}

#[tokio::test]
async fn a_hook_runs_once_through_a_restart_and_the_drain_leaves_its_pod_alone() {
    let bed = Bed::new().await;
    let [first, _second] = bed.machines().await;
    let controller = bed.controller().start().await;
    let pod = json!({"metadata": {"labels": {"osupgrade.dev/hook": "of-another-node"}, "annotations": null}});
    bed.pod("bystander", first.name(), pod).await;
    let hooks = json!({"beforeDrain": [bed.hook("set", json!({})).await]});
    let only_first = json!({"matchLabels": {"kubernetes.io/hostname": first.name()}});

    bed.upgrade(
        "fleet",
        &bed.publish("v2.0.0"),
        json!({"hooks": hooks, "nodeSelector": only_first}),
    )
    .await;
    bed.wait_for_message("fleet", "is running").await;
    controller.restart();
    let pod = wait_for("the hook's pod", async || {
        let mut pods = bed.list::<Pod>().await.into_iter();
        pods.find(|pod| pod.name_any().starts_with("set-") && status(pod)["phase"] == "Running")
    })
    .await;
    assert_eq!(pod.spec.as_ref().unwrap().node_name.as_deref(), Some("node-2"));
    assert_eq!(first.reboot_requests(), 0);

    bed.patch_status::<Pod>(&pod.name_any(), json!({"phase": "Succeeded"})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    let [job] = &bed.list::<Job>().await[..] else { panic!("there should be one Job") };
    assert!(time_to_live(job).is_some_and(|seconds| (600..900).contains(&seconds)), "{job:?}");
    assert!(bed.get::<Pod>("bystander").await.metadata.deletion_timestamp.is_none());
}

#[tokio::test]
async fn a_hook_that_times_out_or_fails_is_named_and_its_job_is_kept() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let (mut slow, unset) =
        (bed.hook("slow", json!({})).await, bed.hook("unset", ending("Failed")).await);
    slow["timeout"] = json!("2s");

    let hooks = json!({"beforeDrain": [slow], "afterRelease": [unset]});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"hooks": hooks})).await;
    let halted = bed.wait_for_phase("fleet", "Halted").await;
    assert!(message(&halted).contains("Job default/slow-node-1-"), "{}", message(&halted));
    assert!(message(&halted).contains("timed out"), "{}", message(&halted));

    bed.delete::<OSUpgrade>("fleet").await;
    bed.wait_until_gone::<OSUpgrade>("fleet").await;
    let jobs = bed.list::<Job>().await;
    assert_eq!(jobs.iter().filter(|job| time_to_live(job) >= Some(7 * 24 * 3600)).count(), 2);
    assert_eq!((node.reboot_requests(), bed.is_cordoned(node.name()).await), (0, false));
    wait_until("the Event", async || {
        bed.events().await.iter().any(|event| event.reason.as_deref() == Some("AfterReleaseFailed"))
    })
    .await;
}

#[tokio::test]
async fn a_namespace_that_the_chart_has_not_allowed_runs_nothing() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.controller().start().await;
    let hook = |namespace| {
        let hook = json!({"name": "h", "cronJobRef": {"namespace": namespace, "name": "backup"}});
        json!({"hooks": {"afterRelease": [hook]}})
    };

    bed.upgrade("fleet", &bed.publish("v2.0.0"), hook("kube-system")).await;
    bed.wait_for_message(
        "fleet",
        "namespace kube-system; add it to the chart's value hooks.namespaces",
    )
    .await;
    bed.patch_upgrade("fleet", hook("default")).await;
    bed.wait_for_message("fleet", "there is no CronJob default/backup").await;
    assert!(!bed.is_cordoned(node.name()).await);

    bed.hook("backup", ending("Succeeded")).await;
    bed.wait_for_phase("fleet", "Completed").await;
}
