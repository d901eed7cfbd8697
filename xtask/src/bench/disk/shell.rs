//! A shell in which the peers' programs are found.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use osupgrade_testbed::tools::{self, Debian};

/// The libraries are those that must be of their program's very version.
const PACKAGES: &str = "casync rauc bmap-tools zstd curl libcurl4 openssl libssl3 nginx mmdebstrap \
    e2fsprogs libext2fs2 squashfs-tools dbus-daemon dbus-session-bus-common libdbus-1-3 \
    qemu-system-x86 qemu-system-common qemu-system-data seabios socat \
    erofs-utils bsdiff";

pub(super) struct Shell {
    tools: Debian,
    directory: PathBuf,
}

impl Shell {
    pub(super) fn new(directory: &Path) -> Result<Self> {
        let tools = Debian::unpack_with_dependencies(&Vec::from_iter(PACKAGES.split_whitespace()))?;
        Ok(Self { tools, directory: directory.to_owned() })
    }

    /// A script that finds `args` in `$@`, and ends at its first failure.
    pub(super) fn command(&self, script: &str, args: &[&dyn AsRef<OsStr>]) -> Command {
        let setup = r#"set -e -o pipefail
            PATH="$TOOLS/usr/bin:$TOOLS/usr/sbin:$TOOLS/sbin:$PATH:/usr/sbin:/sbin"
            export CASYNC_PROTOCOL_PATH="$TOOLS/usr/lib/casync/protocols"
            export PYTHONPATH="$TOOLS/usr/lib/python3/dist-packages"
            export QEMU_MODULE_DIR="$TOOLS/usr/lib/x86_64-linux-gnu/qemu""#;
        let mut command = Command::new("bash");
        command.args(["-c", &format!("{setup}\n{script}"), "bench"]);
        command.args(args.iter().map(AsRef::as_ref)).current_dir(&self.directory);
        command.envs(self.tools.libraries());
        command.env("TOOLS", self.tools.path("")).env("no_proxy", "127.0.0.1");
        command
    }

    pub(super) fn run(&self, script: &str, args: &[&dyn AsRef<OsStr>]) -> Result<String> {
        tools::run(&mut self.command(script, args))
    }
}
