//! Small, real ext4 root file systems. What one does when booted follows from its files alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use axum::body::Bytes;

use crate::process::scratch;
use crate::tools::{self, KUBERNETES_VERSION};

const OS_RELEASE: &str = "/etc/os-release";
const INIT: &str = "/sbin/init";
/// Holds the kubelet's version.
const KUBELET: &str = "/etc/kubelet";
const AGENT: &str = "/etc/pods/osupgrade-agent";
const GUARD: &str = "/etc/units/osupgrade-guard";

/// The recipe for an OS image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image {
    version: String,
    size: u64,
    files: BTreeMap<&'static str, String>,
}

impl Image {
    /// The default size. About half of an image does not compress.
    pub const SIZE: u64 = 2 << 20;

    /// An image that boots, and starts a kubelet and the agent.
    pub fn new(version: &str) -> Self {
        let files = [(INIT, ""), (AGENT, ""), (KUBELET, KUBERNETES_VERSION)];
        let files = files.into_iter().map(|(path, text)| (path, text.to_owned())).collect();
        Self { version: version.to_owned(), size: Self::SIZE, files }.really(version)
    }

    /// Puts another version in os-release than the one that the image is published as.
    pub fn really(self, version: &str) -> Self {
        self.os_release(&format!("NAME=\"Test OS\"\nID=test\nIMAGE_VERSION={version}\n"))
    }

    pub fn os_release(self, text: &str) -> Self {
        self.with(OS_RELEASE, text)
    }

    /// With no init, the kernel panics and the machine resets.
    pub fn unbootable(self) -> Self {
        self.without(INIT)
    }

    /// The Node becomes Ready, but no agent runs.
    pub fn without_agent(self) -> Self {
        self.without(AGENT)
    }

    /// The machine boots, but the Node stays away, and so no agent runs.
    pub fn without_kubelet(self) -> Self {
        self.without(KUBELET)
    }

    /// Runs `osupgrade-agent guard` on every boot.
    pub fn with_guard(self) -> Self {
        self.with(GUARD, "")
    }

    pub fn kubelet_version(self, version: &str) -> Self {
        self.with(KUBELET, version)
    }

    /// A multiple of 1024, and at least 1 MiB.
    pub fn size(self, size: u64) -> Self {
        Self { size, ..self }
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// The file system, uncompressed. Within a process, a recipe always gives the same bytes.
    pub fn bytes(&self) -> Bytes {
        static MADE: Mutex<BTreeMap<Image, Bytes>> = Mutex::new(BTreeMap::new());
        let mut made = MADE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        made.entry(self.clone()).or_insert_with(|| self.make().expect("mke2fs works")).clone()
    }

    fn with(mut self, path: &'static str, text: &str) -> Self {
        self.files.insert(path, text.to_owned());
        self
    }

    fn without(mut self, path: &str) -> Self {
        self.files.remove(path);
        self
    }

    fn make(&self) -> Result<Bytes> {
        let directory = scratch();
        let (root, output) = (directory.path().join("root"), directory.path().join("image"));
        for (path, text) in &self.files {
            let path = root.join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap_or(&root))?;
            fs::write(path, text)?;
        }
        let mut payload = vec![0; usize::try_from(self.size / 2)?];
        fastrand::Rng::with_seed(seed(&self.version)).fill(&mut payload);
        fs::write(root.join("payload"), payload)?;

        fs::File::create(&output)?.set_len(self.size)?;
        let mut mke2fs = tools::E2FSPROGS.command("mke2fs")?;
        // A missing file selects the built-in defaults, whatever the machine's own are.
        mke2fs.env("MKE2FS_CONFIG", directory.path().join("absent"));
        mke2fs.args(["-q", "-t", "ext4", "-b", "1024", "-I", "256", "-O", "^has_journal", "-d"]);
        tools::run(mke2fs.arg(root).arg(&output))?;
        Ok(fs::read(output)?.into())
    }
}

fn seed(text: &str) -> u64 {
    text.bytes().fold(0, |sum, byte| sum.wrapping_mul(257).wrapping_add(byte.into()))
}

/// What a kernel finds in a slot.
#[derive(Clone, Debug)]
pub(crate) struct System {
    pub(crate) os_release: String,
    pub(crate) kubelet_version: Option<String>,
    pub(crate) has_agent: bool,
    pub(crate) has_guard: bool,
}

impl System {
    /// `None` if the slot holds no file system with an init.
    pub(crate) fn mount(slot: &Path) -> Option<Self> {
        let root = ext4_view::Ext4::load_from_path(slot).ok()?;
        let read = |path: &str| root.read_to_string(path).ok();
        read(INIT)?;
        Some(Self {
            os_release: read(OS_RELEASE)?,
            kubelet_version: read(KUBELET),
            has_agent: read(AGENT).is_some(),
            has_guard: read(GUARD).is_some(),
        })
    }

    pub(crate) fn version(&self) -> Option<&str> {
        self.os_release.lines().find_map(|line| line.strip_prefix("IMAGE_VERSION="))
    }
}
