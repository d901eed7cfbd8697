//! Publishing a release and installing it, by the very commands of the workflow and the manual.
#![cfg(test)]

mod first_upgrade;
mod workflow;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use osupgrade_testbed::dist::{PROGRAMS, VERSION};
use osupgrade_testbed::process::{blocking, scratch};
use osupgrade_testbed::{Registry, tools};
use tempfile::TempDir;

/// Where the commands run: an empty directory, with the tools on the PATH, and a registry.
struct Workstation {
    directory: TempDir,
    registry: Registry,
}

impl Workstation {
    async fn new() -> Self {
        let station = Self { directory: scratch(), registry: Registry::start().await };
        // `cargo xtask` stands for the xtask under test, which is built already.
        let xtask = format!("shift; exec '{}' \"$@\"", env!("CARGO_BIN_EXE_xtask"));
        station.write_script("bin/cargo", &xtask);
        for (tool, program) in [(tools::HELM, "helm"), (tools::KUBECTL, "kubectl")] {
            let path = blocking(move || tool.path(program)).await.unwrap();
            std::os::unix::fs::symlink(path, station.path("bin").join(program)).unwrap();
        }
        station
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The value of `$REGISTRY`.
    fn repository(&self) -> String {
        format!("{}/team/os", self.registry.host())
    }

    fn write_script(&self, name: &str, script: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Puts scripts into `prebuilt/` that only tell their version, in place of a release build.
    fn stand_in_for(&self, target: &str) {
        for (_, program) in PROGRAMS {
            let name = format!("prebuilt/{target}/release/{program}");
            self.write_script(&name, &format!("echo {program} for {target} {VERSION}"));
        }
    }

    /// Sets a shell up to run a script that stops at its first failure. It trusts the registry,
    /// and is not logged in.
    fn prepare(&self, mut shell: Command, script: &str) -> Command {
        shell.args(["-eu", "-c", script]).current_dir(&self.directory);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        shell.env("PATH", path).env("REGISTRY", self.repository());
        shell.env_remove("REGISTRY_USERNAME").env_remove("REGISTRY_PASSWORD");
        for variable in ["DOCKER_CONFIG", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            shell.env(variable, self.path("home"));
        }
        shell.env("SSL_CERT_FILE", self.registry.ca_file());
        shell
    }

    fn shell(&self, script: &str) -> Command {
        self.prepare(Command::new("sh"), script)
    }

    /// Does what `docker login` would.
    fn log_in(&self) {
        fs::create_dir_all(self.path("home")).unwrap();
        fs::copy(self.registry.credentials_file(), self.path("home/config.json")).unwrap();
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(tools::repository().join(path)).unwrap()
}
