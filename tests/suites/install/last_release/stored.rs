//! What the last release stored opens whole. Its indexes and patches are tested in `crates/image`.

use std::fs;
use std::process::Command;

use osupgrade_api::{OSUpgrade, OSUpgradeProgress, label};
use osupgrade_catalog::{Catalog, Platform};
use osupgrade_planner::snapshot::{ControllerState, LockAnnotation, NodeLock};
use osupgrade_testbed::process::scratch;
use osupgrade_testbed::{Bed, Machine, Object, Output, json, parse_yaml, tools};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{fixture, read_yaml};

/// Every scalar in a value, with its JSON pointer.
fn leaves(value: &Value) -> Vec<(String, &Value)> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, v)| (key.replace('/', "~1"), v)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(n, v)| (n.to_string(), v)).collect(),
        scalar => return vec![(String::new(), scalar)],
    };
    let under = |(key, child): (String, _)| {
        leaves(child).into_iter().map(move |(rest, leaf)| (format!("/{key}{rest}"), leaf))
    };
    children.into_iter().flat_map(under).collect()
}

#[track_caller]
fn assert_nothing_is_lost(stored: &Value, opened: &Value) {
    for (pointer, leaf) in leaves(stored) {
        assert_eq!(opened.pointer(&pointer), Some(leaf), "{pointer} of {stored}");
    }
}

fn objects(file: &str) -> Vec<Value> {
    read_yaml(fixture(&format!("objects/{file}.yaml")))[0]["items"].as_array().unwrap().clone()
}

/// Stores the object under today's CRDs, and reads it back into today's type.
async fn reopen<K: Object>(bed: &Bed, mut object: Value) {
    let name = object["metadata"]["name"].as_str().unwrap().to_owned();
    object["metadata"] = json!({"name": name});
    bed.apply(&object).await;
    if let Some(status) = object.get("status") {
        bed.patch_status::<K>(&name, status.clone()).await;
    }
    assert_nothing_is_lost(&object, &json!(bed.get::<K>(&name).await));
}

#[tokio::test]
async fn its_objects_pass_the_new_crds_and_keep_every_field() {
    let bed = Bed::new().await;
    let written = read_yaml(fixture("manifests.yaml"));
    for object in [written, objects("osupgrades"), objects("osupgradeprogresses")].concat() {
        match object["kind"].as_str().unwrap() {
            "OSUpgrade" => reopen::<OSUpgrade>(&bed, object).await,
            _ => reopen::<OSUpgradeProgress>(&bed, object).await,
        }
    }
}

/// Decodes each text as JSON into a `T`, and returns how many there were.
fn reopen_all<'a, T: Serialize + DeserializeOwned>(
    texts: impl Iterator<Item = &'a Value>,
) -> usize {
    let reopen = |text: &str| {
        let opened: T = serde_json::from_str(text).unwrap();
        assert_nothing_is_lost(&text.parse().unwrap(), &json!(opened));
    };
    texts.filter_map(Value::as_str).map(reopen).count()
}

#[test]
fn its_locks_and_annotations_keep_every_field() {
    let locks = read_yaml(fixture("objects/locks.yaml")).remove(0);
    assert_eq!(reopen_all::<NodeLock>(locks["data"].as_object().unwrap().values()), 10);

    let (nodes, progresses) = (objects("nodes"), objects("osupgradeprogresses"));
    let claims = nodes.iter().map(|node| &node["metadata"]["annotations"]["osupgrade.dev/claim"]);
    assert_eq!(reopen_all::<LockAnnotation>(claims), 10);
    let notes = progresses.iter().map(|p| &p["metadata"]["annotations"][label::CONTROLLER_NOTES]);
    assert_eq!(reopen_all::<ControllerState>(notes), 15);
}

