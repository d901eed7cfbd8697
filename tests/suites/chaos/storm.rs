//! Twenty machines and two controllers, and what is done to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use osupgrade_api::OSUpgrade;
use osupgrade_testbed::{
    ApiProxy, Bed, Daemon, Fault, Machine, NAMESPACE, SAFE_TO_EVICT_ANNOTATION, Setup,
    UNREADY_ANNOTATION, Verdict, catalog, condition, cordoned, json, status, wait_for, wait_until,
};
use serde_json::Value;

use crate::hooks::HOOKS;
use crate::observer::{ADMIN_LABEL, CANARY_LABEL, ENDLESS_SOAK, GATE, Observer};

const NODES: usize = 20;
const CONTROL_PLANE: usize = 3;
/// The nodes after the control plane. They are a group of their own in every third seed.
const CANARIES: std::ops::Range<usize> = 3..6;
const FAULTS: usize = 30;

pub(crate) struct Arena {
    machines: Vec<Machine>,
    controllers: Vec<(Arc<Daemon>, ApiProxy)>,
    agents: ApiProxy,
    bed: Bed,
    observer: Observer,
    /// The last major version that was rolled out.
    release: u32,
    /// How many writes the controllers have sent, which paces the faults.
    writes: Arc<AtomicUsize>,
}

impl Arena {
    pub(crate) async fn build() -> Self {
        let bed = Bed::private(Setup::Simulated).await;
        let agents = bed.proxy().await;
        let mut machines = Vec::new();
        for index in 0..NODES {
            let machine = bed.machine(&format!("node-{index:02}")).via(&agents);
            let machine = if index < CONTROL_PLANE { machine.control_plane() } else { machine };
            let machine =
                if CANARIES.contains(&index) { machine.label(CANARY_LABEL, "") } else { machine };
            machines.push(machine.start().await);
            if index < CONTROL_PLANE {
                let (node, mirror) =
                    (machines[index].name(), json!({"kubernetes.io/config.mirror": "x"}));
                place_pod(&bed, "kube-system", &format!("etcd-{node}"), node, mirror).await;
            }
            machines[index].set_stays_ready_while_down(index % 2 == 0);
        }
        let mut controllers = Vec::new();
        for _ in 0..2 {
            let proxy = bed.proxy().await;
            let controller = bed.controller().via(&proxy).args(&["--lease-duration=3s"]);
            controllers.push((controller.start().await, proxy));
        }
        let (observer, writes) = Default::default();
        Self { machines, controllers, agents, bed, observer, release: 1, writes }
    }

    /// One rollout: faults, then calm until it ends, then its deletion. Panics on a broken invariant.
    pub(crate) async fn weather(&mut self, seed: u64) -> String {
        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        self.lose_replies(&mut rng);
        for machine in self.machines.iter().filter(|_| rng.bool()) {
            let (node, consent) = (machine.name(), json!({SAFE_TO_EVICT_ANNOTATION: "true"}));
            place_pod(&self.bed, "default", &format!("{node}-{seed}"), node, consent).await;
        }
        let mut rollout =
            json!({"maxUnavailable": 5, "maxFailures": "100%", "maxStagingFailures": "100%"});
        rollout["stagingRetryInterval"] = json!("1s");
        rollout["gates"] = json!([{
            "name": GATE,
            "object": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": NAMESPACE, "name": GATE},
            "expression": "object.data.all == 'open' && !(node.metadata.name in object.data)",
        }]);
        let workers = self.machines[CANARIES.end..].iter();
        self.hold_at_gate(workers.filter(|_| rng.usize(..5) == 0).map(Machine::name)).await;
        let has_canaries = seed % 3 == 1;
        if has_canaries {
            rollout["groups"] = canary_group(ENDLESS_SOAK);
        }
        let rolls_back = seed % 3 == 2;
        if rolls_back {
            (rollout["onFailure"], rollout["maxFailures"]) = (json!("Rollback"), json!(0));
            self.machines[rng.usize(CANARIES)].set_crashes_in_next_trial(true);
        }
        self.release += 1;
        let image = self.bed.publish(&self.version());
        if rng.usize(..4) == 0 {
            self.bed.images().fault_once(&image, Fault::Status(404));
        }
        for machine in self.machines.iter().filter(|_| rng.usize(..30) == 0) {
            machine.set_crashes_in_next_trial(true);
        }
        let has_hooks = seed.is_multiple_of(3);
        let hooks = if has_hooks { self.hooks().await } else { Value::Null };
        let (hooks_fail, mut dice) = (Arc::new(AtomicBool::new(true)), rng.fork());
        let may_fail = Arc::clone(&hooks_fail);
        let succeeds = move || !may_fail.load(Ordering::Relaxed) || dice.usize(..25) > 0;
        let _jobs = has_hooks.then(|| self.bed.end_jobs(succeeds));
        self.bed.upgrade("fleet", &image, json!({"rollout": rollout, "hooks": hooks})).await;

        // A restart of the API server costs more than all else, so every second seed has one.
        let outage = seed.is_multiple_of(2).then(|| rng.usize(..FAULTS));
        for turn in 0..FAULTS {
            self.await_writes(rng.usize(2..16)).await;
            if Some(turn) == outage {
                self.bed.cluster().kill_api_server();
                self.bed.cluster().start_api_server().await.expect("the API server restarts");
            } else {
                self.strike(&mut rng).await;
            }
        }
        hooks_fail.store(false, Ordering::Relaxed);
        self.calm().await;
        if has_canaries {
            self.end_soak(&mut rng).await;
        }
        self.open_gate().await;
        if rolls_back {
            self.end_rollback(seed).await;
        }
        self.finish(seed).await;

        let history = self.bed.cluster().history(self.observer.next_revision()).await;
        let tally = self.observer.judge(&history.expect("etcd's history"));
        let tally = tally.unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        assert!(tally.reboots >= NODES, "seed {seed}: the observer saw only {tally:?}");
        assert_eq!(tally.hooks >= 2 * NODES, has_hooks, "seed {seed}: {tally:?}");
        format!("{tally:?} in {} s", started.elapsed().as_secs())
    }

