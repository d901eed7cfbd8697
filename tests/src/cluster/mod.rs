//! A real control plane on loopback: etcd, the API server, the controller manager, the scheduler.

mod accounts;
mod audit;
mod etcd;
mod history;
mod pki;
pub(crate) mod pool;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use accounts::Account;
pub use audit::Call;
pub use pki::Identity;

use crate::process::{Port, Process, blocking, read_log, scratch};
use crate::{TIMEOUT, http, objects, tools};
use etcd::Etcd;
pub use history::Change;

/// Loopback; the host as a QEMU guest sees it; the `kubernetes` Service.
const API_HOSTS: [&str; 5] =
    ["127.0.0.1", "localhost", "10.0.2.2", "10.96.0.1", "kubernetes.default.svc"];
const CONTROLLERS: &str =
    "garbagecollector,disruption,serviceaccount,replicaset,deployment,statefulset,daemonset,job";

/// What a control plane starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    /// The CRDs, and the chart's accounts and policy. Only the controllers that tests need run.
    Simulated,
    /// Nothing of ours, and only those controllers: for `helm install`, or missing CRDs.
    Empty,
    /// As `Empty`, and the restricted Pod Security standard holds wherever no label lifts it.
    Restricted,
    /// Nothing of ours, and every controller, node lifecycle too: for real kubelets.
    RealNodes,
    /// As `Simulated`, for thousands of nodes: the API server alone, with its usual encoding and a
    /// current etcd. It has no [`Cluster::history`], and no namespace has an account for its pods.
    Large,
}

pub struct Cluster {
    setup: Setup,
    api_server: Mutex<Option<Process>>,
    had_outage: AtomicBool,
    components: Vec<Process>,
    etcd: Etcd,
    /// The keys in etcd when the cluster was new.
    pristine: BTreeSet<String>,
    authority: pki::Authority,
    port: Port,
    directory: TempDir,
}

impl Cluster {
    pub(crate) async fn start(setup: Setup) -> Result<Self> {
        let directory = scratch();
        let mut cluster = Self {
            setup,
            api_server: Mutex::default(),
            had_outage: AtomicBool::new(false),
            components: Vec::new(),
            etcd: Etcd::start(directory.path(), setup).await?,
            pristine: BTreeSet::new(),
            authority: pki::Authority::new()?,
            port: Port::reserve(),
            directory,
        };
        cluster.write_files()?;
        cluster.start_api_server().await?;
        let client = cluster.client().await?;
        if matches!(setup, Setup::Simulated | Setup::Large) {
            // First, as the garbage collector looks for new kinds only every 30 seconds.
            objects::install_crds(&client).await?;
            accounts::install(&client).await?;
        }
        if setup == Setup::Large {
            return Ok(cluster);
        }

        let controllers = if setup == Setup::RealNodes { "*" } else { CONTROLLERS };
        let scheduler = cluster.start_component("kube-scheduler", &[]).await?;
        let flags = [&format!("--controllers={controllers}"), "--root-ca-file=ca.crt"];
        let flags = [&flags[..], &["--flex-volume-plugin-dir=flex"]].concat();
        let mut manager = cluster.start_component("kube-controller-manager", &flags).await?;
        let accounts = Api::<ServiceAccount>::all(client);
        let defaults = kube::api::ListParams::default().fields("metadata.name=default");
        // Kubernetes has four namespaces of its own, and each needs an account before any pod.
        let namespaces = if setup == Setup::Simulated { 5 } else { 4 };
        until_healthy(&mut manager, async || {
            accounts.list(&defaults).await.is_ok_and(|list| list.items.len() >= namespaces)
        })
        .await?;
        cluster.components = vec![scheduler, manager];
        cluster.pristine = cluster.etcd.keys().await?;
        Ok(cluster)
    }

    fn write_files(&self) -> Result<()> {
        let serving = self.authority.issue("kube-apiserver", "system:masters", &API_HOSTS)?;
        let accounts = rcgen::KeyPair::generate()?;
        for (name, content) in [
            ("ca.crt", self.ca_pem()),
            ("api.crt", serving.certificate),
            ("api.key", serving.key),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("audit.json", audit::policy().to_string()),
            ("kubeconfig", self.kubeconfig_for("admin", "system:masters", &self.url())),
        ] {
            fs::write(self.path(name), content)?;
        }
        Ok(())
    }

