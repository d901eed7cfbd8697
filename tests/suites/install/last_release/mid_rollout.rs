//! `helm upgrade` from the last release's chart, while its programs have a node in every step.
//!
//! The nodes are simulated, so the test replaces the programs where a kubelet would replace the pods.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::ResourceExt;
use osupgrade_testbed::process::{blocking, scratch};
use osupgrade_testbed::tools::{self, LastRelease};
use osupgrade_testbed::{
    ApiProxy, ApiRequest, Bed, Daemon, Fault, Machine, OnReboot, Published, Setup, Slot, Verdict,
    cordoned, json, status,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{capture, fixture};

const AGENT: &str = "osupgrade-agent";
const CONTROLLER: &str = "osupgrade-controller";

/// Each node, named for where it is stopped, with its agent's phase and its lock's step there.
const STOPS: [(&str, &str, Option<&str>); 15] = [
    ("done", "completed", None),
    ("fell-back", "failed", None),
    ("staged", "staged", None),
    ("claimed", "staged", Some("Claimed")),
    ("cordoned", "staged", Some("Cordoned")),
    ("draining", "staged", Some("Draining")),
    ("withdrawing", "staged", Some("Withdrawing")),
    ("drained", "staged", Some("Rebooting")),
    ("armed", "rebooting", Some("Rebooting")),
    ("down", "rebooting", Some("Rebooting")),
    ("on-trial", "rebooting", Some("Rebooting")),
    ("settling", "completed", Some("Settling")),
    ("releasing", "completed", Some("Releasing")),
    ("writing", "writing", None),
    ("pending", "pending", None),
];
/// These join once the others have their image.
const LATE: [&str; 2] = ["writing", "pending"];

struct Fleet {
    bed: Bed,
    nodes: BTreeMap<&'static str, Machine>,
    image: Published,
    controller: Arc<Daemon>,
    /// Between the old controller and the API server.
    proxy: ApiProxy,
    /// Links to the programs that start from now on.
    programs: TempDir,
}

fn link(programs: &Path, name: &str, target: PathBuf) {
    std::os::unix::fs::symlink(target, programs.join("new")).unwrap();
    std::fs::rename(programs.join("new"), programs.join(name)).unwrap();
}

/// The step of each locked node.
fn steps(locks: &ConfigMap) -> BTreeMap<String, String> {
    let locks = locks.data.iter().flatten().map(|(_, text)| text.parse::<Value>().unwrap());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    locks.map(|lock| (text(&lock["node"]), text(&lock["step"]))).collect()
}

/// Three steps last for a single write to the Node, so that write has to keep failing.
fn refuse_last_writes(request: &ApiRequest) -> Verdict {
    let patches = |node: &str, text: &str| {
        request.path.contains(&format!("/nodes/{node}?")) && request.body.contains(text)
    };
    let unlock = r#""osupgrade.dev/claim":null"#;
    let is_refused = patches("claimed", r#""unschedulable":true"#)
        || patches("releasing", unlock)
        || patches("withdrawing", unlock);
    if is_refused { Verdict::Refuse(409) } else { Verdict::Pass }
}

impl Fleet {
    async fn install_last_release() -> Self {
        let (release, programs) = (blocking(LastRelease::get).await.unwrap(), scratch());
        for program in [AGENT, CONTROLLER] {
            link(programs.path(), program, release.binary(program));
        }
        let bed = Bed::private(Setup::Empty).await.with_binaries(programs.path());
        let chart = release.chart().display().to_string();
        bed.helm(&["install", "osupgrade", &chart, "--create-namespace"]).await.success();
        bed.kubectl(&["wait", "--for=condition=Established", "crds", "--all"]).await.success();
        // The quick tests take these for what that release accepted.
        let manifests = format!("--filename={}", fixture("manifests.yaml").display());
        bed.kubectl(&["apply", "--dry-run=server", "--validate=strict", &manifests])
            .await
            .success();

        let names = STOPS.iter().map(|(name, ..)| *name).filter(|name| !LATE.contains(name));
        let starts = names.map(async |name| (name, bed.machine(name).start().await));
        let nodes = BTreeMap::from_iter(futures::future::join_all(starts).await);
        bed.daemon_set("storage", nodes.len()).await;
        let proxy = bed.proxy().await;
        proxy.intercept(refuse_last_writes);
        let controller = bed.controller().via(&proxy).start().await;
        Self { image: bed.publish("v2.0.0"), bed, nodes, controller, proxy, programs }
    }

    async fn wait_for_step(&self, node: &str, step: Option<&str>) {
        let is_there = |locks: &ConfigMap| steps(locks).get(node).map(String::as_str) == step;
        self.bed.wait_for("osupgrade-claims", is_there).await;
    }

    async fn stop_a_node_in_every_step(&mut self) {
        let (bed, nodes) = (&self.bed, self.nodes.clone());
        nodes["fell-back"].set_crashes_in_next_trial(true);
        nodes["armed"].on_reboot(OnReboot::Defer);
        for name in ["down", "on-trial", "settling"] {
            nodes[name].on_reboot(OnReboot::StayOff);
        }
        bed.pod("batch", "cordoned", json!({})).await;
        for name in ["draining", "drained", "withdrawing"] {
            nodes[name].set_pod_stop_delay(Duration::MAX);
            bed.pod(&format!("slow-{name}"), name, json!({})).await;
        }
        let last = json!({"matchLabels": {"kubernetes.io/hostname": "staged"}});
        let groups = json!([{"name": "default"}, {"name": "last", "nodeSelector": last}]);
        let rollout = json!({"maxUnavailable": "100%", "maxFailures": 1, "groups": groups});
        let drain = json!({"waitForPods": {"matchLabels": {"app": "batch"}}});
        bed.upgrade("fleet", &self.image, json!({"rollout": rollout, "drain": drain})).await;

        self.wait_for_step("drained", Some("Draining")).await;
        nodes["drained"].agent().kill();
        nodes["drained"].set_pod_stop_delay(Duration::ZERO);
        self.wait_for_step("withdrawing", Some("Draining")).await;
        let skip = |value| json!({"metadata": {"labels": {"osupgrade.dev/skip": value}}});
        bed.patch::<Node>("withdrawing", skip(Some("true"))).await;
        self.wait_for_step("withdrawing", Some("Withdrawing")).await;
        bed.patch::<Node>("withdrawing", skip(None)).await;
        for name in ["down", "on-trial", "settling"] {
            nodes[name].wait_until_down().await;
            nodes[name].on_reboot(OnReboot::Reboot);
        }
        nodes["on-trial"].set_node_ready(false);
        nodes["on-trial"].power_on();
        nodes["settling"].set_daemon_sets_ready(false);
        nodes["settling"].power_on();
        nodes["armed"].wait_for_reboot_requests(1).await;

        for (name, phase, step) in STOPS {
            if LATE.contains(&name) {
                bed.images().fault(&self.image, Fault::PauseAt(self.image.bytes.len() / 2));
                bed.patch_upgrade("fleet", json!({"rollout": {"maxStaging": 1}})).await;
                self.nodes.insert(name, bed.machine(name).start().await);
            }
            bed.wait_for_progress(name, |progress| status(progress)["phase"] == phase).await;
            self.wait_for_step(name, step).await;
        }
        let expected =
            STOPS.iter().filter_map(|&(name, _, step)| Some((name.into(), step?.into())));
        assert_eq!(steps(&bed.get("osupgrade-claims").await), expected.collect());
    }

    async fn replace(&mut self, program: &'static str) {
        link(self.programs.path(), program, blocking(|| tools::binary(program)).await.unwrap());
        if program == CONTROLLER {
            self.controller.stop().await;
            self.controller = self.bed.controller().start().await;
        } else {
            self.nodes.values().filter(|node| node.is_up()).for_each(|node| node.agent().restart());
        }
    }

    async fn clear_the_way(&self) {
        self.bed.images().heal(&self.image);
        self.bed.delete::<Pod>("batch").await;
        self.nodes["draining"].set_pod_stop_delay(Duration::ZERO);
        // The new agent finds the slot armed, and asks for the reboot that is already on its way.
        self.nodes["armed"].wait_for_reboot_requests(2).await;
        self.nodes["armed"].on_reboot(OnReboot::Reboot);
        self.nodes["down"].power_on();
        self.nodes["on-trial"].set_node_ready(true);
        self.nodes["settling"].set_daemon_sets_ready(true);
    }

    fn last_write(&self, node: &str) -> SystemTime {
        self.nodes[node].slot_path(Slot::B).metadata().unwrap().modified().unwrap()
    }
}

/// Kubernetes replaces the pods in no fixed order, so each program has to work with the other's
/// predecessor for a while.
async fn upgrade_in_mid_rollout(first: &'static str, second: &'static str) {
    let mut fleet = Fleet::install_last_release().await;
    fleet.stop_a_node_in_every_step().await;
    let hosts = ["staged", "armed", "on-trial", "done", "fell-back"].map(|name| &fleet.nodes[name]);
    capture::if_asked(&fleet.bed, &hosts).await;
    let staged_at = fleet.last_write("staged");

    let upgrade = ["upgrade", "osupgrade", &crate::chart(""), "--reset-then-reuse-values"];
    fleet.bed.helm(&upgrade).await.success();
    fleet.bed.kubectl(&["wait", "--for=condition=Established", "crds", "--all"]).await.success();
    fleet.replace(first).await;
    fleet.proxy.intercept(|_| Verdict::Pass);
    fleet.nodes["withdrawing"].set_pod_stop_delay(Duration::ZERO);
    for name in ["claimed", "withdrawing", "releasing"] {
        fleet.bed.wait_for_progress_phase(name, "completed").await;
        fleet.wait_for_step(name, None).await;
    }
    let locked = steps(&fleet.bed.get("osupgrade-claims").await);
    for name in ["cordoned", "draining", "settling"] {
        assert_eq!(locked[name].to_lowercase(), name, "it should still be waiting");
    }
    fleet.replace(second).await;
    fleet.clear_the_way().await;

    let bed = &fleet.bed;
    let halted = status(&bed.wait_for_phase("fleet", "Halted").await);
    assert_eq!((&halted["summary"], &halted["nodes"]["failed"]), (&json!("14/15"), &json!(1)));
    bed.wait_for("osupgrade-claims", |locks: &ConfigMap| steps(locks).is_empty()).await;
    for (&name, node) in &fleet.nodes {
        let boots = if name == "fell-back" { 3 } else { 2 };
        assert_eq!(node.tried_slots(), [Slot::A, Slot::B, Slot::A][..boots], "{name}");
    }
    assert_eq!(fleet.last_write("staged"), staged_at, "a staged image was written again");

    bed.patch_upgrade("fleet", json!({"retryNonce": "again"})).await;
    bed.wait_for_phase("fleet", "Completed").await;
    for (&name, node) in &fleet.nodes {
        assert_eq!(
            (node.version().as_str(), node.next_slot()),
            ("v2.0.0", Some(Slot::B)),
            "{name}"
        );
        assert!(name == "fell-back" || node.reboots() == 1, "the retry rebooted {name}");
        bed.wait_for(name, is_as_it_joined).await;
    }
}

fn is_as_it_joined(node: &Node) -> bool {
    let has_taints =
        node.spec.as_ref().is_some_and(|spec| spec.taints.iter().flatten().count() > 0);
    let has_own_labels = node.labels().keys().all(|key| key.starts_with("kubernetes.io/"));
    !cordoned(node) && !has_taints && has_own_labels && node.annotations().is_empty()
}

#[tokio::test]
#[ignore = "builds the last release; cargo xtask test --all runs it"]
async fn no_node_is_stranded_or_rebooted_twice_if_the_controller_is_replaced_first() {
    upgrade_in_mid_rollout(CONTROLLER, AGENT).await;
}

#[tokio::test]
#[ignore = "builds the last release; cargo xtask test --all runs it"]
async fn no_node_is_stranded_or_rebooted_twice_if_the_agents_are_replaced_first() {
    upgrade_in_mid_rollout(AGENT, CONTROLLER).await;
}
