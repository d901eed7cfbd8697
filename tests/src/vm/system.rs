//! The small guest: a kernel and BusyBox in each slot, and the agent on the data partition, where
//! a pod's image would be.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::packages::{GUEST, copy_program, in_packages, kernel_release, tool, tool_path};
use super::{Firmware, uki};
use crate::dist::{PROGRAMS, arm64};
use crate::process::scratch;
use crate::tools::{Debian, repository, run, sha256};

/// All but `panic` only save time under emulation. Ten words are enough to exceed the 16
/// arguments that U-Boot takes, unless the boot script quotes them.
const KERNEL_ARGS: &str = "console=ttyS0 quiet panic=-1 rootdelay=0 mitigations=off nokaslr cryptomgr.notests \
    audit=0 nowatchdog nomodeset";
const MODULES: &str = "fat vfat nls_cp437 nls_ascii virtio virtio_ring virtio_pci \
    virtio_pci_legacy_dev virtio_pci_modern_dev virtio_net net_failover failover \
    overlay loop dm-mod dm-bufio dm-verity reed_solomon efivarfs";

const LOAD_FROM_KERNEL_PARTITION: &str = "slot_load=\
    load ${devtype} ${devnum}:${slot_kernel_part} 0x6200000 /uEnv.txt && \
    env import -t 0x6200000 ${filesize} kernel_args && \
    load ${devtype} ${devnum}:${slot_kernel_part} ${kernel_addr_r} /vmlinuz\n";

/// The recipe for a slot's image.
#[derive(Clone, Debug)]
pub struct System {
    pub(super) version: String,
    reported_version: String,
    confirm_timeout: &'static str,
    flags: Vec<&'static str>,
    has_init: bool,
    boot_names: Option<[&'static str; 2]>,
    pub(super) is_packed: bool,
}

/// A release as it was built.
pub(super) struct Parts {
    pub(super) root: Vec<u8>,
    /// The UUID by which the kernel looks for the root partition, if its command line is fixed.
    pub(super) root_uuid: Option<String>,
    /// The name and the content of the part with the kernel, unless that is in the root.
    pub(super) kernel: Option<(&'static str, Vec<u8>)>,
}

impl System {
    pub fn new(version: &str) -> Self {
        let (version, reported_version) = (version.to_owned(), version.to_owned());
        Self {
            version,
            reported_version,
            confirm_timeout: "10m",
            flags: vec![],
            has_init: true,
            boot_names: None,
            is_packed: false,
        }
    }

    /// Published with an index, and a patch from the system that was published before it.
    pub fn packed(self) -> Self {
        Self { is_packed: true, ..self }
    }

    /// With no init, the kernel panics.
    pub fn panicking(self) -> Self {
        Self { has_init: false, ..self }
    }

    /// Only the guard runs.
    pub fn without_agent(self) -> Self {
        Self { flags: vec!["no-agent"], confirm_timeout: "10s", ..self }
    }

    /// `healthCommand` fails. There is no guard, so that the verdict is the agent's.
    pub fn unhealthy(self) -> Self {
        Self { flags: vec!["unhealthy", "no-guard"], confirm_timeout: "20s", ..self }
    }

