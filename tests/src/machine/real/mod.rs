//! A node with a real kubelet and containerd, in namespaces of its own. It needs root.
//!
//! Its pods share this machine's kernel. So the agent gets a scratch `hostRoot`, whose slots are
//! partitions of a loop device, and a `rebootCommand`; the test bed is still the firmware.

mod config;
mod disk;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::net::{TcpStream, UnixListener};

use super::host::{Boot, Host};
use crate::process::{Cleanup, Process, Task, blocking, read_log, scratch, tail};
use crate::tools::{self, Debian};
use crate::{Bed, Image, Machine, Slot, within_timeout};
use disk::Disk;

const NODE_ADDRESS: &str = "10.99.0.1";
const API_SERVICE_ADDRESS: &str = "10.96.0.1";
const PACKAGES: [&str; 6] =
    ["containerd", "runc", "containernetworking-plugins", "busybox-static", "socat", "fdisk"];

/// Removes cgroups and their children, which is refused until their processes have died.
const REMOVE_CGROUPS: &str = r#"for cgroup; do for _ in $(seq 50); do
    [ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -exec rmdir {} + || sleep 0.2
done; done"#;

pub struct RealNode {
    name: String,
    /// Process 1, and the cleanup that has to follow its end.
    running: Option<(Process, Cleanup)>,
    boot: Option<Boot>,
    reboot_line: pipe::Receiver,
    relays: Vec<(String, Task)>,
    /// Keeps `/proc/uptime` running, which all of the agent's timers read.
    clock: Option<Task>,
    host: Host,
    disk: Disk,
    tools: Debian,
    kubelet: PathBuf,
    state: TempDir,
}

impl RealNode {
    /// Boots a node with these OCI archives imported. The bed needs [`Setup::RealNodes`].
    ///
    /// [`Setup::RealNodes`]: crate::Setup::RealNodes
    pub async fn start(bed: &Bed, name: &str, images: &[PathBuf]) -> Self {
        let mut node = Self::assemble(bed, name, images).await.expect("a real node can be set up");
        node.power_on().expect("the node boots");
        node
    }

    async fn assemble(bed: &Bed, name: &str, images: &[PathBuf]) -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "a real kubelet needs root");
        let tools = blocking(|| Debian::unpack_with_dependencies(&PACKAGES)).await?;
        let kubelet = blocking(|| tools::KUBELET.path("kubelet")).await?;
        let state = scratch();
        let path = |name: &str| state.path().join(name);

        let image = Image::new(Machine::FACTORY_VERSION);
        let host = Host::create(path("machine"), &image, Machine::SLOT_SIZE);
        let disk = Disk::attach(path("disk.img"), Machine::SLOT_SIZE, &tools)?;
        disk.take_over(1, &host.slot(Slot::A))?;
        disk.take_over(2, &host.slot(Slot::B))?;
        fs::copy(busybox(&tools), host.path("/busybox"))?;
        fs::rename(host.reboot_pipe(), host.path("/reboot"))?;
        let reboot_line =
            pipe::OpenOptions::new().read_write(true).open_receiver(host.path("/reboot"))?;

        config::write(state.path(), &tools)?;
        for (number, image) in images.iter().enumerate() {
            fs::copy(image, path(&format!("import/{number}.tar")))?;
        }
        let (cluster, user) = (bed.cluster(), format!("system:node:{name}"));
        let server = format!("https://{API_SERVICE_ADDRESS}");
        fs::write(path("kubeconfig"), cluster.kubeconfig_for(&user, "system:nodes", &server))?;
        fs::write(path("ca.crt"), cluster.ca_pem())?;
        fs::write(path("init.sh"), include_str!("init.sh"))?;

        let image_port = bed.images().address().port();
        let relays = vec![
            relay(state.path(), API_SERVICE_ADDRESS, 443, cluster.port())?,
            relay(state.path(), "127.0.0.1", image_port, image_port)?,
        ];
        let name = name.to_owned();
        Ok(Self {
            name,
            running: None,
            boot: None,
            reboot_line,
            relays,
            clock: None,
            host,
            disk,
            tools,
            kubelet,
            state,
        })
    }

    /// The chart's values for an agent on this node.
    pub fn values(&self) -> Value {
        let mut config = self.host.agent_config();
        let reboot = ["/host/busybox", "sh", "-c", "echo >$HOST_ROOT/reboot"];
        crate::objects::merge(&mut config, &json!({"hostRoot": null, "rebootCommand": reboot}));
        json!({"agent": {"hostPath": self.host.path("/"), "config": config}})
    }

    /// Waits for the agent's reboot command. Then it ends the kubelet, containerd and every pod,
    /// and boots the slot that the grubenv selects.
    pub async fn reboot_when_asked(&mut self) {
        let asked = within_timeout("the reboot command", self.reboot_line.read_u8()).await;
        asked.expect("the reboot pipe is open");
        self.running = None;
        self.power_on().expect("the node boots");
    }

    pub fn slot(&self) -> Option<Slot> {
        self.boot.as_ref().map(|boot| boot.slot)
    }

    /// The bytes of the slot's partition, as they are in the disk's file.
    pub fn slot_bytes(&self, slot: Slot) -> Vec<u8> {
        self.disk.read(if slot == Slot::A { 1 } else { 2 }).expect("the disk is readable")
    }

    fn power_on(&mut self) -> Result<()> {
        let boot = self.host.boot(&mut Vec::new()).context("no slot boots")?;
        let state = self.state.path();
        fs::write(state.join("boot-id"), format!("{}\n", boot.id))?;
        self.boot = Some(boot);
        let (host, booted_at) = (self.host.clone(), Instant::now());
        self.clock = Some(Task::spawn(async move {
            loop {
                host.set_uptime(booted_at.elapsed());
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }));

        let cgroups = new_cgroups()?;
        let relays: Vec<_> = self.relays.iter().map(|(address, _)| address.as_str()).collect();
        let ours =
            ["usr/bin", "usr/sbin", "bin"].map(|bin| self.tools.path(bin).display().to_string());
        let mut init = Command::new("unshare");
        init.args(["--mount", "--net", "--pid", "--ipc", "--uts", "--mount-proc", "--kill-child"]);
        init.arg("sh").arg(state.join("init.sh")).env_clear();
        init.envs(self.tools.libraries());
        init.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", ours.join(":")));
        init.env("STATE", state).env("KUBELET", &self.kubelet).env("NODE_NAME", &self.name);
        init.env("NODE_ADDRESS", NODE_ADDRESS).env("API_SERVICE_ADDRESS", API_SERVICE_ADDRESS);
        init.env("CGROUPS", cgroups.join(" ")).env("RELAYS", relays.join(" "));
        let cleanup = Cleanup::new(REMOVE_CGROUPS, cgroups);
        self.running = Some((Process::spawn(init, &state.join("node.log"))?, cleanup));
        Ok(())
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["containerd.log", "node.log"] {
                eprintln!("--- {log}\n{}", tail(&read_log(&self.state.path().join(log)), 30));
            }
        }
    }
}

