//! Simulated machines: two slots, a grubenv and the shipped agent, with the test bed as firmware
//! and kubelet.

mod builder;
mod firmware;
mod hardware;
mod host;
mod kubelet;
mod real;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use serde_json::Value;

pub use builder::MachineBuilder;
pub use firmware::{Slot, Variables};
pub use hardware::OnReboot;
pub use kubelet::{END_ANNOTATION, STOP_SECONDS_ANNOTATION, UNREADY_ANNOTATION};
pub use real::RealNode;

use crate::image::System;
use crate::process::read_log;
use crate::{Daemon, Output, objects, wait, within_timeout};
use hardware::{Hardware, State};

/// A handle on a machine, which runs until its [`Bed`](crate::Bed) is dropped.
#[derive(Clone)]
pub struct Machine {
    name: String,
    client: Client,
    hardware: Arc<Hardware>,
}

/// What the machine is doing.
impl Machine {
    pub const FACTORY_VERSION: &str = "v1.0.0";
    pub const SLOT_SIZE: u64 = 4 << 20;

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn agent(&self) -> &Daemon {
        &self.hardware.agent
    }

    pub fn is_up(&self) -> bool {
        self.hardware.boot().is_some()
    }

    /// Whether the firmware found nothing to boot. A test that leaves a machine so fails.
    pub fn is_bricked(&self) -> bool {
        self.read(|state| state.bricked)
    }

    /// The running slot. This, like the version and the boot id, panics if the machine is down.
    pub fn slot(&self) -> Slot {
        self.running().slot
    }

    pub fn version(&self) -> String {
        self.running().system.version().unwrap_or_default().to_owned()
    }

    pub fn boot_id(&self) -> String {
        self.running().id
    }

    /// How often the system has come up since its first boot.
    pub fn reboots(&self) -> usize {
        self.read(|state| state.boots.saturating_sub(1))
    }

    /// How often the reboot command ran.
    pub fn reboot_requests(&self) -> usize {
        self.read(|state| state.reboot_requests)
    }

    /// Every slot that the firmware tried, in order, whether or not it came up.
    pub fn tried_slots(&self) -> Vec<Slot> {
        self.read(|state| state.tried.clone())
    }

    pub fn guard_logs(&self) -> String {
        read_log(&self.hardware.host.directory.join("guard.log"))
    }

    pub async fn wait_for_reboots(&self, count: usize) {
        self.wait(&format!("reboot {count} times"), |state| state.boots > count).await;
    }

    pub async fn wait_for_reboot_requests(&self, count: usize) {
        self.wait("run its reboot command", |state| state.reboot_requests >= count).await;
    }

    pub async fn wait_until_down(&self) {
        self.wait("go down", |state| state.boot.is_none()).await;
    }

    /// Waits until the Node is Ready on the current boot.
    pub async fn wait_until_node_ready(&self) {
        let ready = |node: &Node| {
            let Some(status) = &node.status else { return false };
            let reported = status.node_info.as_ref().map(|info| info.boot_id.clone());
            reported == self.hardware.boot().map(|boot| boot.id)
                && status
                    .conditions
                    .iter()
                    .flatten()
                    .any(|c| c.type_ == "Ready" && c.status == "True")
        };
        let (nodes, fields) =
            (Api::all(self.client.clone()), format!("metadata.name={}", self.name));
        wait::watch_until(nodes, fields, ready, std::panic::Location::caller()).await;
    }

    fn running(&self) -> host::Boot {
        self.hardware.boot().unwrap_or_else(|| panic!("{} is down", self.name))
    }

    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.hardware.state.borrow())
    }

    async fn wait(&self, what: &str, holds: impl Fn(&State) -> bool) {
        let mut states = self.hardware.state.subscribe();
        let _ = within_timeout(&format!("{} to {what}", self.name), states.wait_for(holds)).await;
    }
}

/// Power, and how the machine behaves.
impl Machine {
    /// Cuts the power: every process dies at once.
    pub fn power_off(&self) {
        self.hardware.power_off();
    }

    /// Runs the firmware, and starts what the chosen slot has. The Node follows shortly.
    pub fn power_on(&self) {
        self.hardware.power_on();
    }

    pub fn power_cycle(&self) {
        self.power_off();
        self.power_on();
    }