    async fn hooks(&self) -> Value {
        let mut hooks = json!({});
        for (point, name) in ["beforeDrain", "afterReboot", "afterRelease"].into_iter().zip(HOOKS) {
            let job = json!({"managedBy": "testbed.osupgrade.dev/chaos"});
            hooks[point] = json!([self.bed.hook(name, job).await]);
        }
        hooks
    }

    fn version(&self) -> String {
        format!("v{}.0.0", self.release)
    }

    /// From now on, one write in thirty takes effect and gets no reply.
    fn lose_replies(&self, rng: &mut Rng) {
        let proxies = self.controllers.iter().map(|(_, proxy)| (proxy, Some(self.writes.clone())));
        for (proxy, writes) in proxies.chain([(&self.agents, None)]) {
            let mut rng = rng.fork();
            proxy.intercept(move |request| {
                if !request.is_write() {
                    return Verdict::Pass;
                }
                writes.iter().for_each(|writes| _ = writes.fetch_add(1, Ordering::Relaxed));
                if rng.usize(..30) == 0 { Verdict::LoseReply } else { Verdict::Pass }
            });
        }
    }

    /// Paces by the rollout, so that faults spread over it on a slow machine as on a fast one.
    async fn await_writes(&self, count: usize) {
        let goal = self.writes.load(Ordering::Relaxed) + count;
        let reached = wait_until("writes", async || self.writes.load(Ordering::Relaxed) >= goal);
        _ = tokio::time::timeout(Duration::from_millis(1500), reached).await;
    }

    async fn strike(&mut self, rng: &mut Rng) {
        // Whatever lasts is undone sooner than it is done again, so that the rollout moves on.
        if rng.usize(..4) == 0 {
            self.calm_controllers();
            self.set_gate("open").await;
            self.edit(json!({"paused": false})).await;
        }
        let machine = &self.machines[rng.usize(..NODES)];
        let (controller, proxy) = &self.controllers[rng.usize(..2)];
        match rng.usize(..44) {
            0..4 => controller.restart(),
            4..7 => controller.freeze(),
            7..10 => proxy.freeze_watches(true),
            10..19 => self
                .machines
                .iter()
                .filter(|m| rng.usize(..5) == 0 && m.is_up())
                .for_each(|m| m.agent().restart()),
            19..21 => machine.power_cycle(),
            21..23 => {
                self.machines.iter().filter(|m| is_on_trial(m)).for_each(Machine::power_cycle)
            }
            23..25 => machine.set_node_ready(false),
            25..27 => self.machines.iter().for_each(|machine| machine.set_node_ready(true)),
            27..29 => self.cordon_as_admin(machine.name(), true).await,
            29..31 => self.edit(json!({"paused": true})).await,
            31..36 => self.edit(json!({"rollout": {"maxUnavailable": rng.usize(1..9)}})).await,
            36..39 => self.edit(json!({"retryNonce": rng.u32(..).to_string()})).await,
            39 => self.set_etcd_ready(rng.usize(..CONTROL_PLANE), false).await,
            40..42 => self.heal_etcd().await,
            42 => self.set_gate("closed").await,
            _ => {
                self.release += 1;
                let inline = catalog([self.bed.publish(&self.version()).entry()]);
                self.edit(json!({"desiredVersion": self.version(), "catalog": {"inline": inline}}))
                    .await;
            }
        }
    }

