//! Tests of the crate's interface, on a scratch host.

mod config;
mod custom;
mod grub;
mod hazards;
mod host;
mod rules;
mod systemd_boot;
mod tryboot;
mod uboot;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use crate::{Attempt, Boot, BootChange, BootState, Bootloader, Error, Host, Slot, inspect};

/// A host that runs slot a, whose slots are plain files.
pub(crate) struct Scratch {
    pub(crate) host: Host,
    directory: TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let scratch = Self { host: Host::new(directory.path()), directory };
        scratch.write("proc/sys/kernel/random/boot_id", "boot-1\n");
        scratch.write("proc/cmdline", "osupgrade.slot=a\n");
        scratch.write("dev/a", [0; 4096]);
        scratch.write("dev/b", [0; 4096]);
        scratch
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        symlink(target, self.path(path)).unwrap();
    }

    fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn bootloader(&self, config: serde_json::Value) -> Bootloader {
        self.bootloader_with_names(config, ["A", "B"])
    }

    fn bootloader_with_names(&self, config: serde_json::Value, [a, b]: [&str; 2]) -> Bootloader {
        let config = serde_saphyr::from_str(&config.to_string()).unwrap();
        let slots = serde_json::json!({
            "a": {"root": "/dev/a", "bootName": a},
            "b": {"root": "/dev/b", "bootName": b},
        });
        Bootloader::new(&self.host, &config, &serde_json::from_value(slots).unwrap())
    }

    /// The findings that stop an upgrade of the slots `/dev/a` and `/dev/b`: reason and message.
    fn obstacles(&self, bootloader: serde_json::Value) -> Vec<(String, String)> {
        let slots = serde_json::json!({"a": {"root": "/dev/a"}, "b": {"root": "/dev/b"}});
        let slots = serde_json::from_value(slots).unwrap();
        let findings = inspect(&self.host, &slots, &serde_json::from_value(bootloader).unwrap());
        findings
            .into_iter()
            .filter_map(|found| Some((found.reason()?.to_owned(), found.message)))
            .collect()
    }

    fn apply(
        &self,
        loader: &Bootloader,
        boot: &Boot,
        change: BootChange,
    ) -> Result<BootState, Error> {
        loader.apply(&self.host.try_lock()?.unwrap(), boot, &change)
    }
}

fn old_boot() -> Boot {
    Boot { slot: Slot::A, id: "boot-1".into() }
}

fn trial_boot() -> Boot {
    Boot { slot: Slot::B, id: "boot-2".into() }
}

fn attempt() -> Attempt {
    Attempt { slot: Slot::B, id: "attempt-1".into(), boot_id: "boot-1".into() }
}

fn abandon(cause: &str) -> BootChange {
    BootChange::Abandon { attempt: attempt(), cause: cause.into() }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub(crate) fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