    /// Starts the API server again after [`Self::kill_api_server`], at the same address.
    pub async fn start_api_server(&self) -> Result<()> {
        let mut command = self.component("kube-apiserver").await?;
        command.args([
            &format!("--etcd-servers={}", self.etcd.url()),
            &format!("--secure-port={}", self.port.number()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--client-ca-file=ca.crt",
            "--kubelet-client-certificate=api.crt",
            "--kubelet-client-key=api.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            // With simulated nodes, no controller would lift the not-ready taint that this adds.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            // So that `history` has all that was ever stored.
            "--etcd-compaction-interval=0",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            // In MB. With 0, as with no limit given, the log is rotated at 100.
            "--audit-log-maxsize=100000",
        ]);
        if self.setup != Setup::Large {
            // So that `history` can read it.
            command.arg("--storage-media-type=application/json");
        }
        if self.setup == Setup::Restricted {
            fs::write(self.path("admission.yaml"), include_str!("restricted.yaml"))?;
            command.arg("--admission-control-config-file=admission.yaml");
        }
        let mut process = Process::spawn(command, &self.path("kube-apiserver.log"))?;
        let (client, url) = (self.http_client(), format!("{}/readyz", self.url()));
        until_healthy(&mut process, async || {
            client.get(&url).send().await.is_ok_and(|reply| reply.status().is_success())
        })
        .await?;
        *self.api_server.lock().expect("no panic under the lock") = Some(process);
        Ok(())
    }

    pub fn kill_api_server(&self) {
        self.had_outage.store(true, Ordering::Relaxed);
        self.api_server.lock().expect("no panic under the lock").take();
    }

    async fn start_component(&self, name: &'static str, flags: &[&str]) -> Result<Process> {
        let mut command = self.component(name).await?;
        command.args(["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]);
        command.args(["--kube-api-qps=200", "--kube-api-burst=400"]).args(flags);
        Process::spawn(command, &self.path(&format!("{name}.log")))
    }

    async fn component(&self, name: &'static str) -> Result<Command> {
        let mut command = blocking(move || tools::KUBERNETES.command(name)).await?;
        // Trades memory for CPU time, which is what limits a test run.
        command.env_clear().env("GOGC", "300").current_dir(self.directory.path());
        Ok(command)
    }

    /// Deletes every object that the cluster did not start with.
    async fn wipe(&self) -> Result<()> {
        // Kubernetes' controllers back off after an outage, which would slow the next test.
        ensure!(!self.had_outage.load(Ordering::Relaxed), "the API server was killed");
        loop {
            let keys = self.etcd.keys().await?;
            ensure!(self.pristine.is_subset(&keys), "a test deleted what the cluster started with");
            let added: Vec<_> = keys.difference(&self.pristine).collect();
            if added.is_empty() {
                return Ok(());
            }
            self.etcd.delete(&added).await?;
            // A controller may replace a pod before it sees that the pod's owner has gone too.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig")
    }

    /// A client certificate, such as a kubelet's: `system:node:NAME` in `system:nodes`.
    pub fn identity(&self, user: &str, group: &str) -> Identity {
        self.authority.issue(user, group, &[]).expect("the CA signs")
    }

    /// The text of a self-contained kubeconfig for that identity, which finds the API at `server`.
    pub fn kubeconfig_for(&self, user: &str, group: &str, server: &str) -> String {
        let Identity { certificate, key } = self.identity(user, group);
        let [certificate, key] = [certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
        let user = json!({"client-certificate-data": certificate, "client-key-data": key});
        self.endpoint(Some(server)).kubeconfig(&user)
    }

    /// The API as a program finds it: at `server`, or else directly.
    pub(crate) fn endpoint(&self, server: Option<&str>) -> Endpoint {
        Endpoint { server: server.map_or_else(|| self.url(), str::to_owned), ca: self.ca_pem() }
    }

    /// An administrator's client, for the current runtime.
    pub(crate) async fn client(&self) -> Result<Client> {
        connect(&self.kubeconfig()).await
    }

    /// A client with no identity, for requests that each bring a token.
    pub async fn anonymous_client(&self) -> Result<Client> {
        let path = self.path("anonymous-kubeconfig");
        fs::write(&path, self.endpoint(None).kubeconfig(&json!({})))?;
        connect(&path).await
    }

    pub(crate) fn http_client(&self) -> reqwest::Client {
        http::client_trusting(reqwest::Certificate::from_pem(self.ca_pem().as_bytes()))
    }

    /// The calls that the audit log records from byte `offset` on.
    pub fn calls(&self, offset: usize) -> Vec<Call> {
        read_log(&self.path("audit.log"))[offset..].lines().filter_map(audit::parse).collect()
    }

    /// Where the audit log ends now.
    pub fn audit_offset(&self) -> usize {
        read_log(&self.path("audit.log")).rfind('\n').unwrap_or(0)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

pub(crate) struct Endpoint {
    server: String,
    ca: String,
}

impl Endpoint {
    pub(crate) fn kubeconfig(&self, user: &Value) -> String {
        let ca = BASE64_STANDARD.encode(&self.ca);
        let cluster = json!({"server": self.server, "certificate-authority-data": ca});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": user}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        })
        .to_string()
    }
}

/// A client for a kubeconfig. It does not retry, so that a test sees each refusal.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    http::install_tls();
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let options = KubeConfigOptions::default();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub(crate) async fn until_healthy<F: Future<Output = bool>>(
    process: &mut Process,
    healthy: impl Fn() -> F,
) -> Result<()> {
    let deadline = Instant::now() + 2 * TIMEOUT;
    while !healthy().await {
        process.ensure_running()?;
        let log = || crate::process::tail(&process.logs(), 20);
        ensure!(Instant::now() < deadline, "not healthy in time; the log ends:\n{}", log());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
