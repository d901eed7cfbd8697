//! Sites whose link is down, or that have none.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::*;

const COPIES: &str = "osupgrade-catalogs";

async fn wait_for_reason(bed: &Bed, kind: &str, reason: &str) -> OSUpgrade {
    let has_it = |u: &OSUpgrade| condition(u, kind).is_some_and(|found| found.reason == reason);
    bed.wait_for("fleet", has_it).await
}

async fn plugin(bed: &Bed, args: &[&str]) -> String {
    let mut plugin = bed.command(&bed.binary("kubectl-osupgrade").await);
    plugin.args(args);
    Output::of(plugin, "").await.success()
}

async fn set_token(bed: &Bed, token: &str) {
    let annotations = json!({"osupgrade.dev/hosts": "127.0.0.1"});
    let metadata = json!({"name": "os", "namespace": NAMESPACE, "annotations": annotations});
    let data = json!({"token": token});
    bed.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    )
    .await;
}

#[tokio::test]
async fn the_last_good_catalog_serves_a_new_controller_while_its_url_is_down() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let image = bed.publish("v2");
    let signed = entry(&image, json!({"url": format!("{}?signature=secret", image.url)}));
    let file = bed.images().publish_bytes("", "catalog.yaml", catalog([signed]));
    let source = json!({"inline": "", "url": file.url, "secretRef": {"name": "os"}, "refreshInterval": "1s", "maxStale": "24h"});
    let rollout = json!({"groups": [{"name": "all", "requireApproval": true}]});
    set_token(&bed, "secret").await;
    let controller = bed.controller().start().await;
    bed.upgrade("fleet", &image, json!({"catalog": source, "rollout": rollout})).await;
    bed.wait_for_progress_phase("node-1", "staged").await;

    let stored: Secret = bed.wait_for(COPIES, |secret: &Secret| secret.data.is_some()).await;
    bed.images().wait_for_requests(&file, bed.images().requests(&file).len() + 2).await;
    assert_eq!(
        bed.get::<Secret>(COPIES).await,
        stored,
        "an unchanged catalog is not written again"
    );
    let agent = Account::Agent.client(&bed, Some(&bed.get("node-1").await)).await;
    let refusal = Api::<Secret>::namespaced(agent, NAMESPACE).get(COPIES).await.unwrap_err();
    assert!(refusal.to_string().contains("forbidden"), "{refusal}");

    controller.stop().await;
    bed.images().fault(&file, Fault::Status(503));
    controller.start();
    let stale = wait_for_reason(&bed, "ReleaseAccepted", "StaleCatalog").await;
    assert!(status(&stale)["staleCatalog"]["readTime"].is_string());
    assert!(plugin(&bed, &["plan"]).await.contains("Offline: the catalog's copy from"));
    assert!(plugin(&bed, &["status"]).await.contains("Offline: the catalog is 0h"));

    // The server might have another catalog for other credentials.
    set_token(&bed, "another").await;
    wait_for_reason(&bed, "ReleaseAccepted", "CatalogUnavailable").await;
    set_token(&bed, "secret").await;
    bed.patch_upgrade("fleet", json!({"approvals": {"all": "v2"}})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v2");
    assert_nothing_leaked(&bed, &[&controller]).await;

    bed.images().fault(&file, Fault::Status(404));
    bed.wait_for(COPIES, |secret: &Secret| secret.data.is_none()).await;
}

#[tokio::test]
async fn a_rollout_outlasts_a_link_that_is_down_for_longer_than_its_deadline() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let image = bed.publish("v2");
    bed.images().fault(&image, Fault::Status(503));
    let upgrades = bed.record::<OSUpgrade>().await;
    bed.controller().start().await;
    bed.upgrade("fleet", &image, json!({"rollout": {"maxStagingFailures": 0}})).await;
    bed.wait_for_message("fleet", "503").await;

    bed.patch_upgrade("fleet", json!({"rollout": {"progressDeadline": "1s"}})).await;
    bed.wait_for_message("fleet", "node-1 waits for its image until").await;
    bed.images().fault(&image, Fault::Status(404));
    let soon = json!({"progressDeadline": "30m", "stagingRetryInterval": "1s"});
    bed.patch_upgrade("fleet", json!({"rollout": soon})).await;
    bed.wait_for_message("fleet", "404").await;
    bed.images().heal(&image);

    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v2");
    let has_failed = |status: &Value| status["phase"] == "Halted" || !status["failures"].is_null();
    assert_eq!(upgrades.states().iter().map(status).find(has_failed), None);
}

#[tokio::test]
async fn an_image_comes_from_a_stick_that_is_put_in_later_past_a_depot_with_wrong_bytes() {
    let (bed, depot) = tokio::join!(Bed::new(), ImageServer::start());
    let image = bed.publish("v2");
    let name = image.url.rsplit('/').next().unwrap();
    let wrong = depot.publish_bytes("", name, bed.publish("v3").bytes);
    let mirrors = [format!("http://{}", depot.address()), "file:///media/usb".into()];
    let node = bed.machine("edge").config(json!({"download": {"mirrors": mirrors}})).start().await;
    bed.images().fault(&image, Fault::Status(503));
    bed.controller().start().await;

    let url = image.url.replace("://", "://me:secret@") + "?signature=secret";
    bed.upgrade("fleet", &image, inline([entry(&image, json!({"url": url}))])).await;
    let waiting = bed.wait_for_message("fleet", "wrong bytes").await;
    assert!(status(&waiting)["message"].to_string().contains(&format!("usb/{name}: No such file")));
    node.write_host_file(&format!("/media/usb/{name}"), &image.bytes);

    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v2");
    assert!(depot.requests(&wrong).iter().all(|r| !r.headers.contains_key("authorization")));
    assert_nothing_leaked(&bed, &[node.agent()]).await;
}