fn busybox(tools: &Debian) -> PathBuf {
    let merged = tools.path("usr/bin/busybox");
    if merged.exists() { merged } else { tools.path("bin/busybox") }
}

/// A new cgroup's path in each hierarchy.
fn new_cgroups() -> Result<Vec<String>> {
    let name = format!("osupgrade-{:08x}", fastrand::u32(..));
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        // In version 2, a cgroup that has processes, as ours does, cannot pass its controllers on.
        return Ok(vec![format!("/sys/fs/cgroup/{name}")]);
    }
    let ours = fs::read_to_string("/proc/self/cgroup")?;
    let hierarchies = ours.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    Ok(hierarchies
        .filter(|(controllers, _)| !controllers.is_empty())
        .map(|(controllers, path)| {
            format!("/sys/fs/cgroup/{}{path}/{name}", controllers.trim_start_matches("name="))
        })
        .collect())
}

/// The outer half of a relay from an address on the node to a port of our own loopback.
fn relay(state: &Path, address: &str, port: u16, ours: u16) -> Result<(String, Task)> {
    let listener = UnixListener::bind(state.join(format!("relay-{port}")))?;
    let task = Task::spawn(async move {
        while let Ok((mut inner, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut outer = TcpStream::connect(("127.0.0.1", ours)).await?;
                tokio::io::copy_bidirectional(&mut inner, &mut outer).await
            });
        }
    });
    Ok((format!("{address}:{port}"), task))
}
