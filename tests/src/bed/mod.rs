//! One test's world.

mod hooks;
pub(crate) mod resources;
pub(crate) mod workloads;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use kube::Client;
use tempfile::TempDir;

use crate::cluster::pool::Turn;
use crate::cluster::{Call, Cluster, Setup};
use crate::process::{Task, blocking, scratch, tail};
use crate::{
    ApiProxy, ControllerBuilder, Daemon, Image, ImageServer, Machine, MachineBuilder, NAMESPACE,
    Output, Published, tools,
};

/// A control plane, an image server, and the machines and controllers that a test starts.
///
/// Dropping it ends them all. If the test is failing, it first prints their logs and the objects.
pub struct Bed {
    parts: Mutex<Parts>,
    images: ImageServer,
    client: Client,
    audit_offset: usize,
    binaries: Option<PathBuf>,
    kubectl: PathBuf,
    directory: TempDir,
    cluster: Turn,
}

#[derive(Default)]
struct Parts {
    tasks: Vec<Task>,
    machines: Vec<Machine>,
    daemons: Vec<Arc<Daemon>>,
    directories: usize,
}

impl Bed {
    /// A bed on a control plane that other tests use before and after. Whatever the test creates
    /// is wiped, but it must not edit the CRDs or the chart's objects.
    pub async fn new() -> Self {
        Self::on(Turn::shared().await).await.expect("the test bed starts")
    }

    /// A bed on a control plane of its own, which costs some seconds of CPU time.
    pub async fn private(setup: Setup) -> Self {
        Self::try_private(setup).await.expect("the test bed starts")
    }

    pub async fn try_private(setup: Setup) -> anyhow::Result<Self> {
        Self::on(Turn::private(setup).await).await
    }

    async fn on(cluster: anyhow::Result<Turn>) -> anyhow::Result<Self> {
        let cluster = cluster?;
        Ok(Self {
            parts: Mutex::default(),
            images: ImageServer::start().await,
            client: cluster.client().await?,
            audit_offset: cluster.audit_offset(),
            binaries: None,
            kubectl: blocking(|| tools::KUBECTL.path("kubectl")).await?,
            directory: scratch(),
            cluster,
        })
    }

    /// Takes the product's binaries from this directory, in place of a debug build.
    pub fn with_binaries(mut self, directory: &Path) -> Self {
        self.binaries = Some(directory.to_owned());
        self
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// An administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn images(&self) -> &ImageServer {
        &self.images
    }

    /// Serves an ordinary image of this version.
    pub fn publish(&self, version: &str) -> Published {
        self.images.publish(&Image::new(version))
    }