    pub fn on_reboot(&self, behaviour: OnReboot) {
        self.set(|state| state.on_reboot = behaviour);
    }

    /// How long a reboot keeps the machine down.
    pub fn set_downtime(&self, downtime: Duration) {
        self.set(|state| state.downtime = downtime);
    }

    /// Whether later boots start the agent. `agent().start()` starts it regardless.
    pub fn set_starts_agent(&self, starts: bool) {
        self.set(|state| state.starts_agent = starts);
    }

    /// Makes it restart at once after its next reboot, as on a kernel panic.
    pub fn set_crashes_in_next_trial(&self, crashes: bool) {
        self.set(|state| state.crashes_in_next_trial = crashes);
    }

    /// Moves `/proc/uptime` ahead, for this boot.
    pub fn advance_uptime(&self, by: Duration) {
        self.set(|state| state.skipped_time += by);
        self.hardware.update_uptime();
    }

    /// Whether the kubelet reports the Node as Ready, on this boot and later ones.
    pub fn set_node_ready(&self, ready: bool) {
        self.set(|state| state.node_ready = ready);
    }

    /// Leaves the Node Ready, with its old boot id, while the machine is down, as a reboot shorter
    /// than Kubernetes' grace period does. By default the Node is not Ready at once.
    pub fn set_stays_ready_while_down(&self, stays: bool) {
        self.set(|state| state.stays_ready = stays);
    }

    pub fn set_daemon_sets_ready(&self, ready: bool) {
        self.set(|state| state.daemon_sets_ready = ready);
    }

    /// How long a deleted pod takes to stop. It applies to pods that are already stopping too.
    pub fn set_pod_stop_delay(&self, delay: Duration) {
        self.set(|state| state.pod_stop_delay = delay);
    }

    fn set(&self, change: impl FnOnce(&mut State)) {
        self.hardware.state.send_modify(change);
    }
}

/// The machine's files.
impl Machine {
    /// Where a path of the host, such as `/etc/os-release`, really is.
    pub fn host_path(&self, path: &str) -> PathBuf {
        self.hardware.host.path(path)
    }

    pub fn write_host_file(&self, path: &str, content: impl AsRef<[u8]>) {
        host::write(&self.host_path(path), content);
    }

    pub fn slot_path(&self, slot: Slot) -> PathBuf {
        self.hardware.host.slot(slot)
    }

    pub fn slot_bytes(&self, slot: Slot) -> Vec<u8> {
        fs::read(self.slot_path(slot)).expect("a slot is readable")
    }

    /// The version of the system in a slot, if it holds one that would boot.
    pub fn version_in(&self, slot: Slot) -> Option<String> {
        System::mount(&self.slot_path(slot))?.version().map(str::to_owned)
    }

    pub fn grubenv_path(&self) -> PathBuf {
        self.hardware.host.grubenv()
    }

    pub fn grubenv(&self) -> Variables {
        firmware::load(&self.grubenv_path()).expect("grubenv is an environment block")
    }

    pub fn edit_grubenv(&self, edit: impl FnOnce(&mut Variables)) {
        let mut variables = self.grubenv();
        edit(&mut variables);
        firmware::save(&self.grubenv_path(), &variables);
    }

    /// The slot that the firmware would try first, if the power were cut now.
    pub fn next_slot(&self) -> Option<Slot> {
        firmware::choose(&mut self.grubenv())
    }

    pub fn config_path(&self) -> PathBuf {
        self.hardware.host.config()
    }

    /// Applies a merge patch to the agent's configuration, which it reads as it starts.
    pub fn edit_config(&self, patch: Value) {
        let config = fs::read(self.config_path()).expect("the configuration is readable");
        let mut config = serde_json::from_slice(&config).expect("the configuration is JSON");
        objects::merge(&mut config, &patch);
        host::write(&self.config_path(), config.to_string());
    }

    /// The agent's kubeconfig, whose token is bound to this Node.
    pub fn kubeconfig(&self) -> PathBuf {
        self.hardware.host.kubeconfig()
    }

    /// Runs `osupgrade-agent ARGS --config FILE` on the host, with no cluster.
    pub async fn host_command(&self, args: &[&str]) -> Output {
        let mut command = self.agent().bare_command();
        command.env_remove("KUBECONFIG").args(args).arg("--config").arg(self.config_path());
        Output::of(command, "").await
    }
}