    /// What the agent's configuration calls the slots.
    pub fn boot_names(self, names: [&'static str; 2]) -> Self {
        Self { boot_names: Some(names), ..self }
    }

    /// Puts another version in os-release than the one that the image is published as.
    pub fn really(self, version: &str) -> Self {
        Self { reported_version: version.to_owned(), ..self }
    }

    pub(super) fn build(&self, firmware: Firmware) -> Result<Parts> {
        let guest = firmware.guest();
        let kernel = fs::read(guest.path(&format!("boot/vmlinuz-{}", kernel_release(guest)?)))?;
        let args = format!("{KERNEL_ARGS} kernel_of={}", self.reported_version);
        let (root_uuid, part) = match firmware {
            Firmware::UbootWithKernelPartitions => {
                (None, Some(("boot", kernel_partition(&kernel, &args)?)))
            }
            Firmware::SystemdBoot(_) => {
                let uuid = format!(
                    "{}-0000-4000-8000-000000000000",
                    &sha256(self.version.as_bytes())[..8]
                );
                let args = format!("root=PARTUUID={uuid} ro rootwait {args}");
                (
                    Some(uuid),
                    Some(("uki", uki::unified_kernel_image(&kernel, &args, &self.version)?)),
                )
            }
            _ => (None, None),
        };
        let root = self.root(firmware, part.is_none().then_some(&kernel))?;
        Ok(Parts { root, root_uuid, kernel: part })
    }

    fn root(&self, firmware: Firmware, kernel: Option<&Vec<u8>>) -> Result<Vec<u8>> {
        let directory = scratch();
        let (root, image) = (directory.path().join("root"), directory.path().join("image"));
        for name in ["bin", "boot/loader", "data", "dev", "etc/osupgrade", "proc", "run", "sys"] {
            fs::create_dir_all(root.join(name))?;
        }
        for (link, target) in [("sbin", "bin"), ("lib", "data/lib"), ("lib64", "data/lib64")] {
            symlink(target, root.join(link))?;
        }
        kernel.map(|kernel| fs::write(root.join("boot/vmlinuz"), kernel)).transpose()?;
        if self.has_init {
            fs::copy(in_packages(firmware.guest(), "bin/busybox"), root.join("bin/busybox"))?;
            for name in run(busybox().arg("--list"))?.lines().filter(|&name| name != "busybox") {
                symlink("busybox", root.join("bin").join(name))?;
            }
        }

        let (os_release, config) =
            (format!("IMAGE_VERSION={}\n", self.reported_version), self.config(firmware));
        // The arm64 board's console is a port of another kind, so its second port is ttyS0.
        let control = if firmware == Firmware::UbootOnArm64 { "ttyS0" } else { "ttyS1" };
        let inittab = include_str!("guest/inittab").replace("ttyS1", control);
        let files = [
            ("inittab", inittab.as_str()),
            ("start", include_str!("guest/start")),
            ("control", include_str!("guest/control")),
            ("os-release", &os_release),
            ("fw_env.config", "/dev/nvme0n1 0x100000 0x4000\n"),
            ("osupgrade/agent.yaml", &config),
        ];
        for (name, content) in files.into_iter().chain(self.flags.iter().map(|&flag| (flag, ""))) {
            fs::write(root.join("etc").join(name), content)?;
        }
        let options = ["-q", "-t", "ext4", "-O", "^has_journal", "-b", "4096", "-N", "512", "-d"];
        let mib = if kernel.is_some() { firmware.slot_mib() - 2 } else { 6 };
        run(tool("mke2fs").args(options).arg(root).arg(&image).arg(format!("{mib}M")))?;
        Ok(fs::read(image)?)
    }

    fn config(&self, firmware: Firmware) -> String {
        let bootloader = match firmware {
            Firmware::SystemdBoot(_) => json!({"systemdBoot": {"esp": "/boot/loader"}}),
            _ if firmware.is_u_boot() => json!({"uboot": {}}),
            _ => json!({"grub": {"env": "/boot/loader/grub/grubenv"}}),
        };
        let mut slots = json!({"a": {"root": "/dev/nvme0n1p3"}, "b": {"root": "/dev/nvme0n1p4"}});
        let mut set = |part: &str, numbers: [u32; 2]| {
            [slots["a"][part], slots["b"][part]] =
                numbers.map(|number| json!({"partition": number}));
        };
        match firmware {
            Firmware::UbootWithKernelPartitions => set("boot", [6, 7]),
            Firmware::SystemdBoot(_) => set("root", [3, 4]),
            _ => {}
        }
        if let Some([a, b]) = self.boot_names {
            (slots["a"]["bootName"], slots["b"]["bootName"]) = (a.into(), b.into());
        }
        json!({
            "slots": slots,
            "bootloader": bootloader,
            // The script that stands in for this U-Boot's stored environment keeps one copy.
            "acceptHazards": firmware.is_u_boot().then_some(["SingleEnvironmentCopy"]),
            "healthCommand": ["/bin/test", "!", "-e", "/etc/unhealthy"],
            "confirmTimeout": self.confirm_timeout,
        })
        .to_string()
    }
}

/// A FAT file system with the kernel, and with its command line for U-Boot to import.
fn kernel_partition(kernel: &[u8], args: &str) -> Result<Vec<u8>> {
    let directory = scratch();
    fs::write(directory.path().join("vmlinuz"), kernel)?;
    fs::write(directory.path().join("uEnv.txt"), format!("kernel_args={args}\n"))?;
    let script = "mkfs.vfat -C image 16384; mcopy -i image vmlinuz uEnv.txt ::";
    run(tool("sh").args(["-ec", script]).current_dir(&directory))?;
    Ok(fs::read(directory.path().join("image"))?)
}

/// Makes `disk` in `directory`, with `parts` in slot a.
pub(super) fn install(
    directory: &Path,
    firmware: Firmware,
    parts: &Parts,
    agent: &Path,
    kubeconfig: &str,
) -> Result<()> {
    let data = directory.join("data");
    let mut kernel_args = KERNEL_ARGS.to_owned();
    if firmware == Firmware::UbootOnArm64 {
        kernel_args = kernel_args.replace("ttyS0", "ttyAMA0");
        fs::create_dir_all(data.join("bin"))?;
        for (_, program) in PROGRAMS {
            fs::copy(arm64::binaries().join(program), data.join("bin").join(program))?;
        }
    } else {
        for program in [agent, &tool_path("grub-editenv"), &tool_path("veritysetup")] {
            copy_program(program, &data)?;
        }
    }
    fs::write(data.join("kubeconfig"), kubeconfig)?;
    copy_modules(firmware.guest(), &data)?;
    fs::write(directory.join("root"), &parts.root)?;
    parts.kernel.iter().try_for_each(|(_, bytes)| fs::write(directory.join("kernel"), bytes))?;

    make_disk(directory, firmware, firmware.slot_mib(), &kernel_args)?;
    match (firmware, &parts.root_uuid) {
        (Firmware::SystemdBoot(loader), Some(uuid)) => uki::replace_grub(directory, loader, uuid),
        _ => Ok(()),
    }
}

/// Makes `disk` in `directory`, from the image `root` and the directory `data` there.
pub(super) fn make_disk(
    directory: &Path,
    firmware: Firmware,
    slot_mib: u64,
    kernel_args: &str,
) -> Result<()> {
    let mut command = tool(repository().join("examples/disk/make-disk"));
    command
        .env("SLOT_MIB", slot_mib.to_string())
        .env("DATA_MIB", (slot_mib * 2).max(512).to_string());
    command.env("KERNEL_ARGS", kernel_args).env("GRUB_LIB", GUEST.path("usr/lib/grub"));
    command.env("UBOOT_ENV_COPIES", "1");
    if firmware == Firmware::UbootWithKernelPartitions {
        fs::write(directory.join("environment"), LOAD_FROM_KERNEL_PARTITION)?;
        command
            .env("KERNEL_IMAGE", "kernel")
            .env("KERNEL_MIB", "16")
            .env("UBOOT_ENV", "environment");
    }
    let loader = if firmware.is_u_boot() { "u-boot" } else { "grub" };
    run(command.args([loader, "root", "data", "disk"]).current_dir(directory)).map(drop)
}

/// The one that this machine can run.
fn busybox() -> Command {
    tool(in_packages(&GUEST, "bin/busybox"))
}

fn copy_modules(guest: &Debian, data: &Path) -> Result<()> {
    let release = kernel_release(guest)?;
    let modules = data.join("lib/modules").join(&release);
    fs::create_dir_all(&modules)?;
    let all = run(tool("find").arg(in_packages(guest, "lib/modules")).args(["-name", "*.ko*"]))?;
    for module in all.lines().map(Path::new) {
        let name = module.file_prefix().unwrap_or_default();
        if MODULES.split_whitespace().any(|wanted| name == wanted) {
            fs::copy(module, modules.join(module.file_name().unwrap_or_default()))?;
        }
    }
    run(busybox().args(["depmod", "-b"]).arg(data).arg(release)).map(drop)
}