    async fn edit(&self, spec: Value) {
        let patch = json!({"spec": spec});
        wait_for("an edit", async || {
            self.bed.try_patch::<OSUpgrade>("fleet", patch.clone()).await.ok()
        })
        .await;
    }

    /// Makes the gate closed for these nodes, and open for all others.
    async fn hold_at_gate(&self, nodes: impl Iterator<Item = &str>) {
        let mut data = json!({"all": "open"});
        nodes.for_each(|node| data[node] = json!("held"));
        let metadata = json!({"name": GATE, "namespace": NAMESPACE});
        let gate =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.bed.apply(gate).await;
    }

    /// Closes the gate for all nodes, or undoes that.
    async fn set_gate(&self, state: &str) {
        let maps = kube::Api::<ConfigMap>::namespaced(self.bed.client(), NAMESPACE);
        let (params, patch) =
            (PatchParams::default(), Patch::Merge(json!({"data": {"all": state}})));
        wait_for("the gate's change", async || maps.patch(GATE, &params, &patch).await.ok()).await;
    }

    /// Lets the held nodes go only once the rollout has nothing else left to do.
    async fn open_gate(&self) {
        self.await_status(|status| {
            ["Completed", "Halted"].iter().any(|phase| status["phase"] == *phase)
                || status["message"].as_str().is_some_and(|m| m.starts_with("gate "))
                || is_held_by_a_hook(status)
        })
        .await;
        self.hold_at_gate(std::iter::empty()).await;
    }

    async fn set_etcd_ready(&self, node: usize, ready: bool) {
        let pods = kube::Api::<Pod>::namespaced(self.bed.client(), "kube-system");
        let patch =
            json!({"metadata": {"annotations": {UNREADY_ANNOTATION: (!ready).then_some("")}}});
        let (name, patch) = (format!("etcd-{}", self.machines[node].name()), Patch::Merge(patch));
        wait_for("an etcd pod's change", async || {
            pods.patch(&name, &PatchParams::default(), &patch).await.ok()
        })
        .await;
    }

    async fn heal_etcd(&self) {
        for node in 0..CONTROL_PLANE {
            self.set_etcd_ready(node, true).await;
        }
    }

    /// Waits for the canaries to reach their soak, mostly restarts one, and then ends the soak. If the
    /// leader is frozen meanwhile, it sees the restart only when the soak's time is over.
    async fn end_soak(&self, rng: &mut Rng) {
        self.await_status(|status| {
            status["phase"] == "Halted"
                || status["message"].as_str().is_some_and(|m| m.contains("soaks until"))
        })
        .await;
        if rng.bool() {
            self.controllers.iter().for_each(|(controller, _)| controller.freeze());
        }
        if rng.usize(..4) > 0 {
            let canary = &self.machines[rng.usize(CANARIES)];
            canary.power_cycle();
            canary.wait_until_node_ready().await;
        }
        self.edit(json!({"rollout": {"groups": canary_group("0s")}})).await;
        self.calm_controllers();
    }

