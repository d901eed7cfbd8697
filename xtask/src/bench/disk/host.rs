//! A scratch `hostRoot` that runs slot a, and whose slots are loop devices.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use osupgrade_testbed::process::{Cleanup, scratch};
use osupgrade_testbed::tools::{self, run};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::{Value, json};
use tempfile::TempDir;

const GRUBENV: &str = "# GRUB Environment Block\nORDER=A B\nA_OK=1\nA_TRY=0\nB_OK=0\nB_TRY=0\n";
/// That of the ext4 images. The others are only as long as their content.
const MIN_SLOT: u64 = 1 << 30;

pub(super) struct Host {
    _devices: [Cleanup; 2],
    directory: TempDir,
}

impl Host {
    /// Slot a is the file `running`, read-only. Slot b has only zeros, and room for a later image.
    pub(super) fn new(running: &Path) -> Result<Self> {
        let directory = scratch();
        let root = directory.path();
        for (path, content) in [
            ("etc/os-release", "IMAGE_VERSION=1\n"),
            ("proc/cmdline", "osupgrade.slot=a\n"),
            ("proc/uptime", "1.00 1.00\n"),
            ("proc/sys/kernel/random/boot_id", "00000000-0000-4000-8000-000000000000\n"),
            ("boot/grubenv", &format!("{GRUBENV:#<1024}")),
        ] {
            let path = root.join(path);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, content)?;
        }
        let idle = root.join("idle");
        File::create(&idle)?.set_len(running.metadata()?.len().max(MIN_SLOT))?;
        let devices = [
            attach(running, &["--read-only"], &root.join("a"))?,
            attach(&idle, &[], &root.join("b"))?,
        ];
        let host = Self { _devices: devices, directory };
        fs::write(host.path("agent.json"), host.config().to_string())?;
        Ok(host)
    }

    pub(super) fn running(&self) -> PathBuf {
        self.path("a")
    }

    pub(super) fn idle(&self) -> PathBuf {
        self.path("b")
    }

    pub(super) fn config(&self) -> Value {
        json!({
            "hostRoot": self.directory.path(),
            "slots": {"a": {"root": "/a"}, "b": {"root": "/b"}},
            "bootloader": {"grub": {"env": "/boot/grubenv"}},
            "rebootCommand": ["/bin/false"],
        })
    }

    /// `osupgrade-agent write`, of a catalog's entry.
    pub(super) fn write(&self, entry: &Value) -> Result<String> {
        let mut write = Command::new(tools::binary("osupgrade-agent")?);
        write.env_clear().arg("write").arg("--config").arg(self.path("agent.json"));
        for (prefix, file) in [("--", entry), ("--index-", &entry["index"])] {
            let flag = |name| Some(format!("{prefix}{name}={}", file[name].as_str()?));
            write.args(["url", "checksum"].into_iter().filter_map(flag));
        }
        run(&mut write)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

/// With direct I/O, so that the file's page cache does not stand in for the disk.
fn attach(file: &Path, options: &[&str], node: &Path) -> Result<Cleanup> {
    let mut losetup = Command::new("losetup");
    let device = run(losetup.args(["--find", "--show", "--direct-io=on"]).args(options).arg(file))?;
    let detach = Cleanup::new(r#"losetup --detach "$1""#, [device.trim()]);
    let number = fs::metadata(device.trim())?.rdev();
    mknodat(CWD, node, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, number)?;
    Ok(detach)
}
