//! Describing a machine before it first boots.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::host::{Host, write};
use super::kubelet::{Kubelet, Report, register_node, report_node};
use super::{Hardware, Machine, State};
use crate::cluster::Account;
use crate::daemon::{Daemon, Launch};
use crate::process::{Task, blocking};
use crate::{ApiProxy, Bed, Image, objects, tools};

#[must_use = "a machine does nothing until it is started"]
pub struct MachineBuilder<'a> {
    bed: &'a Bed,
    name: String,
    labels: BTreeMap<String, String>,
    image: Image,
    slot_size: u64,
    config: Value,
    launch: Launch,
    guard: Option<PathBuf>,
    server: Option<String>,
}

impl<'a> MachineBuilder<'a> {
    pub(crate) fn new(bed: &'a Bed, name: &str) -> Self {
        Self {
            bed,
            name: name.to_owned(),
            labels: BTreeMap::new(),
            image: Image::new(Machine::FACTORY_VERSION),
            slot_size: Machine::SLOT_SIZE,
            config: json!({}),
            launch: Launch::default(),
            guard: None,
            server: None,
        }
    }

    /// `kubernetes.io/arch` sets the Node's architecture too.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn control_plane(self) -> Self {
        self.label("node-role.kubernetes.io/control-plane", "")
    }

    /// What slot A holds.
    pub fn image(self, image: Image) -> Self {
        Self { image, ..self }
    }

    pub fn version(self, version: &str) -> Self {
        self.image(Image::new(version))
    }

    pub fn slot_size(self, slot_size: u64) -> Self {
        Self { slot_size, ..self }
    }

    /// A merge patch for the agent's configuration.
    pub fn config(self, config: Value) -> Self {
        Self { config, ..self }
    }

    /// An environment variable for the agent.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launch.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs the agent in this network namespace.
    pub(crate) fn network(mut self, namespace: PathBuf) -> Self {
        self.launch.network = Some(namespace);
        self
    }

    /// The program that an image with a guard runs, in place of the agent's own.
    pub fn guard(self, program: PathBuf) -> Self {
        Self { guard: Some(program), ..self }
    }

    /// Sends the agent's requests through the proxy. The kubelet's still go direct.
    pub fn via(self, proxy: &ApiProxy) -> Self {
        Self { server: Some(proxy.url().to_owned()), ..self }
    }

    /// Registers a Ready Node with no machine behind it: no agent, and no pod ever runs.
    pub async fn bare_node(self) {
        let report = Report {
            ready: true,
            boot_id: format!("first-boot-of-{}", self.name),
            kubelet_version: tools::KUBERNETES_VERSION.to_owned(),
            os_image: String::new(),
        };
        let client = self.bed.client();
        register_node(&client, &self.name, &self.labels).await.expect("the Node is new");
        report_node(&client, &self.name, &report).await.expect("the Node takes a status");
    }

    /// Boots the machine, and waits until its Node is Ready and any agent has started.
    pub async fn start(self) -> Machine {
        let machine = self.assemble().await;
        machine.power_on();
        let system = machine.hardware.boot().map(|boot| boot.system);
        if system.is_some_and(|system| system.kubelet_version.is_some()) {
            machine.wait_until_node_ready().await;
        }
        machine
    }

    /// The machine with its power off, so that a test can change its files first.
    pub async fn assemble(self) -> Machine {
        let Self { bed, name, labels, image, slot_size, config, mut launch, guard, server } = self;
        let directory = bed.new_directory("machine");
        let host = blocking(move || Host::create(directory, &image, slot_size)).await;
        let mut full_config = host.agent_config();
        objects::merge(&mut full_config, &config);
        write(&host.config(), full_config.to_string());

        let client = bed.client();
        let node = register_node(&client, &name, &labels).await.expect("the Node is new");
        let token = Account::Agent.token(&client, Some(&node)).await.expect("the agent's token");
        let endpoint = bed.cluster().endpoint(server.as_deref());
        write(&host.kubeconfig(), endpoint.kubeconfig(&json!({"token": token})));

        launch.program = bed.binary("osupgrade-agent").await;
        let guard = guard.unwrap_or_else(|| launch.program.clone());
        launch.args = ["run", "--node-name", &name, "--config"].map(Into::into).into();
        launch.args.push(host.config().into());
        launch.env.push(("KUBECONFIG".into(), host.kubeconfig().into()));
        let agent = Daemon::new(format!("the agent of {name}"), launch, host.directory.join("log"));
        let agent = bed.adopt(agent);

        // Opened for writing too, so that it sees no end of file between reboot commands.
        let reboots = pipe::OpenOptions::new().read_write(true).open_receiver(host.reboot_pipe());
        let state = watch::Sender::new(State::default());
        let kubelet = Kubelet { client: client.clone(), name: name.clone(), state: state.clone() };
        let hardware = Arc::new(Hardware::new(host, agent, guard, state));
        let tasks = [
            Task::spawn(kubelet.run()),
            Task::spawn(Arc::clone(&hardware).run(reboots.expect("the reboot pipe opens"))),
        ];
        let machine = Machine { name, client, hardware };
        bed.keep_machine(machine.clone(), tasks);
        machine
    }
}
