//! Drains, against the real disruption controller and scheduler.

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use osupgrade_testbed::{
    Bed, Machine, NAMESPACE, OnReboot, SAFE_TO_EVICT_ANNOTATION, Verdict, json, status,
};
use serde_json::Value;

use crate::witness::{
    cordon, cordons, label_node, marks, message, pin, verdict, wait_for_count, wait_for_rest,
    wait_until_tidy,
};

/// `node-1`, which is to be upgraded, and a spare that is done and takes its pods.
async fn node_and_spare() -> (Bed, Machine) {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    bed.machine("spare").version("v2.0.0").start().await;
    (bed, node)
}

async fn start(bed: &Bed, drain: Value) {
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"drain": drain})).await;
}

async fn is_untouched(bed: &Bed, pod: &str) -> bool {
    bed.find::<Pod>(pod).await.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none())
}

/// A CSI volume that is attached to `node-1`, and is bound to the claim of the same name.
async fn attach_volume(bed: &Bed, name: &str) {
    let volume = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
    });
    let source = json!({"persistentVolumeName": name});
    let attachment =
        json!({"attacher": "disk.example.com", "nodeName": "node-1", "source": source});
    for (version, kind, spec) in
        [("v1", "PersistentVolume", volume), ("storage.k8s.io/v1", "VolumeAttachment", attachment)]
    {
        bed.apply(
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
        .await;
    }
    bed.patch_status::<VolumeAttachment>(name, json!({"attached": true})).await;
}