#[tokio::test]
async fn its_catalog_keeps_every_field_and_its_signatures_hold() {
    let mut check = Command::new(tools::binary("kubectl-osupgrade").unwrap());
    check.current_dir(fixture("")).args(["catalog", "check", "catalog.yaml", "--key=release.pub"]);
    Output::of(check, "").await.success();

    let catalog = Catalog::parse(&fs::read_to_string(fixture("catalog.yaml")).unwrap()).unwrap();
    assert_eq!(catalog.warnings(), []);
    let (version, platform) =
        (catalog.channel("stable"), Platform::new(Some("arm64"), Some("gpu")));
    let image = catalog.image(version.unwrap(), &platform).unwrap();
    let root = image.release.single().unwrap();
    let index = root.index.as_ref().unwrap();
    let opened = json!({
        "version": image.version(),
        "url": root.url,
        "checksum": root.checksum,
        "size": root.size,
        "signature": image.release.signature,
        "arch": "arm64",
        "variant": "gpu",
        "minVersion": image.min_version,
        "index": {"url": index.url, "checksum": index.checksum, "signature": index.signature},
        "risks": Vec::from_iter(image.risks.iter().map(|risk| json!({
            "name": risk.name,
            "message": risk.message,
            "url": risk.url,
            "nodeSelector": risk.node_selector,
        }))),
    });
    let mut stored = read_yaml(fixture("catalog.yaml")).remove(0);
    // Only its minor release counts, so it does not come back as it was written.
    let kubernetes = stored["images"][0].as_object_mut().unwrap().remove("kubernetesVersion");
    assert_eq!(
        image.kubernetes_version,
        Some(kubernetes.unwrap().as_str().unwrap().parse().unwrap())
    );
    assert_nothing_is_lost(&stored["images"][0], &opened);
    let blocked = stored["blocked"][0].as_str().unwrap().parse().unwrap();
    assert!(catalog.image(&blocked, &platform).unwrap_err().to_string().contains("blocks"));
}

#[tokio::test]
async fn each_of_its_values_still_reaches_the_charts_objects() {
    let values = read_yaml(fixture("values.yaml")).remove(0);
    // As with `helm upgrade --reuse-values`, they take the place of the new chart's defaults.
    let chart = scratch();
    tools::run(Command::new("cp").arg("-r").arg(crate::chart(".")).arg(chart.path())).unwrap();
    fs::copy(fixture("values.yaml"), chart.path().join("values.yaml")).unwrap();
    let mut helm = tools::HELM.command("helm").unwrap();
    helm.args(["template", "osupgrade"]).arg(chart.path());
    let rendered = Output::of(helm, "").await.success();
    for (pointer, leaf) in leaves(&values).into_iter().filter(|(_, leaf)| !leaf.is_boolean()) {
        let text = leaf.as_str().map_or_else(|| leaf.to_string(), str::to_owned);
        assert!(text.lines().all(|line| rendered.contains(line)), "{pointer} has no effect");
    }
    let objects = parse_yaml(&rendered).unwrap();
    let config = objects.iter().find_map(|object| object["data"]["agent.yaml"].as_str()).unwrap();
    assert_nothing_is_lost(&values["agent"]["config"], &parse_yaml(config).unwrap()[0]);
}

/// Each host has the release's marker, its files in `/run` and perhaps a configuration. The agent
/// refuses a key that it does not know, so a configuration that opens at all opens whole.
#[tokio::test]
async fn the_new_agent_finds_on_each_host_what_the_old_one_did() {
    let hosts = Vec::from_iter(fs::read_dir(fixture("hosts")).unwrap().map(|h| h.unwrap().path()));
    assert_eq!(hosts.len(), 8);
    for host in hosts {
        let root = scratch();
        let at = |name: &str| root.path().join(name);
        tools::run(Command::new("cp").arg("-r").arg(host.join(".")).arg(root.path())).unwrap();
        fs::create_dir(at("dev")).unwrap();
        for slot in ["dev/slot-a", "dev/slot-b"] {
            fs::File::create(at(slot)).unwrap().set_len(Machine::SLOT_SIZE).unwrap();
        }
        let slots = json!({"a": {"root": "/dev/slot-a"}, "b": {"root": "/dev/slot-b"}});
        let config = json!({"hostRoot": at(""), "slots": slots, "bootloader": {"grub": {}}});
        fs::write(at("chart.yaml"), config.to_string()).unwrap();

        let mut agent = Command::new(tools::binary("osupgrade-agent").unwrap());
        agent.args(["status", "--config"]).arg(at("chart.yaml"));
        let status = Output::of(agent, "").await.success();

        for line in fs::read_to_string(at("status.txt")).unwrap().lines() {
            assert!(status.contains(line), "{}: no {line:?} in\n{status}", host.display());
        }
    }
}
