//! What `kubectl` accepts, refuses and shows.

use osupgrade_api::{OSUpgrade, OSUpgradeProgress, OSUpgradeSpec};
use osupgrade_testbed::{Bed, OnReboot, json, status};

fn manifest(spec: &str) -> String {
    format!(
        "---\n{{apiVersion: osupgrade.dev/v1alpha1, kind: OSUpgrade, metadata: {{name: fleet}}, spec: {{{spec}}}}}"
    )
}

#[tokio::test]
async fn a_malformed_spec_is_refused_with_the_cause() {
    let bed = Bed::new().await;
    let bare = [
        ("catalog: {inline: x}", "set exactly one of desiredVersion and channel"),
        ("desiredVersion: v2", "spec.catalog: Required value"),
        ("desiredVersion: 1.10, catalog: {inline: x}", "must be of type string"),
        ("desiredVersion: v2, catalog: {}", "set exactly one of inline, configMapRef and url"),
        ("desiredVersion: v2, catalog: {inline: x, url: 'https://h/c'}", "exactly one of inline"),
        (
            "desiredVersion: v2, catalog: {inline: x, secretRef: {name: s}}",
            "secretRef goes with url",
        ),
        ("desiredVersion: v2, catalog: {url: 'ftp://h/c'}", "spec.catalog.url"),
    ];
    let beside_a_target = [
        ("channel: stable", "set exactly one of desiredVersion and channel"),
        ("nodeSelector: {disk: ssd}", "write {matchLabels: {key: value}}"),
        ("nodeSelector: {matchLabels: {a: b}, disk: ssd}", "only matchLabels and matchExpressions"),
        ("nodeSelector: {matchExpressions: [{key: a, operator: In}]}", "In and NotIn need values"),
        ("rollout: {maxUnavailable: 0}", "maxUnavailable must be at least 1"),
        ("rollout: {maxUnavailable: 120%}", "spec.rollout.maxUnavailable"),
        ("rollout: {maxFailures: -1}", "greater than or equal to 0"),
        ("rollout: {maxStaging: 0}", "greater than or equal to 1"),
        ("rollout: {groups: [{name: a}, {name: a}]}", "each group needs a name of its own"),
        ("rollout: {groups: [{name: a, nodeSelector: {a: b}}]}", "only matchLabels"),
        ("rollout: {windows: [{start: '25:00', end: '04:00'}]}", "windows[0].start"),
        ("rollout: {windows: [{start: '1:00', end: '2:00', timeZone: Mars}]}", "IANA time zone"),
        (
            "rollout: {freezes: [{name: f, start: '2027-01-02T00:00:00Z', end: '2027-01-01T00:00:00Z'}]}",
            "a freeze must end after it starts",
        ),
        ("rollout: {windows: [{start: '1:00', end: '2:00', weeksOfMonth: [0]}]}", "is 1 to 5"),
        ("rollout: {windows: [{start: '1:00', end: '2:00', weeksOfMonth: [1, 6]}]}", "is 1 to 5"),
        ("rollout: {delayBetweenNodes: '-5m'}", "such as 90s or 1h30m"),
        ("urgent: {reason: CVE}", "spec.urgent.version: Required value"),
        ("urgent: {version: v2, reason: ' '}", "say why this version is urgent"),
        ("drain: {timeout: 2d}", "such as 90s or 1h30m"),
        ("drain: {onTimeout: Force}", "supported values"),
        ("drain: {skipPods: {app: x}}", "only matchLabels"),
    ];
    let complete =
        |(spec, cause)| (format!("desiredVersion: v2, catalog: {{inline: x}}, {spec}"), cause);
    let cases = bare.map(|(spec, cause)| (spec.to_owned(), cause));
    for (spec, cause) in cases.into_iter().chain(beside_a_target.map(complete)) {
        // With the client's validation off, only the server stands between a typo and all nodes.
        let applied = bed
            .kubectl_with_input(&["apply", "--validate=false", "-f", "-"], &manifest(&spec))
            .await;
        assert!(applied.stderr.contains(cause), "{spec}: {}", applied.stderr);
    }
    assert!(bed.list::<OSUpgrade>().await.is_empty());
}

#[tokio::test]
async fn the_least_spec_gets_the_defaults_and_does_not_read_as_done() {
    let bed = Bed::new().await;
    bed.apply(manifest("desiredVersion: v2, catalog: {inline: x}")).await;

    let stored: OSUpgrade = bed.get("fleet").await;
    let mut expected = OSUpgradeSpec { desired_version: "v2".into(), ..OSUpgradeSpec::default() };
    expected.catalog.inline = "x".into();
    assert_eq!(stored.spec, expected);
    assert_eq!(status(&stored)["observedGeneration"], -1);
    let shown =
        bed.kubectl(&["get", "osu", "fleet", "-o=jsonpath={.spec.rollout.progressDeadline}"]).await;
    assert_eq!(shown.stdout, "30m");
}

#[tokio::test]
async fn a_progress_keeps_its_node_and_cannot_change_while_it_reboots() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    node.on_reboot(OnReboot::Defer);
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    bed.progress_by_hand("node-1", "fleet", json!({"holdAt": "Download"})).await;
    let change =
        async |spec| bed.try_patch::<OSUpgradeProgress>("node-1", json!({"spec": spec})).await;

    let refusal = change(json!({"nodeName": "node-2"})).await.unwrap_err().to_string();
    assert!(refusal.contains("nodeName cannot be changed"), "{refusal}");

    change(json!({"holdAt": null})).await.unwrap();
    bed.wait_for_progress_phase("node-1", "rebooting").await;
    let refusal = change(json!({"holdAt": "Reboot"})).await.unwrap_err().to_string();
    assert!(refusal.contains("the spec cannot change while the node is rebooting"), "{refusal}");
}

#[tokio::test]
async fn kubectl_tells_the_story() {
    let bed = Bed::new().await;
    let [_node] = bed.machines().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    let words = async |args: &[&str]| {
        let output = bed.kubectl(args).await;
        output.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    };

    let waited =
        words(&["wait", "--for=condition=Completed", "--timeout=120s", "osupgrade/fleet"]).await;
    assert_eq!(waited, "osupgrade.osupgrade.dev/fleet condition met");
    let upgrades = words(&["get", "osupgrades"]).await;
    let expected = "NAME VERSION PHASE DONE FAILED MESSAGE AGE fleet v2.0.0 Completed 1/1 0 1 node runs v2.0.0";
    assert!(upgrades.starts_with(expected), "{upgrades}");
    let progresses = words(&["get", "osup", "--field-selector=spec.nodeName=node-1"]).await;
    assert!(
        progresses.starts_with("NAME NODE CURRENT TARGET PHASE PROGRESS MESSAGE AGE fleet-node-1-"),
        "{progresses}"
    );
    assert!(progresses.contains(" node-1 v2.0.0 v2.0.0 completed "), "{progresses}");
    let explained = words(&["explain", "osupgrade.spec"]).await;
    assert!(explained.contains("paused <boolean> Start nothing new"), "{explained}");
}
