//! Asks the host to reboot.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, chdir, chroot};

use crate::command::{self, CommandFailure};
use crate::{Argv, Error, Host};

const TIMEOUT: Duration = Duration::from_secs(120);
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin";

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
        // The shutdown that it started can overtake the command.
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
        Some(argv) if argv.exists() => Ok(()),
        Some(argv) => Err(Error::Reboot(format!(
            "the reboot command {argv} is not a program that the agent can run; \
             it is looked for among the agent's own files, not under hostRoot"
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

    let systemd = host.resolve("/run/systemd/system").is_ok_and(|path| path.is_dir());
    let program = if systemd { "systemctl" } else { "reboot" };
    if !PATH.split(':').any(|directory| host.has(Path::new(directory).join(program))) {
        return Err(Error::Reboot(format!("the host has no `{program}`: set rebootCommand")));
    }
    let mut command = Command::new(program);
    if systemd {
        command.arg("reboot");
    }
    command.env_clear().env("PATH", PATH).env("SYSTEMD_IGNORE_CHROOT", "1");
    let root = std::ffi::CString::new(host.root().as_os_str().as_encoded_bytes())
        .map_err(|cause| Error::Reboot(format!("hostRoot is not a path: {cause}")))?;
    // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
    #[expect(unsafe_code, reason = "std has no stable way to run a command under another root")]
    unsafe {
        command.pre_exec(move || Ok(chroot(root.as_c_str()).and_then(|()| chdir(c"/"))?));
    }
    Ok(command)
}
