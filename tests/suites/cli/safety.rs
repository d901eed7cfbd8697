//! The plugin prints no secret, and says what a command puts at risk.

use osupgrade_api::OSUpgrade;

use super::*;

#[tokio::test]
async fn no_output_has_the_credentials_of_a_url() {
    let bed = Bed::new().await;
    bed.machine("node").bare_node().await;
    let image = bed.publish("v2");
    let secret_url = image.url.replace("://", "://me:hunter2@") + "?sig=hunter2";
    let inline = catalog([image.entry()]).replace(&image.url, &secret_url);
    let missing = secret_url.replace('?', ".yaml?");
    for (name, catalog) in
        [("inline", json!({"inline": inline})), ("remote", json!({"url": missing}))]
    {
        let manifest = json!({
            "apiVersion": "osupgrade.dev/v1alpha1", "kind": "OSUpgrade", "metadata": {"name": name},
            "spec": {"desiredVersion": "v2", "catalog": catalog},
        });
        // This copies the spec into an annotation.
        bed.kubectl_with_input(&["apply", "-f", "-"], &manifest.to_string()).await.success();
    }

    let of_each =
        ["status", "status -w --timeout 2s", "pause --dry-run", "plan", "history", "start --to v2"];
    let of_each =
        of_each.iter().flat_map(|c| [format!("{c} inline -o json"), format!("{c} remote -o yaml")]);
    let mistyped = [
        "--catalog htps://me:hunter2@127.0.0.1/c",
        "--catalog https:/me:hunter2@127.0.0.1/c",
        "--catalog me:hunter2@127.0.0.1",
        "--catalog 127.0.0.1/c?sig=hunter2",
        "--catalog= https://me:hunter2@127.0.0.1/c",
    ];
    let mut leaks = Vec::new();
    for args in of_each.chain(mistyped.map(|flag| format!("start new --to v2 {flag}"))) {
        let output = osupgrade(&bed, &args).await;
        let printed = output.stdout + &output.stderr;
        assert!(!printed.is_empty(), "{args}");
        leaks.extend(printed.contains("hunter2").then_some(args));
    }
    assert_eq!(leaks, Vec::<String>::new());
    assert_eq!(bed.get::<OSUpgrade>("remote").await.spec.catalog.url, missing);
}

#[tokio::test]
async fn an_unset_variable_or_plain_http_starts_nothing() {
    let bed = Bed::new().await;
    let start = "start fleet --to v2 --catalog";
    for (args, words) in [
        ("configmap/os -l site=", "is a variable unset?"),
        ("configmap/os --selector=", "is a variable unset?"),
        ("http://images.example/catalog.yaml", "--insecure-catalog"),
    ] {
        assert_says(&osupgrade(&bed, &format!("{start} {args}")).await.failure(), words);
    }
    assert!(bed.list::<OSUpgrade>().await.is_empty());

    osupgrade(&bed, &format!("{start} http://images.example/c --insecure-catalog")).await.success();
    assert!(bed.get::<OSUpgrade>("fleet").await.spec.catalog.insecure);
}

#[tokio::test]
async fn gates_are_skipped_only_for_the_rollback_that_asks() {
    let bed = Bed::new().await;
    let inline = catalog(["v1", "v2"].map(|version| bed.publish(version).entry()));
    let gates = json!([{"name": "ceph", "promQL": "ceph_health_status == 0"}]);
    let spec = json!({"catalog": {"inline": inline}, "rollout": {"gates": gates}});
    bed.upgrade("fleet", &bed.publish("v2"), spec).await;

    for (args, words, skipped_for) in [
        ("rollback --to v1 --skip-gates", "gates skipped: ceph", "v1"),
        ("rollback", "still hold, unless you give --skip-gates: ceph", ""),
        ("rollback --skip-gates", "gates skipped: ceph", "v1"),
        ("start fleet --to v2", "rolls out v2", ""),
    ] {
        assert_says(&osupgrade(&bed, args).await.success(), words);
        assert_eq!(bed.get::<OSUpgrade>("fleet").await.spec.skip_gates_on_rollback_to, skipped_for);
    }
}

#[tokio::test]
async fn nodes_that_were_not_upgraded_are_not_shown_as_upgraded() {
    let bed = Bed::new().await;
    bed.upgrade("fleet", &bed.publish("v2"), json!({})).await;
    let entry = json!({
        "version": "v2", "state": "Completed", "alreadyAtVersion": true,
        "startedTime": "2027-01-01T00:00:00Z", "completionTime": "2027-01-01T00:00:01Z",
    });
    let skipped = json!([{"node": "pet", "message": "has the label osupgrade.dev/skip"}]);
    let status =
        json!({"version": {"history": [entry]}, "nodes": {"skipped": 3}, "skipped": skipped});
    bed.patch_status::<OSUpgrade>("fleet", status).await;

    let history = osupgrade(&bed, "history").await.success();
    assert!(history.ends_with("Nodes already ran it   2027-01-01T00:00:00Z\n"), "{history}");
    assert_says(&osupgrade(&bed, "status").await.success(), "3 nodes skipped; --all");
    let all = osupgrade(&bed, "status --all").await.success();
    assert_says(&all, "pet       has the label osupgrade.dev/skip\nand 2 more skipped nodes");
}

#[tokio::test]
async fn start_tells_an_editor_of_a_tie_and_of_the_guards_that_nodes_lose() {
    let bed = Bed::new().await;
    bed.machine("edge-7").label("site", "edge").bare_node().await;
    bed.machine("core-1").bare_node().await;
    let gates = json!([{"name": "ceph", "promQL": "ceph_health_status == 0"}]);
    bed.upgrade("fleet", &bed.publish("v2"), json!({"paused": true, "rollout": {"gates": gates}}))
        .await;
    bed.kubectl(&[
        "create",
        "clusterrolebinding",
        "jo",
        "--clusterrole=osupgrade-edit",
        "--user=jo",
    ])
    .await
    .success();
    let start = "start hotfix --to v2 --catalog configmap/os -l site=edge --as jo";

    let tie = osupgrade(&bed, start).await;
    assert_says(
        &tie.stderr,
        "fleet and hotfix tie at priority 0, so none of them upgrades 1 node (edge-7)",
    );
    let taken = osupgrade(&bed, &format!("{start} --priority 10")).await;
    assert_says(
        &taken.stderr,
        "hotfix takes from fleet 1 node (edge-7). They lose the gate ceph, the pause",
    );
    assert_eq!(bed.get::<OSUpgrade>("hotfix").await.spec.priority, 10);
}
