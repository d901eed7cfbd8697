//! An emulated machine with one disk, whose network leads to the test bed and nowhere else.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::SystemdVersion;
use super::packages::{GUEST, GUEST_ARM64, QEMU, QEMU_ARM64, tool};
use crate::process::{Process, read_log, tail};
use crate::tools::{Debian, run};
use crate::{Bed, within_timeout};

/// Where a guest finds the API server. It is also the address of the `kubernetes` Service.
pub(super) const API_SERVER: &str = "10.96.0.1:443";
pub(super) const IMAGE_SERVER: &str = "10.96.0.100:80";
/// Starts a new QEMU for each boot. One that has already run a kernel takes twice as long to boot,
/// as the bootloader overwrites memory whose code QEMU has translated. QEMU dies with the shell.
const RESTART_ON_REBOOT: &str = r#"while setpriv --pdeathsig KILL "$@" -no-reboot; do :; done"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    GrubOnBios,
    GrubOnEfi,
    Uboot,
    /// The same U-Boot, on a disk whose slots each have a kernel partition.
    UbootWithKernelPartitions,
    /// An arm64 board, on which the release's programs for arm64 run.
    UbootOnArm64,
    /// OVMF with stored variables. The version is that of the small guest's loader.
    SystemdBoot(SystemdVersion),
    /// The same with Secure Boot, and no keys until the disk enrols some.
    SecureBoot,
}

impl Firmware {
    pub(super) fn is_u_boot(self) -> bool {
        matches!(self, Self::Uboot | Self::UbootWithKernelPartitions | Self::UbootOnArm64)
    }

    /// The kernel, BusyBox and the bootloaders.
    pub(super) fn guest(self) -> &'static Debian {
        if self == Self::UbootOnArm64 { &GUEST_ARM64 } else { &GUEST }
    }

    /// A kernel for arm64 is not compressed.
    pub(super) fn slot_mib(self) -> u64 {
        if self == Self::UbootOnArm64 { 36 } else { 20 }
    }

    /// QEMU's packages, and its program there.
    fn emulator(self) -> (&'static Debian, &'static str) {
        match self {
            Self::UbootOnArm64 => (&QEMU_ARM64, "usr/bin/qemu-system-aarch64"),
            _ => (&QEMU, "usr/bin/qemu-system-x86_64"),
        }
    }
}

pub(super) struct Qemu {
    process: Option<Process>,
    directory: PathBuf,
    firmware: Firmware,
    arguments: Vec<String>,
}

impl Qemu {
    /// A machine that is off. Its disk is the file `disk` in `directory`.
    pub(super) fn new(
        bed: &Bed,
        directory: &Path,
        firmware: Firmware,
        memory_mib: u32,
    ) -> Result<Self> {
        let (qemu, _) = firmware.emulator();
        // A process for each connection, as QEMU's own forwarding serves only the first.
        let socat = qemu.path("usr/bin/socat");
        let forward = |from, to| format!("guestfwd=tcp:{from}-cmd:{} - TCP:{to}", socat.display());
        let network = [
            "user,id=net,net=10.96.0.0/24,ipv6=off,restrict=on".to_owned(),
            forward(API_SERVER, format!("127.0.0.1:{}", bed.cluster().port())),
            forward(IMAGE_SERVER, bed.images().address().to_string()),
        ];
        // NVMe, since the kernel has its driver built in.
        let machine = "-accel tcg -nodefaults -display none \
            -serial stdio -chardev socket,id=control,path=control,server=on,wait=off \
            -drive if=none,id=disk,format=raw,file=disk -device nvme,drive=disk,serial=1 \
            -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci";
        let board = match firmware {
            Firmware::UbootOnArm64 => {
                "-machine virt -cpu cortex-a57 -device pci-serial,chardev=control"
            }
            _ => "-machine pc -serial chardev:control",
        };
        let words = machine.split_whitespace().chain(board.split_whitespace());
        let mut arguments: Vec<_> = words.map(String::from).collect();
        let mut add = |flag: &str, value: String| arguments.extend([flag.to_owned(), value]);
        let text = |path: PathBuf| path.display().to_string();
        add("-m", memory_mib.to_string());
        add("-netdev", network.join(","));
        add("-L", text(qemu.path("usr/share/qemu")));
        add("-L", text(qemu.path("usr/share/seabios")));
        match firmware {
            Firmware::GrubOnBios => {}
            Firmware::GrubOnEfi => add("-bios", text(GUEST.path("usr/share/ovmf/OVMF.fd"))),
            Firmware::SystemdBoot(_) | Firmware::SecureBoot => {
                let is_secure = firmware == Firmware::SecureBoot;
                let code = if is_secure { "OVMF_CODE_4M.secboot.fd" } else { "OVMF_CODE_4M.fd" };
                let ovmf = GUEST.path("usr/share/OVMF");
                fs::copy(ovmf.join("OVMF_VARS_4M.fd"), directory.join("variables"))?;
                add(
                    "-drive",
                    format!("if=pflash,format=raw,readonly=on,file={}", text(ovmf.join(code))),
                );
                add("-drive", "if=pflash,format=raw,file=variables".into());
                if is_secure {
                    add("-machine", "q35,smm=on".into());
                    add("-global", "driver=cfi.pflash01,property=secure,value=on".into());
                }
            }
            Firmware::Uboot | Firmware::UbootWithKernelPartitions => {
                make_board_disk(directory, include_str!("guest/board.cmd"))?;
                add("-bios", text(GUEST.path("usr/lib/u-boot/qemu-x86/u-boot.rom")));
                add("-drive", "if=virtio,format=raw,file=board".into());
            }
            Firmware::UbootOnArm64 => {
                make_board_disk(directory, include_str!("guest/board-arm64.cmd"))?;
                add("-bios", text(GUEST_ARM64.path("usr/lib/u-boot/qemu_arm64/u-boot.bin")));
                add("-drive", "if=virtio,format=raw,file=board".into());
            }
        }
        Ok(Self { process: None, directory: directory.to_owned(), firmware, arguments })
    }

