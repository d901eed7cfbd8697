//! A host made of plain files, on which the agent runs under strace, one boot at a time.

use std::fs;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;
use osupgrade_testbed::process::Process;
use osupgrade_testbed::vm::{self, NODE};
use osupgrade_testbed::{Bed, json, wait_until};
use serde_json::Value;

use super::trace::{self, Call, Disk};

pub(super) struct Board<'a> {
    pub(super) bed: &'a Bed,
    pub(super) root: PathBuf,
    /// The paths of all files whose content or name decides what boots. Some may not exist yet.
    traced: Vec<String>,
    boots: usize,
    pub(super) writes: usize,
    pub(super) disks: usize,
}

impl<'a> Board<'a> {
    /// `config` is the agent's, without `hostRoot` and `rebootCommand`.
    pub(super) async fn new(bed: &'a Bed, mut config: Value, traced: Vec<String>) -> Self {
        let root = bed.directory().canonicalize().unwrap();
        config["hostRoot"] = json!(root);
        config["rebootCommand"] = json!(["/bin/sh", "-c", ": >\"$HOST_ROOT/reboot\""]);
        let board = Self { bed, root, traced, boots: 0, writes: 0, disks: 0 };
        board.write("agent.yaml", config.to_string());
        board.write("kubeconfig", vm::enrol(bed, None).await);
        board
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(super) fn disk(&self) -> Disk {
        let read = |path: &String| {
            Some((trace::name_of(path), fs::read(self.root.join(path)).ok()?.into()))
        };
        self.traced.iter().filter_map(read).collect()
    }

    pub(super) fn reboot_asked(&self) -> impl Future<Output = ()> + use<> {
        let request = self.root.join("reboot");
        async move { wait_until("a reboot", async || fs::remove_file(&request).is_ok()).await }
    }

    /// Runs the agent on one boot until `end`. Then it hands `check` each disk that a cut could have
    /// left, whether a write or a rename was torn there, and where the cut was.
    pub(super) async fn boot(
        &mut self,
        command_line: &str,
        version: &str,
        end: impl Future<Output = ()>,
        mut check: impl FnMut(&Disk, bool, &str),
    ) {
        self.boots += 1;
        let boot_id = format!("boot-{}", self.boots);
        self.write("proc/sys/kernel/random/boot_id", &boot_id);
        self.write("proc/cmdline", command_line);
        self.write("proc/uptime", "10.0 0.0");
        self.write("etc/os-release", format!("IMAGE_VERSION={version}"));
        self.bed.patch_status::<Node>(NODE, json!({"nodeInfo": {"bootID": boot_id}})).await;

        let (start, log) = (self.disk(), self.root.join("trace"));
        let mut agent = trace::strace(&log, self.traced.iter().map(|name| self.root.join(name)));
        agent.arg(self.bed.binary("osupgrade-agent").await).current_dir(&self.root);
        agent.args(["run", "--node-name", NODE, "--config=agent.yaml", "--listen=127.0.0.1:0"]);
        agent.env("KUBECONFIG", "kubeconfig").env("NO_PROXY", "127.0.0.1");
        let agent = Process::spawn(agent, &self.root.join("log")).unwrap();
        end.await;
        drop(agent);

        let calls = trace::parse(&fs::read_to_string(log).unwrap());
        assert!(trace::replay(&start, &calls) == self.disk(), "the trace missed a write");
        for count in 0..=calls.len() {
            trace::after_cut(&start, &calls[..count], |disk, torn| {
                check(disk, torn, &format!("{boot_id}, call {count}, torn: {torn}"));
                self.disks += 1;
            });
        }
        self.writes += calls.iter().filter(|call| !matches!(call, Call::Sync { .. })).count();
    }
}
