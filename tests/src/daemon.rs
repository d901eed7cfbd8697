//! A running controller or agent.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::process::Signal;

use crate::process::{Port, Process, read_log};
use crate::{NAMESPACE, http, wait_for, wait_until};

/// How to run a daemon, less the flags that both have.
#[derive(Default)]
pub(crate) struct Launch {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// The file of a network namespace to run in.
    pub(crate) network: Option<PathBuf>,
}

/// A daemon that can be ended and started again. It keeps its address and its log throughout.
pub struct Daemon {
    name: String,
    launch: Launch,
    log: PathBuf,
    port: Port,
    process: Mutex<Option<Process>>,
}

impl Daemon {
    pub(crate) fn new(name: String, launch: Launch, log: PathBuf) -> Self {
        Self { name, launch, log, port: Port::reserve(), process: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Starts the daemon, unless it is running.
    pub fn start(&self) {
        if self.is_running() {
            return;
        }
        let mut command = self.bare_command();
        command.args(&self.launch.args);
        command.args(["--namespace", NAMESPACE, "--listen", &self.address().to_string()]);
        *self.process() = Some(Process::spawn(command, &self.log).expect("the daemon starts"));
    }

    /// The daemon's program and environment, with no arguments.
    pub(crate) fn bare_command(&self) -> Command {
        self.command_for(&self.launch.program)
    }

    /// Another program, in the daemon's environment.
    pub(crate) fn command_for(&self, program: &Path) -> Command {
        let inherited = ["PATH", "RUST_LOG", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(program);
        if let Some(network) = &self.launch.network {
            command = Command::new("nsenter");
            command.arg(format!("--net={}", network.display())).arg(program);
        }
        command.env_clear().envs(inherited).envs(self.launch.env.clone());
        command
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.process().take();
    }

    /// SIGKILL, and a new start.
    pub fn restart(&self) {
        self.kill();
        self.start();
    }

    /// Sends SIGTERM, and waits for the daemon to end.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// SIGSTOP: the daemon keeps all that it believes, while the world moves on.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn is_running(&self) -> bool {
        self.process().as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process().as_ref().map(Process::id)
    }

    /// The bytes of memory that the running daemon has resident.
    pub fn memory(&self) -> u64 {
        self.kernel_status("VmRSS:")
    }

    /// The most that it has had, in this run.
    pub fn peak_memory(&self) -> u64 {
        self.kernel_status("VmHWM:")
    }

    /// The user and system time of this run.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.kernel_file("stat");
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks = after_name.skip(11).take(2).map(|n| n.parse::<u64>().expect("a number"));
        // Linux shows these in hundredths of a second, whatever its own tick.
        Duration::from_millis(10 * ticks.sum::<u64>())
    }

    fn kernel_status(&self, field: &str) -> u64 {
        let status = self.kernel_file("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = value.and_then(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok());
        kib.unwrap_or_else(|| panic!("{} has no {field}", self.name)) << 10
    }

    fn kernel_file(&self, name: &str) -> String {
        let pid = self.pid().unwrap_or_else(|| panic!("{} is not running", self.name));
        read_log(format!("/proc/{pid}/{name}").as_ref())
    }

    pub async fn wait_for_exit(&self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), async || self.exit_status()).await
    }

    /// Waits for `/readyz` to pass.
    pub async fn wait_until_ready(&self) {
        wait_until(&format!("{} to be ready", self.name), async || {
            assert_eq!(self.exit_status(), None, "{} ended", self.name);
            self.get("/readyz").await.is_ok()
        })
        .await;
    }

    /// All that the daemon has printed, in every run.
    pub fn logs(&self) -> String {
        read_log(&self.log)
    }

    pub async fn wait_for_log(&self, text: &str) {
        let what = format!("{} to log {text:?}", self.name);
        wait_until(&what, async || self.logs().contains(text)).await;
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The body of a successful GET of `path`.
    pub async fn get(&self, path: &str) -> reqwest::Result<String> {
        http::get(&format!("http://{}{path}", self.address())).await
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> String {
        let what = format!("{} to serve metrics", self.name);
        wait_for(&what, async || self.get("/metrics").await.ok()).await
    }

    /// The sum of the series of `name` that have these labels, if there are any.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let selected = |series: &str| {
            let (found, rest) = series.split_once('{').unwrap_or((series, ""));
            let rest = format!(",{rest}");
            found == name && labels.iter().all(|(k, v)| rest.contains(&format!(",{k}=\"{v}\"")))
        };
        (self.metrics().await.lines())
            .filter_map(|line| line.rsplit_once(' ').filter(|(series, _)| selected(series)))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.process().as_mut().and_then(Process::exit_status)
    }

    fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{} is not running", self.name);
        self.process().iter_mut().for_each(|process| process.signal(signal));
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}
