//! The systems that a release is for, and where the programs for each come from.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{PROGRAMS, VERSION, native_target, static_binaries};
use crate::tools;

/// Its names are Go's, as registries and krew spell them.
pub(super) struct Platform {
    pub(super) os: &'static str,
    pub(super) architecture: &'static str,
    pub(super) binaries: PathBuf,
    target: String,
}

impl Platform {
    pub(super) fn new(target: &str, binaries: PathBuf) -> Result<Self> {
        let (os, architecture) = match Vec::from_iter(target.split('-'))[..] {
            ["x86_64", "unknown", "linux", _] => ("linux", "amd64"),
            ["aarch64", "unknown", "linux", _] => ("linux", "arm64"),
            ["x86_64", "apple", "darwin"] => ("darwin", "amd64"),
            ["aarch64", "apple", "darwin"] => ("darwin", "arm64"),
            _ => bail!("{target} is not x86_64 or aarch64 with -unknown-linux-* or -apple-darwin"),
        };
        Ok(Self { os, architecture, binaries, target: target.to_owned() })
    }

    pub(super) fn is_linux(&self) -> bool {
        self.os == "linux"
    }

    /// Checks that each program starts, and is of this version. Those for another architecture are
    /// started by the runner that Cargo would use, such as QEMU.
    fn check_programs(&self) -> Result<()> {
        let target = &self.target;
        let variable = format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace('-', "_"));
        let runner = std::env::var(&variable).unwrap_or_default();
        if runner.is_empty() && !target.starts_with(std::env::consts::ARCH) {
            eprintln!("NOT RUN, as {variable} is not set: the programs for {target}");
            return Ok(());
        }
        for (_, program) in PROGRAMS {
            let path = self.binaries.join(program);
            let mut command = Command::new("env");
            let said =
                tools::run(command.args(runner.split_whitespace()).arg(&path).arg("--version"))?;
            ensure!(
                said.split_whitespace().last() == Some(VERSION),
                "{} is {:?}, but the release is {VERSION}: build it again",
                path.display(),
                said.trim()
            );
        }
        Ok(())
    }
}

/// Builds the targets that `prebuilt` lacks. With no targets, the one platform is this machine's.
pub(super) fn prepare(targets: &[String], prebuilt: Option<&Path>) -> Result<Vec<Platform>> {
    let native = [native_target()];
    let mut platforms = plan(if targets.is_empty() { &native } else { targets }, prebuilt)?;
    for platform in platforms.iter_mut().filter(|platform| platform.is_linux()) {
        if !platform.binaries.exists() {
            platform.binaries = static_binaries(&platform.target)?;
        }
        platform.check_programs()?;
    }
    Ok(platforms)
}

/// Finds every mistake in the targets before the first build, which takes minutes.
fn plan(targets: &[String], prebuilt: Option<&Path>) -> Result<Vec<Platform>> {
    let mut platforms = Vec::<Platform>::new();
    for target in targets {
        let binaries = prebuilt.map(|directory| directory.join(target).join("release"));
        let platform = Platform::new(target, binaries.unwrap_or_default())?;
        let Platform { os, architecture, .. } = platform;
        ensure!(
            platforms.iter().all(|known| (known.os, known.architecture) != (os, architecture)),
            "{target} is a second target for {os} on {architecture}"
        );
        ensure!(
            platform.is_linux() || prebuilt.is_some() && platform.binaries.exists(),
            "{target} cannot be built here: build the plugin on macOS, and give --prebuilt a \
             directory that has {target}/release/kubectl-osupgrade"
        );
        platforms.push(platform);
    }
    ensure!(platforms.iter().any(Platform::is_linux), "a release needs a target for Linux");
    Ok(platforms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistaken_target_is_named_before_anything_is_built() {
        for (targets, named) in [
            ("armv7-unknown-linux-gnueabihf", "is not x86_64 or aarch64"),
            ("x86_64-unknown-linux-gnu x86_64-unknown-linux-musl", "musl is a second target"),
            ("x86_64-unknown-linux-gnu aarch64-apple-darwin", "give --prebuilt"),
        ] {
            let targets = Vec::from_iter(targets.split(' ').map(String::from));
            let error = plan(&targets, None).err().unwrap().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
