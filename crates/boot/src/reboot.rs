//! Asks the host to reboot.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::command::{self, CommandFailure};
use crate::{Argv, Error, Host};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Starts a reboot with `configured`, or else an orderly one through the host's init.
///
/// `Ok` means that the request was taken; the caller then waits to be killed.
pub fn reboot(host: &Host, configured: Option<&Argv>) -> Result<(), Error> {
    let mut command = match configured {
        Some(argv) => argv.command(host),
        None => through_init(host)?,
    };
    match command::run(&mut command, TIMEOUT) {
        Ok(_) => Ok(()),
        // The shutdown that the command started can kill it before it exits.
        Err(CommandFailure::Exit { status, .. })
            if status.signal() == Some(Signal::TERM.as_raw()) =>
        {
            Ok(())
        }
        Err(failure) => Err(Error::Reboot(format!(
            "the reboot command {} {failure}",
            command.get_program().display()
        ))),
    }
}

/// Checks, as far as can be done without rebooting, that [`reboot`] would work.
pub fn check_reboot(host: &Host, configured: Option<&Argv>) -> Result<(), Error> {
    match configured {
        Some(argv) if argv.exists(host) => Ok(()),
        Some(argv) => Err(Error::Reboot(format!(
            "the reboot command {argv} is not a program of the agent's image or of the host"
        ))),
        None => through_init(host).map(drop),
    }
}

/// The host's own `systemctl reboot` or `reboot`, which know how to talk to its init.
fn through_init(host: &Host) -> Result<Command, Error> {
    let identity = |path: &Path| fs::metadata(path).map(|m| (m.dev(), m.ino())).ok();
    let root = identity(host.root());
    if root.is_none() || root != identity(Path::new("/proc/1/root")) {
        return Err(Error::Reboot(format!(
            "hostRoot {} is not the root of process 1, so the host's init is out of reach: \
             run privileged and with hostPID, or set rebootCommand",
            host.root().display()
        )));
    }

    let systemd = host.runs_systemd();
    let program = if systemd { "systemctl" } else { "reboot" };
    if !command::is_on(host, program) {
        return Err(Error::Reboot(format!("the host has no `{program}`: set rebootCommand")));
    }
    let mut command = command::on_host(host, program);
    command.args(systemd.then_some("reboot"));
    Ok(command)
}
