//! The examples for workloads. Their operators do not run here: the objects are written as they write them.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::*;

fn example(path: &str) -> String {
    std::fs::read_to_string(tools::repository().join("examples").join(path)).unwrap()
}

async fn define(bed: &Bed, api_version: &str, kind: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let (plural, any) = (kind.to_lowercase() + "s", "x-kubernetes-preserve-unknown-fields");
    let (name, schema) = (format!("{plural}.{group}"), json!({"type": "object", any: true}));
    bed.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    }))
    .await;
    wait_until("the kind", async || bed.kubectl(&["get", &name]).await.code == Some(0)).await;
}

/// Applies an example as it is, and then gives it a catalog that is here.
async fn install(bed: &Bed, folder: &str, namespace: &str) {
    bed.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    bed.allow_gates(&parse_yaml(&example(&format!("{folder}/values.yaml"))).unwrap()[0]["gates"])
        .await;
    bed.kubectl(&["delete", "osupgrades", "--all"]).await.success();
    bed.apply(example(&format!("{folder}/osupgrade.yaml"))).await;
    let inline = catalog([bed.publish("v1.35.4").entry()]);
    bed.patch_upgrade("fleet", json!({"catalog": {"url": null, "inline": inline}})).await;
}

async fn put(bed: &Bed, [api_version, kind, namespace, name]: [&str; 4], mut object: Value) {
    (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
    (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!(namespace), json!(name));
    bed.apply(object).await;
}

/// The gates as `plan` sees them with the controller's rights.
async fn gates(bed: &Bed) -> Value {
    let command = format!("plan -o json --as {}", Account::Controller.user());
    serde_json::from_str::<Value>(&osupgrade(bed, &command).await.success()).unwrap()["gates"]
        .take()
}

#[tokio::test]
async fn the_gates_of_the_examples_pass_and_block_on_objects_as_their_operators_write_them() {
    let bed = Bed::private(Setup::Simulated).await;
    bed.machine("a").label("zone", "west").bare_node().await;
    bed.machine("b").label("zone", "east").bare_node().await;
    let ceph = ["ceph.rook.io/v1", "CephCluster", "rook-ceph", "rook-ceph"];
    let volume = ["longhorn.io/v1beta2", "Volume", "longhorn-system", "pvc-1"];
    let longhorn_node = ["longhorn.io/v1beta2", "Node", "longhorn-system", "a"];
    let postgres = ["postgresql.cnpg.io/v1", "Cluster", "shop", "orders"];
    for [api_version, kind, ..] in [ceph, volume, longhorn_node, postgres] {
        define(&bed, api_version, kind).await;
    }

    install(&bed, "rook-ceph", "rook-ceph").await;
    bed.apply(example("rook-ceph/noout.yaml")).await;
    for (status, state) in [
        (json!({"phase": "Progressing"}), "unknown"),
        (json!({"phase": "Ready", "ceph": {"health": "HEALTH_OK"}}), "open"),
        (json!({"phase": "Ready", "ceph": {"health": "HEALTH_WARN"}}), "closed"),
    ] {
        put(&bed, ceph, json!({"status": status})).await;
        assert_eq!(gates(&bed).await[0]["state"], state, "{status}");
    }
    let create = "create deployment rook-ceph-operator --image=app.invalid/rook -n rook-ceph";
    bed.kubectl(&Vec::from_iter(create.split(' '))).await.success();
    assert_eq!(gates(&bed).await[1]["state"], "closed");
    bed.patch_upgrade("fleet", json!({"rollout": {"topologyKey": "zone"}})).await;
    let plan = osupgrade(&bed, "plan").await.success();
    assert_says(&plan, "Zones of default: east -> west");
    assert_says(&plan, "beforeDrain    set-noout     rook-ceph/noout   5m");
    assert_says(&plan, "closed   holds a, b: its expression is false for CephCluster rook-ceph/");

    install(&bed, "longhorn", "longhorn-system").await;
    for (state, robustness, expected) in [
        ("attached", "healthy", "open"),
        ("attached", "degraded", "closed"),
        ("attaching", "unknown", "closed"),
        ("detached", "unknown", "open"),
        ("detached", "faulted", "closed"),
    ] {
        put(&bed, volume, json!({"status": {"state": state, "robustness": robustness}})).await;
        assert_eq!(gates(&bed).await[0]["state"], expected, "{state} and {robustness}");
    }
    for (ready, message) in
        [("True", ""), ("False", "holds b: its expression is false for Node longhorn-system/a")]
    {
        let conditions =
            json!([{"type": "Schedulable", "status": "True"}, {"type": "Ready", "status": ready}]);
        put(&bed, longhorn_node, json!({"status": {"conditions": conditions}})).await;
        assert_eq!(gates(&bed).await[1]["message"], message);
    }

    install(&bed, "cloudnative-pg", "shop").await;
    let healthy = "Cluster in healthy state";
    for (phase, ready, target, hibernation, expected) in [
        (healthy, Some(3), "orders-1", None, "open"),
        (healthy, Some(2), "orders-1", None, "closed"),
        (healthy, None, "orders-1", Some("off"), "closed"),
        (healthy, None, "orders-1", Some("on"), "open"),
        (healthy, Some(3), "orders-2", None, "closed"),
        ("Switchover in progress", Some(3), "orders-1", None, "closed"),
    ] {
        let status = json!({"phase": phase, "currentPrimary": "orders-1", "targetPrimary": target});
        let mut cluster = json!({"spec": {"instances": 3}, "status": status});
        ready.inspect(|ready| cluster["status"]["readyInstances"] = json!(ready));
        hibernation
            .inspect(|h| cluster["metadata"]["annotations"]["cnpg.io/hibernation"] = json!(h));
        put(&bed, postgres, cluster.clone()).await;
        assert_eq!(gates(&bed).await[0]["state"], expected, "{cluster}");
    }
}

#[tokio::test]
async fn the_hook_for_ceph_sets_and_unsets_noout_for_the_one_host() {
    let job = parse_yaml(&example("rook-ceph/noout.yaml")).unwrap().remove(0);
    let words = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"];
    let words: Vec<String> = serde_json::from_value(words.clone()).unwrap();
    let tools = tempfile::tempdir().unwrap();
    let ceph =
        r#"[ "$2" = crush ] && echo '{"buckets":[{"id":-3,"name":"osd1-lan"}]}' || echo "$@""#;
    for (name, script) in [("toolbox.sh", ""), ("ceph", ceph)] {
        let path = tools.path().join(name);
        std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    for (node, outcome, expected) in [
        ("osd1.lan", None, "osd set-group noout osd1-lan"),
        ("osd1.lan", Some("Failed"), "osd unset-group noout osd1-lan"),
        ("osd1", None, "Ceph has no host osd1, so there is nothing to do"),
    ] {
        let mut hook = Command::new(&words[0]);
        hook.args(&words[1..]).env("PATH", format!("{}:/usr/bin:/bin", tools.path().display()));
        hook.env("OSUPGRADE_NODE", node)
            .envs(outcome.map(|outcome| ("OSUPGRADE_OUTCOME", outcome)));
        assert_eq!(Output::of(hook, "").await.success().trim(), expected);
    }
}
