//! Mistakes that would upgrade the wrong nodes, or from the wrong catalog, are refused at admission.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{Bed, Output, Setup, json, tools, wait_until};

const CRD: &str = "osupgrades.osupgrade.dev";

/// The ways in which people and GitOps tools send a manifest. Each treats a blank field differently.
const WAYS: [&[&str]; 3] = [&["apply"], &["apply", "--server-side"], &["create"]];

async fn send(bed: &Bed, way: &[&str], spec: &str) -> Output {
    let head = "apiVersion: osupgrade.dev/v1alpha1\nkind: OSUpgrade\nmetadata: {name: fleet}";
    let manifest = format!("{head}\nspec: {{desiredVersion: v2, {spec}}}");
    bed.kubectl_with_input(&[way, &["--validate=false", "-f", "-"]].concat(), &manifest).await
}

async fn is_accepted(bed: &Bed, spec: &str) -> bool {
    send(bed, &["create", "--dry-run=server"], spec).await.code == Some(0)
}

#[tokio::test]
async fn a_selector_that_is_blank_empty_or_impossible_is_refused() {
    let bed = Bed::new().await;
    let with_catalog = |spec: &str| format!("catalog: {{inline: x}}, {spec}");
    // A new admission policy takes a moment to come into force.
    wait_until("the policy", async || !is_accepted(&bed, &with_catalog("nodeSelector: ")).await)
        .await;

    for (spec, causes) in [
        ("nodeSelector: {matchLabels: {site: }}", &["is a variable unset?"][..]),
        ("nodeSelector: {matchLabels: {site: , tier: edge}}", &["is a variable unset?"]),
        ("nodeSelector: {matchLabels: }", &["is a variable unset?", "neither may be blank"]),
        ("nodeSelector: ", &["is blank"]),
        ("nodeSelector: {}", &["an empty selector"]),
        ("nodeSelector: {matchExpressions: []}", &["an empty matchExpressions"]),
        ("nodeSelector: {matchLabels: {'site=a': b}}", &["no label can have"]),
        (
            "nodeSelector: {matchExpressions: [{key: a b, operator: DoesNotExist}]}",
            &["no label can have"],
        ),
        (
            "nodeSelector: {matchExpressions: [{key: a, operator: NotIn, values: ['']}]}",
            &["empty value"],
        ),
        (
            "nodeSelector: {matchExpressions: [{key: a, operator: NotIn, values: [$A]}]}",
            &["values[0]"],
        ),
        (
            "rollout: {groups: [{name: a, nodeSelector: {matchLabels: {}}}]}",
            &["an empty matchLabels"],
        ),
        ("rollout: {groups: [{name: a, nodeSelector: }]}", &["is blank"]),
        ("drain: {skipPods: {matchLabels: {app: }}}", &["is a variable unset?"]),
        ("drain: {skipPodsAnyOf: [{matchLabels: {}}]}", &["an empty matchLabels"]),
        ("drain: {waitForPods: }", &["is blank"]),
    ] {
        for way in WAYS {
            let refusal = send(&bed, way, &with_catalog(spec)).await.failure();
            assert!(
                causes.iter().any(|cause| refusal.contains(cause)),
                "{way:?} {spec}: {refusal}"
            );
        }
    }

    // An edit must not widen a selector either, but one that removes it means all nodes.
    let workers = "nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: '', site: a}}";
    send(&bed, &["apply"], &with_catalog(workers)).await.success();
    for blanked in [workers.replace("site: a", "site: "), "nodeSelector: ".to_owned()] {
        assert!(
            send(&bed, &["apply"], &with_catalog(&blanked)).await.failure().contains("is blank")
        );
    }
    send(&bed, &["apply"], &with_catalog("paused: true")).await.success();
    assert_eq!(bed.get::<OSUpgrade>("fleet").await.spec.node_selector, None);
}

#[tokio::test]
async fn a_catalog_over_plain_http_needs_loopback_or_consent() {
    let bed = Bed::new().await;
    for (catalog, accepted) in [
        ("url: 'https://example.com/c'", true),
        ("url: 'http://example.com/c', insecure: true", true),
        ("url: 'http://127.0.0.1:8000/c'", true),
        ("url: 'http://me:pw@localhost'", true),
        ("url: 'http://[::1]/c'", true),
        ("url: 'HTTP://example.com/c'", false),
        ("url: 'http://localhost.example.com/c'", false),
        ("url: 'http://127.0.0.1:80@example.com/c'", false),
        (r"url: 'http://example.com\@localhost/c'", false),
    ] {
        assert_eq!(
            is_accepted(&bed, &format!("catalog: {{{catalog}}}")).await,
            accepted,
            "{catalog}"
        );
    }
    let refusal = send(&bed, &["apply"], "catalog: {url: 'http://example.com/c'}").await.failure();
    assert!(refusal.contains("set insecure: true"), "{refusal}");
}

#[tokio::test]
async fn an_object_stored_before_these_rules_is_still_paused_reported_on_and_deleted() {
    let bed = Bed::private(Setup::Simulated).await;
    let spec = "catalog: {url: 'http://example.com/c'}, nodeSelector: {matchLabels: {}}, \
        drain: {skipPods: {}}, rollout: {groups: [{name: a, nodeSelector: {matchLabels: {a b: c}}}]}";
    let mut lax = serde_json::to_value(bed.get::<CustomResourceDefinition>(CRD).await).unwrap();
    remove_rules(&mut lax);
    bed.kubectl_with_input(&["replace", "-f", "-"], &lax.to_string()).await.success();
    wait_until("the rules to go", async || is_accepted(&bed, spec).await).await;
    send(&bed, &["apply"], spec).await.success();

    let current = tools::repository().join(format!("crds/{CRD}.yaml"));
    bed.kubectl(&["replace", "-f", current.to_str().unwrap()]).await.success();
    let edit = ["patch", "osupgrade/fleet", "--type=merge", "--dry-run=server", "--patch"];
    let edit =
        [&edit[..], &[r#"{"spec": {"catalog": {"url": "http://example.com/other"}}}"#]].concat();
    wait_until("the rules to return", async || bed.kubectl(&edit).await.code != Some(0)).await;

    bed.patch::<OSUpgrade>("fleet", json!({"metadata": {"finalizers": ["example.com/hold"]}}))
        .await;
    assert!(bed.patch_upgrade("fleet", json!({"paused": true})).await.spec.paused);
    bed.patch_status::<OSUpgrade>("fleet", json!({"phase": "Paused"})).await;
    bed.delete::<OSUpgrade>("fleet").await;
    bed.patch::<OSUpgrade>("fleet", json!({"metadata": {"finalizers": null}})).await;
    bed.wait_until_gone::<OSUpgrade>("fleet").await;
}

fn remove_rules(value: &mut serde_json::Value) {
    if let Some(object) = value.as_object_mut() {
        object.remove("x-kubernetes-validations");
        object.values_mut().for_each(remove_rules);
    }
    value.as_array_mut().into_iter().flatten().for_each(remove_rules);
}
