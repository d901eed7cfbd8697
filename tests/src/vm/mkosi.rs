//! The system of `examples/mkosi`, built by the real mkosi: Debian with `/usr` on EROFS under
//! dm-verity, a signed unified kernel image and systemd-boot. The agent runs as a unit, with no kubelet.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::packages::tool;
use super::{Firmware, Vm, release};
use crate::process::blocking;
use crate::tools::{self, Debian, repository, run};
use crate::{Bed, Output, Published, Slot};

/// Debian 12 has neither mkosi 25 nor the systemd that it needs.
const RELEASE: &str = "trixie";
const TOOLS: &str = "mkosi,systemd-repart,systemd-ukify,sbsigntool,ca-certificates";
/// These only save time under emulation, or allow for it.
const KERNEL_ARGS: &str = "console=ttyS0 quiet mitigations=off cryptomgr.notests \
    systemd.log_color=0 systemd.default_timeout_start_sec=600 systemd.watchdog_sec=off";
const UNITS: [(&str, &str); 2] = [
    (
        "agent.service",
        "[Service]\nEnvironment=KUBECONFIG=/usr/lib/test/kubeconfig\nRestart=always\n\
         ExecStart=osupgrade-agent run --node-name vm\n",
    ),
    (
        "control.service",
        "[Service]\nEnvironment=SYSTEM=/usr SLOT_A=nvme0n1p4 SLOT_B=nvme0n1p7\n\
         ExecStart=/bin/sh /usr/lib/test/control\nStandardInput=tty\nTTYPath=/dev/ttyS1\n",
    ),
];

pub struct MkosiNode {
    pub vm: Vm,
    directory: PathBuf,
}

impl MkosiNode {
    /// Builds version 1, and boots its disk. With `Firmware::SecureBoot`, systemd-boot first enrols
    /// the key that this test has made.
    pub async fn start(firmware: Firmware) -> Self {
        let install = async |bed: &Bed, directory: PathBuf, kubeconfig: String| {
            let agent = bed.binary("osupgrade-agent").await;
            let installed = blocking(move || {
                prepare(&directory, &agent, &kubeconfig)?;
                let disk = directory.join("disk");
                fs::rename(build(&directory, "1")?.with_extension("raw"), &disk)?;
                if firmware != Firmware::SecureBoot {
                    // Every OVMF of Debian's would enrol them, and then refuse a changed kernel.
                    let esp = format!("{}@@1M", disk.display());
                    run(tool("mdeltree").args(["-i", &esp, "::loader/keys"]))?;
                }
                anyhow::Ok(fs::File::options().write(true).open(disk)?.set_len(5 << 30)?)
            });
            installed.await.expect("the example builds");
            Vec::new()
        };
        let mut vm = Vm::assemble(firmware, 1024, install).await;
        vm.expect_boot(Slot::A, "1").await;
        let directory = vm.disk().with_file_name("");
        Self { vm, directory }
    }

    /// Builds a version, and publishes it with the plugin.
    pub async fn publish(&self, version: &'static str) -> Published {
        let (bed, directory) = (&self.vm.bed, self.directory.clone());
        let uki = blocking(move || build(&directory, version)).await.expect("the example builds");
        let (catalog, packed) = (uki.with_file_name("catalog.json"), uki.with_file_name("packed"));

        let erofs = Debian::unpack_with_dependencies(&["squashfs-tools", "erofs-utils"]);
        let erofs = erofs.expect("erofs-utils installs");
        let mut plugin = erofs.command_for(&bed.binary("kubectl-osupgrade").await);
        plugin.args(["catalog", "add"]).arg(&catalog).arg(uki).arg("--out-dir").arg(&packed);
        plugin.args(["--url", &release::base_url()]);
        Output::of(plugin, "").await.success();

        let catalog = fs::read(catalog).expect("the plugin wrote the catalog");
        let catalog: Value = serde_json::from_slice(&catalog).expect("the catalog is JSON");
        release::serve_directory(bed, version, &packed).with_entry(catalog["images"][0].clone())
    }

