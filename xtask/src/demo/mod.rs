//! The demo: one upgrade that works and one that falls back, driven through kubectl alone.

pub(crate) mod cluster;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use osupgrade_testbed::tools;
use serde_json::Value;

use cluster::{BAD, Cluster, GOOD, OLD};

const PATIENCE: Duration = Duration::from_secs(300);

fn manifest() -> String {
    format!(
        "\
apiVersion: osupgrade.dev/v1alpha1
kind: OSUpgrade
metadata:
  name: fleet
spec:
  desiredVersion: {GOOD}
  catalog:
    configMapRef: {{name: images}}
  rollout:
    maxUnavailable: 2
    groups:
      - name: canary
        nodeSelector:
          matchLabels: {{canary: \"true\"}}
        soak: 3s
"
    )
}

pub(crate) fn run(keep: bool) -> Result<()> {
    heading("Building osupgrade, and fetching Kubernetes if this is the first run");
    let binaries = crate::build_binaries()?;
    // Here, and not in the cluster's process, the user sees the downloads and Ctrl-C stops them.
    tools::ETCD.path("etcd")?;
    tools::KUBERNETES.path("kube-apiserver")?;
    tools::HELM.path("helm")?;
    tools::E2FSPROGS.path("mke2fs")?;
    let kubectl = tools::KUBECTL.path("kubectl")?;

    heading(&format!("Starting a real control plane, and five simulated nodes that run {OLD}"));
    let cluster = Cluster::start(&binaries)?;
    let user = User { kubectl, binaries, kubeconfig: cluster.kubeconfig.clone() };
    user.show("get nodes")?;

    heading(&format!("Upgrading to {GOOD}: one canary, then two nodes at a time"));
    let file = cluster.kubeconfig.with_file_name("fleet.yaml");
    std::fs::write(&file, manifest())?;
    println!("$ cat fleet.yaml\n{}", manifest());
    user.show("apply -f fleet.yaml")?;
    user.watch_until("Completed")?;

    heading(&format!("Upgrading to {BAD}, whose image does not boot"));
    user.show(&format!(
        r#"patch osupgrade fleet --type=merge -p {{"spec":{{"desiredVersion":"{BAD}"}}}}"#
    ))?;
    user.watch_until("Halted")?;

    heading(&format!("The canary fell back to {GOOD}, and no other node was disturbed"));
    user.show("get osupgrades")?;
    user.show("get osupgradeprogresses")?;
    user.show("get nodes")?;

    if keep {
        heading("The cluster is still running");
        let (kubeconfig, path) = (user.kubeconfig.display(), user.path());
        println!("Use it:  export KUBECONFIG={kubeconfig} PATH={path}:$PATH");
        println!("End it:  kill {}", cluster.detach()?);
    }
    Ok(())
}

/// Someone at a terminal with kubectl and its plugin.
struct User {
    kubectl: PathBuf,
    binaries: PathBuf,
    kubeconfig: PathBuf,
}

impl User {
    fn path(&self) -> String {
        format!("{}:{}", self.kubectl.with_file_name("").display(), self.binaries.display())
    }

    fn kubectl(&self, args: &str) -> Result<String> {
        let directory = self.kubeconfig.with_file_name("");
        let mut command = Command::new(&self.kubectl);
        command.env_clear().env("PATH", self.path()).env("KUBECONFIG", &self.kubeconfig);
        tools::run(command.env("HOME", &directory).current_dir(directory).args(args.split(' ')))
    }

    fn show(&self, args: &str) -> Result<()> {
        let quote = |arg: &str| if arg.contains('"') { format!("'{arg}'") } else { arg.to_owned() };
        let typed: Vec<_> = args.split(' ').map(quote).collect();
        println!("$ kubectl {}\n{}", typed.join(" "), self.kubectl(args)?);
        Ok(())
    }

    /// Shows the rollout until it comes to rest, which it has to do in the `expected` phase.
    fn watch_until(&self, expected: &str) -> Result<()> {
        const VIEW: &str = "osupgrade status fleet";
        println!("$ kubectl {VIEW}");
        let (mut screen, deadline) = (Screen::default(), Instant::now() + PATIENCE);
        loop {
            let upgrade: Value =
                serde_json::from_str(&self.kubectl("get osupgrade fleet -o json")?)?;
            let status = &upgrade["status"];
            let at_rest = status["observedGeneration"] == upgrade["metadata"]["generation"]
                && (status["phase"] == "Completed" || status["phase"] == "Halted")
                && status["disrupted"].as_array().is_none_or(Vec::is_empty);
            screen.draw(&self.kubectl(VIEW)?, at_rest)?;
            if at_rest {
                ensure!(status["phase"] == expected, "the rollout is not {expected}: {status}");
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "the rollout did not end in time: {status}");
            std::thread::sleep(screen.interval());
        }
    }
}

/// On a terminal each frame replaces the last. Elsewhere, frames follow each other.
#[derive(Default)]
struct Screen {
    shown: String,
}

impl Screen {
    fn interval(&self) -> Duration {
        Duration::from_millis(if std::io::stdout().is_terminal() { 300 } else { 2000 })
    }

    fn draw(&mut self, frame: &str, last: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if out.is_terminal() {
            let up =
                "\x1b[A".repeat(self.shown.lines().count() + usize::from(!self.shown.is_empty()));
            // A line that wrapped would spoil the count, so only the last frame may wrap.
            let wrap = if last { "" } else { "\x1b[?7l" };
            writeln!(out, "{up}\r\x1b[J{wrap}{frame}\x1b[?7h")?;
        } else if frame != self.shown {
            writeln!(out, "{frame}")?;
        }
        frame.clone_into(&mut self.shown);
        Ok(())
    }
}

fn heading(text: &str) {
    let (bold, plain) =
        if std::io::stdout().is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    println!("{bold}==> {text}{plain}\n");
}
