//! Child processes, directories and ports, none of which outlives the process that made it.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

/// A child that is killed, with its process group, on drop. The kernel kills it if we die first.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, and appends all that it prints to the file `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let output = OpenOptions::new().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = spawn_mortal(command).with_context(|| format!("cannot start {program}"))?;
        Ok(Self { child, log: log.to_owned() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our own child can be waited for")
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub fn logs(&self) -> String {
        read_log(&self.log)
    }

    /// An error, with the end of the log, if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        anyhow::bail!("{status}; {} ends:\n{}", self.log.display(), tail(&self.logs(), 20))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be another's.
        if self.exit_status().is_none() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// The parent-death signal fires when the spawning *thread* ends, and test threads end early.
/// So one thread, which lasts as long as the process, starts every child.
fn spawn_mortal(mut command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    let parent = rustix::process::getpid();
    let die_with_parent = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let orphaned = rustix::process::getppid() != Some(parent);
        if orphaned { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    };
    // SAFETY: the hook makes two system calls, and neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(die_with_parent);
    }
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).map_err(io::Error::other)?;
    child.recv().map_err(io::Error::other)?
}

/// A shell script that runs on drop, or else when this process ends, however it ends.
pub struct Cleanup(Child);

impl Cleanup {
    /// The script finds `args` in `$@`.
    pub fn new(script: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        // The shell waits for the end of a pipe that only this process holds open.
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "cleanup"])
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("/bin/sh starts"))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A new directory. It is removed on drop, or else when this process ends.
pub fn scratch() -> TempDir {
    static ROOT: LazyLock<(Cleanup, PathBuf)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("osupgrade-").expect("a temporary directory").keep();
        // The second try covers children that were still writing.
        (Cleanup::new(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, [&root]), root)
    });
    TempDir::with_prefix_in("", &ROOT.1).expect("a scratch directory")
}

/// A free loopback port for a child to listen on, which no other test bed takes until this drops.
pub struct Port {
    number: u16,
    _claim: UnixListener,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| -> io::Result<Self> {
            let name = net::SocketAddr::from_abstract_name(format!("osupgrade-port-{number}"))?;
            let _claim = UnixListener::bind_addr(&name)?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
            Ok(Self { number, _claim })
        };
        // Below the ephemeral range, so that no outgoing connection takes the port meanwhile.
        (0..1000).find_map(|_| claim(fastrand::u16(20_000..32_000)).ok()).expect("a free port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// Runs blocking work off the test's runtime, where machines and servers have to keep running.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// A background task that ends on drop.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
