//! The node of `examples/debian`: systemd, containerd and a kubelet, none of them simulated.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::sync::MutexGuard;

use super::packages::{GUEST, in_packages, tool};
use super::qemu::{API_SERVER, Qemu};
use super::{Boot, Firmware, NODE, TURN, boots, release, system};
use crate::dist::archive::File;
use crate::dist::{self, Dist, oci};
use crate::process::{blocking, scratch};
use crate::tools::{self, repository, run};
use crate::{Bed, Published, Setup};

const SLOT_MIB: u64 = 1024;
/// Under emulation on a busy machine, a unit can take longer than systemd's usual 90 seconds.
const KERNEL_ARGS: &str = "console=ttyS0 loglevel=4 panic=10 mitigations=off cryptomgr.notests \
    systemd.show_status=1 systemd.log_color=0 systemd.default_timeout_start_sec=900 \
    systemd.machine_id=0123456789abcdef0123456789abcdef";
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// With no registry in reach, the node gets its container images from its data partition.
const IMPORT: &str = r#"[Service]
ExecStartPost=/bin/sh -ec 'for image in $$(find /data/import -type f); do ctr -n k8s.io images import $$image; rm $$image; done; sync'
"#;
const CONTROL: &str = "[Service]
ExecStart=/bin/sh /etc/control
StandardInput=tty
TTYPath=/dev/ttyS1
";

/// A machine built by the example, in a cluster of its own that has nothing of ours yet.
pub struct DebianNode {
    qemu: Qemu,
    pub bed: Bed,
    _turn: MutexGuard<'static, ()>,
}

impl DebianNode {
    /// An image with BusyBox that sleeps, which the node has.
    pub const PAUSE_IMAGE: &str = "localhost/pause:1";

    /// Builds `v1.0.0` and its disk, and turns the power on.
    pub async fn start() -> Self {
        let dist = dist::shared().await;
        let _turn = TURN.lock().await;
        let bed = Bed::private(Setup::RealNodes).await;
        let directory = bed.new_directory("vm");
        let (user, server) = (format!("system:node:{NODE}"), format!("https://{API_SERVER}"));
        let kubeconfig = bed.cluster().kubeconfig_for(&user, "system:nodes", &server);
        let place = directory.clone();
        let installed = blocking(move || {
            make_image(dist, "v1.0.0", &[], &place.join("root"))?;
            make_data(dist, &kubeconfig, &place.join("data"))?;
            system::make_disk(&place, Firmware::GrubOnBios, SLOT_MIB, KERNEL_ARGS)
        });
        installed.await.expect("the example builds");
        let mut qemu = Qemu::new(&bed, &directory, Firmware::GrubOnBios, 1536).expect("QEMU");
        qemu.power_on();
        Self { qemu, bed, _turn }
    }