    /// A scratch directory for the test's own files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn machine(&self, name: &str) -> MachineBuilder<'_> {
        MachineBuilder::new(self, name)
    }

    /// Starts ordinary machines, named `node-1` and up.
    pub async fn machines<const N: usize>(&self) -> [Machine; N] {
        let starts = (1..=N).map(|number| self.machine(&format!("node-{number}")).start());
        let machines = futures::future::join_all(starts).await;
        machines.try_into().unwrap_or_else(|_| unreachable!("there are N"))
    }

    pub fn controller(&self) -> ControllerBuilder<'_> {
        ControllerBuilder::new(self)
    }

    pub async fn proxy(&self) -> ApiProxy {
        ApiProxy::start(&self.cluster).await
    }

    /// The path of one of the product's binaries.
    pub async fn binary(&self, name: &'static str) -> PathBuf {
        match &self.binaries {
            Some(directory) => directory.join(name),
            None => blocking(|| tools::binary(name)).await.expect("the binary builds"),
        }
    }

    /// A command that finds this cluster as its administrator, and keeps its caches here.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.cluster.kubeconfig());
        command.env("KUBECACHEDIR", self.cluster.path("kubectl-cache"));
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "").await
    }

    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Output {
        let mut command = self.command(&self.kubectl);
        command.args(args);
        Output::of(command, input).await
    }

    /// Runs helm in the operator's namespace.
    pub async fn helm(&self, args: &[&str]) -> Output {
        let helm = blocking(|| tools::HELM.path("helm")).await.expect("helm installs");
        let mut command = self.command(&helm);
        command.env("HOME", self.directory()).args(args).args(["--namespace", NAMESPACE]);
        Output::of(command, "").await
    }

    /// Installs the role that the chart makes of this value of `gates`.
    pub async fn allow_gates(&self, gates: &serde_json::Value) {
        let chart = tools::repository().join("charts/osupgrade").display().to_string();
        let (value, only) =
            (format!("--set-json=gates={gates}"), "--show-only=templates/gates.yaml");
        let args = ["template", "osupgrade", &chart, "--namespace", crate::NAMESPACE, &value, only];
        self.apply(self.helm(&args).await.success()).await;
    }

    /// Every request of the controllers and agents so far, from the API server's audit log.
    pub fn calls(&self) -> Vec<Call> {
        self.cluster.calls(self.audit_offset)
    }

    /// Their writes, refused ones too, leader election aside.
    pub fn writes(&self) -> Vec<Call> {
        let mut calls = self.calls();
        calls.retain(|call| call.is_write() && call.resource != "leases");
        calls
    }

    pub(crate) fn new_directory(&self, kind: &str) -> PathBuf {
        let mut parts = self.parts();
        parts.directories += 1;
        let directory = self.directory().join(format!("{kind}-{}", parts.directories));
        std::fs::create_dir(&directory).expect("the scratch directory is writable");
        directory
    }

    pub(crate) fn adopt(&self, daemon: Daemon) -> Arc<Daemon> {
        let daemon = Arc::new(daemon);
        self.parts().daemons.push(Arc::clone(&daemon));
        daemon
    }

    pub(crate) fn keep_machine(&self, machine: Machine, tasks: [Task; 2]) {
        let mut parts = self.parts();
        parts.machines.push(machine);
        parts.tasks.extend(tasks);
    }

    fn parts(&self) -> MutexGuard<'_, Parts> {
        self.parts.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn report(&self, parts: &Parts) {
        for daemon in &parts.daemons {
            let ended = daemon.exit_status().map(|status| format!(", ended with {status}"));
            let (name, log) = (daemon.name(), tail(&daemon.logs(), 30));
            eprintln!("--- {name}{}\n{log}", ended.unwrap_or_default());
        }
        for machine in &parts.machines {
            let grubenv = std::fs::read_to_string(machine.grubenv_path()).unwrap_or_default();
            let grubenv: Vec<_> = grubenv.lines().filter(|line| !line.starts_with('#')).collect();
            let (name, up, tried) = (machine.name(), machine.is_up(), machine.tried_slots());
            eprintln!("--- {name}: up: {up}, slots tried: {tried:?}, grubenv: {grubenv:?}");
            eprint!("{}", machine.guard_logs());
        }
        for call in self.calls().iter().filter(|call| call.code == 403).take(5) {
            eprintln!("--- forbidden: {call:?}");
        }
        for query in [
            "get nodes,pods,jobs --all-namespaces --output=wide",
            "get osupgrades,osupgradeprogresses,osnodes",
            r#"get osupgrades --output=jsonpath={range.items[*]}{.status}{"\n"}{end}"#,
        ] {
            let mut kubectl = self.command(&self.kubectl);
            let found = tools::run(kubectl.args(query.split(' ')).arg("--request-timeout=10s"));
            eprintln!("--- kubectl {query}\n{}", found.unwrap_or_else(|error| error.to_string()));
        }
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        let mut parts = std::mem::take(&mut *self.parts());
        parts.tasks.clear();
        let bricked = parts.machines.iter().find(|machine| machine.is_bricked());
        if std::thread::panicking() || bricked.is_some() {
            self.report(&parts);
        }
        parts.machines.iter().for_each(Machine::power_off);
        parts.daemons.iter().for_each(|daemon| daemon.kill());
        if let Some(machine) = bricked.filter(|_| !std::thread::panicking()) {
            panic!("{} has no slot that boots", machine.name());
        }
    }
}
