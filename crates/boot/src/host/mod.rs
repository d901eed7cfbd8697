//! The machine, as seen through the directory where its root is mounted.

pub(crate) mod efi;
mod lock;
pub(crate) mod mounts;
mod record;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use osupgrade_catalog::{KernelCommandLine, decode_text, os_release_value};
use rustix::fs::{Access, access};

pub use self::lock::Lock;
use self::mounts::{Mount, Mounts};
use crate::Error;
use crate::bootloader::slot_on_trial;
use crate::error::cannot;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;
const MAX_TEXT: u64 = 16 << 20;

/// The host's file system: `/` on the host itself, `/host` in a pod.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where this process finds the host's `path`, which need not exist.
    ///
    /// Symlinks are followed as the host would follow them, so the result is under the root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
            let named = |c: &Component| matches!(c, Component::Normal(_) | Component::ParentDir);
            path.components().rev().filter(named).map(|c| c.as_os_str().to_owned())
        }

        let mut ahead: Vec<_> = reversed(path.as_ref()).collect();
        let mut walked = PathBuf::new();
        let mut symlinks = 0;
        while let Some(name) = ahead.pop() {
            if name == ".." {
                walked.pop();
                continue;
            }
            let Ok(target) = fs::read_link(self.root.join(&walked).join(&name)) else {
                walked.push(name);
                continue;
            };
            symlinks += 1;
            if symlinks > MAX_SYMLINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            if target.is_absolute() {
                walked.clear();
            }
            ahead.extend(reversed(&target));
        }
        Ok(self.root.join(walked))
    }

    /// The id that the kernel drew for this boot.
    pub fn boot_id(&self) -> Result<String, Error> {
        self.first_word("/proc/sys/kernel/random/boot_id")
    }

    /// The time since boot, which no change of the clock affects.
    pub fn uptime(&self) -> Result<Duration, Error> {
        let word = self.first_word("/proc/uptime")?;
        let uptime = word.parse().ok().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
        uptime.ok_or_else(|| Error::Host(format!("/proc/uptime holds {word:?}, not seconds")))
    }

    /// The running system's version: the value of `key` in os-release.
    pub fn version(&self, key: &str) -> Result<String, Error> {
        let usual = Path::new("/etc/os-release");
        let vendor = Path::new("/usr/lib/os-release");
        let path = if !self.has(usual) && self.has(vendor) { vendor } else { usual };
        let text = self.read_text(path).map_err(cannot(Error::VersionUnknown, "read", path))?;
        os_release_value(&text, key)
            .map_err(|problem| Error::VersionUnknown(format!("{} {problem}", path.display())))
    }

    /// Whether the bootloader says that it spent a try on this boot, so that a plain reboot leads
    /// to the other slot. A unified kernel image has a fixed command line, so there the name of the entry says so.
    pub fn booted_on_trial(&self) -> bool {
        let entry = || self.loader_variable("LoaderEntrySelected").ok().flatten();
        self.command_line().is_ok_and(|line| line.value("osupgrade.trial") == Some("1"))
            || entry().is_some_and(|id| slot_on_trial(&id).is_some())
    }

    pub(crate) fn command_line(&self) -> io::Result<KernelCommandLine> {
        Ok(KernelCommandLine::parse(&self.read_text("/proc/cmdline")?))
    }

    /// Checks that a `stateDir` can be written, and that the other slot sees it after a reboot.
    pub fn check_lasting(&self, directory: &Path) -> Result<(), Error> {
        let writable = self.resolve(directory).and_then(|path| {
            let existing = path.ancestors().find(|path| path.exists()).unwrap_or(&path);
            Ok(access(existing, Access::WRITE_OK)?)
        });
        writable.map_err(cannot(Error::Host, "write in stateDir", directory))?;
        // Where `/usr` has a mount of its own, that is the slot, and the root outlasts an upgrade.
        let mounts = Mounts::of(self);
        let system = mounts.holding(self, Path::new("/usr")).map(|mount| &mount.point);
        let is_volatile = |mount: &Mount| {
            mount.fs_type == "tmpfs"
                || (mount.fs_type == "overlay" && mount.point == Path::new("/"))
        };
        match mounts.holding(self, directory) {
            Some(mount) if Some(&mount.point) == system || is_volatile(mount) => {
                Err(Error::Host(format!(
                    "the other slot will not see stateDir {}: put it on the data partition",
                    directory.display()
                )))
            }
            _ => Ok(()),
        }
    }

    /// On the file system of the host's `directory`.
    pub fn free_bytes(&self, directory: &Path) -> Result<u64, Error> {
        let about = self.resolve(directory).and_then(|path| Ok(rustix::fs::statvfs(path)?));
        let about = about.map_err(cannot(Error::SlotUnknown, "read", directory))?;
        Ok(about.f_bavail.saturating_mul(about.f_frsize))
    }

    /// The same test as `sd_booted(3)`.
    pub(crate) fn runs_systemd(&self) -> bool {
        self.has("/run/systemd/system")
    }

    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path).is_ok_and(|path| path.exists())
    }

    /// A text file of the host, whichever editor saved it: the result has `\n` and no BOM.
    pub fn read_text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let mut bytes = Vec::new();
        if File::open(self.resolve(path)?)?.take(MAX_TEXT).read_to_end(&mut bytes)? as u64
            == MAX_TEXT
        {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(decode_text(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn first_word(&self, path: &str) -> Result<String, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            let root = self.root.display();
            Error::Host(format!("cannot read {path} under hostRoot {root}: {cause}"))
        };
        let text = self.read_text(path).map_err(|cause| failed(&cause))?;
        text.split_whitespace().next().map(str::to_owned).ok_or_else(|| failed(&"it is empty"))
    }
}
