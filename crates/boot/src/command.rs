//! Commands from the agent's configuration.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use rustix::fs::{Access, MemfdFlags, access, memfd_create};
use rustix::process::{Pid, Signal, chdir, chroot, kill_process_group};
use serde::Deserializer;
use serde::de::{self, SeqAccess, Visitor};

use crate::Host;

const MAX_OUTPUT: u64 = 1024;
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argv(Vec<String>);

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if !program.is_empty() => Ok(Self(words)),
            _ => Err("a command is a list that starts with a program, as in [/bin/sh, -c, '...']"),
        }
    }
}

/// Reads the command under one key of the configuration, and names that key in its errors.
struct ArgvVisitor(&'static str);

impl<'de> Visitor<'de> for ArgvVisitor {
    type Value = Option<Argv>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list for {}, as in [systemctl, is-active, containerd]", self.0)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    /// serde's own message would quote the text, which may hold a secret.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::custom(format!(
            "{} is text, but must be a list of a program and its arguments, as in \
             [systemctl, is-active, containerd]",
            self.0
        )))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut words = Vec::new();
        while let Some(word) = list.next_element::<String>()? {
            words.push(word);
        }
        let invalid = |why| de::Error::custom(format!("{}: {why}", self.0));
        Argv::try_from(words).map(Some).map_err(invalid)
    }
}

/// Shows the program alone, since arguments may hold secrets.
impl fmt::Display for Argv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0[0])
    }
}

impl Argv {
    /// For `deserialize_with`. A blank value gives `None`.
    pub fn deserialize_key<'de, D: Deserializer<'de>>(
        key: &'static str,
        value: D,
    ) -> Result<Option<Self>, D::Error> {
        value.deserialize_any(ArgvVisitor(key))
    }

    /// The command, with `HOST_ROOT` set.
    ///
    /// A program that only the host has runs under the host's root. So one configuration serves
    /// both the guard and a pod, whose image has no shell.
    pub fn command(&self, host: &Host) -> Command {
        let program = &self.0[0];
        let mut command = if !is_own(program) && is_on(host, program) {
            on_host(host, program)
        } else {
            let mut command = Command::new(program);
            command.env("HOST_ROOT", host.root());
            command
        };
        command.args(&self.0[1..]);
        command
    }

    /// Runs the command to its end, and gives the start of its output.
    pub fn run(&self, host: &Host, timeout: Duration) -> Result<String, CommandFailure> {
        run(&mut self.command(host), timeout)
    }

    /// Whether there is such a program, here or on the host.
    pub fn exists(&self, host: &Host) -> bool {
        is_own(&self.0[0]) || is_on(host, &self.0[0])
    }
}

fn is_own(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    candidates(program, &path).iter().any(|path| is_executable(path))
}

pub(crate) fn is_on(host: &Host, program: &str) -> bool {
    let found = |path| host.resolve(path).is_ok_and(|path| is_executable(&path));
    candidates(program, HOST_PATH.as_ref()).into_iter().any(found)
}

fn candidates(program: &str, path: &OsStr) -> Vec<PathBuf> {
    if program.contains('/') {
        return vec![program.into()];
    }
    env::split_paths(path).map(|directory| directory.join(program)).collect()
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// A program of the host, which sees the host's root as its own.
pub(crate) fn on_host(host: &Host, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", HOST_PATH).env("HOST_ROOT", "/");
    command.env("SYSTEMD_IGNORE_CHROOT", "1");
    // A root with a NUL in it becomes the empty path, which `chroot` refuses.
    let root = CString::new(host.root().as_os_str().as_encoded_bytes()).unwrap_or_default();
    // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
    #[expect(unsafe_code, reason = "std has no stable way to run a command under another root")]
    unsafe {
        command.pre_exec(move || Ok(chroot(root.as_c_str()).and_then(|()| chdir(c"/"))?));
    }
    command
}

/// How a command failed. Reads as the rest of a sentence that starts with its name.
#[derive(Debug, thiserror::Error)]
pub enum CommandFailure {
    #[error("could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("did not end within {}s", .0.as_secs())]
    TimedOut(Duration),
    #[error("failed ({status}){}{stderr}", if stderr.is_empty() { "" } else { ": " })]
    Exit { status: ExitStatus, stderr: String },
}

/// Runs `command` to its end and gives its trimmed output.
pub(crate) fn run(command: &mut Command, timeout: Duration) -> Result<String, CommandFailure> {
    // The output goes to files. With pipes, reading would block for as long as any process that
    // the command left in the background had them open.
    let capture = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
    let (stdout, stderr) =
        (capture().map_err(io::Error::from)?, capture().map_err(io::Error::from)?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    let started = Instant::now();
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(text_of(stdout)?),
            Some(status) => return Err(CommandFailure::Exit { status, stderr: text_of(stderr)? }),
            None if started.elapsed() < timeout => thread::sleep(Duration::from_millis(10)),
            None => {
                kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
                child.wait()?;
                return Err(CommandFailure::TimedOut(timeout));
            }
        }
    }
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
