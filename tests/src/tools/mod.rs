//! The programs that tests run: pinned third-party tools, and this workspace's own binaries.
//!
//! Tools are installed on first use, into one cache that every checkout shares.

mod conda;
mod debian;
mod last_release;
mod workspace;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use conda::Tool;
pub use debian::Debian;
pub use last_release::LastRelease;
pub use workspace::{BINARIES_VARIABLE, binary, cargo, repository, use_binaries};

pub const ETCD: Tool = Tool::new(&[(
    "etcd-3.4.16-ha8f183a_0.tar.bz2",
    "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
)]);
/// `kube-apiserver`, `kube-controller-manager` and `kube-scheduler`.
pub const KUBERNETES: Tool = Tool::new(&[(
    "kubernetes-server-1.34.3-h6950dcc_0.conda",
    "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
)]);
pub const KUBECTL: Tool = Tool::new(&[(
    "kubernetes-client-1.34.3-h6950dcc_0.conda",
    "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
)]);
pub const KUBELET: Tool = Tool::new(&[(
    "kubernetes-node-1.34.3-h6950dcc_0.conda",
    "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
)]);
pub const HELM: Tool = Tool::new(&[(
    "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
)]);
pub const ORAS: Tool = Tool::new(&[(
    "oras-1.2.3-ha770c72_0.conda",
    "29a6081af527826232fa3c2cb7379279060c1ffd4088caba855cbc4961325ce1",
)]);
pub const PROMETHEUS: Tool = Tool::new(&[(
    "prometheus-2.34.0-ha8f183a_0.tar.bz2",
    "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
)]);
pub const CARGO_DENY: Tool = Tool::new(&[(
    "cargo-deny-0.19.0-hb17b654_0.conda",
    "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
)]);
pub const ACTIONLINT: Tool = Tool::new(&[(
    "actionlint-1.7.12-h8bc977c_0.conda",
    "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
)]);
/// `mke2fs`, `debugfs` and the libraries that they load.
pub const E2FSPROGS: Tool = Tool::new(&[
    (
        "e2fsprogs-1.46.2-h166bdaf_0.tar.bz2",
        "fac9c225ac324519cf1224cd87c201a7b18f0c5f42033ef9db7a480a9163f348",
    ),
    (
        "e2fsprogs-libs-1.46.2-h166bdaf_0.tar.bz2",
        "1c0b56f8c25dab0a2d4db25f0209f1fe9b83539a649dd821b97c4bfbbc12c3f7",
    ),
    (
        "util-linux-2.36-py311h76ae5b9_3.conda",
        "b8a09e5f03ea69c8fa026460c7afda03c719af5309ec4a5bf7051325ac626f5c",
    ),
    (
        "libuuid-2.42.4-hcfc3c73_0.conda",
        "f34b8d1de9a2bf62476d8608057d9b8a918d97444236dc53a47128f2fae79041",
    ),
]);

/// The Kubernetes version of [`KUBERNETES`].
pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// Runs a command to its end and returns its standard output. The error has all that it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{program} {:?} ended with {}:\n{stdout}{}",
        command.get_args().collect::<Vec<_>>(),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout)
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// The cache's directory `name`, which `fill` populates unless that was done before.
///
/// Concurrent callers, in any process, wait for the first. A directory is whole or absent.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let directory = cache.join(name);
    if directory.exists() {
        return Ok(directory);
    }
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !directory.exists() {
        let partial = cache.join(format!("{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        fill(&partial).with_context(|| format!("cannot install {name}"))?;
        fs::rename(&partial, &directory)?;
    }
    Ok(directory)
}

fn cache() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no cache directory: set XDG_CACHE_HOME or HOME")?;
    let cache = base.join("osupgrade-testbed");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}