fn host(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

#[tokio::test]
async fn a_budget_that_allows_nothing_is_named_and_fails_the_node_at_the_timeout() {
    let (bed, node) = node_and_spare().await;
    pin(&bed, "db", "node-1").await;
    start(&bed, json!({})).await;

    let blocked = bed.wait_for_message("fleet", "pod default/db cannot be evicted").await;
    assert!(
        message(&blocked).contains("disruption budget db needs 1 healthy pods"),
        "{}",
        message(&blocked)
    );
    assert_eq!(
        (&status(&blocked)["phase"], &status(&blocked)["disrupted"][0]["step"]),
        (&json!("Waiting"), &json!("Draining"))
    );

    bed.patch_upgrade("fleet", json!({"drain": {"timeout": "1s"}})).await;
    let halted = wait_for_rest(&bed, "Halted").await;
    assert_eq!(
        (verdict(&halted, "Failing"), &status(&halted)["nodes"]["failed"]),
        ("True/DrainTimeout".into(), &json!(1))
    );
    assert!(message(&halted).contains("pod default/db") && message(&halted).contains("budget db"));
    assert_eq!(
        status(&bed.wait_for_progress_phase("node-1", "failed").await)["reason"],
        "DrainTimeout"
    );
    assert!(is_untouched(&bed, "db").await && node.reboot_requests() == 0);
    wait_until_tidy(&bed).await;

    bed.delete::<PodDisruptionBudget>("db").await;
    bed.patch_upgrade("fleet", json!({"retryNonce": "1", "drain": {"timeout": "15m"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn a_pod_under_two_budgets_is_named() {
    let (bed, _node) = node_and_spare().await;
    pin(&bed, "db", "node-1").await;
    bed.disruption_budget("db-too", "db", 0).await;
    start(&bed, json!({})).await;

    bed.wait_for_message(
        "fleet",
        "pod default/db cannot be evicted: this pod has more than one PodDisruptionBudget",
    )
    .await;
}

#[tokio::test]
async fn the_reboot_waits_for_a_slow_pod_and_not_for_a_namesake_born_elsewhere() {
    let (bed, node) = node_and_spare().await;
    cordon(&bed, "spare", true).await;
    let member = bed.stateful_set("db", 1).await.remove(0);
    cordon(&bed, "spare", false).await;
    let slow =
        json!({"metadata": {"annotations": {osupgrade_testbed::STOP_SECONDS_ANNOTATION: "3600"}}});
    bed.pod("slow", "node-1", slow).await;
    start(&bed, json!({})).await;

    bed.wait_for_message("fleet", "waiting for pod default/slow to stop").await;
    let reborn = bed.wait_for("db-0", |pod: &Pod| host(pod) == "spare").await;
    assert_ne!(reborn.metadata.uid, member.metadata.uid);
    assert_eq!(node.reboot_requests(), 0);

    let stopped =
        json!({"metadata": {"annotations": {osupgrade_testbed::STOP_SECONDS_ANNOTATION: "0"}}});
    bed.patch::<Pod>("slow", stopped).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(bed.get::<Pod>("db-0").await.metadata.uid, reborn.metadata.uid);
}

#[tokio::test]
async fn a_late_eviction_does_not_hit_a_new_pod_of_the_same_name() {
    let (bed, _node) = node_and_spare().await;
    bed.pod("db-0", "node-1", json!({})).await;
    let proxy = bed.proxy().await;
    proxy.intercept(
        |request| if request.path.contains("/eviction") { Verdict::Hold } else { Verdict::Pass },
    );
    bed.controller().via(&proxy).start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    proxy.wait_until_held().await;

    bed.delete::<Pod>("db-0").await;
    bed.wait_until_gone::<Pod>("db-0").await;
    bed.pod("db-0", "spare", json!({})).await;
    proxy.release();

    bed.wait_for_phase("fleet", "Completed").await;
    assert!(is_untouched(&bed, "db-0").await);
}

#[tokio::test]
async fn only_pods_that_can_and_should_move_are_evicted() {
    let (bed, _node) = node_and_spare().await;
    bed.daemon_set("logs", 2).await;
    let controller =
        json!({"app.kubernetes.io/name": "osupgrade", "app.kubernetes.io/component": "controller"});
    bed.pod("own", "node-1", json!({"metadata": {"namespace": NAMESPACE, "labels": controller}}))
        .await;
    bed.pod("impostor", "node-1", json!({"metadata": {"labels": controller}})).await;
    bed.pod(
        "static",
        "node-1",
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
    )
    .await;
    for name in ["kept", "finished", "plain"] {
        bed.pod(name, "node-1", json!({})).await;
    }
    bed.patch_status::<Pod>("finished", json!({"phase": "Succeeded"})).await;

    start(&bed, json!({"skipPods": {"matchLabels": {"app": "kept"}}})).await;
    bed.wait_for_phase("fleet", "Completed").await;

    let evictions = bed.writes().into_iter().filter(|write| write.resource == "pods/eviction");
    let evicted: std::collections::BTreeSet<_> = evictions.map(|write| write.name).collect();
    assert_eq!(Vec::from_iter(evicted), ["impostor", "plain"]);
}

#[tokio::test]
async fn a_locked_node_is_protected_and_loses_only_what_we_added() {
    let (bed, node) = node_and_spare().await;
    bed.pod("web", "node-1", json!({})).await;
    let theirs = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    bed.patch::<Node>("node-1", json!({"metadata": {"annotations": {theirs: "true"}}})).await;
    start(&bed, json!({"loadBalancerDelay": "1h"})).await;

    bed.wait_for_message("fleet", "giving load balancers 1h to let go").await;
    let marked = marks(&bed.get("node-1").await);
    assert!(
        marked.contains(&"node.kubernetes.io/exclude-from-external-load-balancers".into()),
        "{marked:?}"
    );
    assert!(marked.contains(&"karpenter.sh/do-not-disrupt".into()), "{marked:?}");
    assert!(is_untouched(&bed, "web").await && node.reboot_requests() == 0);

    bed.patch_upgrade("fleet", json!({"drain": {"loadBalancerDelay": "0s"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(marks(&bed.get("node-1").await), [theirs]);

    let excluded = "node.kubernetes.io/exclude-from-external-load-balancers";
    label_node(&bed, "node-1", excluded, json!("")).await;
    bed.upgrade("fleet", &bed.publish("v3.0.0"), json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(marks(&bed.get("node-1").await), [excluded, theirs]);
}

#[tokio::test]
async fn volumes_are_detached_before_the_reboot() {
    let (bed, node) = node_and_spare().await;
    let volume = json!({"name": "kubernetes.io/csi/disk^1", "devicePath": ""});
    bed.patch_status::<Node>("node-1", json!({"volumesAttached": [volume]})).await;
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "stays"}});
    bed.pod("kept", "node-1", json!({"spec": {"volumes": [claim]}})).await;
    for name in ["stays", "leaves"] {
        attach_volume(&bed, name).await;
    }
    start(&bed, json!({"skipPods": {"matchLabels": {"app": "kept"}}})).await;

    bed.wait_for_message("fleet", "waiting for volumes to be detached: 1 left").await;
    assert_eq!(node.reboot_requests(), 0);

    bed.patch_status::<Node>("node-1", json!({"volumesAttached": null})).await;
    let waiting = bed.wait_for_message("fleet", "waiting for volumes to be detached: leaves").await;
    assert!(!message(&waiting).contains("stays") && node.reboot_requests() == 0);

    bed.patch_status::<VolumeAttachment>("leaves", json!({"attached": false})).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn evicted_pods_go_to_nodes_that_are_done_and_keep_their_budget() {
    let bed = Bed::new().await;
    let machines: [_; 3] = bed.machines().await;
    bed.deployment("web", 3).await;
    bed.disruption_budget("web", "web", 2).await;
    machines[0].on_reboot(OnReboot::Defer);
    let pods = bed.record::<Pod>().await;
    bed.controller().start().await;
    let group = json!({"name": "all", "requireApproval": true});
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({"rollout": {"groups": [group]}})).await;
    wait_for_count(&bed, "staged", 3).await;
    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2.0.0"}})).await;
    machines[0].wait_for_reboot_requests(1).await;
    let before = bed.wait_for_ready_pods("web", 3).await;
    let seen = pods.states().len();

    machines[0].on_reboot(OnReboot::Reboot);
    bed.wait_for_phase("fleet", "Completed").await;

    let is_new = |pod: &&Pod| {
        !host(pod).is_empty() && before.iter().all(|old| old.metadata.uid != pod.metadata.uid)
    };
    let moved: Vec<Pod> = pods.states()[seen..].iter().filter(is_new).cloned().collect();
    assert!(
        !moved.is_empty() && moved.iter().all(|pod| pod.metadata.deletion_timestamp.is_none()),
        "a pod moved twice"
    );
    wait_until_tidy(&bed).await;
}

#[tokio::test]
async fn a_pod_that_an_eviction_would_destroy_holds_its_node_until_someone_agrees() {
    let (bed, _node) = node_and_spare().await;
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    let metadata = json!({"annotations": {SAFE_TO_EVICT_ANNOTATION: null}});
    bed.pod("pet", "node-1", json!({"metadata": metadata, "spec": {"volumes": volumes}})).await;
    let nodes = bed.record::<Node>().await;
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    bed.wait_for_message("fleet", "pod default/pet has no owner").await;
    let wait = controller.metric("osupgrade_wait", &[("reason", "PodNotEvictable")]).await;
    bed.patch_upgrade("fleet", json!({"drain": {"evictUnownedPods": true}})).await;
    bed.wait_for_message("fleet", "would lose the data in its emptyDir data").await;
    assert_eq!((cordons(&nodes).len(), wait), (0, Some(1.0)));

    bed.patch_upgrade("fleet", json!({"drain": {"deleteEmptyDirData": true}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
}

#[tokio::test]
async fn a_replacement_that_tolerates_the_cordon_is_not_chased() {
    let (bed, _node) = node_and_spare().await;
    let pod = json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"kubernetes.io/hostname": "node-1"}});
    bed.workload("Deployment", "operator", json!({"replicas": 1, "template": {"spec": pod}})).await;
    bed.wait_for_ready_pods("operator", 1).await;

    start(&bed, json!({})).await;
    bed.wait_for_phase("fleet", "Completed").await;

    assert_eq!(bed.writes().iter().filter(|write| write.resource == "pods/eviction").count(), 1);
}

#[tokio::test]
async fn budgets_that_cannot_be_listed_block_nothing() {
    let (bed, _node) = node_and_spare().await;
    bed.pod("web", "node-1", json!({})).await;
    let proxy = bed.proxy().await;
    proxy.intercept(|request| match request.path.contains("poddisruptionbudgets") {
        true => Verdict::Refuse(403),
        false => Verdict::Pass,
    });
    bed.controller().via(&proxy).start().await;

    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;

    assert_eq!(
        verdict(&bed.wait_for_phase("fleet", "Completed").await, "Failing"),
        "False/NoFailures"
    );
}