    /// The release with one part changed, as if it had been built that way: its checksum holds.
    pub fn spoil(
        &self,
        release: &Published,
        part: &str,
        change: impl FnOnce(&mut Vec<u8>),
    ) -> Published {
        let (version, mut entry) = (&release.version, release.entry());
        let name = entry["parts"][part]["url"].as_str().and_then(|url| url.rsplit('/').next());
        let packed =
            self.directory.join(version).join("packed").join(name.expect("the part has a URL"));
        let mut bytes = zstd::decode_all(fs::File::open(packed).expect("the part is packed"))
            .expect("a packed file is zstd");
        change(&mut bytes);
        let (file, fields) = release::serve_part(&self.vm.bed, version, part, &bytes);
        crate::objects::merge(&mut entry["parts"][part], &fields);
        entry["parts"][part]["index"] = json!(null);
        file.with_entry(entry)
    }
}

/// Makes the key, and the files that the test adds to every version.
fn prepare(directory: &Path, agent: &Path, kubeconfig: &str) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "building a Debian system takes root");
    let key = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out certificate";
    run(tool("openssl").args(key.split(' ')).current_dir(directory))?;

    let usr = directory.join("extra/usr");
    let units = usr.join("lib/systemd/system");
    for path in [usr.join("bin"), usr.join("lib/test"), units.join("multi-user.target.wants")] {
        fs::create_dir_all(path)?;
    }
    fs::copy(agent, usr.join("bin/osupgrade-agent"))?;
    fs::write(usr.join("lib/test/kubeconfig"), kubeconfig)?;
    fs::write(usr.join("lib/test/control"), include_str!("guest/control"))?;
    // An empty unit is masked. A getty would take the console from under the report of a boot.
    fs::write(units.join("serial-getty@.service"), "")?;
    for (name, text) in UNITS {
        fs::write(units.join(name), text)?;
        symlink(format!("../{name}"), units.join("multi-user.target.wants").join(name))?;
    }
    Ok(fs::create_dir(directory.join("cache"))?)
}

/// Returns the path of the unified kernel image. The disk and the partitions are beside it.
fn build(directory: &Path, version: &str) -> Result<PathBuf> {
    let name = format!("debian-mkosi-tools-{}", &tools::sha256(TOOLS.as_bytes())[..8]);
    let tools = tools::cached(&name, |root| {
        let options = ["--variant=apt", &format!("--include={TOOLS}"), RELEASE];
        run(tool("mmdebstrap").args(options).arg(root)).map(drop)
    })?;
    let mut mkosi = std::process::Command::new("/usr/bin/python3");
    let modules = Debian::unpack_from(RELEASE, "mkosi")?.path("usr/lib/python3/dist-packages");
    mkosi.env("PYTHONPATH", modules).args(["-B", "-m", "mkosi"]);
    for (option, path) in [
        ("directory", repository().join("examples/mkosi")),
        ("tools-tree", tools),
        ("output-directory", directory.join(version)),
        ("cache-directory", directory.join("cache")),
        ("package-cache-dir", directory.join("cache")),
        ("workspace-directory", directory.join("cache")),
        ("extra-tree", directory.join("extra")),
        ("secure-boot-key", directory.join("key")),
        ("secure-boot-certificate", directory.join("certificate")),
        ("verity-key", directory.join("key")),
        ("verity-certificate", directory.join("certificate")),
    ] {
        mkosi.arg(format!("--{option}={}", path.display()));
    }
    mkosi.args(["--image-version", version, "--local-mirror", &Debian::mirror()?]);
    mkosi.args(["--kernel-command-line", KERNEL_ARGS, "--package=linux-image-cloud-amd64"]);
    mkosi.args(["--kernel-modules-initrd-exclude=.*", "--kernel-modules-initrd-include"]);
    mkosi.arg(r"/(erofs|loop|dm-verity|efivarfs|autofs4|crc32c_generic)\.ko");
    run(mkosi.args(["--incremental=yes", "build"]))?;
    Ok(directory.join(version).join(format!("node_{version}_x86-64.efi")))
}
