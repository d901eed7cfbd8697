//! Nodes of the size that a cloud's have, and their pods.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Client, Resource};
use osupgrade_testbed::tools::{KUBERNETES_VERSION, sha256};
use osupgrade_testbed::{Account, Bed, json};
use serde::Deserialize;
use serde_json::Value;

/// As many as a kubelet reports.
const IMAGES: usize = 50;
/// The pods that a drain moves. Each node also has one of a DaemonSet.
const APPS: [&str; 2] = ["web", "worker"];

/// A Node that exists, and its agent's token.
pub(super) struct Registration {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) token: String,
}

/// All that is decoded of a reply: the benchmark shares its cores with what it measures.
#[derive(Deserialize)]
struct Created {
    metadata: Identity,
}

#[derive(Deserialize)]
struct Identity {
    uid: String,
}

pub(super) fn name(index: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 250, index % 250)
}

pub(super) async fn prepare(bed: &Bed) {
    let metadata = json!({"name": "default"});
    bed.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
}

pub(super) async fn make_node(bed: &Bed, index: usize) -> Result<Registration> {
    let (client, name) = (bed.client(), name(index));
    let uid = create(&client, Node::url_path(&(), None), &node(&name, index)).await?;
    let pods = Pod::url_path(&(), Some("default"));
    for app in APPS {
        create(&client, pods.clone(), &pod(app, &name, "ReplicaSet")).await?;
    }
    create(&client, pods.clone(), &pod("network", &name, "DaemonSet")).await?;
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    patch_status(&client, pods, &format!("network-{name}"), ready).await?;

    let mut node = Node::default();
    (node.metadata.name, node.metadata.uid) = (Some(name.clone()), Some(uid.clone()));
    Ok(Registration { name, uid, token: Account::Agent.token(&client, Some(&node)).await? })
}

/// A kubelet's heartbeat, or its first report on a new boot.
pub(super) async fn report_node(client: &Client, name: &str, boot_id: Option<&str>) -> Result<()> {
    let mut status = json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": now()}]});
    if let Some(boot_id) = boot_id {
        status["nodeInfo"] = json!({"bootID": boot_id});
    }
    patch_status(client, Node::url_path(&(), None), name, status).await
}

/// Checks the controller's word that the rollout is over.
pub(super) async fn check_tidy(bed: &Bed) -> Result<()> {
    let cordoned = ListParams::default().fields("spec.unschedulable=true");
    let cordoned = bed.api::<Node>().list_metadata(&cordoned).await?.items.len();
    ensure!(cordoned == 0, "{cordoned} nodes are still cordoned");
    let apps = ListParams::default().labels("app!=network");
    let left = bed.api::<Pod>().list_metadata(&apps).await?.items.len();
    ensure!(left == 0, "{left} pods were not evicted");
    Ok(())
}

pub(super) async fn node_bytes(bed: &Bed) -> Result<usize> {
    Ok(serde_json::to_vec(&bed.api::<Node>().get(&name(0)).await?)?.len())
}

async fn create(client: &Client, path: String, object: &Value) -> Result<String> {
    let params = PostParams { field_manager: Some("kubelet".into()), ..PostParams::default() };
    let request = Request::new(path).create(&params, serde_json::to_vec(object)?)?;
    Ok(client.request::<Created>(request).await?.metadata.uid)
}

async fn patch_status(client: &Client, path: String, name: &str, status: Value) -> Result<()> {
    let params = PatchParams { field_manager: Some("kubelet".into()), ..PatchParams::default() };
    let patch = Patch::Strategic(json!({"status": status}));
    let request = Request::new(path).patch_subresource("status", name, &params, &patch)?;
    Ok(client.request_text(request).await.map(drop)?)
}

fn node(name: &str, index: usize) -> Value {
    let zone = format!("eu-west-1{}", ["a", "b", "c"][index % 3]);
    let instance = format!("i-{index:017x}");
    let address = format!("10.0.{}.{}", index / 250, index % 250);
    let resources = json!({
        "cpu": "8", "memory": "32386520Ki", "pods": "110", "ephemeral-storage": "104845292Ki",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0",
    });
    let condition = |kind, status, reason, message| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "lastHeartbeatTime": now(), "lastTransitionTime": now(),
        })
    };
    json!({
        "metadata": {
            "name": name,
            "labels": {
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/instance-type": "m6i.2xlarge",
                "beta.kubernetes.io/os": "linux",
                "failure-domain.beta.kubernetes.io/region": "eu-west-1",
                "failure-domain.beta.kubernetes.io/zone": zone,
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "m6i.2xlarge",
                "topology.kubernetes.io/region": "eu-west-1",
                "topology.kubernetes.io/zone": zone,
                "example.com/capacity-type": "on-demand",
                "example.com/pool": "general",
            },
            "annotations": {
                "alpha.kubernetes.io/provided-node-ip": address,
                "csi.volume.kubernetes.io/nodeid": json!({"disk.csi.example.com": instance}).to_string(),
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("cloud:///{zone}/{instance}")},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": address},
                {"type": "Hostname", "address": name},
            ],
            "capacity": resources,
            "allocatable": resources,
            "conditions": [
                condition("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
                condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
                condition("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
                condition("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": Vec::from_iter((0..IMAGES).map(image)),
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": super::machine::FIRST_BOOT,
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.12.48",
                "kubeletVersion": KUBERNETES_VERSION,
                "machineID": format!("{index:032x}"),
                "operatingSystem": "linux",
                "osImage": "Test OS",
                "systemUUID": format!("00000000-0000-4000-8000-{index:012x}"),
            },
        },
    })
}

fn image(index: usize) -> Value {
    let digest = sha256(&index.to_le_bytes());
    json!({"names": [format!("registry.invalid/app-{index}@sha256:{digest}")], "sizeBytes": 50_000_000})
}

/// With no grace period, so that an evicted one needs no kubelet to go.
fn pod(app: &str, node: &str, owner: &str) -> Value {
    let owner = json!({
        "apiVersion": "apps/v1", "kind": owner, "name": app, "uid": app, "controller": true,
    });
    json!({
        "metadata": {
            "name": format!("{app}-{node}"),
            "labels": {"app": app},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": app, "image": format!("registry.invalid/{app}")}],
        },
    })
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