    pub(super) fn power_on(&mut self) {
        assert!(self.process.is_none(), "the machine is already on");
        let (packages, program) = self.firmware.emulator();
        let mut command = Command::new("sh");
        command.args(["-c", RESTART_ON_REBOOT, "sh"]).arg(packages.path(program));
        command.envs(packages.libraries());
        command.env("QEMU_MODULE_DIR", packages.path("usr/lib/x86_64-linux-gnu/qemu"));
        command.args(&self.arguments).current_dir(&self.directory);
        self.process = Some(Process::spawn(command, &self.console_path()).expect("QEMU starts"));
    }

    /// Whatever the guest has not yet handed to its disk is lost.
    pub(super) fn cut_power(&mut self) {
        self.process = None;
        // That waits only for the shell. QEMU has let go of the disk once its socket is closed.
        while std::os::unix::net::UnixStream::connect(self.directory.join("control")).is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub(super) fn ensure_running(&mut self) {
        self.process.as_mut().expect("the machine is on").ensure_running().expect("QEMU runs");
    }

    pub(super) fn disk(&self) -> PathBuf {
        self.directory.join("disk")
    }

    pub(super) fn console_path(&self) -> PathBuf {
        self.directory.join("console")
    }

    /// All that the first serial port has shown, over every boot.
    pub(super) fn console(&self) -> String {
        read_log(&self.console_path())
    }

    /// Gives a line to the shell on the second serial port. Returns its output if it succeeds.
    pub(super) async fn shell(&self, command: &str) -> Result<String, String> {
        let mut port =
            UnixStream::connect(self.directory.join("control")).await.expect("QEMU listens");
        let line = format!("{}\n", command.replace('\n', " "));
        port.write_all(line.as_bytes()).await.expect("QEMU reads");
        let (mut lines, mut output) = (BufReader::new(port).lines(), String::new());
        loop {
            let line = within_timeout(command, lines.next_line()).await.expect("the port reads");
            match line.expect("QEMU runs").as_str() {
                "exit status: 0" => return Ok(output),
                line if line.starts_with("exit status: ") => return Err(output),
                line => output.extend([line, "\n"]),
            }
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the VM's console\n{}", tail(&self.console().replace('\x1b', ""), 80));
        }
    }
}

/// A disk that U-Boot does search, with the script that makes it behave as on a real board.
fn make_board_disk(directory: &Path, boot_script: &str) -> Result<()> {
    File::create(directory.join("board"))?.set_len(4 << 20)?;
    fs::write(directory.join("board.cmd"), boot_script)?;
    let script = "mkimage -T script -C none -d board.cmd boot.scr
        echo start=2048,type=1,bootable | sfdisk --quiet --no-tell-kernel board
        mkfs.vfat --offset 2048 board
        mcopy -i board@@1M boot.scr ::";
    run(tool("sh").args(["-ec", script]).current_dir(directory)).map(drop)
}
