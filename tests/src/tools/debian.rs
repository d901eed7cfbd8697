//! Debian packages, unpacked into the cache. This needs no root and leaves apt's own state alone.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{cached, run, sha256};
use crate::process::scratch;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A tree of unpacked packages, at the versions that the machine's apt sources offer.
pub struct Debian {
    root: PathBuf,
}

impl Debian {
    /// Unpacks exactly these packages.
    pub fn unpack(packages: &[&str]) -> Result<Self> {
        Self::install(packages, false)
    }

    /// Unpacks these packages, and those of their dependencies that the machine lacks.
    pub fn unpack_with_dependencies(packages: &[&str]) -> Result<Self> {
        Self::install(packages, true)
    }

    /// Unpacks one package of another release of Debian, from the mirror that the machine uses.
    pub fn unpack_from(release: &str, package: &str) -> Result<Self> {
        let root = cached(&format!("debian-{package}-{release}"), |root| {
            eprintln!("unpacking {package} of Debian {release}");
            let directory = scratch();
            let sources = directory.path().join("sources.list");
            let line = format!("deb [signed-by={KEYRING}] {} {release} main", Self::mirror()?);
            fs::write(&sources, line)?;
            let list = format!("-oDir::Etc::SourceList={}", sources.display());
            extract_with_own_lists(&[list, "-oDir::Etc::SourceParts=-".into()], &[package], root)
        })?;
        Ok(Self { root })
    }

    /// Unpacks exactly these packages of another architecture, such as `arm64`.
    pub fn unpack_for(architecture: &str, packages: &[&str]) -> Result<Self> {
        let key = sha256(format!("{packages:?}").as_bytes());
        let root = cached(&format!("debian-{architecture}-{}", &key[..8]), |root| {
            eprintln!("unpacking Debian's {} for {architecture}", packages.join(", "));
            let options = ["Architecture", "Architectures"];
            let options = options.map(|option| format!("-oAPT::{option}={architecture}"));
            extract_with_own_lists(&options, packages, root)
        })?;
        Ok(Self { root })
    }

    /// Where the machine gets Debian's main archive.
    pub fn mirror() -> Result<String> {
        let query = ["indextargets", "--format=$(REPO_URI)", "Label: Debian"];
        let found = run(apt_get(&package_lists()?).args(query))?;
        Ok(found.lines().next().context("apt has no source for Debian's main archive")?.to_owned())
    }

    /// A path in the tree, such as `usr/lib/grub`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// The environment in which the tree's programs find their libraries.
    pub fn libraries(&self) -> [(&'static str, String); 1] {
        let directories = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "usr/lib"]
            .map(|directory| self.path(directory).display().to_string());
        [("LD_LIBRARY_PATH", directories.join(":"))]
    }

    /// Runs a program of the tree, such as `usr/bin/qemu-img`, with the tree's libraries.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.path(program));
        command.envs(self.libraries());
        command
    }

    /// Runs a program from elsewhere, which finds the tree's programs and their libraries.
    pub fn command_for(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.envs(self.libraries());
        let own = ["usr/bin", "usr/sbin", "sbin"].map(|directory| self.path(directory));
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(own.into_iter().chain(env::split_paths(&path)));
        command.env("PATH", path.expect("no directory has a colon"));
        command
    }

    fn install(packages: &[&str], dependencies: bool) -> Result<Self> {
        let release = fs::read_to_string("/etc/debian_version")
            .with_context(|| format!("{packages:?} come from apt, which this system lacks"))?;
        let key = sha256(format!("{release} {packages:?} {dependencies}").as_bytes());
        let name = format!("debian-{}-{}", packages.first().unwrap_or(&""), &key[..8]);
        let root = cached(&name, |root| {
            eprintln!("unpacking Debian's {}", packages.join(", "));
            let state = package_lists()?;
            let apt = || apt_get(&state);
            let mut wanted: BTreeSet<String> = packages.iter().map(|&name| name.into()).collect();
            if dependencies {
                let simulate = ["--simulate", "--no-install-recommends", "install"];
                wanted.extend(new_packages(&run(apt().args(simulate).args(packages))?));
            }
            extract(apt(), wanted, root)
        })?;
        Ok(Self { root })
    }
}

fn extract(
    mut apt: Command,
    packages: impl IntoIterator<Item = impl AsRef<OsStr>>,
    root: &Path,
) -> Result<()> {
    let downloads = scratch();
    run(apt.arg("download").args(packages).current_dir(&downloads))?;
    for package in fs::read_dir(&downloads)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root))?;
    }
    Ok(())
}

/// For apt options that the shared package lists do not suit.
fn extract_with_own_lists(options: &[String], packages: &[&str], root: &Path) -> Result<()> {
    let state = fetch_lists(options)?;
    let mut apt = apt_get(state.path());
    apt.args(options);
    extract(apt, packages, root)
}

/// A directory of apt's package lists, which are fetched once a process.
fn package_lists() -> Result<PathBuf> {
    static FETCHED: Mutex<Option<TempDir>> = Mutex::new(None);
    let mut fetched = FETCHED.lock().expect("no panic under the lock");
    if let Some(state) = &*fetched {
        return Ok(state.path().to_owned());
    }
    Ok(fetched.insert(fetch_lists(&[])?).path().to_owned())
}

fn fetch_lists(options: &[String]) -> Result<TempDir> {
    let state = scratch();
    fs::create_dir_all(state.path().join("lists/partial"))?;
    run(apt_get(state.path()).args(options).args(["update", "--error-on=any"]))?;
    Ok(state)
}

fn apt_get(state: &Path) -> Command {
    let state = state.display();
    let mut command = Command::new("apt-get");
    command.env("LC_ALL", "C").args([
        format!("-oDir::State::Lists={state}/lists"),
        format!("-oDir::Cache={state}"),
        "-oAcquire::Retries=3".into(),
        "-oAcquire::Languages=none".into(),
    ]);
    command
}

/// The packages that a simulated install would add. An upgrade's line has `[old version]` third.
fn new_packages(simulation: &str) -> impl Iterator<Item = String> {
    simulation.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
        (!rest.starts_with('[')).then(|| name.to_owned())
    })
}