    /// The admin signs each cordon, for the observer, and leaves alone a node that is being upgraded.
    async fn cordon_as_admin(&self, name: &str, cordon: bool) {
        let Ok(node) = self.bed.api::<Node>().get(name).await else { return };
        let is_locked =
            node.metadata.annotations.iter().any(|all| all.contains_key("osupgrade.dev/claim"));
        if cordoned(&node) != cordon && !is_locked {
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": node.metadata.resource_version, "labels": {ADMIN_LABEL: cordon.then_some("")}},
                "spec": {"unschedulable": cordon},
            }));
            _ = self.bed.api::<Node>().patch(name, &PatchParams::default(), &patch).await;
        }
    }

    fn calm_controllers(&self) {
        for (controller, proxy) in &self.controllers {
            controller.thaw();
            proxy.freeze_watches(false);
        }
    }

    async fn calm(&self) {
        self.calm_controllers();
        self.controllers
            .iter()
            .map(|(_, proxy)| proxy)
            .chain([&self.agents])
            .for_each(ApiProxy::restore);
        self.machines.iter().for_each(|machine| machine.set_node_ready(true));
        self.heal_etcd().await;
        self.set_gate("open").await;
        self.edit(json!({"paused": false, "rollout": {"maxUnavailable": 8}})).await;
        wait_until("the admin's cordons to go", async || {
            let signed = kube::api::ListParams::default().labels(ADMIN_LABEL);
            let nodes = self.bed.api::<Node>().list(&signed).await.expect("the Nodes").items;
            for node in &nodes {
                self.cordon_as_admin(&node.name_any(), false).await;
            }
            nodes.is_empty()
        })
        .await;
    }

    /// Each step of the rollout has the usual time, so that a slow machine is no failure.
    async fn await_status(&self, is_awaited: impl Fn(&Value) -> bool) -> OSUpgrade {
        let position = |upgrade: &OSUpgrade| status(upgrade)["nodes"].take();
        let mut last = Value::Null;
        loop {
            let has_ended = |upgrade: &OSUpgrade| {
                let status = status(upgrade);
                status["observedGeneration"] == json!(upgrade.metadata.generation)
                    && is_awaited(&status)
            };
            let has_moved = |u: &OSUpgrade| has_ended(u) || position(u) != last;
            let upgrade = self.bed.wait_for("fleet", has_moved).await;
            if has_ended(&upgrade) {
                return upgrade;
            }
            last = position(&upgrade);
        }
    }

    /// Retries a node that a hook holds, as an admin would.
    async fn await_end(&self) -> OSUpgrade {
        let has_ended =
            |status: &Value| status["phase"] == "Completed" || status["phase"] == "Halted";
        loop {
            let upgrade =
                self.await_status(|status| has_ended(status) || is_held_by_a_hook(status)).await;
            if has_ended(&status(&upgrade)) {
                return upgrade;
            }
            self.edit(json!({"retryNonce": format!("held at {:?}", upgrade.metadata.generation)}))
                .await;
        }
    }

    /// A rollback that calls itself complete has left no node on the target.
    async fn end_rollback(&self, seed: u64) {
        let has_ended =
            |status: &Value| status["phase"] == "Completed" || status["phase"] == "Halted";
        let ended =
            self.await_status(|status| has_ended(status) && status["disrupted"].is_null()).await;
        if condition(&ended, "Stalled").is_some_and(|stalled| stalled.reason == "RolledBack") {
            let left = self.machines.iter().find(|machine| machine.version() == self.version());
            assert_eq!(left.map(Machine::name), None, "seed {seed}: {}", status(&ended));
        }
    }

    /// With no more faults the rollout must end. Some faults rightly fail a node, so one retry is allowed.
    async fn finish(&self, seed: u64) {
        let mut ended = self.await_end().await;
        if status(&ended)["phase"] == "Halted" {
            for failure in ended.status.iter().flat_map(|status| &status.failures) {
                assert!(
                    ["RolledBack", "RebootFailed", "SoakFailed", "HookFailed", "NoWayBack"]
                        .contains(&&*failure.reason),
                    "seed {seed}: {failure:?}"
                );
            }
            self.machines.iter().for_each(|machine| machine.set_crashes_in_next_trial(false));
            self.edit(json!({"retryNonce": "calm"})).await;
            ended = self.await_end().await;
        }
        assert_eq!(
            status(&ended)["summary"],
            format!("{NODES}/{NODES}"),
            "seed {seed}: {}",
            status(&ended)
        );
        for machine in &self.machines {
            assert_eq!(machine.version(), self.version(), "seed {seed}: {}", machine.name());
        }
        self.bed.delete::<OSUpgrade>("fleet").await;
        self.bed.wait_until_gone::<OSUpgrade>("fleet").await;
    }
}

/// A node whose `afterReboot` hook has failed keeps its lock, and may hold up all others.
fn is_held_by_a_hook(status: &Value) -> bool {
    status["phase"] == "Waiting" && status["failures"].to_string().contains("afterReboot")
}

fn is_on_trial(machine: &Machine) -> bool {
    machine.grubenv().values().any(|value| value.contains("trial"))
}

fn canary_group(soak: &str) -> Value {
    json!([{"name": "canary", "nodeSelector": {"matchLabels": {CANARY_LABEL: ""}}, "soak": soak}])
}

async fn place_pod(bed: &Bed, namespace: &str, name: &str, node: &str, annotations: Value) {
    let pod = json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app.invalid/app"}]},
    });
    let (pods, pod) =
        (kube::Api::<Pod>::namespaced(bed.client(), namespace), serde_json::from_value(pod));
    pods.create(&PostParams::default(), &pod.expect("a Pod")).await.expect("the pod is created");
}
