//! A machine's disk and the files that its kernel shows, under a scratch `hostRoot`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::firmware::{self, Slot};
use crate::Image;
use crate::image::System;

const GRUBENV: &str = "/boot/grub/grubenv";
/// Enough for each slot to be tried before and after the rescue entry.
const RESETS_BEFORE_GIVING_UP: usize = 4;

#[derive(Clone)]
pub(super) struct Host {
    pub(super) directory: PathBuf,
}

/// One run of the operating system.
#[derive(Clone, Debug)]
pub(super) struct Boot {
    pub(super) id: String,
    pub(super) slot: Slot,
    pub(super) system: System,
}

impl Host {
    /// A factory disk: `image` in slot A, and an empty slot B.
    pub(super) fn create(directory: PathBuf, image: &Image, slot_size: u64) -> Self {
        let host = Self { directory };
        for (slot, content) in [(Slot::A, &image.bytes()[..]), (Slot::B, &[])] {
            write(&host.slot(slot), content);
            let file = fs::OpenOptions::new().write(true).open(host.slot(slot));
            file.and_then(|file| file.set_len(slot_size)).expect("a slot can be sized");
        }
        write(&host.grubenv(), "");
        firmware::save(&host.grubenv(), &firmware::factory_variables());
        let mode = rustix::fs::Mode::from_raw_mode(0o600);
        rustix::fs::mkfifoat(rustix::fs::CWD, host.reboot_pipe(), mode).expect("a named pipe");
        host
    }

    pub(super) fn agent_config(&self) -> Value {
        json!({
            "hostRoot": self.path("/"),
            "slots": {"a": {"root": "/dev/slot-a"}, "b": {"root": "/dev/slot-b"}},
            "bootloader": {"grub": {"env": GRUBENV}},
            "rebootCommand": ["/bin/sh", "-c", "echo >\"$0\"", self.reboot_pipe()],
        })
    }

    /// Runs the firmware until a slot boots, noting each that it tries. `None` is a site visit.
    pub(super) fn boot(&self, tried: &mut Vec<Slot>) -> Option<Boot> {
        let (slot, system) = (0..RESETS_BEFORE_GIVING_UP).find_map(|_| {
            let stored = firmware::load(&self.grubenv());
            let mut variables = stored.clone().unwrap_or_else(firmware::factory_variables);
            let slot = firmware::choose(&mut variables)?;
            if stored.is_some() {
                firmware::save(&self.grubenv(), &variables);
            }
            tried.push(slot);
            Some((slot, System::mount(&self.slot(slot))?))
        })?;

        let id =
            format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48));
        let _ = fs::remove_dir_all(self.path("/run"));
        fs::create_dir(self.path("/run")).expect("an empty /run");
        write(&self.path("/etc/os-release"), &system.os_release);
        write(&self.path("/proc/cmdline"), format!("ro panic=1 osupgrade.slot={}\n", slot.name()));
        write(&self.path("/proc/sys/kernel/random/boot_id"), format!("{id}\n"));
        self.set_uptime(Duration::ZERO);
        Some(Boot { id, slot, system })
    }

    pub(super) fn set_uptime(&self, uptime: Duration) {
        write(&self.path("/proc/uptime"), format!("{:.2} 0.00\n", uptime.as_secs_f64()));
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.directory.join("root").join(path.trim_start_matches('/'))
    }

    pub(super) fn slot(&self, slot: Slot) -> PathBuf {
        self.path(&format!("/dev/slot-{}", slot.name()))
    }

    pub(super) fn grubenv(&self) -> PathBuf {
        self.path(GRUBENV)
    }

    /// The reboot command writes a byte here.
    pub(super) fn reboot_pipe(&self) -> PathBuf {
        self.directory.join("reboot")
    }

    pub(super) fn config(&self) -> PathBuf {
        self.directory.join("agent.yaml")
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.directory.join("kubeconfig")
    }
}

/// Replaces a file, so that a reader sees all of it or none.
pub(super) fn write(path: &Path, content: impl AsRef<[u8]>) {
    let new = path.with_added_extension("testbed");
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&new, content))
        .and_then(|()| fs::rename(&new, path))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}
