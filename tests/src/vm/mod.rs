//! Virtual machines that really boot, under QEMU with no KVM, from the scripts in `examples/`.

mod console;
mod debian;
mod mkosi;
mod packages;
mod qemu;
mod release;
mod system;
mod uki;

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use osupgrade_catalog::Catalog;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub use console::Boot;
pub use debian::DebianNode;
pub use mkosi::MkosiNode;
pub use packages::tool;
pub use qemu::Firmware;
pub use system::System;
pub use uki::{SystemdVersion, unified_kernel_image};

use crate::process::{Task, blocking};
use crate::{Account, Bed, Published, Slot, TIMEOUT, catalog, status};
use console::{BootLog, boots};
use qemu::{API_SERVER, Qemu};

/// The name of the machine's Node, and of its OSUpgradeProgress.
pub const NODE: &str = "vm";
/// Where `make-disk` puts slot a.
const SLOT_A_MIB: u64 = 66;

/// An emulated CPU takes a whole real one, so machines take turns.
static TURN: Mutex<()> = Mutex::const_new(());

/// A small machine that runs the shipped agent and guard, with a test bed of its own.
///
/// It has no kubelet: the test bed reports its Node as Ready on each boot.
pub struct Vm {
    qemu: Qemu,
    _kubelet: Task,
    pub bed: Bed,
    firmware: Firmware,
    /// Every image that a slot may rightly hold.
    images: Vec<Vec<u8>>,
    boot_log: RefCell<BootLog>,
    boots_awaited: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Vm {
    /// Boots `v1.0.0` from slot a.
    pub async fn start(firmware: Firmware) -> Self {
        let install = async |bed: &Bed, directory: PathBuf, kubeconfig: String| {
            let agent = bed.binary("osupgrade-agent").await;
            let installed = blocking(move || {
                let parts = System::new("v1.0.0").build(firmware)?;
                system::install(&directory, firmware, &parts, &agent, &kubeconfig)
                    .map(|()| parts.root)
            });
            vec![installed.await.expect("the disk builds")]
        };
        let mut vm = Self::assemble(firmware, 384, install).await;
        vm.expect_boot(Slot::A, "v1.0.0").await;
        vm
    }

    /// Turns the power on. `install` is given a directory and the agent's kubeconfig. It makes
    /// `disk` there, and returns the root images that the slots hold.
    async fn assemble(
        firmware: Firmware,
        memory_mib: u32,
        install: impl AsyncFnOnce(&Bed, PathBuf, String) -> Vec<Vec<u8>>,
    ) -> Self {
        let _turn = TURN.lock().await;
        let bed = Bed::new().await;
        let directory = bed.new_directory("vm");
        let kubeconfig = enrol(&bed, Some(&format!("https://{API_SERVER}"))).await;
        let images = install(&bed, directory.clone(), kubeconfig).await;
        let qemu =
            Qemu::new(&bed, &directory, firmware, memory_mib).expect("the machine assembles");
        let _kubelet = Task::spawn(report_boots(bed.client(), qemu.console_path()));
        let boot_log = RefCell::new(BootLog::of(qemu.console_path()));
        let mut vm =
            Self { qemu, _kubelet, bed, firmware, images, boot_log, boots_awaited: 0, _turn };
        vm.power_on();
        vm
    }

    pub async fn publish(&mut self, system: System) -> Published {
        let (version, firmware, is_packed) =
            (system.version.clone(), self.firmware, system.is_packed);
        let parts = blocking(move || system.build(firmware)).await.expect("the image builds");
        let patch_from = self.images.last().filter(|_| is_packed).map(Vec::as_slice);
        let published = release::publish(&self.bed, &version, &parts, patch_from).await;
        self.images.push(parts.root);
        published
    }

    /// Publishes the system, and asks for it with an OSUpgradeProgress written by hand.
    pub async fn upgrade_to(&mut self, system: System) -> Published {
        let image = self.publish(system).await;
        request(&self.bed, &image, "").await;
        image
    }

    /// Waits until the OSUpgradeProgress has ended, and returns its status.
    pub async fn outcome(&self) -> Value {
        outcome(&self.bed).await
    }

    /// Waits for the boot after the one that was last waited for.
    pub async fn next_boot(&mut self) -> Boot {
        wait_until("the machine to boot", async || {
            self.qemu.ensure_running();
            self.boots().len() > self.boots_awaited
        })
        .await;
        self.boots_awaited += 1;
        self.boots().swap_remove(self.boots_awaited - 1)
    }

    pub async fn expect_boot(&mut self, slot: Slot, version: &str) {
        let boot = self.next_boot().await;
        assert_eq!((boot.slot, boot.version.as_str()), (slot, version));
    }

    pub fn boots(&self) -> Vec<Boot> {
        self.boot_log.borrow_mut().update().boots.clone()
    }

    /// How often the guest's kernel has restarted the machine.
    pub fn reboots(&self) -> usize {
        self.boot_log.borrow_mut().update().reboots
    }

    pub fn console(&self) -> String {
        self.qemu.console()
    }

    pub fn power_on(&mut self) {
        self.boots_awaited = self.boots().len();
        self.qemu.power_on();
    }

    pub fn cut_power(&mut self) {
        self.qemu.cut_power();
    }

    /// Runs a line of shell in the guest, which must succeed, and returns its output.
    pub async fn run(&self, command: &str) -> String {
        self.try_run(command).await.unwrap_or_else(|output| panic!("`{command}` failed:\n{output}"))
    }

    pub async fn try_run(&self, command: &str) -> Result<String, String> {
        self.qemu.shell(command).await
    }

    /// The disk's image. Change it only while the power is off.
    pub fn disk(&self) -> PathBuf {
        self.qemu.disk()
    }

    pub fn slot_bytes(&self, slot: Slot) -> Vec<u8> {
        let size = self.firmware.slot_mib();
        let offset = SLOT_A_MIB + if slot == Slot::A { 0 } else { size };
        let mut bytes = vec![0; (size << 20) as usize];
        let disk = File::open(self.disk()).expect("the disk opens");
        disk.read_exact_at(&mut bytes, offset << 20).expect("the disk reads");
        bytes
    }

    /// Whether the slot holds one of the images, byte for byte.
    pub fn is_whole(&self, slot: Slot) -> bool {
        let bytes = self.slot_bytes(slot);
        self.images.iter().any(|image| bytes.starts_with(image))
    }
}

/// Registers [`NODE`], and returns its agent's kubeconfig, which finds the API at `server`.
pub async fn enrol(bed: &Bed, server: Option<&str>) -> String {
    bed.machine(NODE).bare_node().await;
    let token = Account::Agent.token(&bed.client(), Some(&bed.get(NODE).await)).await;
    bed.cluster().endpoint(server).kubeconfig(&json!({"token": token.expect("the agent's token")}))
}

/// Points the OSUpgradeProgress of [`NODE`] at `image`, with no controller.
pub async fn request(bed: &Bed, image: &Published, nonce: &str) {
    bed.upgrade("fleet", image, json!({})).await;
    let catalog = Catalog::parse(&catalog([image.entry()])).expect("the entry is valid");
    let entry = catalog.images(&catalog.versions()[0]).next().expect("the entry is known");
    let spec = json!({
        "targetVersion": image.version,
        "image": entry.release.to_image_ref(&entry.requires),
        "allowDowngrade": true,
        "retryNonce": nonce,
    });
    bed.progress_by_hand(NODE, "fleet", spec).await;
}

/// Asks [`NODE`] to switch to `version` in its idle slot, with no image to fall back on.
pub async fn switch_to(bed: &Bed, version: &str, nonce: &str) {
    let spec = json!({
        "targetVersion": version,
        "switchSlot": true,
        "allowDowngrade": true,
        "retryNonce": nonce,
    });
    bed.progress_by_hand(NODE, "fleet", spec).await;
}

/// Waits until the OSUpgradeProgress of [`NODE`] has ended, and returns its status.
pub async fn outcome(bed: &Bed) -> Value {
    wait_until("the upgrade to end", async || {
        let progress = bed.progress(NODE).await;
        let status = status(&progress);
        status["observedGeneration"].as_i64() == progress.metadata.generation
            && ["completed", "failed", "rejected"].iter().any(|phase| status["phase"] == *phase)
    })
    .await;
    status(&bed.progress(NODE).await)
}

/// Polls until `holds`, for longer than other tests do: on a busy host, one boot takes minutes.
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < 4 * TIMEOUT, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn report_boots(client: Client, console: PathBuf) {
    let (nodes, mut reported) = (Api::<Node>::all(client), None);
    let mut log = BootLog::of(console);
    loop {
        let boot_id = log.update().boots.last().map(|boot| boot.id.clone());
        let patch = Patch::Merge(json!({"status": {"nodeInfo": {"bootID": boot_id}}}));
        if boot_id != reported
            && nodes.patch_status(NODE, &PatchParams::default(), &patch).await.is_ok()
        {
            reported = boot_id;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
