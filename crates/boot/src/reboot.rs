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

/// Whether a program that holds one of systemd's inhibitor locks can stop the reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inhibitors {
    /// For the reboot into a trial, which can be called off safely.
    Respect,
    /// For the way back from a bad slot, on which nothing may hold the node.
    Ignore,
}

/// Starts a reboot with `configured`, or else an orderly one through the host's init.
///
/// `Ok` means that the request was taken; the caller then waits to be killed.
pub fn reboot(host: &Host, configured: Option<&Argv>, inhibitors: Inhibitors) -> Result<(), Error> {
    let mut command = match configured {
        Some(argv) => argv.command(host),
        None => check_init(host).map(|()| init_command(host, inhibitors))?,
    };
    // If a kexec kernel is loaded or /run/nextroot exists, `systemctl reboot` skips the firmware,
    // and with it the bootloader that picks the slot. A configured command may run systemctl too.
    command.env("SYSTEMCTL_SKIP_AUTO_KEXEC", "1").env("SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT", "1");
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
        None => check_init(host),
    }
}

/// Checks that [`init_command`] would reach the host's init.
fn check_init(host: &Host) -> Result<(), Error> {
    let identity = |path: &Path| fs::metadata(path).map(|m| (m.dev(), m.ino())).ok();
    let root = identity(host.root());
    if root.is_none() || root != identity(Path::new("/proc/1/root")) {
        return Err(Error::Reboot(format!(
            "hostRoot {} is not the root of process 1, so the host's init is out of reach: \
             run privileged and with hostPID, or set rebootCommand",
            host.root().display()
        )));
    }

    let program = if host.runs_systemd() { "systemctl" } else { "reboot" };
    if !command::is_on(host, program) {
        return Err(Error::Reboot(format!("the host has no `{program}`: set rebootCommand")));
    }
    Ok(())
}

/// The host's own `systemctl reboot` or `reboot`, which know how to talk to its init.
fn init_command(host: &Host, inhibitors: Inhibitors) -> Command {
    if !host.runs_systemd() {
        return command::on_host(host, "reboot");
    }
    let mut command = command::on_host(host, "systemctl");
    // Since systemd 257, a lock also blocks root. Every version knows this spelling of the option.
    command.arg("reboot").args((inhibitors == Inhibitors::Ignore).then_some("--ignore-inhibitors"));
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Scratch;

    #[test]
    fn only_the_way_back_overrides_systemds_inhibitors() {
        let scratch = Scratch::new();
        let words = |inhibitors| {
            let command = init_command(&scratch.host, inhibitors);
            let words = [command.get_program()].into_iter().chain(command.get_args());
            words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(words(Inhibitors::Ignore), "reboot");

        scratch.write("run/systemd/system/.keep", "");
        assert_eq!(words(Inhibitors::Respect), "systemctl reboot");
        assert_eq!(words(Inhibitors::Ignore), "systemctl reboot --ignore-inhibitors");
    }
}