    /// Builds and serves an image, with these files laid over it.
    pub async fn publish(
        &self,
        version: &'static str,
        files: Vec<(&'static str, String)>,
    ) -> Published {
        let dist = dist::shared().await;
        let image = blocking(move || {
            let directory = scratch();
            let image = directory.path().join("image");
            make_image(dist, version, &files, &image)?;
            anyhow::Ok(zstd::encode_all(fs::File::open(image)?, 1)?)
        });
        release::serve(
            &self.bed,
            version,
            &format!("{version}.img.zst"),
            image.await.expect("the example builds"),
        )
    }

    /// Waits far longer than other tests do. On a timeout it shows the end of the node's journal.
    pub async fn wait_until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let started = Instant::now();
        while !holds().await {
            if started.elapsed() > PATIENCE {
                let journal = self.qemu.shell("journalctl --lines=60 --no-pager | cat").await;
                panic!("timed out waiting for {what}:\n{}", journal.unwrap_or_else(|error| error));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        eprintln!("waited {}s for {what}", started.elapsed().as_secs());
    }

    pub fn boots(&self) -> Vec<Boot> {
        boots(&self.console()).collect()
    }

    pub fn console(&self) -> String {
        self.qemu.console()
    }

    /// Runs a line of shell on the node, which must succeed, and returns its output.
    pub async fn run(&self, command: &str) -> String {
        self.qemu
            .shell(command)
            .await
            .unwrap_or_else(|output| panic!("`{command}` failed:\n{output}"))
    }
}

fn example(name: &str) -> PathBuf {
    repository().join("examples/debian").join(name)
}

fn rootfs() -> Result<PathBuf> {
    ensure!(rustix::process::geteuid().is_root(), "building a Debian system takes root");
    let packages = fs::read_to_string(example("packages"))? + "linux-image-cloud-amd64";
    let name = format!("debian-rootfs-{}", &tools::sha256(packages.as_bytes())[..8]);
    tools::cached(&name, |root| {
        let include = format!("--include={}", packages.replace('\n', ","));
        run(tool("mmdebstrap").args(["--variant=apt", &include, "bookworm"]).arg(root)).map(drop)
    })
}

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    Ok(fs::write(path, content)?)
}

fn make_image(dist: &Dist, version: &str, files: &[(&str, String)], image: &Path) -> Result<()> {
    let work = scratch();
    let extra = work.path().join("extra");
    let containerd = fs::read_to_string(example("overlay/etc/containerd/config.toml"))?;
    let sandbox = format!(
        "[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = {:?}\n",
        DebianNode::PAUSE_IMAGE
    );
    for (path, content) in [
        ("etc/containerd/config.toml", containerd.replacen("[plugins", &(sandbox + "[plugins"), 1)),
        ("etc/systemd/system/containerd.service.d/import.conf", IMPORT.into()),
        ("etc/systemd/system/control.service", CONTROL.into()),
        (
            "etc/systemd/system/multi-user.target.d/control.conf",
            "[Unit]\nWants=control.service\n".into(),
        ),
        // An empty unit is masked. A getty would take the console from under the report of a boot.
        ("etc/systemd/system/serial-getty@.service", String::new()),
        ("etc/control", include_str!("guest/control").into()),
    ]
    .iter()
    .chain(files)
    {
        write(&extra, path, content)?;
    }
    run(tool("tar").arg("-xzf").arg(dist.binaries("amd64")).current_dir(&work))?;

    let mut command = tool(example("make-image"));
    command.env("EXTRA", extra).arg(rootfs()?).arg(version).arg(image);
    run(command.arg(work.path().join("osupgrade-agent")).arg(tools::KUBELET.path("kubelet")?))
        .map(drop)
}

/// What `kubeadm join`, a network add-on and a registry would have given the node.
fn make_data(dist: &Dist, kubeconfig: &str, data: &Path) -> Result<()> {
    run(tool(example("make-data")).arg(rootfs()?).arg(NODE).arg(data))?;
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "makeIPTablesUtilChains": false,
    });
    let addresses =
        json!({"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let plugin = json!({"type": "ptp", "ipMasq": true, "ipam": addresses});
    let network = json!({"cniVersion": "0.3.1", "name": "pods", "plugins": [plugin]});
    write(data, "kubernetes/kubelet.conf", kubeconfig)?;
    write(data, "var/lib/kubelet/config.yaml", kubelet.to_string())?;
    write(
        data,
        "var/lib/kubelet/kubeadm-flags.env",
        "KUBELET_KUBEADM_ARGS=--node-ip=10.96.0.15\n",
    )?;
    write(data, "cni-config/net.d/10-pods.conflist", network.to_string())?;

    let (name, tag) = DebianNode::PAUSE_IMAGE.split_once(':').unwrap_or_default();
    let mut pause = oci::Image::new(name, tag);
    let busybox = [File::program("busybox", &in_packages(&GUEST, "bin/busybox"))?];
    pause.add_platform("amd64", &busybox, &["/busybox", "sleep", "inf"], "65535:65535")?;
    write(data, "import/pause", pause.archive()?)?;
    for program in ["osupgrade-agent", "osupgrade-controller"] {
        fs::copy(dist.image(program), data.join("import").join(program))?;
    }
    Ok(())
}
