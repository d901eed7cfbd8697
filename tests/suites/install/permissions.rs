//! What the chart's accounts and roles may do, as a real API server decides it.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use osupgrade_api::{OSNode, OSNodeSpec, OSUpgrade, OSUpgradeProgress};
use osupgrade_testbed::{Account, Bed, NAMESPACE, Object, json, status, wait_until};
use serde_json::Value;

/// Two nodes, `mine` and `other`, each with an OSUpgradeProgress.
async fn two_nodes() -> Bed {
    let bed = Bed::new().await;
    bed.upgrade("fleet", &bed.publish("v2.0.0"), json!({})).await;
    for node in ["mine", "other"] {
        bed.machine(node).bare_node().await;
        bed.progress_by_hand(node, "fleet", json!({})).await;
    }
    // A new policy takes a moment to come into force.
    let unbound = Account::Agent.client(&bed, None).await;
    wait_until("the policy", async || report(&unbound, "mine", "probe").await.is_err()).await;
    bed
}

async fn report(client: &Client, name: &str, message: &str) -> kube::Result<OSUpgradeProgress> {
    let progresses = Api::<OSUpgradeProgress>::all(client.clone());
    let mut object = progresses.get(name).await?;
    object.status.get_or_insert_default().message = message.into();
    progresses.replace_status(name, &PostParams::default(), &object).await
}

async fn patch<K: Object>(client: &Client, name: &str, patch: Value) -> kube::Result<K> {
    Api::all(client.clone()).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: kube::Result<T>) -> String {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 403 => status.message,
        other => panic!("this should have been forbidden: {other:?}"),
    }
}

#[tokio::test]
async fn an_agent_reports_for_its_own_node_alone() {
    let bed = two_nodes().await;
    let agent = Account::Agent.client(&bed, Some(&bed.get("mine").await)).await;

    assert_eq!(status(&report(&agent, "mine", "hello").await.unwrap())["message"], "hello");
    let message = refusal(report(&agent, "other", "hello").await);
    assert!(message.contains("the agent of node mine may not report for another"), "{message}");

    let unbound = Account::Agent.client(&bed, None).await;
    assert!(refusal(report(&unbound, "mine", "hello").await).contains("bound to a pod or a node"));
}

#[tokio::test]
async fn an_agent_keeps_its_own_os_node_alone() {
    let bed = two_nodes().await;
    let agent = Account::Agent.client(&bed, Some(&bed.get("mine").await)).await;
    let (api, options) = (Api::<OSNode>::all(agent), PostParams::default());
    let owned = async |name: &str, owner: &str| {
        let owner = bed.get::<Node>(owner).await.owner_ref(&());
        let mut object = OSNode::new(name, OSNodeSpec {});
        object.metadata.owner_references = owner.map(|owner| vec![owner]);
        object
    };

    let message = refusal(api.create(&options, &owned("other", "other").await).await);
    assert!(message.contains("the agent of node mine may not report for another"), "{message}");
    let mut undeletable = owned("mine", "mine").await;
    undeletable.metadata.finalizers = Some(vec!["example.com/stay".into()]);
    for object in [owned("mine", "other").await, OSNode::new("mine", OSNodeSpec {}), undeletable] {
        assert!(refusal(api.create(&options, &object).await).contains("owned by its Node"));
    }

    let mut mine = api.create(&options, &owned("mine", "mine").await).await.unwrap();
    mine.status.get_or_insert_default().version = "v1".into();
    api.replace_status("mine", &options, &mine).await.unwrap();
    let other = bed.api().create(&options, &owned("other", "other").await).await.unwrap();
    refusal(api.replace_status("other", &options, &other).await);
    refusal(api.replace("other", &options, &other).await);
    for name in ["mine", "other"] {
        refusal(api.delete(name, &DeleteParams::default()).await);
    }
}

#[tokio::test]
async fn an_agent_writes_no_spec_and_no_node() {
    let bed = two_nodes().await;
    let agent = Account::Agent.client(&bed, Some(&bed.get("mine").await)).await;

    let nonce = json!({"spec": {"retryNonce": "1"}});
    for node in ["mine", "other"] {
        refusal(patch::<OSUpgradeProgress>(&agent, node, nonce.clone()).await);
        refusal(patch::<Node>(&agent, node, json!({"spec": {"unschedulable": true}})).await);
        let progresses = Api::<OSUpgradeProgress>::all(agent.clone());
        refusal(progresses.delete(node, &DeleteParams::default()).await);
    }
    refusal(patch::<OSUpgrade>(&agent, "fleet", nonce).await);
    refusal(Api::<Secret>::namespaced(agent.clone(), NAMESPACE).get("any").await);

    // Nor does anything but the status get in along with a status.
    let before = report(&agent, "mine", "hello").await.unwrap();
    let mut sent = before.clone();
    sent.spec.retry_nonce = "1".into();
    sent.metadata.finalizers = Some(vec!["example.com/stay".into()]);
    let progresses = Api::<OSUpgradeProgress>::all(agent);
    let after = progresses.replace_status("mine", &PostParams::default(), &sent).await.unwrap();
    assert_eq!((after.spec, after.metadata.finalizers), (before.spec, None));
}

#[tokio::test]
async fn the_controller_cannot_speak_for_an_agent_or_read_other_namespaces() {
    let bed = two_nodes().await;
    let controller = Account::Controller.client(&bed, None).await;

    refusal(report(&controller, "mine", "hello").await);
    refusal(Api::<Secret>::namespaced(controller.clone(), "default").get("any").await);
    refusal(Api::<ConfigMap>::namespaced(controller.clone(), "default").get("any").await);
    refusal(Api::<Node>::all(controller).delete("mine", &DeleteParams::default()).await);
}

#[tokio::test]
async fn a_viewer_reads_upgrades_and_an_editor_changes_them() {
    let bed = two_nodes().await;
    for role in ["view", "edit"] {
        bed.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": format!("people-who-{role}")},
            "roleRef": {"kind": "ClusterRole", "name": format!("osupgrade-{role}")},
            "subjects": [{"kind": "User", "name": role}],
        }))
        .await;
    }
    let pause = ["patch", "osupgrade/fleet", "--type=merge", r#"--patch={"spec":{"paused":true}}"#];

    bed.kubectl(&["--as=view", "get", "osupgrades,osupgradeprogresses,osnodes"]).await.success();
    let refused = bed.kubectl(&[&["--as=view"], &pause[..]].concat()).await.failure();
    assert!(refused.contains("cannot patch"), "{refused}");
    bed.kubectl(&[&["--as=edit"], &pause[..]].concat()).await.success();
}
